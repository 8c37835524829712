"""Judges one launch that a device gets wrong: what permits that, or else what witnesses it and what works round it."""

import logging
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial

from spvdbg.case.compare import compare
from spvdbg.comparison.allowance import Allowance
from spvdbg.comparison.fix import Fix, find_fixes, from_good_shader
from spvdbg.comparison.judge import DeviceJudge, compare_with_expected
from spvdbg.comparison.lockstep import BadLaunch
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Outcome
from spvdbg.devices.quirks import other_subgroups
from spvdbg.diagnose.evidence import Deviation, Permitted
from spvdbg.errors import SpvdbgError
from spvdbg.precision.permission import Permission
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.workarounds.catalogue import INTEGER_ONLY, WORKAROUNDS, Finder, workarounds_at
from spvdbg.rules.modelled import undeclared_aliases, unmodelled
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.trace.difference import trace_launch
from spvdbg.trace.result import Trace
from spvdbg.trace.subgroups import subgroups_of, uses_subgroups
from spvdbg.trace.witness import broken_built_in, witness_in

# A driver that takes this many times the checked executor's time, and some seconds more, isn't merely slow.
_SLOWEST_DRIVER, _SECONDS_TO_SPARE = 100, 5
_LONG_SHADER = 700  # instructions. A driver takes longer to compile the trace of one than many tries of it

log = logging.getLogger(__name__)


def judge_launch(
    bad: BadLaunch, whole: DeviceJudge, reference: Reference, good: Module | None
) -> Deviation | Permitted:
    """The launch must be well defined on the inputs that it had."""
    log.info("launch %d differs from the reference executor", bad.launch)
    judge, launch = whole.of_launch(bad.launch, bad.alone), whole.case.launches[bad.launch]
    found = Deviation(
        bad.launch, bad.alone, unmodelled=(*unmodelled(launch.shader), *undeclared_aliases(whole.case, launch))
    )
    if judge.first() != "fails":
        return replace(found, reproduces=False)
    outcome, allowance = judge.symptom, Allowance(bad.alone, bad.alone.expected, reference)
    if outcome.ok and (permission := allowance.explain(outcome.buffers)):
        return Permitted(permission, bad.launch)
    patience = _SLOWEST_DRIVER * (bad.on_oracle.seconds or 0) + _SECONDS_TO_SPARE
    found = replace(
        found,
        status=outcome.status,
        device_lost=outcome.device_lost,
        may_be_slow=outcome.status == "hang" and judge.timeout < patience,
        overruns=any(each.kind == "robust-overrun" for each in bad.on_oracle.findings),
    )
    if found.overruns or found.device_lost or found.may_be_slow:
        return found
    if (control := judge.control([0])) != "fails":
        return replace(found, control=control)
    search = _WorkaroundSearch(judge, reference, good, always_minimal=len(whole.case.launches) > 1)
    if not outcome.ok:
        return replace(found, workaround=search.first(WORKAROUNDS))
    is_long = len(launch.shader.instructions) > _LONG_SHADER
    if is_long and not uses_subgroups(launch.shader) and (workaround := search.first(INTEGER_ONLY)):
        return replace(found, workaround=workaround)
    return _judged_by_trace(found, judge, reference, allowance, search)


def _judged_by_trace(
    found: Deviation, judge: DeviceJudge, reference: Reference, allowance: Allowance, search: "_WorkaroundSearch"
) -> Deviation | Permitted:
    found, trace = _observed(found, judge, reference)
    hints = [step.position for step in trace.steps] if trace else []
    if trace and trace.permission and trace.is_certain:
        return Permitted(trace.permission, found.launch, hints[0])
    if found.layout:
        return found
    if found.witness:
        others = WORKAROUNDS if found.witness.kind == "result" else ()  # none concerns loops or built-ins
        return replace(found, workaround=search.at(found.witness.positions) or search.first(others))
    if (permission := allowance.reaching(judge.symptom.buffers)) is None:
        return replace(found, workaround=search.at(hints) or search.first(WORKAROUNDS))
    found = replace(found, reached_by=permission, workaround=search.first(INTEGER_ONLY))
    is_seen_in_use = trace and trace.permission not in (None, Permission.ROUNDING)
    if not found.workaround and (is_seen_in_use or permission is Permission.ATOMIC_ORDER):
        return Permitted(permission, found.launch, hints[0] if is_seen_in_use else None)
    return found


def _observed(found: Deviation, judge: DeviceJudge, reference: Reference) -> tuple[Deviation, Trace | None]:
    """Watches the device at work."""
    alone, shader, same_subgroups = found.alone, found.alone.launches[0].specialised, True
    if uses_subgroups(shader):
        subgroups = subgroups_of(alone, judge.device)
        size = alone.launches[0].subgroup_size or reference.info.subgroup_size
        if not (same_subgroups := bool(subgroups and subgroups.are_consecutive(size))):
            results = {each: reference.with_subgroups(each).run(alone, checks=False) for each in other_subgroups()}
            if layout := next((each for each in results if _gives(results[each], judge)), None):
                return replace(found, layout=layout), None
            is_portable = all(
                each.ok and compare_with_expected(alone, each).passed for each in list(results.values())[:1]
            )
            if subgroups and is_portable and (witness := broken_built_in(subgroups, shader)):
                return replace(found, witness=witness), None
    try:
        mismatch = compare_with_expected(alone, judge.symptom).mismatches[0]
        trace = trace_launch(alone, mismatch, judge.device, reference)
    except SpvdbgError as error:
        log.info("no trace: %s", error)
        return found, None
    return replace(found, witness=witness_in(trace, shader, same_subgroups)), trace


def _gives(simulated: Outcome, judge: DeviceJudge) -> bool:
    case, got = judge.case, {name: judge.symptom.buffers[name] for name in judge.case.expected}
    return simulated.ok and compare(simulated.buffers, got, case.rtol, case.atol).passed


class _WorkaroundSearch:
    def __init__(self, judge: DeviceJudge, reference: Reference, good: Module | None, always_minimal: bool) -> None:
        """Beside a run of many launches, the tries of one cost little. Otherwise like instructions are all edited."""
        self._judge, self._reference, self._good, self._always_minimal = judge, reference, good, always_minimal
        self._tried: set[str] = set()

    def at(self, positions: Sequence[int]) -> Fix | None:
        """For these instructions, and then for all that are like them: a wrong branch may have hidden those."""
        launch = self._judge.case.launches[0]
        module = launch.shader

        def likeness(each: Instruction) -> tuple[object, ...]:
            return each.operation, each.type_id, *(module.definition(id_).type_id for id_ in each.ids)

        wanted = {likeness(module.instructions[at]) for at in positions}
        alike = [
            at for at, each in enumerate(module.instructions) if at > module.body_start and likeness(each) in wanted
        ]
        for chosen in dict.fromkeys([tuple(positions), tuple(alike)]) if positions else ():
            for kind, own in workarounds_at(module, launch.entry, chosen).items():
                is_rewrite = all(edit.positions and edit.positions[0] in chosen for edit in own)
                if found := self._search({kind: partial(_just, own)}, minimal=self._always_minimal or not is_rewrite):
                    return found
        return None

    def first(self, kinds: Container[str]) -> Fix | None:
        """The fewest edits of one of these kinds."""
        finders = from_good_shader(self._good) if self._good and kinds is WORKAROUNDS else {}
        finders |= {kind: each for kind, each in WORKAROUNDS.items() if kind in kinds and kind not in self._tried}
        self._tried.update(finders)
        return self._search(finders, minimal=True)

    def _search(self, finders: Mapping[str, Finder], minimal: bool) -> Fix | None:
        fixes = find_fixes(self._judge, [0], finders, host_changes=True, minimal=minimal)
        return next(filter(self._keeps_meaning, fixes), None)

    def _keeps_meaning(self, fix: Fix) -> bool:
        outcome = self._reference.run(fix.fixed)
        return outcome.ok and not outcome.faults and compare_with_expected(fix.fixed, outcome).passed


def _just(edits: list[Edit], module: Module, entry: str) -> list[Edit]:
    return edits
