"""For a test that passes once its launches are recorded, which makes each wait for the one before."""

from dataclasses import replace
from itertools import pairwise

from spvdbg.diagnose.diagnosis import Diagnosis, Place
from spvdbg.diagnose.evidence import Note
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.testing.results import bare_diagnosis
from spvdbg.tvm.watching.recorder import Copying

_WENT_AWAY = "The failure went away under recording"


def hidden_by_recording(test: RepeatableTest, recorded: Attempt) -> Diagnosis:
    if test.answer(test.rerun(copying=Copying.NONE)) != "fails":
        return bare_diagnosis(
            "unknown", f"{_WENT_AWAY}, and did not come back without it: the test fails only at times."
        )
    sharing = [each for each in recorded.recording.with_contents if each.kernel.scalars_in_uniform_buffer]
    pair = next((each for each in pairwise(sharing) if each[0].scalars != each[1].scalars), None)
    if pair is None or test.answer(test.rerun(copying=Copying.SCALARS)) != "passes":
        summary = f"{_WENT_AWAY}, which waits for each launch, and came back without it."
        return bare_diagnosis("unknown", f"{summary} Look for a hazard between launches, or with the host's copies.")
    first, second = pair
    summary = (
        f"TVM has one uniform buffer for the scalars that push constants can't hold. It writes those of {second} "
        f"over those of launch {first.generation}, which may not have run yet."
    )
    context = {
        "Proof": "The test passes if only such launches are waited for.\nWithout that, it fails again.",
        "Workaround": "Call device.sync() after each launch of over 16 scalars.",
    }
    return replace(
        bare_diagnosis("invalid-launch", summary),
        case=test.replays.alone(first)[0],
        device=test.device_of(first).info,
        launch=0,
        place=first.place or Place(first.generation),
        facts=(Note(f"{_WENT_AWAY}, so the saved case is right by itself."),),
        context=context,
    )
