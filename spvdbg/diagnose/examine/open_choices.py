"""What a driver may choose, and a shader may have come to rely on: the reference executor tries other choices."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.precision.judgement import Grade
from spvdbg.spirv.analysis.pointers import follow
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.trace.subgroups import uses_subgroups

_USUAL_SUBGROUP_SIZES = (8, 16, 32, 64)


def _has_matrices(module: Module) -> bool:
    return any(each.startswith("CooperativeMatrix") for each in module.capabilities)


def _component_uses(module: Module) -> list[int]:
    """Where an invocation gets at its own components of a cooperative matrix."""
    if not _has_matrices(module):
        return []
    return [
        position
        for position, each in module.find(*ACCESS_CHAINS, "OpCompositeExtract", "OpCompositeInsert")
        if (
            module.type_of(each.result or 0).kind == "pointer"
            and any(index.within.tile for index in follow(module, each.result or 0).indices)
            if each.opcode in ACCESS_CHAINS
            else module.type_of(each.ids[-1]).tile
        )
    ]


def fragment_findings(case: Case, reference: Reference) -> Iterator[Finding]:
    """The launches that race, or give another result, when other invocations hold a matrix's elements."""
    if not any(map(_has_matrices, case.first_launches)):
        return
    simulated = reference.with_quirks({*reference.info.quirks, "other-fragments"})
    for race in (each for each in simulated.run(case, kept=case.outputs).faults if each.kind == "race"):
        message = (
            f"the driver chooses which invocation holds which element of a matrix, and with one choice, {race.message}"
        )
        yield replace(race, kind="fragment-dependence", message=message)
    uses = {shader: found for shader in case.first_launches if (found := _component_uses(shader))}
    if not uses:
        return
    other = DeviceOracle(simulated)
    with closing(iter(Lockstep(case.with_recording(None), reference.stream(case, checks=False), other))) as runs:
        for each in runs:
            if each.launch.shader in uses and each.ended and each.deviates and not each.agrees:
                message = (
                    "the result depends on which invocation holds which element of a cooperative matrix, "
                    f"which is the driver's choice: with another (simulated), {each.comparison}"
                )
                for position in uses.pop(each.launch.shader):
                    yield Finding("fragment-dependence", each.index, message, position)


def failing_subgroup_sizes(case: Case, reference: Reference) -> tuple[int, ...]:
    """The usual sizes, other than this one, at which a case that leaves the size to the device goes wrong."""
    if not any(uses_subgroups(each.shader) and not each.subgroup_size for each in case.launches):
        return ()

    def fails(size: int) -> bool:
        try:
            permitted = PermittedError(case, case.expected, reference.with_subgroups(f"subgroup-{size}"))
        except Undecided:
            return False
        return permitted.judge(case.expected, case.rtol, case.atol).grade > Grade.PERMITTED

    return tuple(each for each in _USUAL_SUBGROUP_SIZES if each != reference.info.subgroup_size and fails(each))
