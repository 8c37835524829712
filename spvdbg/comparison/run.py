"""Launches in order, each with its real inputs and outputs. A device, a recording and a TVM test all give a Run."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.recorded.playback import Playback, recorded_device
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import DeviceInfo, Outcome, StepOutcome
from spvdbg.stages.nodes import TvmNode
from spvdbg.stages.saved import Stage, Stages


@dataclass(frozen=True)
class Place:
    """Where a launch lies in its program."""

    launch: int
    """How many launches the program had made before it."""
    call: str = ""
    """The function of the Relax VM."""
    call_index: int | None = None
    layer: str = ""
    binding: str = ""
    weights: tuple[str, ...] = ()
    """Those that it reads, or else that were last read before it."""
    reads_weights: bool = False
    name: str = ""
    """What a recorded program calls the pipeline."""


@dataclass(frozen=True, eq=False)
class Call:
    """Of a function that has a definition: a TIR function, or a graph of them."""

    case: Case = field(repr=False)
    """Its launches, with its arguments and results among the buffers."""
    places: Sequence[Place]
    device: DeviceInfo
    got: Mapping[str, Array] = field(repr=False)
    """Its results, in their order, as the device left them."""
    stages: Stages = field(repr=False)
    """Only the definition, and each pass that loses precision on purpose with the stage before it."""
    all_stages: Callable[[], tuple[Stage, ...]]
    last_stage: Callable[[], Stage]
    in_place: Stages | None = None
    """If an output is also an input. `stages` then gives that input a buffer of its own, and this does not."""

    @property
    def definition(self) -> TvmNode:
        """The same node for every call of one function."""
        return self.stages.stages[0].functions[self.stages.entry]


@dataclass(frozen=True, eq=False)
class Run:
    """A long program may come as several, one after another."""

    case: Case
    """The steps, and what the buffers held before the first."""
    device: DeviceInfo
    outcomes: Iterable[StepOutcome]
    """What each step changed. They are drawn once, and end early if the device stopped."""
    places: Sequence[Place]
    """One for each launch of the case."""
    results: Collection[tuple[int, str]] | None = None
    """What the program gets back: a launch's index and a buffer that it writes. By default, all that none reads."""
    calls: Sequence[Call] = ()
    """Those that end in it, each after the calls within it."""
    is_translated: bool = False
    """Its shaders are the stage oracle's own, which no driver is given. So Vulkan's static rules don't bind them."""


def places_in(case: Case) -> list[Place]:
    numbers = [each.number for each in case.recording.launches] if case.recording else range(len(case.launches))
    origins = (dict(each.origin) for each in case.launches)
    return [
        Place(number, layer=origin.get("layer") or origin.get("label", ""), name=origin.get("name", ""))
        for number, origin in zip(numbers, origins, strict=True)
    ]


def recorded_run(case: Case) -> Run:
    assert case.recording
    return Run(case, recorded_device(case.recording), Playback(case), places_in(case))


def run_on(device: Device, case: Case, timeout: float | None = None, known: Outcome | None = None) -> Run:
    """`known` is an earlier outcome of the same case. A hang in it is not waited for again."""

    def outcomes() -> Generator[StepOutcome, None, None]:
        if known is None or known.status != "hang" or known.launch is None:
            yield from device.stream(case, checks=False, timeout=timeout)
            return
        step = case.launch_steps[known.launch]
        if step:
            yield from device.stream(replace(case.with_steps(case.steps[:step]), expected={}), checks=False)
        yield StepOutcome(step, known.launch, known.status, known.message)

    return Run(case, device.info, outcomes(), places_in(case))
