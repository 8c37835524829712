"""Changes to what the host does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spvdbg.case.buffers import Buffer, linked, with_contents
from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import bindings_of
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.operation import changes_host
from spvdbg.spirv.reflect import Triple, whole_words


@changes_host
def _launch_with(case: Case, index: int, field: str, value: Any) -> Case:
    return case.with_launch(index, **{field: value})


def spelled(groups: Triple) -> str:
    return "×".join(map(str, groups))


def launch_groups(groups: Triple) -> Edit:
    return Edit.of("groups", f"launch {spelled(groups)} workgroups", (), _launch_with, "groups", groups)


def count_groups_from(first: Triple) -> Edit:
    return Edit.of("first-group", f"count workgroups from {first}", (), _launch_with, "first_group", first)


def fold_groups(groups: Triple, most: Triple) -> tuple[Edit, ...]:
    """As many workgroups, with part of an axis that is too long moved to the next. Only some shaders can take that."""
    long = next(axis for axis in range(3) if groups[axis] > most[axis])
    other = (long + 1) % 3
    least = -(-groups[long] // most[long])
    factor = next((each for each in range(least, least + 1024) if groups[long] % each == 0), least)
    folded = list(groups)
    folded[long], folded[other] = -(-groups[long] // factor), groups[other] * factor
    return (launch_groups((folded[0], folded[1], folded[2])),)


def pack_push_constants(values: Sequence[tuple[int, bytes]]) -> Edit:
    packed = bytearray(whole_words(max(offset + len(value) for offset, value in values)))
    for offset, value in values:
        packed[offset : offset + len(value)] = value
    description = f"pass the push constants as {packed.hex()}"
    return Edit.of("push-constants", description, (), _launch_with, "push_constants", bytes(packed))


def set_push_constant(description: str, offset: int, value: bytes) -> Edit:
    return Edit.of("push-constants", description, (), _pushing, offset, value)


@changes_host
def _pushing(case: Case, index: int, offset: int, value: bytes) -> Case:
    old = case.launches[index].push_constants.ljust(offset, b"\0")
    return case.with_launch(index, push_constants=old[:offset] + value + old[offset + len(value) :])


def set_specialization(description: str, spec_id: int, value: bytes) -> Edit:
    """With no value, the constant keeps its default."""
    return Edit.of("specialization", description, (), _specialising, spec_id, value)


@changes_host
def _specialising(case: Case, index: int, spec_id: int, value: bytes) -> Case:
    values = dict(case.launches[index].specialization) | {spec_id: value}
    return case.with_launch(index, specialization=tuple(each for each in values.items() if each[1]))


def set_image_setting(name: str, place: tuple[int, int, int], made: ImageView | Sampler) -> Edit:
    """The view or the sampler at a place."""
    return Edit.of("image-setting", f"make {name} as the good run does", (), _with_setting, place, made)


@changes_host
def _with_setting(case: Case, index: int, place: tuple[int, int, int], made: ImageView | Sampler) -> Case:
    launch = case.launches[index]
    if isinstance(made, Sampler):
        samplers = (each._replace(sampler=made) if each.place == place else each for each in launch.samplers)
        return case.with_launch(index, samplers=tuple(samplers))
    views = (each._replace(texels=made) if each.place == place else each for each in launch.views)
    return case.with_launch(index, bindings=bindings_of(views))


def enable(name: str) -> Edit:
    """A feature or an extension."""
    return Edit.of("enable", f"create the device with {name}", (), _enabling, name)


@changes_host
def _enabling(case: Case, index: int, name: str) -> Case:
    field, enabled = "extensions" if name.startswith("VK_") else "features", case.enabled or Enabled()
    enabled = replace(enabled, **{field: getattr(enabled, field) | {name}})
    launches = tuple(replace(each, disabled=each.disabled - {name}) for each in case.launches)
    return replace(case, launches=launches, enabled=enabled, recording=None)


def clear_buffer(name: str) -> Edit:
    return Edit.of("clear-buffer", f"fill {name} with zeros before the first launch", (), _cleared, name)


@changes_host
def _cleared(case: Case, index: int, name: str) -> Case:
    old = case.buffers[name]
    if old.memory:
        return case.with_buffers(with_contents(case.buffers, {name: np.zeros(old.shape, old.numpy_dtype)}))
    cleared = Buffer(old.dtype, old.shape, np.zeros(old.shape, old.numpy_dtype), fill=0)
    return case.with_buffers(linked({**case.buffers, name: cleared}))
