"""Says what a diagnosis has checked, and what it has not."""

from collections.abc import Iterator

from spvdbg.tvm.testing.examiner import Examiner
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest

_MOST_GAPS = 5


def uncopied(test: RepeatableTest, run: Attempt, surveyed: int = 0) -> Iterator[str]:
    if test.is_late():
        yield f"The time limit of {test.time_limit:g} s was reached, so this is only what was known by then."
    if missing := run.recording.launch_count - surveyed:
        trouble = [*run.recording.gaps, *filter(None, [run.survey.trouble if run.survey else ""])]
        why = "; ".join(trouble) or ("there was no time" if test.is_late() else "their buffers were not recorded")
        yield f"{missing:,} launches are unchecked: {why}."


def coverage(test: RepeatableTest, run: Attempt, examiner: Examiner) -> Iterator[str]:
    survey, definitions = examiner.survey, examiner.definitions
    if (agreed := survey.judgements["agrees"] + survey.judgements["overflows"]) and run.recording.launch_count > 1:
        yield f"Launches that agreed with the reference executor, each on its own inputs: {agreed:,}."
    if poisoned := survey.judgements["poisoned"]:
        yield f"{poisoned:,} launches differ from it on the infinities of an overflow, where Vulkan permits any result."
    compared = {launch for call in definitions.agreed for launch in call.launches}
    if definitions.vouches_for(survey.callers) and len(compared) < run.recording.launch_count:
        yield f"Of repeated calls only the first were compared with their definitions: {len(compared):,} launches."
    yield from uncopied(test, run, survey.judgements.total())
    for kernel, reason in survey.screening.unsupported.items():
        yield f"{kernel} is unchecked, as the reference executor can't run it: {reason}."
    for function, obstacle in list(definitions.unchecked.items())[:_MOST_GAPS]:
        yield f"{function} was not checked against its definition, as the oracle can't run {obstacle}."
    if not definitions.graphs and any(each.history.has_graphs for each in definitions.functions):
        yield 'The graph was not checked: that needs the test itself to look its function up, as `vm["main"]`.'
    if any(each.history is None for each in survey.firsts):
        yield "Kernels from a library have no definitions to be compared with."
