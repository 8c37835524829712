"""The whole reduction: checks that there is a fault to keep, isolates its launch, and runs the passes."""

import logging
import os
import time
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.fix import Placed
from spvdbg.comparison.lockstep import Lockstep, from_launch
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.permitted_error import Undecided
from spvdbg.devices.device import Device, Reference, finished
from spvdbg.devices.driver import open_device
from spvdbg.devices.outcome import DeviceInfo, Finding, Outcome
from spvdbg.errors import SpvdbgError
from spvdbg.precision.permission import Permission
from spvdbg.reduce import case_passes, shader_passes
from spvdbg.reduce.driver import Problem, Reducer
from spvdbg.reduce.edits import Size, applied, key_of, size_of, swept
from spvdbg.reduce.failure import Failure, Lane, Observation, SameFailure, observe, permitting, undefined
from spvdbg.rewrite.edit import Edit
from spvdbg.spirv.debug.strip import stripped
from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import ToolFailed

Pass = Callable[[Case], Iterable[Placed]]

_MOST_JOBS = 4
_TO_ONE = 1 << 64

log = logging.getLogger(__name__)


def _on_shaders(propose: Callable[..., Iterable[Edit]], *arguments: int) -> Pass:
    def placed(case: Case) -> Iterator[Placed]:
        for shader, launch in case.first_launches.items():
            yield from ((launch, edit) for edit in propose(shader, *arguments))

    return placed


# Those that make later tries cheapest come first.
LAUNCH_PASSES: tuple[Pass, ...] = (
    case_passes.drop_steps,
    partial(case_passes.keep_first_workgroups, factor=_TO_ONE),
    partial(case_passes.keep_first_workgroups, factor=2),
    case_passes.keep_last_workgroups,
)
PASSES: tuple[Pass, ...] = (
    *LAUNCH_PASSES,
    case_passes.fill_unwritten,
    partial(case_passes.cut_buffers, factor=16),
    _on_shaders(shader_passes.store_constants),
    _on_shaders(shader_passes.run_loops_once),
    _on_shaders(shader_passes.drop_writes),
    _on_shaders(shader_passes.fix_branches, False),
    _on_shaders(shader_passes.drop_barriers),
    _on_shaders(shader_passes.fix_branches, True),
    _on_shaders(shader_passes.optimise),
    _on_shaders(shader_passes.values_to_constant, 0),
    _on_shaders(shader_passes.values_to_operand, 1),
    _on_shaders(shader_passes.values_to_operand, 0),
    _on_shaders(shader_passes.values_to_constant, 1),
    _on_shaders(shader_passes.shrink_workgroup, _TO_ONE),
    _on_shaders(shader_passes.shrink_workgroup, 2),
    _on_shaders(shader_passes.shrink_constants, _TO_ONE),
    _on_shaders(shader_passes.shrink_constants, 2),
    _on_shaders(shader_passes.drop_unused),
    _on_shaders(shader_passes.drop_declarations),
    case_passes.drop_unused_arguments,
    partial(case_passes.cut_buffers, factor=2),
    partial(case_passes.fill_buffers, value=0),
    partial(case_passes.fill_buffers, value=1),
)


@dataclass(frozen=True, eq=False)
class Reduction:
    case: Case = field(repr=False)
    """Its expected values are the reference executor's."""
    device: DeviceInfo
    launch: int | None
    """The original launch that it comes from, if one fails by itself."""
    before: Size
    failure: Failure = field(repr=False)
    tries: int = 0
    seconds: float = 0.0

    @property
    def after(self) -> Size:
        return size_of(self.case)


def reductions(
    case: Case, device: Device, reference: Reference, jobs: int | None = None
) -> Generator[Reduction, None, None]:
    """Ever smaller cases that fail as this one does. None at all if the device agrees with the reference executor."""
    started = time.monotonic()
    with ExitStack() as stack:
        more = range((jobs or min(os.cpu_count() or 1, _MOST_JOBS)) - 1)
        spare = [_another_lane(device, stack) for _ in more]  # these start up while the first is at work
        lanes = [Lane(each, trusted.judging(device.info)) for each, trusted in [(device, reference), *spare]]
        if not (found := _starting_point(case, lanes[0])):
            return
        launch, seen, trusted = found
        judge = SameFailure(seen.case, Failure.of(seen, trusted, lanes[0]), lanes, time.monotonic() - started)
        first = Reduction(seen.case, device.info, launch, size_of(case), judge.failure)

        def reached(best: Case) -> Reduction:
            log.info("try %d: %d instructions", judge.runs, size_of(best).instructions)
            return replace(
                first, case=judge.with_expectation(best), tries=judge.runs, seconds=time.monotonic() - started
            )

        def search(start: Case, passes: Sequence[Pass], sweep: bool) -> Generator[Reduction, None, Case]:
            problem = Problem(partial(applied, sweep=sweep), size_of, key_of, lambda case: judge.once(case) == "fails")
            reducer: Reducer[Case, Placed] = Reducer(problem, start, len(lanes))
            yield reached(start)
            yield from map(reached, stack.enter_context(closing(reducer.improvements(passes))))
            return reducer.best

        best = yield from search(seen.case, LAUNCH_PASSES, sweep=False)
        best = _if_still_failing(best, stripped, judge) or best
        # A fault may need dead code. Then the passes have to remove what is unused one piece at a time.
        tidy = _if_still_failing(best, swept, judge)
        best = yield from search(tidy or best, PASSES, sweep=tidy is not None)
        yield reached(best)


def _another_lane(device: Device, stack: ExitStack) -> Lane:
    reference = stack.enter_context(Reference((), device.timeout))
    if isinstance(device, Reference):
        return Lane(reference.with_quirks(device.info.quirks), reference)
    return Lane(stack.enter_context(open_device(device.selector, timeout=device.timeout)), reference)


def _starting_point(case: Case, lane: Lane) -> tuple[int | None, Observation, Outcome] | None:
    """The first launch that fails by itself, else the whole case."""
    log.info("running the case")
    trusted = finished(lane.reference.run(case), lane.reference)
    outcome = lane.device.run(case, checks=False)
    if outcome.status in ("unsupported", "misfit"):
        finished(outcome, lane.device, "Choose the device on which it fails.")
    whole = observe(case, trusted, outcome)
    with closing(iter(Lockstep(case, lane.device, DeviceOracle(lane.reference)))) as launches:
        for each in launches if len(case.steps) > 1 or not whole.failed else ():
            if not each.deviates:
                continue
            _refuse_undefined(one for one in undefined(trusted) if one.launch <= each.index)
            if found := _unexcused(each.alone(), lane):
                return each.index, *found
    if not whole.failed:
        _check_expectation(case, outcome, lane)
        return None
    _refuse_undefined(undefined(trusted))
    try:
        _refuse_permitted(permitting(whole, lane))
    except Undecided:
        raise SpvdbgError("What Vulkan permits on this case could not be measured. Run `spvdbg bisect`.") from None
    if len(case.launches) == 1:
        return 0, whole, trusted

    def shortened(start: int) -> tuple[Observation, Outcome] | None:
        return _unexcused(from_launch(whole.case, start, lane.device), lane)

    latest = bisect_left(range(1, len(case.launches)), True, key=lambda start: not shortened(start))
    return None, *((latest and shortened(latest)) or (whole, trusted))


def _unexcused(case: Case, lane: Lane) -> tuple[Observation, Outcome] | None:
    right = finished(lane.reference.run(case), lane.reference)
    seen = observe(case, right, lane.device.run(case, checks=False))
    with suppress(Undecided):
        return (seen, right) if seen.failed and not undefined(right) and not permitting(seen, lane) else None
    return None


def _refuse_permitted(permission: Permission | None) -> None:
    if permission:
        raise SpvdbgError(
            f"The difference comes from {permission.value}, so there is no fault of the driver's to keep. "
            "`spvdbg bisect` names the instruction."
        )


def _check_expectation(case: Case, outcome: Outcome, lane: Lane) -> None:
    if not compare(outcome.buffers, case.expected, case.rtol, case.atol).passed:
        raise SpvdbgError(
            f"{lane.device.info} agrees with the reference executor, and neither gives the expected values, "
            "so there is no fault of the driver's to keep. Run `spvdbg bisect` on the case."
        )


def _refuse_undefined(findings: Iterable[Finding]) -> None:
    for finding in findings:
        raise SpvdbgError(
            f"Launch {finding.launch} has undefined behaviour ({finding.message.rstrip('.')}), "
            "so no driver is bound to get it right. Run `spvdbg bisect`, and reduce the fixed case if it still fails."
        )


def _if_still_failing(case: Case, tidied: Callable[[Module], Module], judge: SameFailure) -> Case | None:
    with suppress(ToolFailed):
        for shader in case.first_launches:
            case = case.with_shader(shader, tidied(shader))
        return case if judge.once(case.with_expected({})) == "fails" else None
    return None
