"""Takes a case as far as some launches: a recording by its own values, and any other case on a device."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager

from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import LaunchRun
from spvdbg.comparison.recorded.playback import Playback, recorded_device
from spvdbg.comparison.state import State
from spvdbg.devices.device import Device
from spvdbg.devices.driver import using
from spvdbg.devices.outcome import DeviceInfo, StepOutcome
from spvdbg.errors import SpvdbgError
from spvdbg.explore.choice import numbers_of

_UNFINISHED = "the program ended before the device had finished it"


@contextmanager
def source_of_values(case: Case, device: Device | str | None) -> Iterator[Device | None]:
    """For a question that needs no device if the case is a recording."""
    if not case.recording:
        with using(device) as opened:
            yield opened
    elif device is None:
        yield None
    else:
        raise SpvdbgError("A recording holds the values that its own device gave, so none is run. Leave out --device.")


def whose_values(case: Case, device: Device | None) -> DeviceInfo:
    if case.recording:
        return recorded_device(case.recording)
    assert device
    return device.info


def steps_up_to(
    case: Case, indices: Collection[int], device: Device | None
) -> Generator[tuple[StepOutcome, State], None, None]:
    """Each step's outcome, with the state before it, up to the last of these launches or one that has no result."""
    last = max(indices)
    with closing(_recorded(case) if case.recording else _run(case, frozenset(indices), device)) as steps:
        for outcome, state in steps:
            yield outcome, state
            if outcome.launch is not None and outcome.launch >= last:
                return


def _recorded(case: Case) -> Generator[tuple[StepOutcome, State], None, None]:
    playback, launches = Playback(case), 0
    for outcome in playback:
        yield outcome, playback.state
        launches += outcome.launch is not None
    if launches < len(case.launches):
        yield StepOutcome(case.launch_steps[launches], launches, "hang", _UNFINISHED), playback.state


def _run(
    case: Case, watched: frozenset[int], device: Device | None
) -> Generator[tuple[StepOutcome, State], None, None]:
    assert device
    needed = case.with_steps(case.steps[: case.launch_steps[max(watched)] + 1])
    state = State(needed)
    with closing(device.stream(needed, checks=False, watched=watched.__contains__)) as outcomes:
        for outcome in outcomes:
            yield outcome, state
            state.advance(outcome.step, outcome.changes, None)


def reached(case: Case, indices: Collection[int], device: Device | None) -> Iterator[LaunchRun]:
    """These launches, up to the first that has no result. Take what you need of each before you draw the next."""
    wanted, has_any = frozenset(indices), False
    for outcome, state in steps_up_to(case, wanted, device):
        if outcome.launch is not None and outcome.launch in wanted:
            has_any = True
            yield LaunchRun(outcome.launch, outcome, outcome, state)
        elif not outcome.ok and not has_any:
            raise SpvdbgError(
                f"Launch {numbers_of(case)[min(wanted)]} has no inputs, since {why_stopped(case, outcome)}. "
                "Choose an earlier launch, or run `spvdbg bisect` on the case."
            )


def why_stopped(case: Case, outcome: StepOutcome) -> str:
    where = "a step" if outcome.launch is None else f"launch {numbers_of(case)[outcome.launch]}"
    return f"{where} has no result ({outcome.message.rstrip('.')})"
