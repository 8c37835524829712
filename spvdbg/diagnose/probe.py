"""Runs a case on special values beside a trusted side, and says what the results show."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import permutations
from typing import Any, Literal

import numpy as np

from spvdbg.case.arrays import Array, is_float, is_poison, raw
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.case.patterns import PATTERNS, filled, suits
from spvdbg.comparison.oracle import DeviceOracle, FunctionOracle, Oracle
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.comparison.recorded.playback import device_for
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.driver import using
from spvdbg.devices.outcome import Outcome
from spvdbg.devices.sparse import Packed
from spvdbg.diagnose.diagnosis import Probe, Probing
from spvdbg.diagnose.inputs import data_inputs
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.precision.judgement import Grade
from spvdbg.rewrite.fixes.launch import spelled
from spvdbg.spirv.builtins import builtin_variables
from spvdbg.spirv.module import Module

Buffers = Mapping[str, Array]
Inputs = tuple[tuple[str, str], ...]
"""Buffers, each with the name of a pattern. The others keep the case's values."""

_LARGE_CASE_ELEMENTS = 1 << 18
_MOST_INPUTS_IN_BRIEF = 4

log = logging.getLogger(__name__)


def probe(
    case: Case, device: Device | str | None = None, trusted: Device | Module | Callable[..., Any] | None = None
) -> Probing:
    """The trusted side is the reference executor, another device, a good shader, or a Python function.

    A function gets the buffers that have starting contents as keyword arguments, and returns the output: an array, or
    a dict of them by name.
    """
    with ExitStack() as opened:
        tested = device_for(case, opened.enter_context(using(device)))
        reference = opened.enter_context(Reference(timeout=tested.timeout)).judging(tested.info)
        if isinstance(trusted, Module):
            return Prober(case, tested, DeviceOracle(tested, trusted), reference).run()
        if callable(trusted):
            return Prober(case, tested, FunctionOracle(trusted), reference, whole=True).run()
        return Prober(case, tested, DeviceOracle(trusted or reference), reference).run()


@dataclass(frozen=True)
class _Pair:
    outcome: Outcome | None
    right: Buffers | None


class _Stored(Mapping[str, Array]):
    """Outputs, as what they change in the case's own buffers. Every probe's are kept, and a buffer may be large."""

    def __init__(self, case: Case, values: Buffers) -> None:
        self._buffers = case.buffers
        self._packed = {name: Packed.of(raw(each), self._base(name)) for name, each in values.items()}

    def _base(self, name: str) -> Array:
        return raw(self._buffers[name].contents())

    def __getitem__(self, name: str) -> Array:
        buffer = self._buffers[name]
        return self._packed[name].unpacked(self._base(name)).view(buffer.numpy_dtype).reshape(buffer.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


class Prober:
    def __init__(self, case: Case, device: Device, oracle: Oracle, reference: Reference, whole: bool = False) -> None:
        self._is_large = sum(each.size for each in case.buffers.values()) > _LARGE_CASE_ELEMENTS
        self._reference = reference
        self._permitted = lru_cache(1 if self._is_large else None)(self._permitted_error)
        self._device, self._oracle, self._trusted = device, oracle, oracle.name
        self._outputs = case.outputs
        self._inputs = data_inputs(case)
        self._case, self._scope = case, ""
        self._pair, self._result = cache(self._try), cache(self._judge)
        if not whole:
            self._shrink()

    def _shrink(self) -> None:
        """Keeps to the first few workgroups of a large launch, if the fault shows there."""
        whole, launch = self._case, self._case.launches[0]
        if len(whole.launches) == 1 and self._is_large and "NumWorkgroups" not in builtin_variables(launch.shader):
            groups = (min(launch.groups[0], 2), min(launch.groups[1], 2), 1)
            self._case = whole.with_launch(0, groups=groups)
            if groups != launch.groups and self._result(()) == "wrong":
                self._scope = f"Only {spelled(groups)} of the {math.prod(launch.groups):,} workgroups were run."
            else:
                self._case = whole
                self._pair.cache_clear()
                self._result.cache_clear()
                self._permitted.cache_clear()

    def run(self, brief: bool = False) -> Probing:
        """In brief, only with each input at 0 while the others are 1, then 0.5."""
        plan = [(), *self._constant_inputs(brief), *(() if brief else self._single_inputs())]
        probes = tuple(self._probe(inputs) for inputs in dict.fromkeys(plan))
        conclusions = [*self._about_the_result(), *self._about_inputs(plan), *self._overall(plan)]
        return Probing(probes, tuple(conclusions), str(self._device.info), self._trusted, self._scope)

    def _constant_inputs(self, brief: bool) -> Iterator[Inputs]:
        for zeroed in self._inputs[: _MOST_INPUTS_IN_BRIEF if brief else None] if len(self._inputs) > 1 else [None]:
            for value in ("1", "0.5"):
                others = {name: value if suits(value, self._case.buffers[name]) else "1" for name in self._inputs}
                yield tuple((name, "0" if name == zeroed else pattern) for name, pattern in others.items())

    def _single_inputs(self) -> Iterator[Inputs]:
        for name in self._inputs:
            yield from (((name, pattern),) for pattern in PATTERNS if suits(pattern, self._case.buffers[name]))

    def _with(self, inputs: Inputs) -> Case:
        return self._case.with_inputs({name: filled(pattern, self._case.buffers[name]) for name, pattern in inputs})

    def _try(self, inputs: Inputs) -> _Pair:
        log.info("probing %s", _label(inputs))
        case = self._with(inputs)
        if (answer := self._oracle.expect(case)) is None:  # these values may be what makes it hang
            return _Pair(None, None)
        right = _Stored(self._case, {name: answer[name] for name in self._outputs if name in answer})
        del answer
        outcome = self._device.run(case, checks=False)
        kept = {name: outcome.buffers[name] for name in self._outputs} if outcome.ok else {}
        return _Pair(replace(outcome, buffers=_Stored(self._case, kept)), right)

    def _permitted_error(self, inputs: Inputs) -> PermittedError | None:
        try:
            return PermittedError(self._with(inputs), self._outputs, self._reference)
        except Undecided:
            return None

    def _compare(self, got: Buffers, right: Buffers, inputs: Inputs) -> Comparison:
        """The case's tolerance was chosen for its own values. On others, both sides may use their permitted error."""
        got, right = {name: got[name] for name in right}, dict(right)
        comparison = compare(got, right, self._case.rtol, self._case.atol, self._case.images)
        if comparison.passed or right.keys() != set(self._outputs) or not (permitted := self._permitted(inputs)):
            return comparison
        are_lawful = all(permitted.judge(each).grade <= Grade.PERMITTED for each in (got, right))
        return Comparison((), comparison.elements) if are_lawful else comparison

    def _judge(self, inputs: Inputs) -> Literal["right", "wrong", "crash", "hang", "undecided"]:
        pair = self._pair(inputs)
        if pair.outcome is None or pair.right is None or not pair.outcome.ok:
            status = pair.outcome and pair.outcome.status
            return "crash" if status == "crash" else "hang" if status == "hang" else "undecided"
        if all(PATTERNS[pattern].is_promised for _, pattern in inputs):
            return "right" if self._compare(pair.outcome.buffers, pair.right, inputs).passed else "wrong"
        is_same = compare(pair.outcome.buffers, pair.right, self._case.rtol, self._case.atol).passed
        return "right" if is_same else "undecided"

    def _probe(self, inputs: Inputs) -> Probe:
        pair, described = self._pair(inputs), Probe(_label(inputs), self._result(inputs))
        if not (pair.outcome and pair.outcome.ok and pair.right):
            return described
        ours, theirs = dict(pair.outcome.buffers), dict(pair.right)
        comparison = self._compare(ours, theirs, inputs)
        name = comparison.mismatches[0].buffer if comparison.mismatches else next(iter(theirs))
        got, right = ours[name].reshape(-1), theirs[name].reshape(-1)
        if not right.size:
            return described
        at = int(np.argmax(comparison.mismatches[0].wrong if comparison.mismatches else ~is_poison(right)))
        elements = sum(int(np.count_nonzero(~is_poison(each))) for each in theirs.values())
        return replace(
            described,
            got=_shown(got[at : at + 1]),
            expected=_shown(right[at : at + 1]),
            wrong=comparison.wrong,
            elements=elements,
            element=f"{name}{[int(each) for each in np.unravel_index(at, theirs[name].shape)]}",
        )

    def _about_the_result(self) -> Iterator[str]:
        pair = self._pair(())
        if pair.outcome and pair.outcome.ok and pair.right:
            first = pair.outcome.buffers
            yield from symptoms(self._compare(first, pair.right, ()))
            again = (self._device.run(self._case, checks=False) for _ in range(0 if self._device.info.simulated else 3))
            if any(not each.ok or not self._compare(each.buffers, first, ()).passed for each in again):
                yield "The result differs from run to run."

    def _about_inputs(self, plan: list[Inputs]) -> Iterator[str]:
        usable = [each for each in plan if self._result(each) in ("right", "wrong")]
        constant = [each for each in usable if len(each) == len(self._inputs) > 1]
        replaced = set()
        for victim, intruder in permutations(self._inputs[:_MOST_INPUTS_IN_BRIEF], 2):
            if self._stands_in(intruder, victim, constant):
                replaced.add(victim)
                yield f"{intruder} is read in place of {victim}."
        for name in self._inputs:
            varied = [each for each in usable if [changed for changed, _ in each] == [name]]
            if name not in replaced and () in usable and self._is_ignored(varied):
                yield f"{name} has no effect, though it should."

    def _stands_in(self, intruder: str, victim: str, constant: list[Inputs]) -> bool:
        """Whether the device gives, each time, what would be right if the victim held the intruder's values."""
        wrong = [each for each in constant if self._result(each) == "wrong"]
        if len(wrong) < 2 or self._case.buffers[victim].dtype != self._case.buffers[intruder].dtype:
            return False
        for inputs in (*wrong, *constant):
            swapped = tuple((name, dict(inputs)[intruder] if name == victim else pattern) for name, pattern in inputs)
            if not self._gives(inputs, self._pair(swapped).right):
                return False
        return not all(self._gives(each, self._got(wrong[0])) for each in wrong)  # or any story would fit

    def _is_ignored(self, varied: list[Inputs]) -> bool:
        if all(is_poison(each).all() for each in self._got(()).values()):
            return False
        return any(self._result(each) == "wrong" and not self._should_match(each) for each in varied) and all(
            self._gives(each, self._got(())) for each in varied
        )

    def _should_match(self, inputs: Inputs) -> bool:
        return self._compare(self._pair(inputs).right or {}, self._pair(()).right or {}, inputs).passed

    def _got(self, inputs: Inputs) -> Buffers:
        outcome = self._pair(inputs).outcome
        return outcome.buffers if outcome else {}

    def _gives(self, inputs: Inputs, values: Buffers | None) -> bool:
        return values is not None and self._compare(self._got(inputs), values, inputs).passed

    def _overall(self, plan: list[Inputs]) -> Iterator[str]:
        results = [self._result(each) for each in plan]
        if self._pair(()).right is None:
            yield f"Nothing can be concluded: {self._trusted} gives no result for the case."
        elif {"crash", "hang"} & set(results):
            yield f"The device crashes or hangs on values for which {self._trusted} gives a result."
        elif "wrong" not in results:
            yield "No probe is wrong." if "right" in results else "The device can't run the case: see `spvdbg run`."
        elif "right" not in results and len(plan) > 1:
            yield "It is wrong on every value that was tried."
        elif results[0] == "right":
            yield "It is right on the case's own values, and wrong on some others."
        if "wrong" not in results and any(self._result(each) == "undecided" and self._got(each) for each in plan):
            yield "It differs only on denormals, inf or NaN, which Vulkan permits."


def _label(inputs: Inputs) -> str:
    return ", ".join(f"{name}={pattern}" for name, pattern in inputs) or "as given"


def _shown(element: Array) -> str:
    if is_poison(element)[0]:
        return "unwritten"
    return f"{float(element[0]):.7g}" if is_float(element.dtype) else str(element[0])
