"""Tries an edited shader in a kernel's place, and says which results change."""

import logging
from collections.abc import Container, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spvdbg.case.arrays import Array, bits, raw
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.lockstep import LaunchRun
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.comparison.recorded.playback import device_for
from spvdbg.comparison.recorded.replay import Replay
from spvdbg.comparison.state import State
from spvdbg.devices.changes import same_bytes
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.driver import is_same_device, using
from spvdbg.devices.outcome import DeviceInfo, Outcome
from spvdbg.errors import SpvdbgError
from spvdbg.explore.choice import Numbers, kernel_names, numbers_of, of_one_shader, sharing_its_shader
from spvdbg.explore.edited import EditedShader, Replacement, file_stem, replacement_for
from spvdbg.explore.fields import arguments_of
from spvdbg.explore.reaching import reached, whose_values, why_stopped
from spvdbg.explore.summary import ValueSummary
from spvdbg.precision.grading import distance
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.precision.permission import BOUNDED, Permission

Effect = Literal["same", "rounding", "less-precise", "corrected", "changed", "differs", "finishes", "fails"]
"""What the edit does to one launch.

`same`: bit for bit. `rounding`: both results are within the error that Vulkan permits the original shader.
`less-precise`: the edit's is not, and its own rounding explains that. `corrected`: only the edit's is.
`differs`: the reference executor can't tell which of those it is. `finishes`, `fails`: only one gives a result.
"""
HARMLESS: tuple[Effect, ...] = ("same", "rounding")

_ROUNDING = BOUNDED | {Permission.ATOMIC_ORDER}
Arrays = Mapping[str, Array]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChangedResult:
    name: str
    buffer: str
    elements: int
    count: int
    """How many of those change."""
    index: tuple[int, ...]
    """Of the one that changes most, whose values follow."""
    old: np.generic
    new: np.generic
    old_summary: ValueSummary
    new_summary: ValueSummary


@dataclass(frozen=True)
class TriedLaunch:
    launch: int
    effect: Effect
    results: tuple[ChangedResult, ...] = ()
    reason: str = ""
    """Why it `differs`, or why one side has no result."""


@dataclass(frozen=True)
class Downstream:
    """The whole program, with the edit from the first launch that it changes. Results are compared bit for bit."""

    launches: int
    """How many launches after that one get another result."""
    last: TriedLaunch | None
    """The last of those."""
    last_kernel: str = ""
    stopped: str = ""
    """Why the program wasn't followed to its end."""


@dataclass(frozen=True)
class ShaderTrial:
    kernel: str
    device: DeviceInfo
    is_against_recorded: bool
    """Otherwise the edit is compared with the original shader, run on the same device."""
    launches: tuple[TriedLaunch, ...]
    untried: int
    """Launches of the same shader that weren't chosen, or that come after one with no result."""
    replacement: Replacement
    downstream: Downstream | None

    @property
    def changed(self) -> list[TriedLaunch]:
        return [each for each in self.launches if each.effect not in HARMLESS]


def try_shader(
    case: Case,
    shader: EditedShader,
    device: Device | str | None = None,
    *,
    launches: Numbers = None,
    kernel: str | None = None,
) -> ShaderTrial:
    """Each launch gets the inputs that it had under the original shader, so that none is blamed for an earlier one."""
    indices = of_one_shader(case, launches, kernel, file_stem(shader))
    replacement = replacement_for([case.launches[each] for each in indices], shader, case)
    with using(device) as opened:
        own = nullcontext(opened) if isinstance(opened, Reference) else Reference(timeout=opened.timeout)
        with own as reference:
            trier = _Trier(case, replacement, device_for(case, opened), reference)
            tried: dict[int, TriedLaunch] = {}
            rest = None
            for each in reached(case, indices, trier.device):
                log.info("trying launch %s of %s", f"{len(tried) + 1:,}", f"{len(indices):,}")
                found = tried[each.index] = trier.tried(each)
                if rest is None and found.results and found.effect not in HARMLESS:
                    rest = each.index, trier.rest_from(each)
            return ShaderTrial(
                kernel_names(case)[indices[0]],
                trier.device.info,
                trier.is_recorded_device,
                tuple(tried.values()),
                len(sharing_its_shader(case, indices[0])) - len(tried),
                replacement,
                trier.downstream(*rest, tried) if rest else None,
            )


class _Trier:
    def __init__(self, case: Case, replacement: Replacement, device: Device, reference: Reference) -> None:
        self._case, self._shader, self._numbers = case, replacement.shader, numbers_of(case)
        replay = Replay(case, device) if case.recording else None
        self._runnable, self.device = (replay.case, replay.device) if replay else (case, device)
        self._reference = reference.judging(device.info)
        self.is_recorded_device = bool(case.recording) and is_same_device(whose_values(case, None), device.info)

    def tried(self, run: LaunchRun) -> TriedLaunch:
        number = self._numbers[run.index]
        original = replace(run.before.alone(run.launch), enabled=self._runnable.enabled)
        edited = original.with_launch(0, shader=self._shader)
        names = list(dict.fromkeys([*run.launch.writes, *edited.launches[0].writes]))
        new = self._outcome(edited, names, number)
        if self._case.recording and not self.is_recorded_device:
            old = self._outcome(original, names, number)
        else:
            old = Outcome(run.on_device.status, run.before.after(names, run.on_device.changes))
            old = replace(old, message=run.on_device.message)
        if not new.ok:
            return TriedLaunch(number, "fails", reason=f"{new.status}: {new.message}")
        if not old.ok:
            return TriedLaunch(number, "finishes", reason=old.message)
        masks = {name: _differs(old.buffers[name], new.buffers[name]) for name in names}
        differing: Arrays = {name: mask for name, mask in masks.items() if mask.any()}
        if not differing:
            return TriedLaunch(number, "same")
        effect: Effect = "differs"
        try:
            effect, differing = self._judged(original, edited, old.buffers, new.buffers, differing)
            reason = ""
        except Undecided as error:
            reason = str(error)
        known_as = {each.buffer: each.name for each in arguments_of(run.launch, self._case)}
        results = (
            _changed(known_as.get(name, name), name, old.buffers[name], new.buffers[name], mask)
            for name, mask in differing.items()
        )
        return TriedLaunch(number, effect, tuple(results), reason)

    def _outcome(self, alone: Case, names: Sequence[str], number: int) -> Outcome:
        outcome = self.device.run(alone, checks=False, kept=names)
        if outcome.status == "unsupported":
            problem = outcome.message.rstrip(".")
            raise SpvdbgError(f"Launch {number} can't run: {problem}. Choose another device with --device.")
        return outcome

    def _judged(
        self, original: Case, edited: Case, old: Arrays, new: Arrays, differing: Arrays
    ) -> tuple[Effect, Arrays]:
        """With the elements that change by more than rounding."""
        permitted = PermittedError(original, differing, self._reference)
        if _is_rounding(permitted.judge(old)) and _is_rounding(permitted.judge(new)):
            return "rounding", differing
        # An element that both leave alike is no change, be it right or wrong.
        sides = [_only(each, differing, permitted.exact) for each in (old, new)]
        of_old, of_new = judgements = [permitted.judge(each) for each in sides]
        if not_carried := of_old.not_carried or of_new.not_carried:
            raise Undecided(f"the reference executor can't carry errors through {not_carried}")
        if max(of_old.grade, of_new.grade) <= Grade.PERMITTED:
            unbounded = [each.permission for each in judgements if each.permission and not _is_rounding(each)]
            if not unbounded:
                return "rounding", differing
            if any((np.isfinite(old[name]) != np.isfinite(new[name])).any() for name in differing):
                return "changed", differing
            raise Undecided(f"the original's error has no bound, because of {unbounded[0].value}")
        beyond: dict[str, Array] = {}
        for each in (mismatch for side in sides for mismatch in permitted.comparison(side).mismatches):
            beyond[each.buffer] = beyond.get(each.buffer, False) | each.wrong
        if _is_rounding(of_new):
            return "corrected", beyond
        coarser = PermittedError(edited, differing, self._reference)
        is_coarser = all(_is_rounding(coarser.judge(_only(each, differing, coarser.exact))) for each in (old, new))
        return "less-precise" if is_coarser else "changed", beyond

    def rest_from(self, run: LaunchRun) -> Case:
        """The program from this launch on, without any that a recorded device never finished."""
        case = self._runnable
        recorded = case.recording.launches if case.recording else ()
        unfinished = (case.launch_steps[index] for index, each in enumerate(recorded) if each.results is None)
        steps = case.steps[case.launch_steps[run.index] : next(unfinished, None)]
        buffers = run.before.buffers(name for step in steps for name in step.buffers)
        return replace(case, buffers=buffers, expected={}).with_steps(steps)

    def downstream(self, first: int, original: Case, indices: Container[int]) -> Downstream:
        """`original` starts at the launch `first`. What the host wrote stays as it was."""
        found = Downstream(0, None)
        if len(original.launches) < 2:
            return found
        launches = enumerate(original.launches, first)
        swapped = (replace(each, shader=self._shader) if index in indices else each for index, each in launches)
        edited, names = replace(original, launches=tuple(swapped)), kernel_names(self._case)
        before, after = State(original), State(edited)
        with (
            closing(self.device.stream(original, checks=False)) as old_steps,
            closing(self.device.stream(edited, checks=False)) as new_steps,
        ):
            for old, new in zip(old_steps, new_steps, strict=False):
                index = None if old.launch is None else first + old.launch
                if not (old.ok and new.ok):
                    failed = replace(new if old.ok else old, launch=index)
                    return replace(found, stopped=why_stopped(self._case, failed))
                before.advance(old.step, old.changes, None)
                after.advance(new.step, new.changes, None)
                if index is not None and index > first:
                    log.info("following the change to launch %s", f"{self._numbers[index]:,}")
                    if results := _differences(index - first, before, after, [*old.changes, *new.changes]):
                        last = TriedLaunch(self._numbers[index], "differs", results)
                        found = Downstream(found.launches + 1, last, names[index])
        return found


def _is_rounding(judgement: Judgement) -> bool:
    return judgement.grade is Grade.EXACT or (judgement.grade is Grade.PERMITTED and judgement.permission in _ROUNDING)


def _differs(old: Array, new: Array) -> Array:
    return np.asarray(bits(old) != bits(new))


def _only(values: Arrays, masks: Arrays, otherwise: Arrays) -> dict[str, Array]:
    return {name: np.where(mask, values[name], otherwise[name]) for name, mask in masks.items()}


def _differences(index: int, old: State, new: State, changes: Sequence[HostWrite]) -> tuple[ChangedResult, ...]:
    """In the buffers that a launch has just written. None if all that it changed, on either side, is alike."""

    def part(state: State, change: HostWrite) -> Array:
        return raw(state.view(change.target))[change.offset :][: change.data.size]

    if all(same_bytes(part(old, each), part(new, each)) for each in changes):
        return ()
    written = (each for each in arguments_of(old.case.launches[index], old.case) if each.is_written)
    sides = ((each, old.view(each.buffer), new.view(each.buffer)) for each in written)
    return tuple(
        _changed(each.name, each.buffer, before, after, mask)
        for each, before, after in sides
        if (mask := _differs(before, after)).any()
    )


def _changed(name: str, buffer: str, old: Array, new: Array, mask: Array) -> ChangedResult:
    changing = np.flatnonzero(mask)
    furthest = changing[distance(old.reshape(-1)[changing], new.reshape(-1)[changing]).argmax()]
    index = tuple(map(int, np.unravel_index(furthest, old.shape)))
    summaries = ValueSummary.of(old), ValueSummary.of(new)
    return ChangedResult(name, buffer, old.size, changing.size, index, old[index], new[index], *summaries)
