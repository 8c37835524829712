"""The answer in plain words, for every view: what is wrong, where, who must fix it, and the proof."""

import re
from collections import defaultdict
from collections.abc import Iterator

from spvdbg.case.names import kernel_name, shortened
from spvdbg.diagnose.diagnosis import Diagnosis, Fact, Source, Verdict
from spvdbg.diagnose.evidence import HiddenByRecording, Remedy
from spvdbg.report import wording
from spvdbg.report.advice import Advice, next_steps_here
from spvdbg.rewrite.edit import describe
from spvdbg.stages.names import SCHEDULE

WHERE, WHO = "Where", "Who must fix it"
SIMULATOR = "spvdbg's own SPIR-V simulator"
"""What the reference executor is."""

_TERM = "reference executor"
_SHADERS_MAKER = "the shader's author, or the compiler that generated it"
_WHO_FIXES: dict[Verdict, str] = {
    "pass": "",
    "invalid-module": _SHADERS_MAKER,
    "invalid-launch": "the author of the host code, which launches the kernel",
    "hang": _SHADERS_MAKER,
    "undefined-behaviour": _SHADERS_MAKER,
    "wrong-codegen": _SHADERS_MAKER,
    "definition-mismatch": "the author of the model or of the test, not TVM or the driver",
    "overflow": "whoever chose the type or the scale of these values",
    "permitted-difference": "the author of the test or of the algorithm, not the compiler or the driver",
    "driver-bug": "the driver's vendor",
    "compile-error": "the authors of that step of the compiler, unless it was given what it doesn't support",
    "unknown": "not known, and nobody is blamed without proof",
}
_STORED = re.compile(r"([\w.]+)\[[^=]*\] = ")
_MOST_EDITS = 3


def where(diagnosis: Diagnosis) -> str:
    """In the user's own terms first: the line, the layer and the statement. Empty if there is no fault to place."""
    if diagnosis.verdict == "pass":
        return ""
    parts = [_line(diagnosis), _layer(diagnosis), _code(diagnosis), _kernel(diagnosis)]
    place = ", in ".join(filter(None, parts))
    if diagnosis.verdict == "compile-error":
        return place or "in TVM's compiler, before any launch"
    return f"{place or 'no one launch'}, on {diagnosis.device}"


def _line(diagnosis: Diagnosis) -> str:
    return " and ".join(map(str, diagnosis.lines[:2])) or wording.script_line(diagnosis)


def _layer(diagnosis: Diagnosis) -> str:
    place = diagnosis.place or diagnosis.overview.graph_place
    return shortened(place.layer) if place else ""


def _code(diagnosis: Diagnosis) -> str:
    """Where there is no line to name."""
    if _line(diagnosis):
        return ""
    source, statements = diagnosis.source, wording.statement_lines(diagnosis)
    if statements and (source is None or source.is_located) and (stored := _STORED.search(statements[-1][1])):
        return f"the statement that writes {stored[1]}"
    if not (diagnosis.shader and diagnosis.positions):
        return ""
    first, *others = diagnosis.positions
    named = describe(diagnosis.shader, first)
    if len(others) == 1:
        return f"{named} and {describe(diagnosis.shader, others[0])}"
    return f"{named} and {len(others):,} more" if others else named


def _kernel(diagnosis: Diagnosis) -> str:
    if diagnosis.index is not None:
        own_name = diagnosis.place.name if diagnosis.place else ""
        name = own_name or kernel_name(diagnosis.case.launches[diagnosis.index])
        return f"{shortened(name)} (launch {diagnosis.launch})"
    if diagnosis.candidates:
        return f"one of {wording.launches_named(diagnosis.candidates)}"
    return f"the function {diagnosis.source.function}" if diagnosis.source and diagnosis.source.function else ""


def who_fixes(diagnosis: Diagnosis) -> str:
    verdict, source = diagnosis.verdict, diagnosis.source
    if source and verdict not in ("pass", "unknown", "definition-mismatch", "overflow", "compile-error"):
        return _maker_of(source)
    if verdict == "driver-bug" and not diagnosis.device.simulated:
        return f"the vendor of the driver, {diagnosis.device.driver}"
    if verdict in ("undefined-behaviour", "hang") and (diagnosis.case.recording or diagnosis.lines):
        return "the shader's author, or the host code's if it passes bad buffers or constants"
    rests_on_expected_values = not (diagnosis.grounds.unlike or diagnosis.mended or diagnosis.positions)
    if verdict == "wrong-codegen" and rests_on_expected_values:
        return "the shader's author or its compiler, unless the expected values are wrong"
    return _WHO_FIXES[verdict]


def _maker_of(source: Source) -> str:
    if source.record:
        return "whoever keeps the tuning database: remove that record, or tune the function again"
    if source.pass_name == SCHEDULE:
        return "the author of the schedule, or TVM's if its steps are all meant to keep the result"
    if source.pass_name:
        return f"the authors of the pass {source.pass_name}"
    if source.stage == "codegen":
        return "the authors of TVM's SPIR-V generator"
    return f"the author of {source.function}" if source.stage == "definition" else "whoever changes it between passes"


def proof(diagnosis: Diagnosis) -> list[str]:
    known = diagnosis.grounds.facts
    shown = (each for each in known if not _is_next_step(each, diagnosis))
    sentences = list(dict.fromkeys(filter(None, map(str, shown))))
    if diagnosis.latent and not any(isinstance(each, HiddenByRecording) for each in known):
        sentences.append(_why_latent(diagnosis))
    if tolerance := diagnosis.repair.safe_tolerance:
        sentences.append("On these inputs, rtol={:g}, atol={:g} covers a driver's likely error.".format(*tolerance))
    return sentences


def _is_next_step(fact: Fact, diagnosis: Diagnosis) -> bool:
    return isinstance(fact, Remedy) and Advice(fact.text) in next_steps_here(diagnosis)


def _why_latent(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict == "hang":
        return "It is latent: this driver left the loop anyway. Another may hang."
    if diagnosis.grounds.has_own_expectation:
        return "It is latent: the result is as expected here, but may not be on other devices or inputs."
    return (
        "It is latent: the device and the reference executor agree, as closely as Vulkan asks. "
        "That need not be the result that was meant, and other devices or inputs may give another."
    )


def checked(diagnosis: Diagnosis) -> str:
    """A launch can be right, and its result not the expected one."""
    coverage, comparison = diagnosis.coverage, diagnosis.grounds.comparison
    if comparison and comparison.mismatches and coverage.right and not (coverage.faulty or coverage.unexplained):
        return f"{coverage} That is by Vulkan's rules, not by the expected values."
    return str(coverage)


def facts(diagnosis: Diagnosis) -> list[str]:
    """The proof, for a view with no notes in its margin: the reference executor is explained where it first comes."""
    sentences = proof(diagnosis)
    for at, sentence in enumerate(sentences):
        if re.search(f"{_TERM}(?!')", sentence):
            sentences[at] = re.sub(f"{_TERM}(?!')", f"{_TERM} ({SIMULATOR})", sentence, count=1)
            return sentences
    if any(_TERM in each for each in (diagnosis.summary, *sentences)):
        sentences.append(f"The {_TERM} is {SIMULATOR}.")
    return sentences


def fix_title(diagnosis: Diagnosis) -> str:
    return "Workaround" if diagnosis.verdict == "driver-bug" else "Fix"


def fix_in_brief(diagnosis: Diagnosis) -> list[str]:
    """Each of a few edits, or of many the first of each kind. A wider tolerance is among the facts."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for (_, edit), line in zip(diagnosis.repair.edits, wording.edit_lines(diagnosis), strict=True):
        if edit.kind != "tolerance":
            by_kind[edit.kind].append(line)
    lines = [line for own in by_kind.values() for line in own]
    if len(lines) <= _MOST_EDITS:
        return lines
    return [f"{first}, and {len(others):,} more like it" if others else first for first, *others in by_kind.values()]


def lesser_faults(diagnosis: Diagnosis) -> str:
    """The kinds of those that are neither the cause nor in the list of other faulty kernels."""
    kinds = list(dict.fromkeys(_lesser_faults(diagnosis)))
    return f"Also found, but not shown to be the cause: {', '.join(kinds)}. The report has each." if kinds else ""


def _lesser_faults(diagnosis: Diagnosis) -> Iterator[str]:
    listed = {each.place.launch for each in diagnosis.also_seen.kernels} - {diagnosis.launch}
    for violation in diagnosis.also_seen.violations:
        if not violation.is_note and diagnosis.number_of(violation.launch or 0) not in listed:
            yield violation.rule
    for finding in diagnosis.also_seen.findings:
        is_fault = not finding.is_note and finding.kind != "never-written"
        if is_fault and diagnosis.number_of(finding.launch) not in listed:
            yield finding.kind
