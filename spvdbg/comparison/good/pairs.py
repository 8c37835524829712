"""One launch beside its partner in the good run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spvdbg.case.arrays import Array, bits, raw
from spvdbg.case.compare import Mask
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.good.changes import Changes, Port, changes_between, ports, rebound
from spvdbg.comparison.good.contrast import (
    Agreement,
    Contrast,
    Executed,
    comparison_of,
    contrast,
    expecting_the_good,
    worst_of,
)
from spvdbg.comparison.good.line_up import LaunchBlock
from spvdbg.comparison.good.sides import Side, Twin, in_units_of
from spvdbg.comparison.good.strays import comparable, is_near
from spvdbg.comparison.good.unlike import Stray, Unlike, Why
from spvdbg.precision.judgement import Grade

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class PairTrial:
    """The bad launch on some buffers, against the good one on its own."""

    ours: Executed
    ports: Sequence[Port]
    contrasts: Sequence[Contrast]

    @property
    def agreement(self) -> Agreement:
        return worst_of(self.contrasts)


class LaunchPair:
    """Good for as long as all three stay just before these launches. Whatever runs one may raise Undecided."""

    def __init__(self, bad: Side, good: Side, twin: Twin, block: LaunchBlock) -> None:
        index, good_index = block.bad[0], block.good[0]
        self._bad, self._good, self._twin, self.index, self.good_index = bad, good, twin, index, good_index
        self.launch, self.partner = bad.case.launches[index], good.case.launches[good_index]
        self.changes: Changes = changes_between(
            self.launch, self.partner, (bad.device.subgroup_size, good.device.subgroup_size)
        )
        self.ports = ports(self.launch, self.partner)
        if self.changes.shader and (by_name := ports(self.launch, self.partner, is_by_name=True)) not in (
            [],
            self.ports,
        ):
            self.ports = min(filter(None, [self.ports, by_name]), key=self._misfit)

    def _misfit(self, joined: Sequence[Port]) -> tuple[int, int]:
        """The host may have followed a shader that renumbers its bindings, or not."""
        spans = ((self._bad.case.span(each.buffer), self._good.case.span(each.good_buffer)) for each in joined)
        return len(self._differing(joined)), sum(ours != theirs for ours, theirs in spans)

    def _differing(self, joined: Sequence[Port]) -> list[Port]:
        return [
            each
            for each in joined
            if each.is_read
            and not _is_equal(self._twin.state.view(each.buffer), self._good.state.view(each.good_buffer))
        ]

    @cached_property
    def differing_inputs(self) -> list[Port]:
        return self._differing(self.ports)

    @property
    def is_resized(self) -> bool:
        ours, theirs = self._bad.case.buffers, self._good.case.buffers
        return any(ours[each.buffer].nbytes != theirs[each.good_buffer].nbytes for each in self.ports)

    @cached_property
    def _changed(self) -> dict[Port, Mask]:
        """The elements of each output that either launch really changed."""
        found = {}
        for port in (each for each in self.ports if each.is_written):
            ours, theirs = self._bad.after(port.buffer), self._good.after(port.good_buffer)
            by_good = in_units_of(ours.dtype, self._good.changed(port.good_buffer), theirs.itemsize, ours.size)
            found[port] = self._bad.changed(port.buffer) | by_good
        return found

    def _real_results(self) -> list[tuple[Array, Array]]:
        pairs = (comparable(self._bad.after(each.buffer), self._good.after(each.good_buffer)) for each in self._changed)
        masks = self._changed.values()
        return [(a[mask[: a.size]], b[mask[: a.size]]) for (a, b), mask in zip(pairs, masks, strict=True)]

    @cached_property
    def left_the_same(self) -> bool:
        """Bit for bit, in the two runs as they really were."""
        return not self.is_resized and all(np.array_equal(bits(a), bits(b)) for a, b in self._real_results())

    @property
    def left_much_the_same(self) -> bool:
        return all(is_near(*each) for each in self._real_results())

    @cached_property
    def good(self) -> Executed:
        return Executed(self._good.state.alone(self.partner), self._good.reference)

    @cached_property
    def as_bound(self) -> PairTrial:
        """On what the host binds it to, once the good run's results have taken the place of earlier launches'."""
        return self._trial(self._twin.state.alone(self.launch), self.ports)

    @cached_property
    def on_equal_inputs(self) -> PairTrial:
        if not (self.differing_inputs or self.is_resized):
            return self.as_bound
        launch = rebound(self.launch, [each.good_buffer for each in self.ports], self.partner)
        case = self._good.state.alone(launch)
        joined = [each._replace(buffer=each.good_buffer) for each in self.ports]
        return self._trial(replace(case, enabled=self._bad.case.enabled), joined)

    @property
    def is_equivalent(self) -> bool:
        return not self.changes or self.on_equal_inputs.agreement is Agreement.SAME

    def _trial(self, case: Case, joined: Sequence[Port]) -> PairTrial:
        ours = Executed(case, self._bad.reference)
        outputs = dict.fromkeys((each.buffer, each.good_buffer) for each in joined if each.is_written)
        contrasts = [contrast(ours, name, self.good, other) for name, other in outputs]
        is_excused = worst_of(contrasts) >= Agreement.DOUBTFUL and self._gives_the_recorded(ours, contrasts)
        return PairTrial(ours, joined, [] if is_excused else contrasts)

    def _gives_the_recorded(self, ours: Executed, contrasts: Sequence[Contrast]) -> bool:
        """A good shader that is undefined may have worked on its device, and not on the reference executor."""
        values = {}
        for each in contrasts:
            recorded, got = self._good.after(each.good_buffer), ours.after(each.buffer)
            if recorded.nbytes != got.nbytes or recorded.itemsize != got.itemsize or each.buffer not in ours.writers:
                return False
            touched = ours.changed(each.buffer) | self._good.changed(each.good_buffer)
            values[each.buffer] = np.where(touched, bits(recorded), bits(got)).view(got.dtype)
        return ours.permitted.judge(values).grade <= Grade.PERMITTED

    def adopt(self) -> None:
        """Later launches go on from the good run's result."""
        for port, changed in self._changed.items():
            self._twin.put(self.index, port.buffer, self._good.after(port.good_buffer), changed)

    def partner_on(self, joined: Sequence[Port]) -> Launch:
        buffers = [each.buffer for each in sorted(joined, key=lambda each: each.order)]
        is_on_its_own = all(each.buffer == each.good_buffer for each in joined)
        return rebound(self.partner, buffers, self.partner if is_on_its_own else self.launch)

    def unlike(self, why: Why, trial: PairTrial, stray: Stray | None = None) -> Unlike:
        place = self._bad.places[self.index]
        return Unlike(
            place,
            self._bad.device,
            expecting_the_good(trial.ours, trial.contrasts),
            why,
            [place],
            [self._good.places[self.good_index]],
            comparison_of(trial.contrasts),
            self.changes,
            self.good,
            [(each.buffer, each.good_buffer) for each in trial.contrasts],
            self.partner_on(trial.ports),
            stray,
        )


def _is_equal(ours: Array, theirs: Array) -> bool:
    """As far as both go. In pieces, since a model's weights are compared at each launch."""
    a, b = comparable(raw(ours), raw(theirs))
    pieces = (slice(start, start + _CHUNK_BYTES) for start in range(0, a.size, _CHUNK_BYTES))
    return all(a[each].tobytes() == b[each].tobytes() for each in pieces)
