"""Compares each call of a compiled function with the function's definition, which needs no expected values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case
from spvdbg.comparison.marks import Departing
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.comparison.run import Call
from spvdbg.comparison.stage_oracle import Difference, StageOracle
from spvdbg.devices.device import Reference
from spvdbg.precision.judgement import Grade
from spvdbg.stages.host.program import Program
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import encode
from spvdbg.stages.translate import translate

_BATCH_BYTES, _BATCH_CALLS = 16 << 20, 256

Compared = tuple[Call, Departing | CannotRun | None]
"""None for a call that gives what it is defined to."""


@dataclass
class Definitions:
    reference: Reference
    is_sound: Callable[[Call], bool]
    """Whether nothing has been seen wrong in any of a call's launches."""
    _departing: set[object] = field(default_factory=set)
    _excused: set[int] = field(default_factory=set)
    """The launches of calls that are further from their definitions than is likely, for a lawful reason."""

    def compare(self, calls: Sequence[Call]) -> Iterator[Compared]:
        """Every one, in order. Most agree at once, so TIR functions are first run many at a time."""
        batch: list[tuple[Call, Program]] = []
        size = 0
        for call in calls:
            if call.stages.is_graph or size > _BATCH_BYTES or len(batch) == _BATCH_CALLS:
                yield from self._together(batch)
                batch, size = [], 0
            try:
                if call.stages.is_graph or call.stages.stages[1:]:
                    yield call, self._alone(call)
                    continue
                program = translate(call.stages, call.stages.stages[0], call.case.buffers)
            except CannotRun as obstacle:
                yield call, obstacle
                continue
            batch.append((call, program))
            size += sum(each.nbytes for each in call.got.values())
        yield from self._together(batch)

    def _together(self, batch: Sequence[tuple[Call, Program]]) -> Iterator[Compared]:
        got = [
            {_numbered(at, own.buffer): each for own, each in zip(program.results, call.got.values(), strict=True)}
            for at, (call, program) in enumerate(batch)
        ]
        case = _side_by_side([program.case for _, program in batch])
        try:
            permitted = PermittedError(case, (name for each in got for name in each), self.reference) if batch else None
        except Undecided:
            permitted = None
        for (call, _), values in zip(batch, got, strict=True):
            grade = permitted.judge(values).grade if permitted else Grade.DOUBTFUL
            # A function that has been seen to depart needs no second look each time that it does so again.
            is_again = call.definition in self._departing and self.is_sound(call) and not call.in_place
            found: Departing | CannotRun | None = None
            if grade > Grade.PERMITTED:
                try:
                    found = _departing(call) if is_again and grade is Grade.FORBIDDEN else self._alone(call)
                except CannotRun as obstacle:
                    found = obstacle
                if found is None:
                    self._excused.update(each.launch for each in call.places)
            yield call, found

    def _alone(self, call: Call) -> Departing | None:
        oracle = StageOracle(call.stages, call.case.buffers, self.reference)
        found = next(filter(None, (oracle.difference_at(each, checks=False) for each in oracle.checkpoints)), None)
        found = found or (self._of_graph if call.stages.is_graph else self._of_function)(call, oracle)
        if found is None:
            return None
        if call.definition not in self._departing:
            if faults := oracle.run(0).faults:
                raise CannotRun(f"a definition that is itself undefined: {faults[0].message}")
            self._departing.add(call.definition)
        return _departing(call)

    def _of_function(self, call: Call, oracle: StageOracle) -> Difference | None:
        standard = oracle.standard()
        if standard.difference(call.got) is None:
            return None
        # What the device has added is the fault of a launch, which has a mark of its own.
        compiled = self.reference.run(call.case, checks=False, kept=call.got)
        values = {name: compiled.buffers[name] for name in call.got} if compiled.ok else call.got
        if (found := standard.difference(values)) and call.in_place:
            # A function may be written to work in place, and then it is defined by what it does so.
            shared = StageOracle(call.in_place, call.case.buffers, self.reference)
            return found if shared.standard().difference(values) else None
        return found

    def _of_graph(self, call: Call, oracle: StageOracle) -> Difference | None:
        if self.is_sound(call):
            found = self._of_function(call, oracle)
            if found and self._excused.isdisjoint(each.launch for each in call.places):
                return found
            if not found and not oracle.standard().is_too_loose_for(call.got):
                return None
        # Its result can't tell, so what the passes made of the graph is run with each function as defined.
        last = call.last_stage()
        lowered = StageOracle(replace(call.stages, stages=(last,)), call.case.buffers, self.reference)
        values = lowered.run(0, checks=False).values
        # Few passes change a bit, and a run that carries no errors shows that in much less time.
        if not self.is_sound(call) and oracle.gives_exactly(values):
            return None
        return oracle.standard().difference_of(last, values)


def _departing(call: Call) -> Departing:
    return Departing(call.places[0], call.device, call.case, call)


def with_stages(call: Call) -> Case:
    """Raises CannotRun."""
    return replace(call.case, stages=encode(replace(call.stages, stages=call.all_stages())))


def staged_case(call: Call, reference: Reference) -> Case:
    """It holds all the call's stages, and expects what the definition gives. Raises CannotRun."""
    case = with_stages(call)
    oracle = StageOracle(call.stages, case.buffers, reference)
    standard = oracle.standard()
    if oracle.run(0).faults or not standard.has_types_of(call.got):
        return case
    rtol, atol = standard.tolerance() or (case.rtol, case.atol)
    return replace(case, expected=standard.values, rtol=rtol, atol=atol)


def _numbered(index: int, name: str) -> str:
    return f"{index} {name}"


def _side_by_side(cases: Sequence[Case]) -> Case:
    buffers: dict[str, Buffer] = {}
    launches = []
    for index, case in enumerate(cases):
        for name, each in case.buffers.items():
            buffers[_numbered(index, name)] = replace(each, memory=each.memory and _numbered(index, each.memory))
        for launch in case.launches:
            launches.append(replace(launch, bindings=tuple(_numbered(index, each.buffer) for each in launch.views)))
    return Case(linked(buffers), tuple(launches))
