"""Faults that lint or the reference executor has seen. Whether one is the cause is still to be proven."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.fix import MOST_IDS
from spvdbg.devices.outcome import Finding, FindingKind, Outcome
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.fixes.convergence import reconverge
from spvdbg.rewrite.fixes.memory import keep_in_bounds, write_first
from spvdbg.rewrite.fixes.races import end_races
from spvdbg.rewrite.fixes.undefined import define_results, undefined_operands
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.flow import culprit_id, flow_of
from spvdbg.spirv.analysis.uniformity import Uniformity
from spvdbg.spirv.module import Module

Proposer = Callable[[Case, Sequence[Finding]], Iterator[list[Edit]]]

# In order of blame: a fault of an earlier kind tends to bring about those of the later kinds.
_FIXES: dict[FindingKind, Proposer] = {
    "endless-loop": lambda case, findings: iter(()),
    "divergent-barrier": reconverge,
    "out-of-bounds": keep_in_bounds,
    "race": end_races,
    "unwritten-read": write_first,
    "undefined-result": define_results,
    "texel-overflow": lambda case, findings: iter(()),
    "fragment-dependence": lambda case, findings: iter(()),
}


@dataclass(frozen=True)
class Suspect:
    """All breaches of one rule, or all findings of one kind, in one shader."""

    launch: int
    key: tuple[int, str]
    """Stays the same when the case is edited."""
    violations: tuple[Violation, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def summary(self) -> str:
        return as_sentence((self.violations or self.findings)[0].message)

    @property
    def is_endless_loop(self) -> bool:
        return self.key[1] == "endless-loop"

    @property
    def rank(self) -> int:
        """Within a launch: the module's rules, then the launch's, then a loop that never ends, then the rest."""
        if self.violations:
            return 0 if self.violations[0].verdict == "invalid-module" else 1
        return 2 if self.is_endless_loop else 3

    @property
    def keeps_meaning(self) -> bool:
        return not self.findings and all(each.keeps_meaning for each in self.violations)

    def reads_outside_image(self, case: Case) -> bool:
        """What is meant there can't be told from the shader: the nearest texel, zero, or anything else."""
        instructions = case.launches[self.launch].shader.instructions
        stray = (instructions[each.position or 0] for each in self.findings if each.kind == "out-of-bounds")
        return any(each.opcode in ("OpImageRead", "OpImageFetch") for each in stray)

    def positions(self) -> tuple[int, ...]:
        found = [each.position for each in self.violations]
        for each in self.findings:
            found += [each.position, each.other if each.kind == "race" else None]
        return tuple(dict.fromkeys(each for each in found if each is not None))

    def ids(self, module: Module) -> tuple[int, ...]:
        rows = [each.ids for each in self.violations[:MOST_IDS]]
        return interleave(*rows, *(_finding_ids(module, each) for each in self.findings[:MOST_IDS]))

    def bound_twice(self, case: Case) -> Iterator[str]:
        """A sentence, if the findings are in bytes that the shader reaches through more than one binding."""
        for finding in (each for each in self.findings[:1] if each.buffer):
            same = case.overlapping(finding.buffer or "")
            bound = [(each, name) for each, name in case.launches[finding.launch].bound if name in same]
            if len(places := sorted({(each.set or 0, each.binding) for each, _ in bound})) > 1:
                names = list(dict.fromkeys(name for _, name in bound))
                what = f"{' and '.join(names)}, which overlap," if names[1:] else f"one buffer, {names[0]},"
                yield f"The host binds {what} at bindings {' and '.join(str(binding) for _, binding in places)}."

    def proposals(self, case: Case) -> Iterator[list[Edit]]:
        """Sets of edits that may fix it, likeliest first."""
        if self.violations:
            proposed = iter([list(dict.fromkeys(edit for each in self.violations for edit in each.fix))])
        else:
            proposed = _FIXES[self.findings[0].kind](case, self.findings)
        return filter(None, proposed)


@dataclass(frozen=True, eq=False)
class Inspection:
    """All that lint and the reference executor see in a case."""

    violations: tuple[Violation, ...]
    outcome: Outcome
    suspects: tuple[Suspect, ...]

    @classmethod
    def of(cls, case: Case, violations: Sequence[Violation], outcome: Outcome) -> "Inspection":
        return cls(tuple(violations), outcome, tuple(suspects_in(case, violations, outcome.findings)))

    def suspect(self, key: tuple[int, str]) -> Suspect | None:
        return next((each for each in self.suspects if each.key == key), None)


def as_sentence(text: str) -> str:
    """A capital only for a plain word: the text may start with a name from the shader."""
    first = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if first.isalpha() and len(first) > 1 else text).rstrip(".") + "."


def interleave(*rows: Sequence[int | None]) -> tuple[int, ...]:
    """The best of each row, then the second best of each."""
    return tuple(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*rows)))))[:MOST_IDS]


def suspects_in(case: Case, violations: Sequence[Violation], findings: Sequence[Finding]) -> list[Suspect]:
    """The earliest launch first, and within it by rank."""
    first_launch = case.first_launches
    broken: dict[tuple[int, str], list[Violation]] = defaultdict(list)
    for violation in violations:
        broken[violation.launch or 0, violation.rule].append(violation)
    seen: dict[tuple[int, str], list[Finding]] = defaultdict(list)
    for kind in _FIXES:
        for finding in findings:
            if finding.kind == kind:
                seen[first_launch[case.launches[finding.launch].shader], kind].append(finding)
    found = [Suspect(key[0], key, violations=tuple(group)) for key, group in broken.items()]
    found += [Suspect(alike[0].launch, key, findings=tuple(alike)) for key, alike in seen.items()]
    return sorted(found, key=lambda each: (each.launch, each.rank))


def upstream_suspects(
    case: Case, suspects: Sequence[Suspect], comparison: Comparison | None, stopped_at: int | None
) -> list[Suspect]:
    """Those that could be why the device stopped, or why these buffers are wrong on the reference executor too."""
    if stopped_at is not None:
        shader = case.launches[stopped_at].shader
        return [each for each in suspects if each.launch <= stopped_at and case.launches[each.launch].shader == shader]
    feeding = case.launches_feeding(each.buffer for each in comparison.mismatches) if comparison else None
    shaders = {case.launches[index].shader for index in feeding or ()}

    def is_upstream(suspect: Suspect) -> bool:
        # A write out of bounds may land in any buffer.
        return feeding is None or case.launches[suspect.launch].shader in shaders or suspect.key[1] == "out-of-bounds"

    return [each for each in suspects if not each.keeps_meaning and is_upstream(each)]


def _finding_ids(module: Module, finding: Finding) -> list[int | None]:
    if finding.position is None:
        return [finding.variable]
    at_fault = module.instructions[finding.position]
    ids = [culprit_id(module, finding.position)]
    if finding.kind == "endless-loop":
        return [*ids, *_exit_conditions(module, finding.position)]
    if finding.kind == "divergent-barrier":
        return [*ids, *_diverging_conditions(module, finding.position)]
    if finding.kind == "race" and finding.other is not None:
        ids.append(culprit_id(module, finding.other))
    return [
        *ids,
        *undefined_operands(module, at_fault),
        finding.variable,
        at_fault.id_at(0) if at_fault.opcode == "OpLoad" else None,
    ]


def _exit_conditions(module: Module, loop_merge: int) -> Iterator[int]:
    function, header = flow_of(module).locate(loop_merge)
    for label in function.predecessors.get(module.instructions[loop_merge].id_at(0), ()):
        if (branch := module.instructions[function.blocks[label].end]).opcode == "OpBranchConditional":
            yield branch.id_at(0)
    yield from (each.result or 0 for each in module.instructions[header.start : header.end] if each.opcode == "OpPhi")


def _diverging_conditions(module: Module, barrier: int) -> Iterator[int]:
    """Of the branches around a barrier, then of those around the returns before it."""
    uniformity = Uniformity(module)
    returns = [position for position, _ in module.find("OpReturn") if position < barrier]
    for position in (barrier, *returns):
        for header in uniformity.divergent_around(position):
            if header.is_loop_header:
                yield from _exit_conditions(module, header.tail)
            else:
                yield module.instructions[header.end].id_at(0)
