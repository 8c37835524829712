"""Measures how far a case's results can move when the reference executor uses what Vulkan permits.

It samples perturbations, so the result is an estimate and not a proof. The margin errs toward excusing a driver.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_float, is_poison
from spvdbg.case.compare import Mask, compare, wrong_elements
from spvdbg.case.model import Case
from spvdbg.devices.device import Reference
from spvdbg.precision.bounds import INHERITED, ROUNDS_TIES
from spvdbg.precision.interval import accepted, distance, moved, overflowed
from spvdbg.precision.permission import BOUNDED, FIRST_SAMPLES, Permission, Perturbation, samples

_MARGIN = 2
_HOPELESS = 100  # so many times the spread of the first samples, and more of them won't close the gap
_ABSURD = 0.1  # of a typical result. A test with such a tolerance would pass on real faults

Buffers = Mapping[str, Array]


class Undecided(Exception):
    """The reference executor could not run the case under any perturbation."""


class Culprit(NamedTuple):
    launch: int
    position: int


class Allowance:
    def __init__(self, case: Case, exact: Buffers, reference: Reference) -> None:
        """`exact` is what the reference executor gives for the buffers to be judged."""
        self._case, self.exact, self._reference = case, exact, reference
        self._results: dict[Perturbation, Buffers | None] = {}
        self._operations = {each.operation for shader in case.first_launches for each in shader.instructions}

    def explain(self, values: Buffers) -> Permission | None:
        """The permission whose use gives these values, to within the case's tolerance."""
        wrong = self._wrong(values)
        if "OpTypeFloat" not in self._operations or self._differs_in_what_is_written(values, wrong):
            return None
        if self._share_accepted(values, wrong, samples(*BOUNDED)[:FIRST_SAMPLES], _HOPELESS) < 0.25:
            return None
        for permission, perturbations in self._candidates():
            if self._share_accepted(values, wrong, perturbations, _MARGIN) == 1:
                return permission
        return None

    def _candidates(self) -> Iterator[tuple[Permission, list[Perturbation]]]:
        """Each permission by itself, the narrowest first, and then all together."""
        if not self._operations.isdisjoint(ROUNDS_TIES):
            yield Permission.TIE, samples(Permission.TIE)
        for each in (Permission.SIGNED_ZERO, Permission.DENORMALS, Permission.ROUNDING):
            yield each, samples(each)
        if not self._operations.isdisjoint(INHERITED):
            yield Permission.INHERITED, self.perturbations(Permission.INHERITED)
        yield Permission.DENORMALS, [*samples(Permission.ROUNDING), *samples(*BOUNDED)]

    def perturbations(self, permission: Permission) -> list[Perturbation]:
        if permission is Permission.INHERITED:
            return [*samples(permission)[:1], *samples(permission, Permission.ROUNDING)]
        return [] if permission is Permission.ATOMIC_ORDER else samples(permission)

    def reaching(self, values: Buffers) -> Permission | None:
        """An unbounded permission that reaches every wrong element. That a driver used it is still to be shown."""
        wrong = self._wrong(values)
        if self.depends_on_order(values):
            return Permission.ATOMIC_ORDER
        if "OpTypeFloat" not in self._operations or self._differs_in_what_is_written(values, wrong):
            return None
        bounded = self._run_all(samples(*BOUNDED))
        covered = {name: self._accepted(name, values, mask, bounded, _MARGIN) for name, mask in wrong.items()}
        for permission in (Permission.INHERITED, Permission.NO_BOUND, Permission.NON_FINITE):
            reach = overflowed if permission in BOUNDED else moved
            results = bounded if permission in BOUNDED else self._run_all(samples(permission))
            for name, mask in wrong.items():
                covered[name] |= reach(self.exact[name][mask], [each[name][mask] for each in results])
            if all(each.all() for each in covered.values()):
                return permission
        return None

    def depends_on_order(self, values: Buffers) -> bool:
        """With atomics, a shader may have no race, and yet each wrong buffer depend on who comes first."""
        if not any(each.startswith("OpAtomic") for each in self._operations):
            return False
        case, quirks, wrong = self._case, {*self._reference.info.quirks, "reverse-order"}, self._wrong(values)
        outcome = self._reference.with_quirks(quirks).run(case, checks=False)
        exact = {name: self.exact[name] for name in wrong}
        return outcome.ok and len(compare(outcome.buffers, exact, case.rtol, case.atol).mismatches) == len(wrong) > 0

    def _wrong(self, values: Buffers) -> dict[str, Mask]:
        case = self._case
        masks = {name: wrong_elements(values[name], each, case.rtol, case.atol) for name, each in self.exact.items()}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _differs_in_what_is_written(self, values: Buffers, wrong: Mapping[str, Mask]) -> bool:
        """Unless a comparison may have decided it."""
        is_decided = any(each.startswith(("OpFOrd", "OpFUnord", "OpConvertFTo")) for each in self._operations)
        return not is_decided and any(
            np.any(is_poison(values[name][mask]) != is_poison(self.exact[name][mask])) for name, mask in wrong.items()
        )

    def _share_accepted(
        self, values: Buffers, wrong: Mapping[str, Mask], perturbations: Sequence[Perturbation], margin: float
    ) -> float:
        if not wrong:  # what is within the tolerance of the exact values needs no more than rounding
            return float(Permission.ROUNDING in perturbations[0].permissions)
        results = self._run_all(perturbations)
        masks = [self._accepted(name, values, mask, results, margin) for name, mask in wrong.items()]
        return float(np.concatenate(masks).mean())

    def _accepted(self, name: str, values: Buffers, mask: Mask, results: Sequence[Buffers], margin: float) -> Mask:
        tried = [each[name][mask] for each in results]
        return accepted(values[name][mask], self.exact[name][mask], tried, margin, self._case.rtol, self._case.atol)

    def _run(self, perturbation: Perturbation) -> Buffers | None:
        outcome = self._reference.perturbed(perturbation).run(self._case, checks=False, kept=self.exact)
        return {name: outcome.buffers[name] for name in self.exact} if outcome.ok else None

    def _run_all(self, perturbations: Iterable[Perturbation]) -> list[Buffers]:
        results: list[Buffers] = []
        for each in perturbations:
            if each not in self._results:
                self._results[each] = self._run(each)
            results += filter(None, [self._results[each]])
        if not results:
            raise Undecided
        return results

    def _effect(self, results: Iterable[Buffers | None], wrong: Mapping[str, Mask]) -> float:
        gaps = (
            distance(each[n][mask], self.exact[n][mask]) for each in filter(None, results) for n, mask in wrong.items()
        )
        return sum(float(np.minimum(each, 1e30).sum()) for each in gaps)

    def strongest(self, permission: Permission, wrong: Mapping[str, Mask]) -> Perturbation | None:
        """The use of a permission that moves these elements most."""
        effects = {each: self._effect(self._run_all([each]), wrong) for each in self._ended(permission)}
        return max((each for each in effects if effects[each]), key=effects.__getitem__, default=None)

    def _ended(self, permission: Permission) -> list[Perturbation]:
        if perturbations := self.perturbations(permission):
            self._run_all(perturbations)
        return [each for each in perturbations if self._results[each]]

    def culprit(self, permission: Permission, wrong: Mapping[str, Mask]) -> Culprit | None:
        """The instruction whose use of a permission moves these elements most, found by halving."""
        if (perturbation := self.strongest(permission, wrong)) is None:
            return None
        ways = [perturbation, replace(perturbation, sign=-perturbation.sign)]
        feeding = {self._case.launches[index].shader: index for index in self._case.launches_feeding(wrong)}
        for shader, launch in sorted(feeding.items(), key=lambda pair: -pair[1]):

            def effect(positions: range) -> float:
                within = shader.digest, positions  # noqa: B023 (not kept past the iteration)
                return self._effect((self._run(replace(each, within=within)) for each in ways), wrong)

            chosen, moves = range(shader.body_start, len(shader.instructions)), 1.0
            while len(chosen) > 1 and moves:
                halves = chosen[: len(chosen) // 2], chosen[len(chosen) // 2 :]
                moves, chosen = max(((effect(each), each) for each in halves), key=lambda pair: pair[0])
            if moves:
                return Culprit(launch, chosen[0])
        return None

    @cached_property
    def _bounded_results(self) -> list[Buffers]:
        return self._run_all([*samples(Permission.ROUNDING), *samples(*BOUNDED)])

    def safe_tolerance(self, expected: Buffers, observed: Buffers) -> tuple[float, float] | None:
        """The case's rtol or its atol raised, whichever gives less slack, until every sample passes.

        None if that would make the test worthless.
        """
        needs, sizes = [], []
        for name, right in expected.items():
            exact = self.exact[name]
            spread = np.maximum.reduce([distance(each[name], exact) for each in self._bounded_results])
            need = np.maximum(_MARGIN * spread + distance(exact, right), distance(observed[name], right))
            if not np.isfinite(need).all() or (need.any() and not is_float(right.dtype)):
                return None
            needs.append(need[need > 0])
            sizes.append(np.abs(right.astype(float))[need > 0])
        need, size = np.concatenate(needs), np.concatenate(sizes)
        rtol, atol = self._case.rtol, self._case.atol
        with np.errstate(all="ignore"):
            raised = [
                (rtol, _round_up(max(atol, np.max(need - rtol * size, initial=0)))),
                (_round_up(max(rtol, np.nanmax((need - atol) / size, initial=0))), atol),
            ]
        rtol, atol = min(raised, key=lambda pair: pair[1] * size.size + pair[0] * size.sum())
        typical = max(float(size.mean()) if size.size else 0, 1e-30)  # an atol that covers denormals loses nothing
        return (rtol, atol) if rtol * typical + atol <= _ABSURD * typical else None


def _round_up(value: float) -> float:
    """To two digits."""
    if not 0 < value < math.inf:
        return float(value)
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(round(value / unit, 9)) * unit:.2g}")
