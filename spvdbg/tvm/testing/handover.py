"""Hands one run of a test to a Survey, as Runs with their Calls, and keeps what else a diagnosis may ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Protocol

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.definitions import with_stages
from spvdbg.comparison.marks import Flagged
from spvdbg.comparison.run import Call, Place, Run
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.examine.good_build import GoodBuild, Sample
from spvdbg.diagnose.examine.rounding import AssertedResult
from spvdbg.spirv.module import Module
from spvdbg.stages.nodes import CannotRun
from spvdbg.tvm.ir.calls import CallBuilder, NoDefinition
from spvdbg.tvm.ir.places import Places
from spvdbg.tvm.testing.expectation import Assertion, expectation_of, result_in
from spvdbg.tvm.testing.overview import Measures
from spvdbg.tvm.watching.callsite import CallSite
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import LaunchLog, RecordedLaunch
from spvdbg.tvm.watching.replay import Replays

# To examine more launches as one case would take many runs of a model, and could only tell rounding from a mismatch.
_MOST_ASSERTED = 200
_NO_VM_CALL = 'its graph is compared only if the test itself looks the function up, as `vm["main"]`'
_UNSEEN_INPUT = "no kernel is given the input {}, which is seen only if the test itself looks {} up in its library"


class Surroundings(Protocol):
    deadline: Deadline

    @property
    def replays(self) -> Replays: ...

    def device_of(self, launch: RecordedLaunch) -> Device: ...


class Handover:
    def __init__(
        self, test: Surroundings, reference: Reference, expected: Sequence[tuple[str, Array]], good: GoodBuild | None
    ) -> None:
        """`expected` are the intermediate results of the test's own reference."""
        self._test, self._replays, self.good = test, test.replays, good
        self._placing, self._kernels = Places(), dict[CompiledKernel, None]()
        self._places: dict[int, Place] = {}
        self._launches: Sequence[RecordedLaunch] = ()
        """All that the test made, if they came at one time."""
        self._overwritten: tuple[Flagged, Place] | None = None
        self.survey, self.measures = Survey(reference, test.deadline), Measures(self._replays, expected)
        self.origins: dict[int, tuple[CompiledKernel, CallSite | None]] = {}
        """By each launch's number."""
        self.last_function = ""
        self.last_lossy_call: Call | None = None
        """The last since a pass was seen to lose precision on purpose."""
        self.assertion: Assertion | None = None
        self.stopped_by: BaseException | None = None

    @property
    def shaders(self) -> list[Module]:
        return list(dict.fromkeys(self._replays.module(each.shader) for each in self._kernels))

    def take_unnoticed(self, launches: Sequence[RecordedLaunch]) -> None:
        """In the middle of the test, where trouble must not become the test's failure. `finish` raises it."""
        try:
            if self.stopped_by is None:
                self._take(launches)
        except Exception as error:
            self.stopped_by = error
        except KeyboardInterrupt as interrupt:
            self.stopped_by = interrupt
            raise

    def finish(self, log: LaunchLog, total: int = 0) -> None:
        """`total` is how many launches another run of the test has made, for if this one was stopped."""
        why = "; ".join(log.gaps) or "their buffers were not recorded"
        try:
            if self.stopped_by:
                raise self.stopped_by
            self._test.deadline.check()
            launches = log.hand_over()
            self._launches = launches if len(launches) == log.launch_count else ()
            self._take(launches)
            total = 0
        except BaseException:
            why = "spvdbg was stopped before it"
            raise
        finally:
            counted = {each.place.launch for each in self.survey.launches}
            self.survey.leave_out([each for each in range(max(total, log.launch_count)) if each not in counted], why)

    def _take(self, launches: Sequence[RecordedLaunch]) -> None:
        for launch in launches:
            self._places[launch.generation] = self._placing.of(launch)
            self.origins[launch.generation] = launch.kernel, launch.site
            self.measures.take(launch)
            self._kernels[launch.kernel] = None
        sharing = pairwise(each for each in launches if each.kernel.scalars_in_uniform_buffer)
        pairs = (
            (self._alone(one), self._places[other.generation]) for one, other in sharing if one.scalars != other.scalars
        )
        self._overwritten = self._overwritten or next(pairs, None)
        for device, group in groupby(launches, self._test.device_of):
            own = list(group)
            case, outcomes = self._replays.as_recorded(own)
            run = Run(case, device.info, outcomes, self._places_of(own), results=self._results(own, case))
            self.survey.add(replace(run, calls=(calls := list(self._calls(own)))))
            if calls and self.survey.lossy_passes:
                self.last_lossy_call = calls[-1]
        if self.good:
            judged = {each.place.launch for each in self.survey.launches if each.mark != "unchecked"}
            for launch in (each for each in launches if each.finished):
                self._test.deadline.check()
                self.good.take(self._alone(launch), launch.generation in judged)

    def _places_of(self, launches: Sequence[RecordedLaunch]) -> list[Place]:
        return [self._places[each.generation] for each in launches]

    def _alone(self, launch: RecordedLaunch) -> Sample:
        case, names = self._replays.alone(launch)
        got = {names[handle]: each for handle, each in self._replays.written(launch).items()}
        return Sample(self._places[launch.generation], self._test.device_of(launch).info, case, got)

    def _results(self, launches: Sequence[RecordedLaunch], case: Case) -> list[tuple[int, str]] | None:
        """What the VM gave back. A result's storage may have served earlier tensors of the call."""
        last: dict[object, tuple[int, str]] = {}
        for index, launch in enumerate(launches):
            if not (call := launch.vm_call) or call.results is None:
                return None
            for slot in self._replays.written_slots(launch):
                if any(each.handle == launch.handles[slot] for each in call.results):
                    last[call, launch.handles[slot]] = index, case.launches[index].views[slot].buffer
        return list(last.values())

    def _calls(self, launches: Sequence[RecordedLaunch]) -> Iterator[Call]:
        for vm_call, group in groupby(launches, lambda each: each.vm_call):
            within = list(group)
            for _, own in groupby(within, lambda each: each.host_call):
                yield from self._call(list(own), is_graph=False)
            if vm_call:
                yield from self._call(within, is_graph=True)
            else:
                self.survey.leave_out([each.generation for each in within if each.kernel.is_of_graph], _NO_VM_CALL)

    def _call(self, launches: Sequence[RecordedLaunch], is_graph: bool) -> Iterator[Call]:
        try:
            call = self._built(launches, is_graph)[0]
        except NoDefinition as reason:
            self.survey.leave_out([each.generation for each in launches], str(reason))
        else:
            self.last_function = call.stages.entry
            yield call

    def _built(self, launches: Sequence[RecordedLaunch], is_graph: bool) -> tuple[Call, dict[int, str]]:
        builder = CallBuilder(launches, self._places_of(launches), self._replays)
        device = self._test.device_of(launches[0]).info
        call = builder.build(device, launches[0].vm_call if is_graph else None)
        if builder.unseen_inputs and not launches[0].vm_call:  # A graph is compared on its real inputs.
            reason = _UNSEEN_INPUT.format(builder.unseen_inputs[0], call.stages.entry)
            self.survey.leave_out([each.generation for each in launches], reason)
        return call, builder.names

    def overwritten_scalars(self) -> tuple[Flagged, Place] | None:
        return self._overwritten

    def asserted_result(self) -> AssertedResult | None:
        return result_in(self.assertion, self.last_lossy_call) if self.assertion and self.last_lossy_call else None

    def asserted(self) -> tuple[Case, Sequence[Place]] | None:
        """With the stages of the call that those launches lie in, if there is one."""
        if not (self.assertion and (expectation := expectation_of(self.assertion, self._launches, self._replays))):
            return None
        feeding, last = self._replays.feeding(expectation.launch, self._launches), expectation.launch
        is_graph = any(each.host_call is not last.host_call for each in feeding)
        around = [
            each
            for each in self._launches
            if (each.vm_call is last.vm_call if is_graph else each.host_call is last.host_call)
        ]
        if len(feeding) > _MOST_ASSERTED:
            return None
        if set(feeding) <= set(around) and (not is_graph or (last.vm_call and not last.vm_call.packed_calls)):
            try:
                call, names = self._built(around, is_graph)
                return expectation.within(with_stages(call), names), call.places
            except (NoDefinition, CannotRun):
                pass  # The survey has said so.
        return expectation.within(*self._replays.chained(feeding)), self._places_of(feeding)
