"""Takes a launch out of its Run, with all that its values can show, so that it can be examined later."""

from collections.abc import Sequence
from dataclasses import replace

from spvdbg.case.arrays import raw
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.lockstep import LaunchRun
from spvdbg.comparison.marks import Deviating, Doubt, Flawed
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.comparison.run import Run
from spvdbg.comparison.subgroup_sizes import other_subgroupings
from spvdbg.devices.device import Reference
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.rules.images import doubtful_images
from spvdbg.rules.misuses import doubtful_misuses
from spvdbg.rules.modelled import undeclared_aliases, unmodelled
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.pointers import may_write


def excerpt(run: Run, each: LaunchRun) -> Case:
    """The launch alone. A recording's keeps what the device wrote, so that it can be judged anywhere."""
    if (recording := run.case.recording) is None:
        return replace(each.before.alone(each.launch), stages=b"")
    recorded = recording.launches[each.index]
    buffers = each.before.buffers([*each.launch.buffers, *filter(None, [recorded.indirect])])
    results = tuple(HostWrite(name, raw(values)) for name, values in each.got.items())
    step = each.on_device.step
    part = recording.of_steps(step, step + 1, (replace(recorded, results=results),))
    return replace(run.case.with_steps([each.launch]), buffers=buffers, expected={}).with_recording(part)


def writes_astray(each: LaunchRun) -> bool:
    """Whether it may have changed bytes that nobody looked at."""
    instructions = each.launch.shader.instructions
    stray = (instructions[one.position or 0] for one in each.on_oracle.faults if one.kind == "out-of-bounds")
    return any(may_write(one, one.ids[0]) for one in stray if one.ids)


def flawed(run: Run, each: LaunchRun, violations: Sequence[Violation]) -> Flawed:
    is_astray = writes_astray(each)
    return Flawed(
        run.places[each.index],
        run.device,
        excerpt(run, each),
        violations=tuple(replace(one, launch=0) for one in violations),
        findings=tuple(replace(one, launch=0) for one in each.on_oracle.faults),
        is_latent=each.ended and each.grade <= Grade.PERMITTED and not is_astray,
        may_write_astray=is_astray,
    )


def deviating(run: Run, each: LaunchRun, reference: Reference, may_be_disturbed: bool) -> Deviating:
    launch, own = each.launch, each.on_oracle
    doubts = [*undeclared_aliases(run.case, launch), *doubtful_images(run.case, launch)]
    if run.case.recording:
        doubts += doubtful_misuses(launch, run.case.recording.launches[each.index])
    found = Deviating(
        run.places[each.index],
        run.device,
        excerpt(run, each),
        each.got,
        judgement=own.judgement or Judgement(Grade.DOUBTFUL),
        status=each.on_device.status,
        unmodelled=(*unmodelled(launch.shader), *dict.fromkeys(doubts)),
        overruns=tuple(one for one in own.findings if one.kind == "robust-overrun"),
        seconds=own.seconds or 0.0,
    )
    if each.on_device.ok:
        found = _with_other_subgroups(found, each, reference)
    if found.unmodelled:
        return replace(found, doubt=Doubt.UNMODELLED)
    if run.case.recording and (launch.addresses or run.case.held_addresses):
        return replace(found, doubt=Doubt.ADDRESSES)
    return replace(found, doubt=Doubt.DISTURBED) if may_be_disturbed else found


def _with_other_subgroups(found: Deviating, each: LaunchRun, reference: Reference) -> Deviating:
    """Each size can be simulated, but only one other layout. So a result that depends on layout convicts nobody."""
    usual = each.launch.subgroup_size or found.device.subgroup_size
    for other in other_subgroupings(each.launch, found.device, reference):
        try:
            permitted = PermittedError(found.plain_case, list(found.got), other)
        except Undecided:
            found = replace(found, doubt=Doubt.SUBGROUPS)
            continue
        if permitted.judge(found.got).grade <= Grade.PERMITTED:
            return replace(found, subgroups=other.info)
        if other.info.subgroup_size == usual and permitted.judge(each.right).grade > Grade.PERMITTED:
            found = replace(found, doubt=Doubt.SUBGROUPS)
    return found
