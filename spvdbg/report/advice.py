"""What to do next, for every verdict. The commands of a report are run from its own folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from spvdbg.case.reader import is_case
from spvdbg.case.writer import shader_files
from spvdbg.diagnose.diagnosis import Diagnosis

GIVEN_FILES = {"--good": "case/given/good.spv", "--observed": "case/given/observed.npz"}
"""Where the files that `bisect` was given are copied to."""
GOOD_RUN = "case/given/good"


class Advice(NamedTuple):
    sentence: str
    command: tuple[str, ...] = ()


def portable_replay(diagnosis: Diagnosis) -> tuple[str, ...]:
    """The command that gives this diagnosis again, on any machine."""
    given = _flags(diagnosis)
    files = {flag: file for flag, file in GIVEN_FILES.items() if flag in given and not is_case(Path(given[flag]))}
    files |= {"--good": GOOD_RUN} if diagnosis.saving.good_run else {}
    words = [word for pair in files.items() for word in pair]
    words += [word for flag in ("--optimiser", "--test", "--repeats") if flag in given for word in (flag, given[flag])]
    return "spvdbg", "bisect", "case", *(() if "--observed" in given else _device(diagnosis)), *words


def _flags(diagnosis: Diagnosis) -> dict[str, str]:
    return dict(zip(diagnosis.saving.replay[3::2], diagnosis.saving.replay[4::2], strict=False))


def _device(diagnosis: Diagnosis) -> tuple[str, ...]:
    """A real one's name or manifest means nothing on another machine."""
    return ("--device", diagnosis.device.name) if diagnosis.device.simulated else ()


def next_steps(diagnosis: Diagnosis) -> list[Advice]:
    live = live_step(diagnosis, "case", Path("fixed"))
    return [*_steps(diagnosis, "case", "fixed", _device(diagnosis)), *filter(None, [live])]


def next_step_here(diagnosis: Diagnosis) -> Advice:
    """The first, as it is typed where the diagnosis was made."""
    device = ("--device", given) if (given := _flags(diagnosis).get("--device")) else _device(diagnosis)
    return next(_steps(diagnosis, diagnosis.saving.replay[2], str(diagnosis.fixed), device))


def live_step(diagnosis: Diagnosis, case: str, fixed: Path) -> Advice | None:
    """For a recording, if the fix is all in the shader."""
    original, fixed_case, index = diagnosis.case, diagnosis.mended, diagnosis.index
    if (
        not original.recording
        or fixed_case is None
        or index is None
        or len(fixed_case.launches) != len(original.launches)
    ):
        return None
    old, new = original.launches[index], fixed_case.launches[index]
    sizes = [[side.buffers[name].nbytes for name in side.launches[index].buffers] for side in (original, fixed_case)]
    has_same_host = (
        replace(old, shader=new.shader) == new and original.enabled == fixed_case.enabled and sizes[0] == sizes[1]
    )
    if old.shader == new.shader or not has_same_host:
        return None
    file = fixed / shader_files(fixed_case)[new.shader]
    command = "spvdbg", "apply", case, str(file), "--launch", str(diagnosis.launch), "--", "PROGRAM"
    return Advice("Run the program itself with the fixed shader.", command)


def _steps(diagnosis: Diagnosis, case: str, fixed: str, device: tuple[str, ...]) -> Iterator[Advice]:
    source = diagnosis.source

    def spvdbg(*words: str) -> tuple[str, ...]:
        return "spvdbg", *words

    recording, coverage = diagnosis.case.recording, diagnosis.coverage
    if recording and diagnosis.verdict == "unknown" and not coverage.unexplained:
        again = spvdbg("record", "--", "PROGRAM")
        if recording.gaps:
            yield Advice("Turn off what the layer can't follow, if the program has a way to, and record again.", again)
            return
        if recording.cut_short and not coverage.unchecked:
            yield Advice("The fault may lie in what the recording lacks. Record that part, or all of it.", again)
            return
    if diagnosis.verdict == "compile-error":
        if diagnosis.saving.has_reproducer:
            yield Advice("Run the reproducer. If TVM should compile it, attach it to a report.", ("python", "repro.py"))
        else:
            yield Advice("Check that this TVM can compile and run a small kernel at all.", spvdbg("doctor"))
        return
    if not diagnosis.case.launches:
        if not diagnosis.coverage.launches:
            yield Advice("Check that TVM has Vulkan, and that its launches can be seen.", spvdbg("doctor"))
        return
    if diagnosis.grounds.unlike and not (source and source.pass_name):
        if diagnosis.mended:
            yield Advice("Undo that difference in your program. Here it is undone.", spvdbg("run", fixed, *device))
        else:
            yield Advice("Look at what has changed there since the good run.")
        return
    match diagnosis.verdict:
        case "pass":
            yield Advice(
                "If the result is still wrong, give expected values, or try the device on which it is.",
                spvdbg("devices"),
            )
        case "driver-bug" if diagnosis.case.recording:
            yield Advice(
                "Send the report's folder, which holds this launch alone. With the recorded device, shrink it first.",
                spvdbg("reduce", case),
            )
        case "driver-bug":
            yield Advice("Shrink it for the driver's vendor.", spvdbg("reduce", case, *device, "--out", "reduced"))
            yield Advice(
                "Make that a test that they can run.", spvdbg("export", "reduced", "--amber", "-o", "bug.amber")
            )
            if diagnosis.mended:
                yield Advice("Measure what the workaround costs.", spvdbg("bench", case, "--against", fixed, *device))
        case "invalid-launch" if diagnosis.case.recording:
            yield Advice("Correct the host's command, and record it again.", spvdbg("record", "--", "PROGRAM"))
        case "invalid-launch" if any(edit.kind == "groups" for _, edit in diagnosis.repair.edits):
            yield Advice("Correct the number of workgroups in the host's code.")
        case "invalid-module" | "invalid-launch":
            yield Advice("List every broken rule, with how to fix it.", spvdbg("lint", case, *device))
        case "undefined-behaviour" | "hang":
            yield Advice("List all that the reference executor finds.", spvdbg("run", case, "--device", "reference"))
        case "wrong-codegen" if not (source and source.pass_name):
            yield Advice(
                "Given a shader that is right, place the fault.", spvdbg("bisect", case, *device, "--good", "GOOD.spv")
            )
        case "definition-mismatch":
            yield Advice(
                "Compare the model with the test's reference. `spvdbg.expect` finds the first layer that departs."
            )
        case "overflow":
            yield Advice(
                "Widen the type there, or scale its inputs. See what else overflows.",
                spvdbg("run", case, *device, "--assertions"),
            )
        case "permitted-difference":
            yield Advice(
                "Widen the tolerance, or steady the algorithm. See where the difference starts.",
                spvdbg("trace", case, *device),
            )
        case "unknown":
            yield Advice("Find the first value that differs.", spvdbg("trace", case, *device))
            yield Advice("Try special values.", spvdbg("probe", case, *device))
    if diagnosis.saving.has_reproducer:
        yield Advice("Run the reproducer, and attach it to a report to TVM.", ("python", "repro.py"))
    if source and source.pass_name and "--optimiser" in _flags(diagnosis):
        yield Advice(f"Leave {source.pass_name} out, or try a newer spirv-opt. Report it to SPIRV-Tools if that fails.")
    elif diagnosis.verdict in ("wrong-codegen", "definition-mismatch") and diagnosis.grounds.comparison:
        for wrong in diagnosis.grounds.comparison.mismatches[:1]:
            element = f"{wrong.buffer}[{','.join(map(str, wrong.first or (0,)))}]"
            yield Advice(
                "See what the first wrong element is made from.", spvdbg("trace", case, *device, "--element", element)
            )
    elif diagnosis.verdict == "wrong-codegen" and source and source.pass_name:
        yield Advice(f"Report the statement above to the authors of {source.pass_name}.")
    if diagnosis.mended:
        yield Advice("Confirm that the fixed case is right.", spvdbg("run", fixed, *device))
