"""Finds the pairs of a recording's steps that may touch the same bytes, with too little between them to order them.

This follows the specification's chapter on synchronization, for the three stages that compute work has.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.steps import SIGNAL, Barrier, Copy, Fill, HostWrite, Launch
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.module import Module

COMPUTE, TRANSFER, INDIRECT = "COMPUTE_SHADER", "TRANSFER", "DRAW_INDIRECT"
_STAGES = {
    "ALL_COMMANDS": {COMPUTE, TRANSFER, INDIRECT},
    "ALL_GRAPHICS": {INDIRECT},
    **{name: {TRANSFER} for name in ("ALL_TRANSFER", "COPY", "CLEAR")},
}
# For each access, the names that include it. Older specifications count uniforms among a shader's reads.
_NAMES = {
    "SHADER_READ": {"MEMORY_READ", "SHADER_READ", "SHADER_STORAGE_READ"},
    "UNIFORM_READ": {"MEMORY_READ", "SHADER_READ", "UNIFORM_READ"},
    "SHADER_WRITE": {"MEMORY_WRITE", "SHADER_WRITE", "SHADER_STORAGE_WRITE"},
    "TRANSFER_READ": {"MEMORY_READ", "TRANSFER_READ"},
    "TRANSFER_WRITE": {"MEMORY_WRITE", "TRANSFER_WRITE"},
    "INDIRECT_COMMAND_READ": {"MEMORY_READ", "INDIRECT_COMMAND_READ"},
}
_MOST_PENDING = 4096


class Access(NamedTuple):
    step: int
    buffer: str
    span: Span
    stage: str
    kind: str
    is_atomic: bool = False

    @property
    def writes(self) -> bool:
        return self.kind.endswith("WRITE")


class Unordered(NamedTuple):
    earlier: Access
    later: Access
    span: Span
    """The bytes of both that no barrier covers."""
    is_executed_in_order: bool


@dataclass(frozen=True)
class _Pending:
    access: Access
    span: Span
    before: frozenset[str]
    """Stages that wait for it."""
    is_available: bool = False
    visible: frozenset[tuple[str, str]] = frozenset()

    def is_safe_for(self, stage: str, kind: str) -> bool:
        if not self.access.writes:
            return not kind.endswith("WRITE") or stage in self.before
        return self.is_available and stage in self.before if kind.endswith("WRITE") else (stage, kind) in self.visible


def unordered_pairs(case: Case) -> Iterator[Unordered]:
    """In the order of their later steps."""
    by_step = list(_accesses(case))
    uses = {(each.stage, each.kind) for found in by_step for each in found}
    pending: list[_Pending] = []
    for step, found in zip(case.steps, by_step, strict=True):
        if isinstance(step, Barrier):
            pending = [part for each in pending for part in _past(each, step, case)]
            pending = [each for each in pending if not all(each.is_safe_for(*use) for use in uses)]
        for later in found:
            for each in pending:
                if each.span.overlaps(later.span) and not each.is_safe_for(later.stage, later.kind):
                    yield Unordered(each.access, later, shared(each.span, later.span), later.stage in each.before)
        pending += [_Pending(each, each.span, frozenset()) for each in found]
        del pending[:-_MOST_PENDING]


def shared(one: Span, other: Span) -> Span:
    return Span(one.memory, max(one.start, other.start), min(one.stop, other.stop))


def _past(pending: _Pending, barrier: Barrier, case: Case) -> Iterator[_Pending]:
    """A barrier for part of its bytes splits it."""
    sources, targets = _named(barrier.source_stages), _named(barrier.target_stages)
    awaited = _STAGES["ALL_COMMANDS"] if "BOTTOM_OF_PIPE" in sources else sources | {INDIRECT * (COMPUTE in sources)}
    if awaited.isdisjoint({pending.access.stage, *pending.before}):
        yield pending
        return
    held = _STAGES["ALL_COMMANDS"] if "TOP_OF_PIPE" in targets else targets | {COMPUTE * (INDIRECT in targets)}
    signals = {each for each in sources if each.startswith(SIGNAL)}  # Each is awaited once.
    rest = [replace(pending, before=(pending.before - signals) | held - {""})]
    is_flushed = (signals or pending.access.stage in sources) and not _NAMES[pending.access.kind].isdisjoint(
        barrier.source_access
    )
    if pending.access.writes and (pending.is_available or is_flushed):
        kinds = [kind for kind, names in _NAMES.items() if not names.isdisjoint(barrier.target_access)]
        visible = pending.visible | {(stage, kind) for stage in targets for kind in kinds}
        for cover in [case.span(name) for name in barrier.buffers] or [pending.span]:
            for each in [each for each in rest if each.span.overlaps(cover)]:
                rest.remove(each)
                yield replace(each, span=shared(each.span, cover), is_available=True, visible=visible)
                sides = each.span._replace(stop=cover.start), each.span._replace(start=cover.stop)
                rest += [replace(each, span=side) for side in sides if side.start < side.stop]
    yield from rest


@lru_cache(maxsize=256)
def _named(stages: tuple[str, ...]) -> set[str]:
    return {each for name in stages for each in _STAGES.get(name, {name})}


def _accesses(case: Case) -> Iterator[list[Access]]:
    assert case.recording
    recorded = dict(zip(case.launch_steps, case.recording.launches, strict=True))

    def transfer(kind: str, buffer: str, offset: int, size: int) -> Access:
        memory, start, _ = case.span(buffer)
        return Access(index, buffer, Span(memory, start + offset, start + offset + size), TRANSFER, f"TRANSFER_{kind}")

    for index, step in enumerate(case.steps):
        match step:
            case Launch():
                found = [Access(index, name, case.span(name), COMPUTE, *use) for name, use in _uses(step, case)]
                if name := recorded[index].indirect:
                    found.append(Access(index, name, case.span(name), INDIRECT, "INDIRECT_COMMAND_READ"))
                yield found
            case Copy():
                read = transfer("READ", step.source, step.source_offset, step.size)
                yield [read, transfer("WRITE", step.target, step.target_offset, step.size)]
            case Fill():
                yield [transfer("WRITE", step.target, step.offset, step.size)]
            case HostWrite() if case.recording.commands[index]:
                yield [transfer("WRITE", step.target, step.offset, step.data.size)]
            case _:
                yield []


def _uses(launch: Launch, case: Case) -> list[tuple[str, tuple[str, bool]]]:
    """Each buffer, with a kind of access and whether that is atomic."""
    try:
        bound = launch.bound
    except SpvdbgError:  # lint says what is wrong with it
        return []
    found = []
    for binding, name in bound:
        is_atomic = _is_only_atomic(launch.shader, binding.variable)
        found += [(name, ("SHADER_READ" if binding.kind == "storage" else "UNIFORM_READ", is_atomic))] * binding.read
        found += [(name, ("SHADER_WRITE", is_atomic))] * binding.written
    if "PhysicalStorageBufferAddresses" not in launch.shader.capabilities:
        return found
    has_atomics = any(each.opcode.startswith("OpAtomic") for each in launch.shader.instructions)
    for name in dict.fromkeys([*(each.buffer for each in launch.addresses), *case.held_addresses]):
        found += [(name, (kind, has_atomics)) for kind in ("SHADER_READ", "SHADER_WRITE")]
    return found


@lru_cache(maxsize=4096)
def _is_only_atomic(shader: Module, variable: int) -> bool:
    return all(shader.instructions[each].opcode.startswith("OpAtomic") for each in accesses(shader, variable))
