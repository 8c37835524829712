"""What each step of a recording does to memory."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST
from spvdbg.case.steps import Barrier, Copy, Fill, HostWrite, Launch, View
from spvdbg.devices.outcome import Footprint
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding

COMPUTE, TRANSFER, INDIRECT = "COMPUTE_SHADER", "TRANSFER", "DRAW_INDIRECT"
LAYOUT = "LAYOUT"
"""In place of a stage: a barrier's change of an image's layout, which reads and writes all that it covers."""
_READS = {
    "uniform": "UNIFORM_READ",
    **dict.fromkeys(("storage", "storage-image", "storage-texel-buffer"), "SHADER_READ"),
}


class AccessKind(NamedTuple):
    """All that a barrier can tell accesses apart by, besides their bytes."""

    queue: int
    stage: str
    kind: str

    @property
    def writes(self) -> bool:
        return self.kind.endswith("WRITE")


class StepAccess(NamedTuple):
    step: int
    """The host's accesses come just before theirs."""
    command: str
    buffer: str
    span: Span
    use: AccessKind
    is_atomic: bool = False
    runs: Array | None = None
    """Rows of a start and a stop, for the part of the span that is really touched. None means all of it."""
    shader: Module | None = None
    """Set with `runs`, for a launch."""
    discards: bool = False
    """Whether it is a change from the layout UNDEFINED."""

    @property
    def maker(self) -> Module | str:
        """Conflicts between the same two of these count as one fault."""
        return self.shader or self.use.stage


def queues_of(case: Case) -> tuple[int, ...]:
    assert case.recording
    return case.recording.queues or (0,) * len(case.steps)


def possible_accesses(case: Case) -> list[StepAccess]:
    """In order. A launch counts as touching all of each range that it is given."""
    recording = case.recording
    assert recording
    found = [
        StepAccess(
            each.step, each.command, each.memory, Span(each.memory, each.start, each.stop), _host_use(each.writes)
        )
        for each in recording.host_accesses
    ]
    recorded = dict(zip(case.launch_steps, recording.launches, strict=True))
    for index, (step, command, queue) in enumerate(zip(case.steps, recording.commands, queues_of(case), strict=True)):
        if isinstance(step, Launch):
            for name, span, kind, is_atomic in _shader_uses(step, case):
                found.append(StepAccess(index, command, name, span, AccessKind(queue, COMPUTE, kind), is_atomic))
            if counts := recorded[index].indirect:
                use = AccessKind(queue, INDIRECT, "INDIRECT_COMMAND_READ")
                found.append(StepAccess(index, command, counts, case.span(counts), use))
        elif isinstance(step, Barrier):
            for name, old_layout, _ in (each for each in step.transitions if each.old_layout):
                use, discards = AccessKind(queue, LAYOUT, "LAYOUT_WRITE"), old_layout == "UNDEFINED"
                found.append(StepAccess(index, command, name, case.span(name), use, discards=discards))
        elif command:
            for name, kind, own in _transfer_uses(step):
                memory, start, _ = case.span(name)
                span, runs = Span(memory, start + int(own[0, 0]), start + int(own[-1, 1])), own + start
                use = AccessKind(queue, TRANSFER, kind)
                found.append(StepAccess(index, command, name, span, use, runs=runs if len(runs) > 1 else None))
    return sorted((each for each in found if each.span.start < each.span.stop), key=lambda each: each.step)


def narrowed(access: StepAccess, shader: Module, footprints: Iterable[Footprint]) -> Iterator[StepAccess]:
    """A shader's access, as far as its launch really made it."""
    memory, start, stop = access.span
    for each in footprints:
        if (each.memory, each.writes) == (memory, access.use.writes):
            runs = each.runs
            if runs[0, 0] < start or runs[-1, 1] > stop:
                runs = runs[(runs[:, 1] > start) & (runs[:, 0] < stop)].clip(start, stop)
            if runs.size:
                yield access._replace(is_atomic=each.is_atomic, runs=runs, shader=shader)


def _host_use(writes: bool) -> AccessKind:
    return AccessKind(HOST, "HOST", "HOST_WRITE" if writes else "HOST_READ")


def _transfer_uses(step: Copy | Fill | HostWrite) -> Iterator[tuple[str, str, Array]]:
    """Each buffer, with a kind of access, and rows of a start and a stop in it."""
    if isinstance(step, Copy):
        starts = np.array([(each.source_offset, each.target_offset) for each in step.pieces])
        yield step.source, "TRANSFER_READ", _runs(starts[:, 0], step.size)
        yield step.target, "TRANSFER_WRITE", _runs(starts[:, 1], step.size)
    else:
        size = step.size if isinstance(step, Fill) else step.data.size
        yield step.target, "TRANSFER_WRITE", np.array([[step.offset, step.offset + size]])


def _runs(starts: Array, size: int) -> Array:
    """Rows may overlap in a program that gives a wrong pitch."""
    starts = np.unique(starts)
    return np.stack([starts, np.minimum(starts + size, np.append(starts[1:], starts[-1] + size))], axis=1)


def used_views(launch: Launch) -> Iterator[tuple[Binding, View]]:
    try:
        bindings = launch.interface.bindings
    except SpvdbgError:  # lint says what is wrong with it
        return
    for binding in (each for each in bindings if each.kind != "sampler"):
        place = binding.set or 0, binding.binding or 0
        yield from ((binding, view) for view in launch.views if (view.set, view.binding) == place)


def spans_of(view: View, case: Case) -> list[Span]:
    """The bytes that it gives a shader: of an image, only its own levels and layers."""
    whole, texels = case.span(view.buffer), view.texels
    if texels is None or (len(texels.levels), len(texels.layers)) == (texels.image.levels, texels.image.layers):
        return [whole]
    layers = range(1) if len(texels.image.extent) == 3 else texels.layers
    parts = (texels.image.part(level, layers) for level in texels.levels)
    return [Span(whole.memory, whole.start + start, whole.start + start + size) for start, size in parts]


def _shader_uses(launch: Launch, case: Case) -> Iterator[tuple[str, Span, str, bool]]:
    """Each buffer and span, with a kind of access and whether all such are atomic."""
    for binding, view in used_views(launch):
        is_atomic = _is_only_atomic(launch.shader, binding.variable, binding.is_block)
        for span in spans_of(view, case):
            if binding.read:
                yield view.buffer, span, _READS.get(binding.kind, "SHADER_SAMPLED_READ"), is_atomic
            if binding.written:
                yield view.buffer, span, "SHADER_WRITE", is_atomic
    if "PhysicalStorageBufferAddresses" in launch.shader.capabilities:
        for name in dict.fromkeys([*(each.buffer for each in launch.addresses), *case.held_addresses]):
            yield name, case.span(name), "SHADER_READ", False
            yield name, case.span(name), "SHADER_WRITE", False


@lru_cache(maxsize=4096)
def _is_only_atomic(shader: Module, variable: int, is_block: bool) -> bool:
    users = accesses(shader, variable) if is_block else image_users(shader, variable)
    return all(shader.instructions[each].opcode.startswith(("OpAtomic", "OpImageQuery")) for each in users)
