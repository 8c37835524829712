"""Writes a diagnosis to its folder."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from spvdbg.case.writer import write_case
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.output import publishing
from spvdbg.report.advice import GOOD_RUN
from spvdbg.report.html import report_page
from spvdbg.report.json import diagnosis_json
from spvdbg.report.markdown import as_markdown

RESULT_NAMES = ("diagnosis.json", "report.html", "report.md", "fixed")
"""What `write_diagnosis` may write, besides `case`. Give them to `check_free` before the work starts."""


def write_diagnosis(
    diagnosis: Diagnosis, folder: Path, *, with_case: bool = False, extra: Callable[[Path], None] | None = None
) -> Diagnosis:
    """All or nothing. `extra` may add files to the folder that it is given."""
    written = replace(diagnosis, saving=replace(diagnosis.saving, folder=folder))
    files = {
        "diagnosis.json": json.dumps(diagnosis_json(written), indent=2, allow_nan=False) + "\n",
        "report.html": report_page(written, with_case),
        "report.md": as_markdown(written, with_case),
    }
    with publishing(folder) as staging:
        for name, text in files.items():
            (staging / name).write_bytes(text.encode())
        if diagnosis.mended:
            write_case(diagnosis.mended, staging / "fixed")
        if with_case:
            write_case(diagnosis.saving.case or diagnosis.case, staging / "case")
        if with_case and diagnosis.saving.good_run:
            write_case(diagnosis.saving.good_run, staging / GOOD_RUN)
        if extra:
            extra(staging)
    return written
