"""Barriers and atomics."""

from collections.abc import Callable
from functools import lru_cache

from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.glsl import greatest, least
from spvdbg.devices.reference.lowering.opcodes import Row, binary
from spvdbg.devices.reference.lowering.pointers import address_at, load, store
from spvdbg.devices.reference.plan import Site, Wait
from spvdbg.spirv.module import Module

_WORKGROUP, SUBGROUP, _INVOCATION = 2, 3, 4
_ACQUIRING = 0x2 | 0x8 | 0x10
_STORAGE_BITS = {"buffer": 0x40, "shared": 0x100}


def _kinds(semantics: int) -> frozenset[str]:
    return frozenset(kind for kind, bit in _STORAGE_BITS.items() if semantics & bit)


@lru_cache(maxsize=16)
def _fenced(module: Module, opcode: str) -> frozenset[str]:
    """The kinds of memory that any such barrier of the module names. Where it stands is not held against it."""
    semantics = (module.constant(each.ids[-1]) for _, each in module.find(opcode))
    return frozenset(kind for each in semantics for kind in _kinds(-1 if each is None else int(each)))


def _control_barrier(c: Context) -> None:
    scope, memory_scope, semantics = map(c.number, c.instruction.ids)
    if scope not in (_WORKGROUP, SUBGROUP):
        raise ValueError("its execution scope is neither Workgroup nor Subgroup")
    fenced, site = _fenced(c.module, "OpMemoryBarrier"), c.sites.add(Site("barrier", c.position))
    own = frozenset() if memory_scope == _INVOCATION else _kinds(semantics)
    if SUBGROUP in (scope, memory_scope):
        c.builder.effect("wait", "void", detail=Wait("subgroup", fenced | own, site))
    if scope == _WORKGROUP:
        c.builder.effect(
            "wait", "void", detail=Wait("workgroup", fenced if memory_scope == SUBGROUP else fenced | own, site)
        )


def _acquire(c: Context) -> None:
    """An atomic read that may learn of another invocation's release orders all that came before it."""
    if not any(position > c.module.body_start for position in c.module.uses[c.instruction.result or 0]):
        return
    semantics = c.number(c.instruction.id_at(2))
    kinds = _fenced(c.module, "OpMemoryBarrier") | (_fenced(c.module, "OpControlBarrier") & {"buffer"})
    if semantics & _ACQUIRING:
        kinds |= _kinds(semantics) | {c.pointer(c.instruction.id_at(0)).region.kind}
    if c.pointer(c.instruction.id_at(0)).region.kind != "buffer":
        kinds -= {"buffer"}
    if c.plan.checks and kinds:
        c.builder.effect("acquire", "void", detail=kinds)


def _atomic_load(c: Context) -> Value:
    value = load(c, address_at(c, 0, "reads"), atomic=True)
    _acquire(c)
    return value


def _update(row: Row) -> Callable[[Context], Value]:
    """A kernel with atomics runs one invocation at a time, so nothing comes between the read and the write."""

    def update(c: Context) -> Value:
        address = address_at(c, 0, "updates")
        (old,) = load(c, address, atomic=True)
        store(c, address, (row(c, old, *(c.scalar(index) for index in range(3, len(c.instruction.ids)))),), atomic=True)
        _acquire(c)
        return (old,)

    return update


_UPDATES: dict[str, Row] = {
    "Exchange": lambda c, old, new: new,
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
    "FAddEXT": lambda c, old, term: c.floats.add(old, term),
    "FMinEXT": least,
    "FMaxEXT": greatest,
}

INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    "OpControlBarrier": _control_barrier,
    "OpMemoryBarrier": lambda c: None,
    "OpAtomicLoad": _atomic_load,
    "OpAtomicStore": lambda c: store(c, address_at(c, 0, "writes"), c.operand(3), atomic=True),
    **{f"OpAtomic{name}": _update(row) for name, row in _UPDATES.items()},
}
