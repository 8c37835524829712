"""What running the test again can show: that a fix works, which shader to fix, or that recording hides a fault."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial

from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.fix import find_fixes, is_acceptable
from spvdbg.comparison.marks import Departing, Deviating, Flagged
from spvdbg.comparison.rerun import RerunJudge, Rerunnable, Swaps, swaps_between
from spvdbg.comparison.run import Place
from spvdbg.comparison.survey import Survey
from spvdbg.diagnose.diagnosis import Diagnosis, FaultyKernel
from spvdbg.diagnose.evidence import HiddenFailure, RerunProof, RerunSearch
from spvdbg.rewrite.edit import apply_edits
from spvdbg.rewrite.workarounds.alike import rewritten_by, same_rewrites
from spvdbg.rewrite.workarounds.catalogue import INSTRUCTION_REWRITES, WORKAROUNDS, Finder
from spvdbg.spirv.module import Module

_MANY_LAUNCHES = 32
_MOST_ROUNDS = 8
# These only optimise. Without any other, TVM may hand the test's own process a shader that crashes the driver.
_OPTIONAL_PASSES = frozenset(
    {
        *("tirx.CommonSubexprElim", "tirx.UnrollLoop", "tirx.RemoveNoOp", "tirx.NarrowDataType", "tirx.StmtSimplify"),
        *("s_tir.HoistIfThenElse", "s_tir.RenormalizeSplitPattern", "s_tir.LoopPartition"),
        *("AdjustMatmulOrder", "ReorderTakeAfterMatmul", "CombineParallelMatmul", "ExpandMatmulOfSum", "FoldConstant"),
        *("ReorderPermuteDimsAfterConcat", "EliminateCommonSubexpr", "DataflowUseInplaceCalls", "ConvertLayout"),
        *("CanonicalizeBindings", "FuseOps", "RewriteDataflowReshape", "StaticPlanBlockMemory", "FuseTransposeMatmul"),
    }
)


def prove_by_rerunning(
    test: Rerunnable,
    found: Diagnosis,
    survey: Survey,
    shaders: Sequence[Module],
    diagnose: Callable[[Survey], Diagnosis],
    deadline: Deadline,
) -> RerunProof | None:
    """Does the test pass without the pass that is blamed, or with the fixed shaders? `shaders` are all of its own."""
    proof, name = None, found.source.pass_name if found.source else None
    if name in _OPTIONAL_PASSES and name and not found.latent:
        control = test.control().answer
        deadline.check()
        proof = RerunProof(control, test.without_pass(name), disabled_pass=name)
    if (proof and proof.is_proven) or not (found.mended and swaps_between(found.case, found.mended)):
        return proof
    control, swaps, others = test.control().answer, dict[Module, Module](), list[FaultyKernel]()
    # A wrong kernel feeds garbage to the next, which may hide a fault there. So fix one, run again, and repeat.
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        assert found.mended
        swaps |= swaps_between(found.case, found.mended) | dict(_fixed_alike(found, shaders))
        # Each run of a model is dear, so all that this one has shown to be wrong is fixed first.
        while more := _fresh_swaps(diagnose(_without_fixed(survey, swaps)), swaps):
            swaps |= more
        deadline.check()
        rerun = test.with_shaders(swaps)
        if rerun.answer == "passes" or not rounds_left:  # Another failure may be a later assertion's.
            break
        survey = test.surveyed(swaps)
        found = diagnose(survey)
        others += found.also_seen.kernels
        if not _fresh_swaps(found, swaps):
            break
    return RerunProof(control, rerun, swaps, others=tuple(others))


def _fresh_swaps(found: Diagnosis, swaps: Swaps) -> Swaps:
    """TVM never generates a shader that was fixed before, so a second fix of one has nothing to replace."""
    fresh = swaps_between(found.case, found.mended) if found.mended and not found.latent else {}
    return fresh if fresh.keys().isdisjoint([*swaps, *swaps.values()]) else {}


def _without_fixed(survey: Survey, swaps: Swaps) -> Survey:
    """With only the faults of other shaders, and of those only the ones that hold whatever the inputs were."""
    rest, wrong = copy(survey), (each for each in survey.flagged if isinstance(each, Departing | Deviating))
    rest.flagged = [each for each in wrong if all(launch.shader not in swaps for launch in each.case.launches)]
    return rest


def _fixed_alike(found: Diagnosis, shaders: Sequence[Module]) -> Iterator[tuple[Module, Module]]:
    """A driver that gets an instruction wrong does so in every kernel that has one like it."""
    edits = [(found.case.launches[index].shader, edit) for index, edit in found.repair.edits]
    kinds = {edit.kind for _, edit in edits}
    if found.verdict != "driver-bug" or not kinds <= INSTRUCTION_REWRITES:
        return
    finder: Finder = partial(same_rewrites, rewritten_by(edits))
    if found.coverage.launches > _MANY_LAUNCHES and len(kinds) == 1:  # A model's runs are dear, so go further at once.
        finder = WORKAROUNDS[kinds.pop()]
    for shader in shaders:
        if (own := list(finder(shader, next(iter(shader.entry_points))))) and is_acceptable(shader, own):
            yield shader, apply_edits(shader, own)


def search_by_rerunning(test: Rerunnable, shaders: Sequence[Module], deadline: Deadline) -> RerunSearch:
    """For a test whose launches can't be seen, as on a remote device."""
    if test.control().answer != "fails":
        return RerunSearch(len(shaders), is_repeatable=False)
    judge = RerunJudge(test, shaders)
    judge.deadline = deadline
    if (fix := next(find_fixes(judge), None)) is None:
        return RerunSearch(len(shaders))
    control, swaps = test.with_shaders({}).answer, swaps_between(fix.original, fix.fixed)
    return RerunSearch(len(shaders), fix, RerunProof(control, test.with_shaders(swaps), swaps))


def hidden_failure(test: Rerunnable, overwritten: tuple[Flagged, Place] | None) -> HiddenFailure:
    """`overwritten` is a launch whose scalars lie in a shared buffer, and the next to put others there."""
    if test.unrecorded().answer != "fails":
        return HiddenFailure(comes_back=False)
    is_the_cause = overwritten and test.unrecorded(waits_for_scalars=True).answer == "passes"
    return HiddenFailure(True, overwritten if is_the_cause else None)
