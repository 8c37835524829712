"""VUID-StandaloneSpirv's rules on scopes and memory semantics, which older versions of spirv-val don't all check."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from spvdbg.rewrite.edit import Edit, describe, remove
from spvdbg.rewrite.fixes.declarations import set_constant
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.module import Module
from spvdbg.spirv.synchronisation import ORDERS, STORAGE_CLASSES, Scope, Semantics, Synchronisation, synchronisations


class _SemanticsRule(NamedTuple):
    vuid: str
    complaint: str
    is_broken: Callable[[int, Synchronisation], object]
    """Takes one of the instruction's semantics."""


def _has(semantics: int, *any_of: Semantics) -> bool:
    return any(semantics & each for each in any_of)


_SEMANTICS_RULES = (
    _SemanticsRule(
        "MemorySemantics-10866", "is SequentiallyConsistent", lambda it, _: it & Semantics.SequentiallyConsistent
    ),
    _SemanticsRule("MemorySemantics-10865", "has several memory orders", lambda it, _: (it & ORDERS).bit_count() > 1),
    _SemanticsRule(
        "MemorySemantics-10867",
        "acquires, which a store can't",
        lambda it, at: (
            at.instruction.opcode == "OpAtomicStore" and _has(it, Semantics.Acquire, Semantics.AcquireRelease)
        ),
    ),
    _SemanticsRule(
        "MemorySemantics-10868",
        "releases, which a load can't",
        lambda it, at: (
            at.instruction.opcode == "OpAtomicLoad" and _has(it, Semantics.Release, Semantics.AcquireRelease)
        ),
    ),
    _SemanticsRule(
        "MemorySemantics-10869",
        "has no memory order",
        lambda it, at: at.instruction.opcode == "OpMemoryBarrier" and not it & ORDERS,
    ),
    _SemanticsRule(
        "MemorySemantics-10870",
        "has a memory order and no storage class",
        lambda it, _: it & ORDERS and not it & STORAGE_CLASSES,
    ),
    _SemanticsRule(
        "MemorySemantics-10871",
        "has a storage class and no memory order",
        lambda it, _: it & STORAGE_CLASSES and not it & ORDERS,
    ),
    _SemanticsRule(
        "MemorySemantics-10872",
        "has MakeAvailable and does not release",
        lambda it, _: it & Semantics.MakeAvailable and not _has(it, Semantics.Release, Semantics.AcquireRelease),
    ),
    _SemanticsRule(
        "MemorySemantics-10873",
        "has MakeVisible and does not acquire",
        lambda it, _: it & Semantics.MakeVisible and not _has(it, Semantics.Acquire, Semantics.AcquireRelease),
    ),
    _SemanticsRule(
        "None-04641",
        "has a memory order at Invocation scope",
        lambda it, at: it & ORDERS and at.memory_scope and at.memory_scope.value == Scope.Invocation,
    ),
)


def scopes_and_semantics(module: Module) -> Iterator[Violation]:
    for each in synchronisations(module):
        if each.memory_scope and each.memory_scope.value == Scope.CrossDevice:
            fix = set_constant(module, each.position, each.memory_scope.operand, Scope.Device, "Device scope")
            yield _violation(module, each, "None-04638", "has CrossDevice scope", "Use Device scope.", fix)
        for number, (operand, semantics) in enumerate(each.semantics):
            rule = next(
                (rule for rule in _SEMANTICS_RULES if semantics is not None and rule.is_broken(semantics, each)), None
            )
            if rule and semantics is not None:
                corrected = _corrected(semantics, each, is_unequal=number == 1)
                fix = set_constant(module, each.position, operand, corrected, f"the semantics {corrected:#x}")
                if each.instruction.opcode == "OpMemoryBarrier" and not corrected:
                    fix = Edit.at(each.position, "correct-operand", f"drop {describe(module, each.position)}", remove)
                remedy = (
                    "Use one of Acquire, Release and AcquireRelease with the storage classes to be ordered, or neither."
                )
                yield _violation(module, each, rule.vuid, f"{rule.complaint} ({semantics:#x})", remedy, fix)


def _corrected(semantics: int, at: Synchronisation, is_unequal: bool) -> int:
    """The strongest order that the instruction can have, if it names any memory."""
    if not semantics & STORAGE_CLASSES or (at.memory_scope and at.memory_scope.value == Scope.Invocation):
        return semantics & Semantics.Volatile
    if is_unequal or at.instruction.opcode == "OpAtomicLoad":
        return semantics & ~ORDERS & ~int(Semantics.MakeAvailable) | Semantics.Acquire
    if at.instruction.opcode == "OpAtomicStore":
        return semantics & ~ORDERS & ~int(Semantics.MakeVisible) | Semantics.Release
    return semantics & ~ORDERS | Semantics.AcquireRelease


def _violation(module: Module, at: Synchronisation, vuid: str, complaint: str, remedy: str, fix: Edit) -> Violation:
    return Violation(
        f"VUID-StandaloneSpirv-{vuid}",
        f"{describe(module, at.position)} {complaint}, which Vulkan forbids.",
        remedy,
        position=at.position,
        ids=tuple(filter(None, [culprit_id(module, at.position), *reversed(at.instruction.ids)])),
        fix=(fix,),
        keeps_meaning=True,
    )
