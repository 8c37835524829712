"""When launches can't be seen, as on an RPC device: search by running the test again with shaders swapped."""

import gc
import sys
from collections.abc import Iterable
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.fix import Fix, find_fixes, ids_at
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Note
from spvdbg.report.wording import counted
from spvdbg.rules.lint import lint_module
from spvdbg.spirv.module import Module
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import Substitute
from spvdbg.tvm.testing.expectation import failed_assertion, frames_of
from spvdbg.tvm.testing.proof import conclusion
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.testing.results import Explanation, bare_diagnosis
from spvdbg.tvm.watching import host

_UNSEEN = Note("The launches could not be seen, so the test itself judged each try, and there is no case to replay.")


def launches_went_unseen(run: Attempt) -> bool:
    """A test that only reads a shader's text would also answer to edits, so it takes a sign of running one."""
    if run.error is None or not run.recording.shaders:
        return False
    if _holds_remote_session(run.error):
        return True
    return not run.recording.launches and (failed_assertion(run.error) is not None or not host.can_redirect())


class _RerunJudge(Judge):
    """The test itself, run again with the edited shaders in place of TVM's."""

    def __init__(self, test: RepeatableTest, shaders: Iterable[Module]) -> None:
        super().__init__(
            Case({}, tuple(Launch(each, next(iter(each.entry_points)), (0, 0, 0), ()) for each in shaders))
        )
        self._test = test

    def once(self, case: Case) -> Answer:
        mended = self.substitutes(case)
        if (answer := self._test.answer(_hang_up(self._test.rerun(mended)))) == "passes":
            _hang_up(self._test.scrub(mended))
        return answer

    def substitutes(self, case: Case) -> list[Substitute]:
        return [
            Substitute(old.entry, new.shader.binary, binary.digest(old.shader.binary))
            for old, new in zip(self.case.launches, case.launches, strict=True)
            if new.shader != old.shader
        ]


def search_by_rerunning(test: RepeatableTest, run: Attempt) -> Explanation:
    def undecided(summary: str) -> Explanation:
        diagnosis = replace(bare_diagnosis("unknown", summary), facts=(_UNSEEN,), runs=test.runs)
        return Explanation(diagnosis, run.recording)

    test.may_reuse_builds = False  # Only a build can swap a shader in.
    if run.error and _holds_remote_session(run.error):
        _hang_up(run)
    if test.answer(_hang_up(test.control())) != "fails":
        return undecided("The test doesn't fail in the same way when it is run again, so it can't judge a search.")
    judge = _RerunJudge(test, map(Module.from_binary, run.recording.shaders))
    if (fix := next(find_fixes(judge), None)) is None:
        shaders = counted(len(judge.case.launches), "shader")
        return undecided(f"No equivalent rewrite of its {shaders} makes the test pass.")
    if test.answer(_hang_up(test.rerun())) != "fails":
        return undecided(
            "Once a rewritten shader had passed, the original passed too. It may leave its output unwritten, with the "
            "last run's result in it. Give the test an output of zeros, or inputs without a fixed seed."
        )
    mended = judge.substitutes(fix.fixed)
    proof, passed = conclusion(test, _hang_up(test.rerun(mended)), len(mended))
    diagnosis = _diagnosis(fix)
    diagnosis = replace(diagnosis, context={**diagnosis.context, "Proof": proof}, runs=test.runs)
    return Explanation(diagnosis, run.recording, mended if passed else ())


def _diagnosis(fix: Fix) -> Diagnosis:
    """With no inputs for the reference executor, only a broken static rule can say whose fault it is."""
    first, *others = dict.fromkeys(index for index, _ in fix.edits)
    launches, positions = fix.original.launches, fix.positions(first)
    shader, entry = launches[first].shader, launches[first].entry
    lines = "\n".join(str(shader.instructions[position]) for position in positions[:5])
    broken = [each for each in lint_module(shader) if {each.position} == set(positions)]
    if broken:
        diagnosis = bare_diagnosis("invalid-module", f"{entry} breaks {broken[0].rule}: {broken[0].message}")
    else:
        diagnosis = bare_diagnosis(
            "unknown",
            f"Rewriting {entry} without changing its meaning fixes the test. So the driver gets the shader "
            "wrong, or the shader relies on what Vulkan leaves open: a test with a local device can tell which.",
        )
    context = {"Kernel": f"{entry}, of {len(launches)} that the test compiled", "Instructions": lines}
    if others:
        context["Also wrong"] = "; ".join(launches[each].entry for each in others)
    edits = tuple((0, edit) for index, edit in fix.edits if index == first)
    return replace(
        diagnosis,
        ids=ids_at(shader, positions),
        edits=edits,
        facts=(_UNSEEN,),
        context={k: v for k, v in context.items() if v},
    )


def _hang_up(run: Attempt) -> Attempt:
    """An RPC server takes one session at a time."""
    run.release_variables()
    gc.collect()
    return run


def _holds_remote_session(error: BaseException) -> bool:
    """Whether a function on the way to the failure had a session with an RPC server in a variable."""
    if (rpc := sys.modules.get("tvm.rpc")) is None:
        return False
    kinds = {type(value) for frame in frames_of(error) for value in frame.f_locals.values()}
    return any(issubclass(kind, rpc.RPCSession) and kind is not rpc.LocalSession for kind in kinds)
