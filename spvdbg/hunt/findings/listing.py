"""What some hunts found: as text, as JSON and as a page."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from spvdbg.hunt.findings.records import HuntEntry, HuntRecord, Section, merged
from spvdbg.report.html import fill, whole_page
from spvdbg.report.json import Json
from spvdbg.report.page.terms import Glossary
from spvdbg.report.plain import one_line, printable
from spvdbg.report.wording import counted
from spvdbg.tvm.testing.results import shown_path

_OUTCOMES = {
    "right": "right",
    "untouched": "not changed by the pass",
    "faulty": "wrong",
    "stopped": "that TVM failed to compile",
    "unsupported": "that TVM doesn't support",
    "unchecked": "that could not be judged",
    "failed": "that spvdbg failed on",
}
_MOST_REASONS = 12


def _of_section(records: Sequence[HuntRecord], section: Section) -> list[HuntEntry]:
    return [each for each in merged(records) if each.section == section]


def _outcomes(records: Sequence[HuntRecord]) -> Counter[str]:
    return sum((Counter(each.outcomes) for each in records), Counter[str]())


def _reasons(records: Sequence[HuntRecord], outcome: str) -> Counter[str]:
    return sum((Counter(each.reasons.get(outcome, {})) for each in records), Counter[str]())


def _totals(records: Sequence[HuntRecord]) -> str:
    counts = _outcomes(records)
    ways = ", ".join(f"{counts[key]:,} {words}" for key, words in _OUTCOMES.items() if counts[key])
    return f"Tried {counted(counts.total(), 'program')}{': ' if ways else ''}{ways}."


def scope_of(record: HuntRecord) -> str:
    if record.only_pass:
        return f"Only what {record.only_pass} changes is checked."
    if record.device:
        return f"Every stage is checked, and so are the SPIR-V and the driver of {record.device}."
    return "This TVM can't run Vulkan, so the SPIR-V generator and the driver are not checked. Every stage before is."


def _headline(records: Sequence[HuntRecord]) -> str:
    versions = " and ".join(sorted({each.tvm for each in records}))
    faults = len(_of_section(records, "findings"))
    if not faults and _of_section(records, "unfinished"):
        return f"The hunt in TVM {versions} was stopped before it had shrunk what went wrong."
    return f"Found {counted(faults, 'fault') if faults else 'no fault'} in TVM {versions}."


def entry_text(entry: HuntEntry, folder: Path) -> str:
    script = "program.py" if entry.section == "unfinished" else "repro.py"
    lines = [f"{entry.verdict}: {entry.summary}" if entry.section == "findings" else entry.summary]
    if entry.before:
        lines += [f"  before  {entry.before}", f"  after   {entry.statement}"]
    elif entry.statement:
        lines.append(f"  at      {entry.statement}")
    lines += [f"  known   {entry.known_bug}"] if entry.known_bug else []
    lines.append(f"  run     python {shown_path(entry.folder(folder.absolute()) / script)}")
    return "\n".join(printable(each if each.startswith("  run") else each[:200]) for each in lines)


def hunt_text(records: Sequence[HuntRecord], folder: Path, page: str) -> Iterator[str]:
    yield _headline(records)
    yield from (f"\n{entry_text(each, folder)}" for each in _of_section(records, "findings"))
    yield ""
    if _of_section(records, "findings"):
        yield "Run those commands in the current folder. Each fails until its bug is fixed."
    if errors := _of_section(records, "compile-errors"):
        yield f"TVM also failed to compile in {counted(len(errors), 'way')}, which the page lists."
    if waiting := _of_section(records, "unfinished"):
        yield f"{counted(len(waiting), 'program')} had gone wrong and not been shrunk yet. The page lists those too."
    if accepted := {entry.name for each in records for entry in each.entries if entry.is_accepted}:
        yield f"Skipped {counted(len(accepted), 'accepted finding')}."
    yield _totals(records)
    yield from map(one_line, dict.fromkeys(map(scope_of, records)))
    yield f"Report: {shown_path(folder.absolute() / page)}"


def hunt_json(records: Sequence[HuntRecord], folder: Path, page: str) -> Json:
    def described(entry: HuntEntry) -> Json:
        own = entry.folder(folder.absolute())
        found = {"name": entry.name, "seed": entry.seed, "program": entry.program, "seen": entry.seen}
        if entry.section == "unfinished":
            return found | {"summary": entry.summary, "script": str(own / "program.py")}
        found |= {"trigger": entry.triggers[0], "repro": str(own / "repro.py")}
        if entry.section == "compile-errors":
            return found | {"kind": entry.kind.verdict, "step": entry.kind.culprit, "summary": entry.summary}
        diagnosis: Json = json.loads((own / "diagnosis.json").read_bytes())
        found |= {"is_standalone": entry.is_standalone, "known_bug": entry.known_bug or None}
        return diagnosis | found | {"report": str(own / "report.html")}

    return {
        "findings": list(map(described, _of_section(records, "findings"))),
        "compile_errors": list(map(described, _of_section(records, "compile-errors"))),
        "unfinished": list(map(described, _of_section(records, "unfinished"))),
        "accepted": sorted({entry.name for each in records for entry in each.entries if entry.is_accepted}),
        "seeds": [each.seed for each in records],
        "programs": sum(each.programs for each in records),
        "outcomes": {key: _outcomes(records)[key] for key in _OUTCOMES},
        "checks_generator": all(each.device for each in records),
        "seconds": round(sum(each.seconds for each in records), 1),
        "cpu_seconds": round(sum(each.cpu_seconds for each in records), 1),
        "report": str(folder.absolute() / page),
    }


def hunt_page(records: Sequence[HuntRecord]) -> str:
    left_out = [
        (_OUTCOMES[outcome].removeprefix("that "), reason, count)
        for outcome in ("failed", "unchecked", "unsupported")
        for reason, count in _reasons(records, outcome).most_common(_MOST_REASONS)
    ]
    body = fill(
        "hunt.html",
        glossary=Glossary(),
        headline=_headline(records),
        totals=_totals(records),
        scopes=list(dict.fromkeys(map(scope_of, records))),
        findings=_of_section(records, "findings"),
        errors=_of_section(records, "compile-errors"),
        unfinished=_of_section(records, "unfinished"),
        left_out=left_out,
        records=records,
    )
    return whole_page(_headline(records), body)
