"""Sorts what `decide` has said, so that programs with one cause can be told from those with another."""

import re

from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Unchecked
from spvdbg.hunt.judging.results import Fault, FaultKind, NoFault
from spvdbg.spirv.module import Module

GENERATOR, DEFINITION, DRIVER, UNPLACED = (
    "the SPIR-V generator",
    "the definition",
    "the driver",
    "one of several passes",
)
STOPS, CRASHES, HANGS = "stops", "crashes", "hangs"
LONGEST_GIST = 60


def fault_in(found: Diagnosis, is_graph: bool) -> Fault | NoFault:
    """A graph's definition is TVM's work. A kernel's is the hunt's own, as are the values that either is given."""
    source = found.source
    if found.verdict == "driver-bug":
        operations = operations_in(found.shader) if found.shader else {}
        return Fault(FaultKind(found.verdict, DRIVER), frozenset(operations.values()))
    if found.verdict in ("invalid-module", "invalid-launch") and not source:
        return Fault(FaultKind(found.verdict, GENERATOR, re.sub(r"%?\d+", "", found.summary)[:LONGEST_GIST]))
    if found.verdict == "wrong-codegen" and not source and found.grounds.stages:
        return Fault(FaultKind(found.verdict, UNPLACED))
    if found.verdict not in ("wrong-codegen", "undefined-behaviour") or not source:
        gaps = [each.reason for each in found.grounds.facts if isinstance(each, Unchecked)]
        return NoFault("right") if found.verdict == "pass" else NoFault("unchecked", gaps[0] if gaps else found.summary)
    detail = _undefined_in(found) if found.verdict == "undefined-behaviour" else ""
    if source.stage == "definition" and (not is_graph or detail.startswith("undefined-result")):
        return NoFault("unchecked", "the program is not well defined")
    culprit = {"definition": DEFINITION, "codegen": GENERATOR}.get(source.stage, source.pass_name or UNPLACED)
    if source.stage == "pass":  # The shader's first undefined result may be another statement's.
        detail = detail.partition(" of ")[0]
    return Fault(FaultKind(found.verdict, culprit, detail), statement=source.statement)


def _undefined_in(found: Diagnosis) -> str:
    for each in (one for one in found.also_seen.findings if not one.is_note):
        if each.kind != "undefined-result" or each.position is None:
            return each.kind
        return f"{each.kind} of {found.case.launches[each.launch].shader.instructions[each.position].operation}"
    return ""


def operations_in(shader: Module) -> dict[int, str]:
    """By position, each operation with the type of its last operand."""
    found = {}
    for position, each in enumerate(shader.instructions):
        if each.type_id and each.arguments and shader.definition(operand := each.arguments[-1]).type_id:
            type_ = shader.type_of(operand)
            found[position] = f"{each.operation} {(type_.element if type_.parts else type_).dtype}"
    return found
