"""Runs the user's own test again with the mended shaders in place."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from spvdbg.case.compare import compare
from spvdbg.comparison.fix import is_acceptable
from spvdbg.comparison.screening import with_tolerance
from spvdbg.diagnose.diagnosis import FaultyKernel, Place
from spvdbg.rewrite.edit import apply_edits
from spvdbg.rewrite.workarounds.catalogue import INSTRUCTION_REWRITES, WORKAROUNDS
from spvdbg.tvm.ir import passes
from spvdbg.tvm.shaders.substitutes import Substitute
from spvdbg.tvm.testing.examiner import Examined, Examiner
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.watching.recorder import Copying

_MANY_LAUNCHES = 32
_MOST_ROUNDS = 8
# These only optimise. Without any other, TVM may hand the test's own process a shader that crashes the driver.
_OPTIONAL_PASSES = frozenset(
    {
        *(
            f"tirx.{each}"
            for each in ("CommonSubexprElim", "UnrollLoop", "RemoveNoOp", "NarrowDataType", "StmtSimplify")
        ),
        *(f"s_tir.{each}" for each in ("HoistIfThenElse", "RenormalizeSplitPattern", "LoopPartition")),
        *("AdjustMatmulOrder", "ReorderTakeAfterMatmul", "CombineParallelMatmul", "ExpandMatmulOfSum", "FoldConstant"),
        *("ReorderPermuteDimsAfterConcat", "EliminateCommonSubexpr", "DataflowUseInplaceCalls", "ConvertLayout"),
        *("CanonicalizeBindings", "FuseOps", "RewriteDataflowReshape", "StaticPlanBlockMemory", "FuseTransposeMatmul"),
    }
)


@dataclass
class Proof:
    sentence: str = ""
    passed: bool = False
    mended: list[Substitute] = field(default_factory=list)
    others: list[FaultyKernel] = field(default_factory=list)
    """Kernels that showed as wrong once the earlier ones were mended."""
    workaround: str = ""
    """A line to put around the build."""


def prove(test: RepeatableTest, examined: Examined, examiner: Examiner) -> Proof:
    """A wrong kernel feeds garbage to the next, which may hide a fault there: so mend one, run again, and repeat."""
    proof, source = Proof(), examined.diagnosis.source
    if source and source.pass_name in _OPTIONAL_PASSES and not examined.diagnosis.latent:
        proof = _without_pass(test, source.pass_name or "")
        if proof.passed or not examined.substitutes:
            return proof
    if not examined.substitutes:
        if examined.diagnosis.mended:
            proof.sentence = "The fix is a change to the launch, which can't be swapped into the test."
        return proof
    test.control()
    for _ in range(_MOST_ROUNDS):
        if test.is_late():
            return Proof("None, as the time limit was reached.", others=proof.others)
        alike = list(_mended_alike(test, examined, examiner))
        others = [] if alike else list(examiner.mendable_besides(examined))
        proof.others += filter(None, (each.fault for each in others))
        fresh = alike or [*examined.substitutes, *(each for other in others for each in other.substitutes)]
        proof.mended = [*(each for each in proof.mended if each.replaces not in {e.replaces for e in fresh}), *fresh]
        run = test.rerun(proof.mended, Copying.FIRSTS if alike else Copying.QUICK)
        proof.others += _wrong_unmended(test, run, examiner) if alike else ()
        if run.error is None:
            break
        examiner = Examiner(test, test.rerun(proof.mended, Copying.ALL) if run.cut_short or alike else run)
        following = examiner.examine()
        if not (following and following.is_cause and (fault := following.fault)):
            break
        proof.others.append(fault)
        # TVM never generates a shader that was mended before, so a second mending of one has nothing to replace.
        if not following.substitutes or {each.shader for each in proof.mended} & _shaders_of(following):
            break
        examined = following
    proof.sentence, proof.passed = conclusion(test, run, len(proof.mended))
    return proof


def _mended_alike(test: RepeatableTest, examined: Examined, examiner: Examiner) -> Iterator[Substitute]:
    """A driver that gets an instruction wrong does so in many of a model's kernels, and each run of a model is dear."""
    found, kinds = examined.diagnosis, {edit.kind for _, edit in examined.diagnosis.edits}
    is_model = examiner.survey.judgements.total() > _MANY_LAUNCHES
    if is_model and found.verdict == "driver-bug" and len(kinds) == 1 and kinds <= INSTRUCTION_REWRITES:
        (finder,) = (WORKAROUNDS[each] for each in kinds)
        for kernel in {each.digest: each for each in examiner.survey.firsts}.values():
            module = test.replays.module(kernel.shader)
            if (edits := list(finder(module, kernel.name))) and is_acceptable(module, edits):
                yield Substitute(kernel.name, apply_edits(module, edits).binary, kernel.digest)


def _wrong_unmended(test: RepeatableTest, run: Attempt, examiner: Examiner) -> Iterator[FaultyKernel]:
    """Runs each kernel as it was on the sound inputs that its mended twin had. Garbage would hide its fault."""
    originals = {each.digest: each for each in examiner.survey.firsts}
    replaced = {each.shader: originals.get(each.replaces or "") for each in run.substitutes.all}
    for launch in run.recording.hand_over():
        if (original := replaced.get(launch.kernel.shader)) and launch.finished and not test.is_late():
            case, names = test.replays.alone(launch)
            case = with_tolerance(case, {names[handle]: each for handle, each in test.replays.written(launch).items()})
            outcome = examiner.device.run(case.with_launch(0, shader=test.replays.module(original.shader)))
            if outcome.ok and not compare(outcome.buffers, case.expected, case.rtol, case.atol).passed:
                summary = "It gives other results than with the same workaround, which keeps its meaning."
                place = examiner.survey.firsts[original][0].place or Place(launch.generation)
                yield FaultyKernel(original.name, place, "driver-bug", summary)


def _without_pass(test: RepeatableTest, name: str) -> Proof:
    if test.answer(test.control()) != "fails":
        return Proof(f"None. Run again, the test passes with {name} too.")
    with passes.without(name):
        answer = test.answer(run := test.rerun(rebuild=True))
    if answer == "passes":
        workaround = f'with tvm.transform.PassContext(disabled_pass=["{name}"]):'
        return Proof(
            f"The test passes without {name}.\nWith it, it fails again on the same inputs.", True, workaround=workaround
        )
    if answer == "fails":
        return Proof(f"The test still fails with {name} disabled. Another pass may do the same.")
    return Proof(f"None. With {name} disabled, the test failed in another way: {run.complaint}")


def conclusion(test: RepeatableTest, run: Attempt, count: int) -> tuple[str, bool]:
    """What a run with mended shaders shows, and whether that proves them."""
    shaders = "the mended shader" if count == 1 else f"the {count} mended shaders"
    if test.answer(run) == "can't tell":
        return f"None. Run again with {shaders}, the test failed in another way: {run.complaint}", False
    if not run.substitutes.all_used:
        unused = f"None. Run again, the test did not compile or launch the same kernels, so {shaders} went unused."
        return unused, False
    if test.answer(run) == "fails":
        return f"The test still fails with {shaders}, so something else is wrong too.", False
    if test.answer(test.control()) != "fails":
        return f"None. Run again, the test passes without {shaders} too.", False
    return f"The test passes with {shaders}.\nWithout, it fails again on the same random inputs.", True


def _shaders_of(examined: Examined) -> set[bytes]:
    return {launch.kernel.shader for launch in examined.launches if launch is examined.culprit}
