"""Ways to make launches and buffers smaller."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

import numpy as np

from spvdbg.case.buffers import Buffer, only
from spvdbg.case.images.model import ImageView
from spvdbg.case.model import Case
from spvdbg.case.steps import View, bindings_of
from spvdbg.comparison.fix import Placed
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.operation import changes_host
from spvdbg.spirv.analysis.pointers import accessed
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module

_MOST_DROPPED_SINGLY = 8  # steps. Each try runs all the others, so with more the time would grow as their square


def drop_steps(case: Case) -> Iterator[Placed]:
    if 1 < len(case.steps) <= _MOST_DROPPED_SINGLY:
        yield from (_placed(0, _drop_step, index) for index in range(len(case.steps)))


def keep_first_workgroups(case: Case, factor: int) -> Iterator[Placed]:
    for index, axis, count in _axes(case):
        yield _placed(index, _set_groups, axis, -(-count // factor))


def keep_last_workgroups(case: Case) -> Iterator[Placed]:
    """For a fault at the far edge. The shader adds the number of those that went to its workgroup's id."""
    for index, axis, count in _axes(case):
        yield _placed(index, _skip_groups, axis, count // 2)


def cut_buffers(case: Case, factor: int) -> Iterator[Placed]:
    of_texels = {view.buffer for launch in case.launches for view in launch.views if view.texels}
    for name, buffer in _plain_buffers(case):
        if buffer.size > 1 and name not in of_texels:
            yield _placed(0, _cut_buffer, name, -(-buffer.size // factor))
        elif (image := case.images.get(name)) and _is_only_seen_whole(case, name):
            for axis, length in enumerate(image.extent):
                if length > 1:
                    yield _placed(0, _cut_image, name, axis, -(-length // factor))


def _is_only_seen_whole(case: Case, name: str) -> bool:
    """As an image of one level, by views that don't count on its extent."""
    views = [view.texels for launch in case.launches for view in launch.views if view.buffer == name]
    return all(each and each.image.levels == 1 and each.kind == ImageView.whole(each.image).kind for each in views)


def fill_unwritten(case: Case) -> Iterator[Placed]:
    """Then a store can go without leaving a later load undefined."""
    for name, buffer in _plain_buffers(case):
        if buffer.data is None or buffer.unwritten is not None:
            yield _placed(0, _fill_buffer, name, 0)


def fill_buffers(case: Case, value: int) -> Iterator[Placed]:
    for name, buffer in _plain_buffers(case):
        if buffer.fill in (None, "random"):
            yield _placed(0, _fill_buffer, name, value)


def drop_unused_arguments(case: Case) -> Iterator[Placed]:
    for index, launch in enumerate(case.launches):
        if launch.binds_in_order and not (launch.addresses or launch.samplers):
            yield _placed(index, _bind_only_used)
        elif any(each.texels for each in launch.views):
            yield _placed(index, _unbind_unused)


def _placed(launch: int, operation: Callable[..., Case], *arguments: Hashable) -> Placed:
    return launch, Edit.of("reduce", operation.__name__, (), operation, *arguments)


def _plain_buffers(case: Case) -> Iterator[tuple[str, Buffer]]:
    """Those whose size nothing else depends on."""
    tied = {name for commands in case.commands.values() for each in commands for name in each.buffers}
    tied |= {each.memory for each in case.buffers.values() if each.memory}
    return ((name, each) for name, each in case.memories.items() if name not in tied and not each.addresses)


def _axes(case: Case) -> Iterator[tuple[int, int, int]]:
    for index, launch in enumerate(case.launches):
        yield from ((index, axis, count) for axis, count in enumerate(launch.groups) if count > 1)


@changes_host
def _drop_step(case: Case, _: int, index: int) -> Case:
    return _without_unbound(case.with_steps(case.steps[:index] + case.steps[index + 1 :]))


def _without_unbound(case: Case) -> Case:
    return case.with_buffers(only(case.buffers, (name for step in case.steps for name in step.buffers)))


@changes_host
def _set_groups(case: Case, index: int, axis: int, count: int) -> Case:
    groups = case.launches[index].groups
    return case.with_launch(index, groups=(*groups[:axis], count, *groups[axis + 1 :]))


@changes_host
def _skip_groups(case: Case, index: int, axis: int, skipped: int) -> Case:
    launch = case.launches[index]
    shifts = {"WorkgroupId": skipped, "GlobalInvocationId": skipped * launch.interface.workgroup_size[axis]}
    shifted = case.with_launch(index, shader=_shift_builtins(launch.shader, axis, shifts))
    return _set_groups(shifted, index, axis, launch.groups[axis] - skipped)


def _shift_builtins(module: Module, axis: int, shifts: dict[str, int]) -> Module:
    editor = Editor(module)
    for position, load in module.find("OpLoad"):
        if not (pointer := accessed(module, load)):
            continue
        shift = shifts.get(str((module.decoration(pointer.root, "BuiltIn") or ("",))[0]))
        if shift and all(module.constant(index.id) == axis for index in pointer.indices):
            type_, code = module.type(load.type_id or 0), editor.instead(position)
            amount = editor.constant(type_.scalar.id, shift)
            if type_.lanes > 1:
                lanes = [amount if lane == axis else editor.constant(type_.scalar.id, 0) for lane in range(3)]
                amount = editor.declare("OpConstantComposite", *lanes, type_id=type_.id)
            code.value("OpIAdd", type_.id, code.value("OpLoad", type_.id, *load.operands), amount, result=load.result)
    return editor.build()


@changes_host
def _cut_buffer(case: Case, _: int, name: str, size: int) -> Case:
    buffer = case.buffers[name]
    data = None if buffer.data is None else buffer.data.reshape(-1)[:size]
    mask = None if buffer.unwritten is None else buffer.unwritten[: size * buffer.numpy_dtype.itemsize]
    return case.with_buffers({**case.buffers, name: replace(buffer, shape=(size,), data=data, unwritten=mask)})


@changes_host
def _cut_image(case: Case, _: int, name: str, axis: int, length: int) -> Case:
    old, buffer = case.images[name], case.buffers[name]
    image = replace(old, extent=(*old.extent[:axis], length, *old.extent[axis + 1 :]))
    kept = tuple(map(slice, image.shape))
    data = None if buffer.data is None else np.ascontiguousarray(buffer.data.reshape(old.shape)[kept])
    mask = None if buffer.unwritten is None else buffer.unwritten.reshape(*old.shape, -1)[kept].reshape(-1)

    def seeing_it(view: View) -> View:
        return view._replace(texels=replace(view.texels, image=image)) if view.texels and view.buffer == name else view

    launches = tuple(replace(each, bindings=bindings_of(map(seeing_it, each.views))) for each in case.launches)
    cut = replace(buffer, shape=image.shape, data=data, unwritten=mask)
    return replace(case.with_buffers({**case.buffers, name: cut}), launches=launches)


@changes_host
def _fill_buffer(case: Case, _: int, name: str, value: int) -> Case:
    old = case.buffers[name]
    filled = Buffer(old.dtype, old.shape, np.full(old.shape, value, old.numpy_dtype), value)
    return case.with_buffers({**case.buffers, name: filled})


@changes_host
def _unbind_unused(case: Case, index: int) -> Case:
    """Those that stay keep their places."""
    launch = case.launches[index]
    used = {(each.set or 0, each.binding or 0) for each in launch.interface.bindings}
    views = bindings_of(each for each in launch.views if (each.set, each.binding) in used)
    samplers = tuple(each for each in launch.samplers if (each.set, each.binding) in used)
    return _without_unbound(case.with_launch(index, bindings=views, samplers=samplers))


@changes_host
def _bind_only_used(case: Case, index: int) -> Case:
    launch = case.launches[index]
    used = sorted({binding.binding or 0 for binding in launch.interface.bindings})
    editor = Editor(launch.shader)
    for position, each in launch.shader.find("OpDecorate"):
        if each.operands[1] == "Binding" and int(each.operands[2]) in used:
            editor.replace(position, each.with_operand(2, str(used.index(int(each.operands[2])))))
    bindings = tuple(launch.views[slot].buffer for slot in used)
    constants = launch.push_constants if launch.interface.push_constants else b""
    return _without_unbound(case.with_launch(index, shader=editor.build(), bindings=bindings, push_constants=constants))
