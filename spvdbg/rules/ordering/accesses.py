"""What each step of a recording does to memory."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST
from spvdbg.case.steps import Copy, Fill, HostWrite, Launch
from spvdbg.devices.outcome import Footprint
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.module import Module

COMPUTE, TRANSFER, INDIRECT = "COMPUTE_SHADER", "TRANSFER", "DRAW_INDIRECT"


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
    """Set with `runs`."""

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
            for name, kind, is_atomic in _shader_uses(step, case):
                found.append(
                    StepAccess(index, command, name, case.span(name), AccessKind(queue, COMPUTE, kind), is_atomic)
                )
            if counts := recorded[index].indirect:
                use = AccessKind(queue, INDIRECT, "INDIRECT_COMMAND_READ")
                found.append(StepAccess(index, command, counts, case.span(counts), use))
        elif command and isinstance(step, Copy | Fill | HostWrite):
            for name, kind, offset, size in _transfer_uses(step):
                memory, start, _ = case.span(name)
                span = Span(memory, start + offset, start + offset + size)
                found.append(StepAccess(index, command, name, span, AccessKind(queue, TRANSFER, kind)))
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


def _transfer_uses(step: Copy | Fill | HostWrite) -> Iterator[tuple[str, str, int, int]]:
    """Each buffer, with a kind of access, an offset and a size."""
    if isinstance(step, Copy):
        for piece in step.pieces:
            yield piece.source, "TRANSFER_READ", piece.source_offset, piece.size
            yield piece.target, "TRANSFER_WRITE", piece.target_offset, piece.size
    else:
        yield step.target, "TRANSFER_WRITE", step.offset, step.size if isinstance(step, Fill) else step.data.size


def _shader_uses(launch: Launch, case: Case) -> Iterator[tuple[str, str, bool]]:
    """Each buffer, with a kind of access and whether all such are atomic."""
    try:
        bound = launch.bound
    except SpvdbgError:  # lint says what is wrong with it
        return
    for binding, name in bound:
        is_atomic = _is_only_atomic(launch.shader, binding.variable)
        if binding.read:
            yield name, "SHADER_READ" if binding.kind == "storage" else "UNIFORM_READ", is_atomic
        if binding.written:
            yield name, "SHADER_WRITE", is_atomic
    if "PhysicalStorageBufferAddresses" in launch.shader.capabilities:
        for name in dict.fromkeys([*(each.buffer for each in launch.addresses), *case.held_addresses]):
            yield name, "SHADER_READ", False
            yield name, "SHADER_WRITE", False


@lru_cache(maxsize=4096)
def _is_only_atomic(shader: Module, variable: int) -> bool:
    return all(shader.instructions[each].opcode.startswith("OpAtomic") for each in accesses(shader, variable))
