"""How a launch differs from its partner in the good run, as far as can be told without running either."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import DTYPES, is_float, numpy_dtype
from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.steps import Launch, View
from spvdbg.case.values import constant_types
from spvdbg.comparison.good.likeness import is_same_code
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Triple

_ADDRESS_BYTES = 8


class Port(NamedTuple):
    """A place where both launches are given a buffer."""

    buffer: str
    good_buffer: str
    name: str
    """What the shader calls it."""
    is_read: bool
    is_written: bool
    is_uniform: bool = False
    order: int = 0
    """Among the good launch's ports."""


def ports(launch: Launch, good: Launch, is_by_name: bool = False) -> list[Port]:
    """Paired by their bindings, or by their names. Empty unless all of them pair up."""
    try:
        ours, theirs = _ports_of(launch, is_by_name), _ports_of(good, is_by_name)
        is_whole = ours.keys() == theirs.keys() and (not is_by_name or len(ours) == len(_ports_of(launch, False)))
    except SpvdbgError:  # lint says what is wrong with it
        return []
    return [_joined(ours[key], theirs[key]) for key in ours] if is_whole else []


def _joined(ours: Port, theirs: Port) -> Port:
    is_read, is_written = ours.is_read or theirs.is_read, ours.is_written or theirs.is_written
    return ours._replace(good_buffer=theirs.buffer, is_read=is_read, is_written=is_written, order=theirs.order)


def _ports_of(launch: Launch, is_by_name: bool) -> dict[Hashable, Port]:
    found: dict[Hashable, Port] = {}
    for binding in launch.interface.bindings:
        name = _binding_name(launch.shader, binding.variable) or f"binding {binding.binding or 0}"
        for view in launch.views:
            if (view.set, view.binding) == (binding.set or 0, binding.binding or 0):
                key = (name, view.element) if is_by_name else view.place
                found[key] = Port(view.buffer, "", name, binding.read, binding.written, binding.kind == "uniform")
    for address in launch.addresses:
        found[address.at] = Port(address.buffer, "", f"the address at byte {address.at}", True, True)
    return {key: port._replace(order=order) for order, (key, port) in enumerate(found.items())}


@lru_cache(maxsize=4096)
def _binding_name(shader: Module, variable: int) -> str:
    name = variable_name(shader, variable)
    return "" if name.startswith("%") else name


def rebound(launch: Launch, buffers: Sequence[str], owner: Launch) -> Launch:
    """With some of another launch's buffers at its ports, in their order. Any that it doesn't use are left out."""
    theirs = {each.buffer: each.texels for each in owner.views}

    def moved(view: View, buffer: str) -> View:
        """An image of another shape comes with its owner's view."""
        other = theirs.get(buffer)
        is_reshaped = view.texels and other and view.texels.image != other.image
        return view._replace(buffer=buffer, texels=other if is_reshaped else view.texels)

    places = _ports_of(launch, False)
    given = dict(zip(places, buffers, strict=True))
    views = tuple(moved(each, given[each.place]) for each in launch.views if each.place in given)
    addresses = tuple(each._replace(buffer=given[each.at]) for each in launch.addresses)
    return replace(launch, bindings=views, addresses=addresses)


class Scalar(NamedTuple):
    """A push constant or a specialization constant that the two hosts give other values."""

    name: str
    dtype: str
    ours: bytes
    good: bytes
    offset: int | None = None
    """Among the push constants."""
    spec_id: int | None = None

    def shown(self, data: bytes) -> str:
        if not data:
            return "not given"
        is_typed = self.dtype in DTYPES and len(data) % numpy_dtype(self.dtype).itemsize == 0
        return ", ".join(map(str, np.frombuffer(data, numpy_dtype(self.dtype)))) if is_typed else data.hex()

    def is_within(self, share: float) -> bool:
        """Whether it is a float, and the two values are so close."""
        if self.dtype not in DTYPES or not is_float(dtype := numpy_dtype(self.dtype)):
            return False
        if not len(self.ours) == len(self.good) == dtype.itemsize:
            return False
        ours, good = (float(np.frombuffer(each, dtype)[0]) for each in (self.ours, self.good))
        return abs(ours - good) <= share * abs(good)


class ImageSetting(NamedTuple):
    """A view of an image, or a sampler, that the two hosts make otherwise."""

    name: str
    """As in `the sampler of scores`."""
    place: tuple[int, int, int]
    ours: ImageView | Sampler
    good: ImageView | Sampler

    def __str__(self) -> str:
        ours, good = _settings(self.ours), _settings(self.good)
        key = next(each for each in ours if ours[each] != good[each])
        return f"{self.name} has {key} {ours[key]} here and {good[key]} there"


def _settings(made: ImageView | Sampler) -> dict[str, object]:
    """All that can change a result."""
    if isinstance(made, Sampler):
        return vars(made)
    levels, layers = ([each.start, each.stop] for each in (made.levels, made.layers))
    found = {"format": made.format.name, "extent": made.image.extent, "kind": made.kind, "swizzle": made.swizzle}
    return {**found, "levels": levels, "layers": layers}


def _image_settings(launch: Launch, good: Launch) -> Iterator[ImageSetting]:
    def made_by(each: Launch) -> dict[tuple[str, tuple[int, int, int]], ImageView | Sampler]:
        views = {("view", view.place): view.texels for view in each.views if view.texels}
        return {**views, **{("sampler", bound.place): bound.sampler for bound in each.samplers}}

    ours, theirs = made_by(launch), made_by(good)
    differing = [key for key in ours if key in theirs and _settings(ours[key]) != _settings(theirs[key])]
    try:
        bindings = launch.interface.bindings if differing else ()
    except SpvdbgError:
        return
    for binding, (what, place) in product(bindings, differing):
        if place[:2] == (binding.binding or 0, binding.set or 0):
            name = _binding_name(launch.shader, binding.variable) or f"binding {place[0]}"
            yield ImageSetting(f"the {what} of {name}", place, ours[what, place], theirs[what, place])


@dataclass(frozen=True)
class Changes:
    """False if there are none. The buffers are not looked at."""

    shader: bool = False
    scalars: tuple[Scalar, ...] = ()
    groups: tuple[Triple, Triple] | None = None
    """The bad run's, and the good one's."""
    first_groups: tuple[Triple, Triple] | None = None
    subgroup_sizes: tuple[int, int] | None = None
    """For a shader that uses subgroups."""
    image_settings: tuple[ImageSetting, ...] = ()

    @property
    def by_host(self) -> bool:
        return bool(self.scalars or self.groups or self.first_groups or self.image_settings)

    def __bool__(self) -> bool:
        return bool(self.shader or self.by_host or self.subgroup_sizes)


def changes_between(launch: Launch, good: Launch, subgroup_sizes: tuple[int, int]) -> Changes:
    """`subgroup_sizes` are those of the two devices."""
    sizes = launch.subgroup_size or subgroup_sizes[0], good.subgroup_size or subgroup_sizes[1]
    uses_subgroups = any(each.startswith("GroupNonUniform") for each in launch.shader.capabilities)
    is_same_entry = launch.entry == good.entry or len(launch.shader.entry_points) == 1
    return Changes(
        not (is_same_entry and is_same_code(launch.shader, good.shader)),
        (*_push_constants(launch, good), *_specialization(launch, good)),
        None if launch.groups == good.groups else (launch.groups, good.groups),
        None if launch.first_group == good.first_group else (launch.first_group, good.first_group),
        sizes if uses_subgroups and sizes[0] != sizes[1] else None,
        tuple(_image_settings(launch, good)),
    )


def scalar_bytes(launch: Launch) -> bytes:
    """Its push constants, with the offset into its buffer in place of each address."""
    data = bytearray(launch.push_constants)
    for each in launch.addresses:
        data[each.at : each.at + _ADDRESS_BYTES] = each.offset.to_bytes(_ADDRESS_BYTES, "little")
    return bytes(data)


def _push_constants(launch: Launch, good: Launch) -> Iterator[Scalar]:
    ours, theirs = scalar_bytes(launch), scalar_bytes(good)
    if ours == theirs:
        return
    try:
        members, variables = launch.interface.push_constants, launch.interface.variables
    except SpvdbgError:
        return
    block = next((each for each, storage in variables.items() if storage == "PushConstant"), None)
    for index, member in enumerate(members):
        part = slice(member.offset, member.offset + member.size)
        if member.used and block and ours[part] != theirs[part]:
            name = member_name(launch.shader, block, index) or f"the push constant at byte {member.offset}"
            yield Scalar(name, member.dtype, ours[part], theirs[part], offset=member.offset)


def member_name(shader: Module, variable: int, member: int) -> str:
    """Of a block's member. Empty if the shader has no names."""
    block = shader.pointee(variable).id
    named = (each for _, each in shader.find("OpMemberName") if each.operands[:2] == (block, str(member)))
    name = next((unquote(each.literal_at(2)) for each in named), "")
    return ".".join(filter(None, [shader.names.get(variable), name])) if name else ""


def _specialization(launch: Launch, good: Launch) -> Iterator[Scalar]:
    ours, theirs = dict(launch.specialization), dict(good.specialization)
    for spec_id, dtype in constant_types(launch.shader).items() if ours != theirs else ():
        if ours.get(spec_id) != theirs.get(spec_id):
            shader = launch.shader
            ids = (each for each in shader.names if shader.decoration_number(each, "SpecId") == spec_id)
            name = next((shader.names[each] for each in ids), f"specialization constant {spec_id}")
            shown_as = "uint32" if dtype == "bool" else dtype
            yield Scalar(name, shown_as, ours.get(spec_id, b""), theirs.get(spec_id, b""), spec_id=spec_id)
