"""The places in a shader at which something can be recorded."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from spvdbg.rewrite.instrument.instrumenter import body_of, is_numeric
from spvdbg.spirv.analysis.images import images_used
from spvdbg.spirv.analysis.pointers import accessed, is_write
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

Kind = Literal["value", "operand", "address", "visit"]
"""A result; what a store writes or a branch tests; the byte that an access reaches; or just that it ran."""

_WATCHED_OPERAND = {"OpStore": 1, "OpImageWrite": 2, "OpBranchConditional": 0, "OpSwitch": 0}


class TraceSite(NamedTuple):
    position: int
    kind: Kind
    lane: int = 0
    operand: int | None = None
    """For the kind `operand`: any id that is known here, in place of the usual one."""


def watched_id(module: Module, site: TraceSite) -> int | None:
    """The value that a site records, if it records one."""
    instruction = module.instructions[site.position]
    if site.kind == "operand":
        return site.operand or instruction.id_at(_WATCHED_OPERAND[instruction.opcode])
    return instruction.result if site.kind == "value" else None


def watched_type(module: Module, site: TraceSite) -> Type | None:
    return None if (id_ := watched_id(module, site)) is None else module.type_of(id_)


def sites_at(module: Module, position: int) -> Iterator[TraceSite]:
    instruction = module.instructions[position]
    if accessed(module, instruction):
        yield TraceSite(position, "address")
    has_value = instruction.type_id is not None and instruction.opcode != "OpUndef"
    if has_value or instruction.opcode in _WATCHED_OPERAND:
        site = TraceSite(position, "value" if has_value else "operand")
        if (type_ := watched_type(module, site)) and is_numeric(type_):
            yield from (site._replace(lane=lane) for lane in range(type_.lanes))


def all_sites(module: Module, entry: str) -> tuple[TraceSite, ...]:
    return tuple(site for position, _ in body_of(module, entry) for site in sites_at(module, position))


def has_unseen_stores(module: Module) -> bool:
    """Whether it may write where no site tells: by a matrix, an address, a variable pointer or a chosen image."""
    if any(is_write(each) and not accessed(module, each) for each in images_used(module)):
        return True
    return any(
        each.startswith(("CooperativeMatrix", "PhysicalStorage", "VariablePointers")) for each in module.capabilities
    )
