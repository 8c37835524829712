"""Lists every kernel that is at fault, once the first has been diagnosed."""

from collections.abc import Iterator

from spvdbg.diagnose.diagnosis import FaultyKernel, Place, Verdict
from spvdbg.tvm.testing.examiner import Examined, Examiner
from spvdbg.tvm.testing.proof import Proof
from spvdbg.tvm.testing.repeatable import RepeatableTest
from spvdbg.tvm.watching.launch_log import RecordedLaunch


def faulty_kernels(
    test: RepeatableTest, examiner: Examiner, first: Examined | None, proof: Proof
) -> list[FaultyKernel]:
    found = {each.entry: each for each in reversed([*filter(None, [first.fault if first else None]), *proof.others])}
    cleared = {each.entry for each in proof.mended if proof.passed}
    # After a fault in the graph, kernels are given what they were never meant for.
    if not (first and first.is_cause and first.call and first.call.of_vm):
        for suspect in examiner.survey.screening.suspects:
            is_open = suspect.launch.kernel.name not in {*found, *cleared} and not test.is_late()
            if is_open and (fault := examiner.suspected(suspect).fault):
                found[fault.entry] = fault
        for each in _without_bisecting(examiner, {*found, *cleared}):
            found.setdefault(each.entry, each)
    return sorted(found.values(), key=lambda each: (each.latent, each.place.launch))


def _without_bisecting(examiner: Examiner, known: set[str]) -> Iterator[FaultyKernel]:
    screening = examiner.survey.screening
    flaws = {each.suspect.launch.kernel.name: each for each in screening.flaws.values()}
    known |= {each.launch.kernel.name for each in screening.suspects}
    for call in examiner.definitions.functions:
        names = {each.kernel.name for each in call.launches}
        if known.isdisjoint(names) and examiner.definitions.departs(call):
            known |= names
            verdict: Verdict = "wrong-codegen" if names.isdisjoint(flaws) else "undefined-behaviour"
            yield _fault(call.launches[0], verdict, f"{call.function} does not compute what it is defined to.")
    for name, (suspect, verdict, summary) in flaws.items():
        if name not in known:
            yield _fault(suspect.launch, verdict, summary, latent=True)


def _fault(launch: RecordedLaunch, verdict: Verdict, summary: str, latent: bool = False) -> FaultyKernel:
    return FaultyKernel(launch.kernel.name, launch.place or Place(launch.generation), verdict, summary, latent)
