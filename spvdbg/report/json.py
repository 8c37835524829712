"""Results as JSON. Scripts rely on these fields: docs/commands.md lists them."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from spvdbg.case.arrays import is_poison
from spvdbg.case.compare import Comparison, Mismatch
from spvdbg.case.model import Case
from spvdbg.devices.outcome import DeviceInfo, Finding
from spvdbg.diagnose.diagnosis import Diagnosis, Probing, Source
from spvdbg.report.source import lines_json
from spvdbg.report.wording import number_in, shader_of
from spvdbg.rewrite.edit import Edit
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.diff.changes import Diff
from spvdbg.spirv.module import Module

Json = dict[str, Any]


def diagnosis_json(diagnosis: Diagnosis) -> Json:
    case, shader, tolerance = diagnosis.case, diagnosis.shader, diagnosis.repair.safe_tolerance
    return {
        "verdict": diagnosis.verdict,
        "summary": diagnosis.summary,
        "latent": diagnosis.latent,
        "is_accepted": diagnosis.is_accepted,
        "launch": diagnosis.launch,
        "candidates": list(diagnosis.candidates),
        "coverage": diagnosis.coverage._asdict(),
        "case_launch": diagnosis.index,
        "entry": diagnosis.entry,
        "place": _place_json(diagnosis),
        "faulty": [asdict(each) | {"lines": lines_json(each.lines)} for each in diagnosis.also_seen.kernels],
        "magnitudes": list(map(asdict, diagnosis.overview.magnitudes)),
        "intermediates": list(map(asdict, diagnosis.overview.intermediates)),
        "source": diagnosis.source and _source_json(diagnosis.source),
        "lines": lines_json(diagnosis.lines),
        "statements": [each._asdict() for each in diagnosis.statements],
        "ids": list(diagnosis.ids),
        "instructions": [str(shader.instructions[position]) for position in diagnosis.positions] if shader else [],
        "evidence": list(diagnosis.evidence),
        "edits": [_edit_json(case, launch, edit) for launch, edit in diagnosis.repair.edits],
        "fixed": str(diagnosis.fixed.absolute()) if diagnosis.fixed else None,
        "report": str(diagnosis.saving.folder.absolute() / "report.html") if diagnosis.saving.folder else None,
        "device": device_json(diagnosis.device),
        "comparison": diagnosis.grounds.comparison and comparison_json(diagnosis.grounds.comparison),
        "violations": [violation_json(each, case) for each in diagnosis.also_seen.violations],
        "findings": [finding_json(each, case) for each in diagnosis.also_seen.findings],
        "probing": diagnosis.grounds.probing and probing_json(diagnosis.grounds.probing),
        "safe_tolerance": tolerance and {"rtol": tolerance[0], "atol": tolerance[1]},
        "context": dict(diagnosis.overview.context),
        "runs": diagnosis.cost.runs,
        "seconds": round(diagnosis.cost.seconds, 3),
        "replay": list(diagnosis.saving.replay),
    }


def _place_json(diagnosis: Diagnosis) -> Json | None:
    if in_graph := diagnosis.overview.graph_place:
        return asdict(in_graph) | {"launch": None}
    return asdict(diagnosis.place) if diagnosis.place else None


def _source_json(source: Source) -> Json:
    optional = {name: getattr(source, name) or None for name in ("statement", "before", "line", "primitive", "record")}
    return {"stage": source.stage, "pass": source.pass_name, "function": source.function, **optional}


def device_json(device: DeviceInfo) -> Json:
    return {"name": device.name, "driver": device.driver, "simulated": device.simulated}


def finding_json(finding: Finding, case: Case | None = None) -> Json:
    """With the case, positions can be given as ids and instructions."""
    shader = shader_of(case, finding.launch) if case else None
    positions = [each for each in (finding.position, finding.other) if each is not None]
    return {
        "kind": finding.kind,
        "launch": number_in(case, finding.launch),
        "message": finding.message,
        "lines": _lines(shader, positions),
        "ids": _ids(shader, positions),
        "instructions": [str(shader.instructions[position]) for position in positions] if shader else [],
        "buffer": finding.buffer,
        "index": finding.index,
        "workgroup": finding.workgroup and list(finding.workgroup),
        "invocation": finding.invocation and list(finding.invocation),
        "count": finding.count,
    }


def violation_json(violation: Violation, about: Case | Module) -> Json:
    shader = shader_of(about, violation.launch) if isinstance(about, Case) else about
    if violation.launch is not None:
        violation = replace(violation, launch=number_in(about, violation.launch))
    fields = ("rule", "verdict", "launch", "message", "remedy")
    where = {"lines": _lines(shader, [violation.position]), "ids": list(violation.ids)}
    return {name: getattr(violation, name) for name in fields} | where


def probing_json(probing: Probing) -> Json:
    return {
        "conclusions": list(probing.conclusions),
        "probes": [asdict(each) for each in probing.probes],
        "device": probing.device,
        "trusted": probing.trusted,
        "scope": probing.scope,
    }


def comparison_json(comparison: Comparison) -> Json:
    return {
        "passed": comparison.passed,
        "elements": comparison.elements,
        "wrong": comparison.wrong,
        "mismatches": [_mismatch_json(each) for each in comparison.mismatches],
    }


def diff_json(difference: Diff) -> Json:
    """Each side is written with its own ids."""

    def line(module: Module, position: int | None, otherwise: object) -> str | None:
        return str(module.instructions[position]) if position is not None else str(otherwise) if otherwise else None

    changes = [
        {
            "section": row.section,
            "a": line(difference.a, row.old_position, row.old),
            "b": line(difference.b, row.new_position, row.new),
        }
        for row in difference.changes
    ]
    return {"same": not changes, "changes": changes}


def _mismatch_json(mismatch: Mismatch) -> Json:
    at = mismatch.first
    return {
        "buffer": mismatch.buffer,
        "elements": int(mismatch.wrong.size),
        "wrong": mismatch.count,
        "never_written": mismatch.never_written,
        "first": list(at),
        # As text: JSON has no NaN or infinity, and many readers have no 64-bit integers.
        "got": None if is_poison(mismatch.got)[at] else str(mismatch.got[at]),
        "expected": str(mismatch.expected[at]),
    }


def _edit_json(case: Case, launch: int, edit: Edit) -> Json:
    shader = shader_of(case, launch)
    where = {"lines": _lines(shader, edit.positions), "ids": _ids(shader, edit.positions)}
    return {"launch": launch, "kind": edit.kind, "description": edit.description, **where}


def _lines(shader: Module | None, positions: Iterable[int | None]) -> list[Json]:
    return lines_json(lines_of(shader).of(positions)) if shader else []


def _ids(shader: Module | None, positions: Iterable[int]) -> list[int]:
    ids = (culprit_id(shader, position) for position in positions) if shader else ()
    return [id_ for id_ in dict.fromkeys(ids) if id_ is not None]
