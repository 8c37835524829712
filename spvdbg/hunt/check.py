"""For a repro.py whose fault TVM and NumPy can't show by themselves."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spvdbg.hunt.judging.examining import Compilable, NotSurveyed, ProgramExaminer
from spvdbg.hunt.judging.results import Fault, NoFault, Route


def assert_no_fault(
    build: Callable[..., Any],
    run: Callable[..., Any],
    arguments: Sequence[Any],
    culprit: str,
    route: Route,
    only_pass: bool,
) -> None:
    """Judges the program as the hunt did. Other culprits' faults are passed over."""
    with tempfile.TemporaryDirectory(prefix="spvdbg-") as folder:
        examiner = ProgramExaminer(Path(folder, "step-0"), culprit if only_pass else None)
        try:
            found = examiner.judge(Compilable(build, run, arguments), route)
        except NotSurveyed as stopped:
            found = stopped.judged
    if isinstance(found, Fault) and found.kind.culprit == culprit:
        raise AssertionError(f"{found.kind.verdict}, by {culprit}. {found.kind.detail}".strip())
    if not isinstance(found, Fault) and found not in (NoFault("right"), NoFault("untouched")):
        raise RuntimeError(f"The program could not be checked: {found}")
