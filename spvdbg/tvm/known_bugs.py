"""The bugs that docs/tvm-bugs.md lists, and how a diagnosis is seen to meet one. To add one, add a row."""

import re
from dataclasses import replace
from typing import NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.tvm import registry

GENERATOR = "codegen"
_SIMPLIFYING = ("tirx.StmtSimplify", "tirx.FlattenBuffer")


class KnownBug(NamedTuple):
    name: str
    """Its heading on the page, and its script in examples/tvm_bugs/."""
    title: str
    way_round: str
    culprits: tuple[str, ...]
    """The passes in which it shows, or GENERATOR."""
    before: str = ""
    """A pattern that the statement has as the pass is given it."""
    after: str = ""
    """One that it has as the pass leaves it."""
    releases: tuple[str, ...] = ("0.26", "0.27")


KNOWN_BUGS = (
    KnownBug(
        "nested-modulo",
        "`i % 16 % 5` is simplified to `i % 5`",
        "Keep the inner remainder in a local buffer, and take the outer one of that.",
        _SIMPLIFYING,
        before=r"% \d+\)? % \d+",
    ),
)


def known_bug_in(found: Diagnosis, version: str) -> KnownBug | None:
    """Only where the stage search has named the culprit, and the statement has the bug's form."""
    if (source := found.source) is None or found.verdict not in ("wrong-codegen", "undefined-behaviour"):
        return None
    release = ".".join(version.split(".")[:2])
    for bug in KNOWN_BUGS:
        has_form = re.search(bug.before, source.before) and re.search(bug.after, source.statement)
        if has_form and release in bug.releases and (source.pass_name or source.stage) in bug.culprits:
            return bug
    return None


def with_known_bug(found: Diagnosis) -> Diagnosis:
    if (bug := known_bug_in(found, registry.import_tvm().__version__)) is None:
        return found
    said = f"This looks like `{bug.name}` in spvdbg's docs/tvm-bugs.md: {bug.title}.\n{bug.way_round}"
    return replace(found, overview=replace(found.overview, context={**found.overview.context, "Known bug": said}))
