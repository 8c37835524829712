"""Barriers and atomics."""

from collections.abc import Callable
from functools import lru_cache

from spvdbg.devices.reference.ir import Builder
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.glsl import greatest, least
from spvdbg.devices.reference.lowering.memory import load, locate_operand, storage_bits, store
from spvdbg.devices.reference.lowering.opcodes import Row, binary
from spvdbg.devices.reference.lowering.pointers import choices_of
from spvdbg.devices.reference.plan import Site, Wait
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.module import Module
from spvdbg.spirv.synchronisation import Scope, Semantics, synchronisations

_ACQUIRING = Semantics.Acquire | Semantics.AcquireRelease | Semantics.SequentiallyConsistent
_RELEASING = Semantics.Release | Semantics.AcquireRelease | Semantics.SequentiallyConsistent
_WIDE = (Scope.CrossDevice, Scope.Device, Scope.QueueFamily)
_WIDER_THAN_SUBGROUP = (*_WIDE, Scope.Workgroup)
_TERMS_OF_AN_ATOMIC_SUM = 1024  # Nothing counts them. It matters where one term is far larger than all before it.


def _kinds(module: Module, semantics: int) -> frozenset[str]:
    return frozenset(kind for kind, bit in storage_bits(module).items() if semantics & bit)


def _ordered(module: Module, memory_scope: int, semantics: int) -> frozenset[tuple[str, str]]:
    """Each kind of memory that a barrier orders, with each scope that it does so within."""
    scopes = [] if memory_scope == Scope.Invocation else ["subgroup"]
    if memory_scope in _WIDER_THAN_SUBGROUP:
        scopes.append("workgroup")
    return frozenset((kind, scope) for kind in _kinds(module, semantics) for scope in scopes)


def _memory_barrier(c: Context) -> None:
    c.builder.effect("fence", "void", detail=_ordered(c.module, *map(c.number, c.instruction.ids)))


def _control_barrier(c: Context) -> None:
    scope, memory_scope, semantics = map(c.number, c.instruction.ids)
    if scope not in (Scope.Workgroup, Scope.Subgroup):
        raise ValueError("its execution scope is neither Workgroup nor Subgroup")
    site = c.sites.add(Site("barrier", c.position))
    c.builder.effect("fence", "void", detail=_ordered(c.module, memory_scope, semantics))
    if Scope.Subgroup in (scope, memory_scope):
        c.builder.effect("wait", "void", detail=Wait("subgroup", site=site))
    if scope == Scope.Workgroup:
        c.builder.effect("wait", "void", detail=Wait("workgroup", site=site))


def settle_fences(builder: Builder) -> None:
    """A control barrier orders a kind of memory if, on some way to it, a fence for that follows the last write."""
    after: dict[int, frozenset[tuple[str, str]]] = {}
    changed = any(node.op == "fence" for block in builder.blocks for node in block.nodes)
    while changed:
        changed = False
        for block in builder.blocks:
            fenced = frozenset[tuple[str, str]]().union(*(after.get(each.index, ()) for each in block.predecessors))
            for node in block.nodes:
                if node.op == "fence":
                    fenced |= node.detail
                elif node.op == "write" and fenced and not node.detail.atomic:
                    fenced = frozenset(each for each in fenced if each[0] != node.detail.region.kind)
                elif node.op == "wait" and node.detail.scope:
                    orders = frozenset(kind for kind, scope in fenced if scope == node.detail.scope)
                    node.detail = node.detail._replace(orders=orders)
            changed |= fenced != after.get(block.index) and bool(builder.loops)
            after[block.index] = fenced


@lru_cache(maxsize=64)
def _fenced(module: Module, order: int, scopes: tuple[int, ...], after: int | None = None) -> frozenset[str]:
    """The kinds of memory named with such an order and scope: anywhere, or by a barrier that may follow a position."""
    return frozenset(
        kind
        for each in synchronisations(module)
        if each.memory_scope and each.memory_scope.value in scopes
        if after is None or (not each.storage and flow_of(module).may_follow(after, each.position))
        for semantics in each.semantics
        if (semantics.value or 0) & order
        for kind in _kinds(module, semantics.value or 0)
        # Nearly every shader has one for shared memory, which is not there for the sake of an atomic.
        if (kind, each.instruction.opcode) != ("shared", "OpControlBarrier")
    )


def _acquire(c: Context) -> None:
    """An atomic read that may learn of another invocation's release orders all that came before it."""
    if not (c.plan.checks and any(at > c.module.body_start for at in c.module.uses[c.instruction.result or 0])):
        return
    own_scope, semantics = (c.number(c.instruction.id_at(each)) for each in (1, 2))
    is_in_buffer = choices_of(c, c.instruction.id_at(0))[0].region.kind == "buffer"
    for scopes in (_WIDER_THAN_SUBGROUP, _WIDE) if is_in_buffer else (_WIDER_THAN_SUBGROUP,):
        acquired = _fenced(c.module, _ACQUIRING, scopes, c.position) | _kinds(
            c.module, semantics if semantics & _ACQUIRING else 0
        )
        for kind in sorted(acquired & _fenced(c.module, _RELEASING, scopes)) if own_scope in scopes else ():
            c.builder.effect("acquire", "void", detail=(kind, scopes is _WIDE))


def _atomic_load(c: Context) -> Value:
    value = load(c, locate_operand(c, 0, "reads"), atomic=True)
    _acquire(c)
    return tuple(c.marks.mark("order", each, each) for each in value)


def _update(row: Row) -> Callable[[Context], Value]:
    """A kernel with atomics runs one invocation at a time, so nothing comes between the read and the write."""

    def update(c: Context) -> Value:
        locations = locate_operand(c, 0, "updates")
        (old,) = load(c, locations, atomic=True)
        store(
            c, locations, (row(c, old, *(c.scalar(index) for index in range(3, len(c.instruction.ids)))),), atomic=True
        )
        _acquire(c)
        # A loop around a failed exchange makes up for the order.
        return (c.marks.mark("order", old, old, variant="" if "Compare" in c.instruction.opcode else "likely"),)

    return update


_UPDATES: dict[str, Row] = {
    "Exchange": lambda c, old, new: c.marks.mark("order", new, new, variant="likely"),
    "CompareExchange": lambda c, old, _, new, comparator: old.eq(comparator).choose(new, old),
    "IIncrement": lambda c, old: old.apply("add", 1),
    "IDecrement": lambda c, old: old.apply("sub", 1),
    "IAdd": binary("add"),
    "ISub": binary("sub"),
    "SMin": binary("llvm.smin"),
    "SMax": binary("llvm.smax"),
    "UMin": binary("llvm.umin"),
    "UMax": binary("llvm.umax"),
    "And": binary("and"),
    "Or": binary("or"),
    "Xor": binary("xor"),
    "FAddEXT": lambda c, old, term: c.floats.add_in_any_order(old, term, _TERMS_OF_AN_ATOMIC_SUM, "atomic"),
    "FMinEXT": least,
    "FMaxEXT": greatest,
}

INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    "OpControlBarrier": _control_barrier,
    "OpMemoryBarrier": _memory_barrier,
    "OpAtomicLoad": _atomic_load,
    "OpAtomicStore": lambda c: store(c, locate_operand(c, 0, "writes"), c.operand(3), atomic=True),
    **{f"OpAtomic{name}": _update(row) for name, row in _UPDATES.items()},
}
