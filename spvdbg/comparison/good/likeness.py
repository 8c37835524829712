"""Tells which shaders are versions of one kernel, where every entry point is `main`."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.diff.changes import diff
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect

ALIKE = 0.5
"""The least `likeness` of two versions of a kernel."""

# An optimiser adds and removes these freely, so they say little of what a kernel is for.
_PLUMBING = (
    "OpLoad",
    "OpStore",
    "OpVariable",
    "OpAccessChain",
    "OpLabel",
    "OpBranch",
    "OpPhi",
    "OpFunction",
    "OpReturn",
)

Features = Counter[Hashable]


def likeness(one: Module, other: Module) -> float:
    """From 0 to 1: the mean of how alike they are in their interfaces, their arithmetic and their names."""
    pairs = [pair for pair in zip(_features(one), _features(other), strict=True) if all(pair)]
    return sum((a & b).total() / (a | b).total() for a, b in pairs) / max(len(pairs), 1)


@lru_cache(maxsize=1024)
def is_same_code(one: Module, other: Module) -> bool:
    """They may differ in ids, names and debug information."""
    if one == other or _features(one)[:2] != _features(other)[:2]:
        return one == other
    return all(row.section == "names" for row in diff(one, other).changes)


@lru_cache(maxsize=1024)
def _features(shader: Module) -> tuple[Features, Features, Features]:
    interface, work = Features(), Features()
    with suppress(SpvdbgError):  # lint says what is wrong with it
        found = reflect(shader)
        interface.update((each.set, each.binding, each.read, each.written) for each in found.bindings)
        interface.update((each.offset, each.dtype) for each in found.push_constants)
        interface.update([found.workgroup_size, bool(found.shared_bytes)])
    for position, each in enumerate(shader.instructions):
        if position > shader.body_start and position not in shader.non_semantic:
            work.update([] if each.opcode.startswith(_PLUMBING) else [each.operation])
    # Each kind counts once more, so that unrolling a loop doesn't outweigh all else.
    work.update([("has", operation) for operation in work])
    return interface, work, Features(set(shader.names.values()) - {"", "main"})
