"""Diagnoses one launch of a recording: on the device that made it if that is here, and otherwise from its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from spvdbg.case.arrays import Array
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.allowance import Allowance, Undecided
from spvdbg.comparison.playback import as_recorded
from spvdbg.comparison.screening import with_tolerance
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.outcome import DeviceInfo, Outcome
from spvdbg.devices.quirks import other_subgroups
from spvdbg.diagnose.diagnosis import Diagnosis, Verdict
from spvdbg.diagnose.evidence import Note
from spvdbg.diagnose.examine.observed import reproducing_quirks
from spvdbg.precision.permission import SATURATION, Permission
from spvdbg.rules.launch import recorded_violations
from spvdbg.rules.modelled import undeclared_aliases, unmodelled
from spvdbg.rules.violation import Violation
from spvdbg.trace.subgroups import uses_subgroups

Bisect = Callable[..., Diagnosis]
"""`spvdbg.bisect`, for plain cases."""


@dataclass(frozen=True)
class Examiner:
    """Each method takes a recording that has been cut down to the launches in question."""

    recorded: DeviceInfo
    local: Device
    reference: Reference
    bisect: Bisect

    @property
    def is_here(self) -> bool:
        return (self.local.info.name, self.local.info.driver) == (self.recorded.name, self.recorded.driver)

    def replayed(self, case: Case) -> Diagnosis:
        return self.bisect(case.with_recording(None), self.local if self.is_here else self.reference)

    def flawed(self, case: Case, violations: Sequence[Violation]) -> Diagnosis:
        if not any(recorded_violations(case)):
            found = self.replayed(case)
            if not self.is_here:  # whether the simulation forgives it says nothing of the real device
                found = replace(found, latent=False)
            if found.verdict not in ("pass", "unknown") or not violations:
                return found
        first = violations[0]  # which a replay can't show
        positions = () if first.position is None else (first.position,)
        facts = Note(f"That breaks {first.rule}."), Note(first.remedy)
        return Diagnosis(first.verdict, first.message, self.recorded, case, 0, first.ids, positions, facts=facts)

    def overflowing(self, case: Case) -> Diagnosis | None:
        held_back = self.reference.perturbed(SATURATION).run(case, checks=False, kept=case.launches[0].writes)
        found = self.bisect(with_tolerance(case, dict(held_back.buffers)), self.reference)
        note = Note("An infinity or a NaN is in the result of the program's last launch too.")
        return replace(found, facts=(*found.facts, note)) if found.verdict == "overflow" else None

    def deviating(self, recording: Case, may_be_disturbed: bool) -> Diagnosis | None:
        """None if Vulkan permits the result. An earlier launch's stray write may have `disturbed` its inputs."""
        got, trusted = as_recorded(recording).expected, self.reference.run(recording)
        case = with_tolerance(recording, {name: trusted.buffers[name] for name in got})
        allowance = Allowance(case, case.expected, self.reference)
        try:
            if any(each.kind == "robust-overrun" for each in trusted.findings) or allowance.explain(got):
                return None
            if (reached := allowance.reaching(got)) is Permission.ATOMIC_ORDER:
                return None
        except Undecided:
            return self._from_values(case, got, "what Vulkan permits here could not be measured")
        if self.is_here or self._gives(self.local.run(case, checks=False), case, got):
            found = self.bisect(case, self.local)
            if found.verdict == "pass":
                return self._from_values(case, got, "it is right when it is run again by itself")
            return None if found.verdict == "permitted-difference" else found
        if may_be_disturbed:
            return self._from_values(case, got, "an earlier launch may have changed its inputs unseen")
        if reproducing_quirks(case, got, self.reference):
            found = self.bisect(case, self.reference, observed=got)
            return None if found.verdict == "permitted-difference" else found
        return self._from_values(case, got, f"they depend on {reached.value}" if reached else self._doubt(case))

    def _doubt(self, case: Case) -> str:
        launch = case.launches[0]
        if unknown := [*unmodelled(launch.shader), *undeclared_aliases(case, launch)]:
            return f"it uses what the checks don't model: {', '.join(unknown)}"
        if launch.addresses or case.held_addresses:
            return "it uses addresses, and the layer may not have seen all that they lead to"
        layouts = other_subgroups() if uses_subgroups(launch.shader) else ()
        results = (self.reference.with_subgroups(each).run(case, checks=False) for each in layouts)
        if not all(self._gives(each, case, case.expected) for each in results):
            return "its result depends on how invocations are put in subgroups"
        return ""

    @staticmethod
    def _gives(outcome: Outcome, case: Case, values: Mapping[str, Array]) -> bool:
        return outcome.ok and compare(outcome.buffers, values, case.rtol, case.atol).passed

    def _from_values(self, case: Case, got: Mapping[str, Array], doubt: str) -> Diagnosis:
        comparison, entry = compare(got, case.expected, case.rtol, case.atol), case.launches[0].entry
        notes = [
            f"As it was recorded, {comparison}.",
            "The shader is valid, and nothing in it is undefined on these inputs.",
        ]
        verdict: Verdict = "unknown" if doubt else "driver-bug"
        summary = f"The device's results for {entry} are not the reference executor's, but {doubt}."
        if not doubt:
            summary = f"The driver gets {entry} wrong, by more than Vulkan permits."
            notes.append("No precision, order of atomics or layout of subgroups that Vulkan allows gives those values.")
        if not self.is_here:
            notes.append("That device is not here. On it, `spvdbg bisect` can name the instruction and a workaround.")
        return Diagnosis(verdict, summary, self.recorded, case, 0, facts=tuple(map(Note, notes)), comparison=comparison)
