"""What to do next, for every verdict. tests/test_next_steps.py runs each command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from spvdbg.case.model import Case
from spvdbg.case.reader import is_case
from spvdbg.case.writer import shader_files
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import BeyondTolerance, Defaults, FailedElsewhere, Remedy, Stopped
from spvdbg.precision.permission import Permission

GIVEN_FILES = {"--good": "case/given/good.spv", "--observed": "case/given/observed.npz"}
"""Where the files that `bisect` was given are copied to."""
GOOD_RUN = "case/given/good"

ABOUT_PROGRAM = "Put its command line in place of PROGRAM."
_RECORD = "spvdbg", "record", "--", "PROGRAM"
_ON_REFERENCE = "--device", "reference"
_INSTEAD_OF_A_TOLERANCE = {
    Permission.TIE: "Say which way a tie goes: use RoundEven, or floor(x + 0.5), in the shader and the test alike.",
    Permission.OVERRUN: "Check the index in the shader, or make the buffer larger.",
    Permission.ATOMIC_ORDER: "Make the result the same in any order, or have the test accept any order.",
}
_LESS_SENSITIVE = "Make the algorithm less sensitive there, or keep such values out of its inputs."
_CONFIRMATIONS = {
    "driver-bug": "Confirm that the workaround gives the right result.",
    "permitted-difference": "Confirm that the case passes with that tolerance.",
}


class Advice(NamedTuple):
    sentence: str
    command: tuple[str, ...] = ()


@dataclass(frozen=True)
class _LocalNames:
    """What the files and the device are called in the folder where the commands are typed."""

    case: str
    results: Path
    """The report's folder."""
    launches: int
    """How many that case has."""
    device: tuple[str, ...]
    given: dict[str, str]
    """The flags that `bisect` had, but for the device."""

    def file(self, name: str) -> str:
        return str(self.results / name)


def next_steps(diagnosis: Diagnosis) -> list[Advice]:
    """For the report's own folder."""
    launches = len((diagnosis.saving.case or diagnosis.case).launches)
    here = _LocalNames("case", Path(), launches, _device(diagnosis), _portable_flags(diagnosis))
    return [*_steps(diagnosis, here), *_live_step(diagnosis, here)]


def next_steps_here(diagnosis: Diagnosis) -> list[Advice]:
    """The first of them, as they are typed in the folder where the diagnosis was made."""
    saving, given = diagnosis.saving, _flags(diagnosis)
    if saving.folder is None or diagnosis.verdict == "pass":
        return []
    device = ("--device", name) if (name := given.pop("--device", None)) else _device(diagnosis)
    launches = diagnosis.coverage.launches if saving.case else len(diagnosis.case.launches)
    here = _LocalNames(saving.replay[2] if saving.replay else "", nearby(saving.folder), launches, device, given)
    steps = []
    for step in _steps(diagnosis, here):
        steps.append(step)
        if step.command:
            break
    return [*steps, *_live_step(diagnosis, here)]


def where_to_run(diagnosis: Diagnosis) -> str:
    """Of the commands in a report. Empty if there are none."""
    if not any(each.command for each in next_steps(diagnosis)):
        return ""
    said = ["Run these commands in the folder that holds this report."]
    if diagnosis.case.launches and diagnosis.verdict != "pass":
        said.append("There, case/ has the shaders, their inputs and any expected values.")
        if diagnosis.launch != _number_when_saved(diagnosis):
            said.append(f"It is cut from the program, whose launch {diagnosis.launch} it counts as")
            said.append(f"launch {_number_when_saved(diagnosis)}.")
        if not diagnosis.device.simulated:
            said.append(f"If {diagnosis.device} is not the default device, choose it with --device.")
    return " ".join(said)


def _number_when_saved(diagnosis: Diagnosis) -> int | None:
    saved = diagnosis.saving.case or diagnosis.case
    if diagnosis.index is None:
        return None
    return saved.number_of(diagnosis.index if len(saved.launches) == len(diagnosis.case.launches) else 0)


def bisect_command(case: Path, device: str | None = None) -> tuple[str, ...]:
    """The next step after some other command."""
    return "spvdbg", "bisect", _as_argument(case), *(("--device", device) if device else ())


def amber_step(case: Path, script: Path) -> Advice:
    command = "spvdbg", "export", _as_argument(case), "--amber", "-o", _as_argument(script)
    return Advice("Make the reduced case an AmberScript test, which the vendor can run without spvdbg.", command)


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)  # or it would be an option


def nearby(path: Path) -> Path:
    """From the current folder, if it lies under that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def portable_replay(diagnosis: Diagnosis) -> tuple[str, ...]:
    """The command that gives this diagnosis again, on any machine."""
    given = _portable_flags(diagnosis)
    return "spvdbg", "bisect", "case", *(() if "--observed" in given else _device(diagnosis)), *_words(given)


def _flags(diagnosis: Diagnosis) -> dict[str, str]:
    return dict(zip(diagnosis.saving.replay[3::2], diagnosis.saving.replay[4::2], strict=False))


def _portable_flags(diagnosis: Diagnosis) -> dict[str, str]:
    given = _flags(diagnosis)
    files = {flag: file for flag, file in GIVEN_FILES.items() if flag in given and not is_case(Path(given[flag]))}
    if diagnosis.saving.good_run:
        files["--good"] = GOOD_RUN
    return files | {flag: given[flag] for flag in ("--optimiser", "--test", "--repeats") if flag in given}


def _words(flags: dict[str, str]) -> list[str]:
    return [word for pair in flags.items() for word in pair]


def _device(diagnosis: Diagnosis) -> tuple[str, ...]:
    """A real one's name or manifest means nothing on another machine."""
    return ("--device", diagnosis.device.name) if diagnosis.device.simulated else ()


def _steps(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    source, repro = diagnosis.source, ("python", here.file("repro.py"))
    if diagnosis.saving.has_reproducer:
        use = "If TVM should compile it, attach" if diagnosis.verdict == "compile-error" else "Attach"
        yield Advice(f"A small script shows the fault. {use} it to your bug report.", repro)
    elif diagnosis.verdict == "compile-error":
        yield Advice("Check that this TVM can compile and run a small kernel at all.", ("spvdbg", "doctor"))
    elif source and source.pass_name and "--optimiser" in here.given:
        yield Advice(f"Leave {source.pass_name} out, or try a newer spirv-opt. If that fails, tell SPIRV-Tools.")
    elif source and source.pass_name:
        yield Advice(f"Send the report to the authors of {source.pass_name}.")
    if diagnosis.verdict == "compile-error":
        return
    if diagnosis.verdict == "unknown":
        yield from _when_unknown(diagnosis, here)
    elif diagnosis.verdict == "pass":
        yield Advice("If your program is still wrong, try the device on which it is. List them.", ("spvdbg", "devices"))
    elif diagnosis.case.launches:
        yield from _for_fault(diagnosis, here)


def _for_fault(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    case, device, verdict = here.case, here.device, diagnosis.verdict
    confirmation = list(_confirmation(diagnosis, here))
    if verdict == "driver-bug":
        yield from _for_driver_bug(diagnosis, here)
    elif verdict == "definition-mismatch":
        yield Advice("Compare the model with the test's reference. spvdbg.expect finds the first layer that differs.")
    elif verdict == "overflow":
        yield from _for_overflow(diagnosis, here)
    elif verdict == "permitted-difference":
        yield _for_permitted_difference(diagnosis)
    elif diagnosis.grounds.unlike and not (diagnosis.source or diagnosis.mended):
        yield Advice("Look at what has changed there since the good run.")
    elif verdict == "invalid-launch" and diagnosis.case.recording and not diagnosis.mended:
        yield Advice(f"Correct the host code, and record the program again. {ABOUT_PROGRAM}", _RECORD)
    elif diagnosis.mended and not diagnosis.source:
        yield _where_to_fix(diagnosis)
    elif not diagnosis.source:
        yield from _without_a_fix(diagnosis)
    yield from confirmation
    if diagnosis.grounds.unlike or confirmation:
        return
    grounds, others = diagnosis.grounds, diagnosis.also_seen
    has_more_rules = grounds.has_more_like_it or not all(each.is_note for each in others.violations)
    has_more_findings = grounds.has_more_like_it or not all(each.is_note for each in others.findings)
    if verdict in ("invalid-module", "invalid-launch") and grounds.is_seen_by_lint and has_more_rules:
        yield Advice("List every broken rule, with how to fix it.", ("spvdbg", "lint", case, *device))
    elif verdict in ("undefined-behaviour", "hang") and grounds.is_seen_by_checks and has_more_findings:
        yield Advice("List all that is undefined on these inputs.", ("spvdbg", "run", case, *_ON_REFERENCE))
    elif verdict in ("wrong-codegen", "definition-mismatch", "permitted-difference"):
        yield from _origin_of_element(diagnosis, here)
    is_unplaced = not (diagnosis.source or diagnosis.positions)
    if verdict == "wrong-codegen" and is_unplaced and "--good" not in _flags(diagnosis):
        command = "spvdbg", "bisect", case, *device, "--good", "GOOD.spv"
        yield Advice("To find the instruction, put a shader that is right in place of GOOD.spv.", command)


def _for_permitted_difference(diagnosis: Diagnosis) -> Advice:
    for fact in diagnosis.grounds.facts:
        if isinstance(fact, BeyondTolerance):
            return Advice(_INSTEAD_OF_A_TOLERANCE.get(fact.permission, _LESS_SENSITIVE))
    return Advice("Widen the tolerance, or make the algorithm less sensitive.")


def _without_a_fix(diagnosis: Diagnosis) -> Iterator[Advice]:
    if remedies := [each.text for each in diagnosis.grounds.facts if isinstance(each, Remedy) and each.text]:
        yield Advice(remedies[0])
    elif diagnosis.verdict == "hang":
        yield Advice("Check that loop's counter, step and bound, and any of them that the host passes.")
    elif diagnosis.verdict == "undefined-behaviour":
        yield Advice("Change the shader so that this can't happen.")


def _where_to_fix(diagnosis: Diagnosis) -> Advice:
    assert diagnosis.mended
    if diagnosis.verdict != "invalid-launch":
        return Advice("Make that fix in the source of the shader.")
    if {each.shader for each in diagnosis.mended.launches} <= {each.shader for each in diagnosis.case.launches}:
        return Advice("Make that fix in the host code.")
    return Advice("Change the host code to fit the shader, or make that fix in the source of the shader.")


def _for_driver_bug(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    case, device = here.case, here.device
    if diagnosis.case.recording and here.launches > 1:
        yield Advice("Cut the recording down to this launch, for the driver's vendor.", ("spvdbg", "reduce", case))
    elif diagnosis.latent or "--test" in here.given:  # `reduce` needs a case that fails by itself.
        yield Advice("Send the report's folder to the driver's vendor.")
    else:
        reduced = here.file("reduced")
        command = "spvdbg", "reduce", case, *device
        is_last_shown = here.results != Path()
        yield Advice("Shrink it for the driver's vendor.", command if is_last_shown else (*command, "--out", reduced))
        yield amber_step(Path(reduced), Path(here.file("bug.amber")))
    if diagnosis.mended and (other := _to_time_against(diagnosis, here)):
        yield Advice("Measure what the workaround costs.", ("spvdbg", "bench", case, "--against", other, *device))


def _to_time_against(diagnosis: Diagnosis, here: _LocalNames) -> str | None:
    """Both sides have to make the same launches, and the case may have been cut down to one."""
    assert diagnosis.mended
    if here.launches == len(diagnosis.mended.launches):
        return here.file("fixed")
    return _fixed_shader(diagnosis, here)


def _for_overflow(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    shader, positions = diagnosis.shader, diagnosis.positions
    if shader and positions and shader.instructions[positions[0]].operation in ("Exp", "Exp2"):
        yield Advice("In a softmax or the like, subtract the largest value first. Otherwise scale its inputs down.")
    else:
        yield Advice("Use a wider type there, or scale its inputs down.")
    if here.launches == 1 or diagnosis.case.recording or not diagnosis.place:
        which = ("--launch", str(diagnosis.launch)) if here.launches > 1 else ()
        command = "spvdbg", "save", here.case, *which, *here.device, "-o", here.file("launch.npz")
        yield Advice("To try a scale in NumPy, save the launch's values.", command)


def _origin_of_element(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    saved, comparison = diagnosis.saving.case or diagnosis.case, diagnosis.grounds.comparison
    written = {name for launch in saved.launches for name in launch.writes}
    for wrong in [each for each in (comparison.mismatches if comparison else ()) if each.buffer in written][:1]:
        element = f"{wrong.buffer}[{','.join(map(str, wrong.first or (0,)))}]"
        command = "spvdbg", "trace", here.case, *here.device, "--element", element
        yield Advice("See how the first wrong element is computed.", command)


def _confirmation(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    """A command that passes on the fixed case, and fails on the case as it was."""
    if diagnosis.mended is None:
        return
    fixed, verdict, others = here.file("fixed"), diagnosis.verdict, diagnosis.also_seen
    has_other_findings = not all(each.is_note for each in others.findings)
    judges = {flag: value for flag, value in here.given.items() if flag in ("--good", "--test")}
    if "--test" in judges or (diagnosis.grounds.unlike and judges):
        if here.results == Path() or not diagnosis.saving.good_run:
            command = "spvdbg", "bisect", fixed, *here.device, *_words(judges)
        else:  # The fixed case is a part of the run, and so needs the same part of the good one.
            command = "spvdbg", "bisect", fixed, *here.device, "--good", here.file(GOOD_RUN)
        yield Advice("Confirm that the fixed copy passes.", command)
    elif diagnosis.grounds.is_seen_by_checks and not has_other_findings:
        yield Advice("Confirm that the fixed copy is free of the fault.", ("spvdbg", "run", fixed, *_ON_REFERENCE))
    elif diagnosis.grounds.is_seen_by_lint and diagnosis.latent:
        if all(each.is_note for each in others.violations):
            yield Advice("Confirm that the fixed copy breaks no rule.", ("spvdbg", "lint", fixed, *here.device))
    elif not diagnosis.latent:
        flags = ["--no-checks"] if has_other_findings and diagnosis.device.simulated else []
        sentence = _CONFIRMATIONS.get(verdict, "Confirm that the fixed copy gives the right result.")
        yield Advice(sentence, ("spvdbg", "run", fixed, *here.device, *flags))


def _when_unknown(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    case, device = here.case, here.device
    recording, coverage, facts = diagnosis.case.recording, diagnosis.coverage, diagnosis.grounds.facts
    if any(isinstance(each, Stopped) for each in facts):
        yield Advice("Run it again, and give it longer: --time-limit, or time_limit= in a test, sets the seconds.")
    elif any(isinstance(each, Defaults) and each.may_be_cause for each in facts):
        yield Advice(
            'Give the host\'s values as "specialization" in case.json, even where they are the defaults. '
            "That takes format 2, as `spvdbg init` writes it for this shader."
        )
    elif not (coverage.launches or recording):
        yield Advice("Check that TVM has Vulkan, and that its launches can be seen.", ("spvdbg", "doctor"))
    elif recording and recording.gaps and not coverage.unexplained:
        yield Advice(f"Turn off what spvdbg can't record, and record the program again. {ABOUT_PROGRAM}", _RECORD)
    elif recording and recording.cut_short and not (coverage.unexplained or coverage.unchecked):
        yield Advice(f"The fault may lie in the part left out. Record the whole program. {ABOUT_PROGRAM}", _RECORD)
    elif any(isinstance(each, FailedElsewhere) for each in facts) or not diagnosis.case.launches:
        return
    elif coverage.unexplained:
        trace = "spvdbg", "trace", case, *device
        yield Advice(f"On {diagnosis.device}, find the first value that differs from the reference executor's.", trace)
        yield Advice("See what it does with special values, such as all zeros.", ("spvdbg", "probe", case, *device))
    else:
        if not coverage.unchecked:
            yield from _origin_of_element(diagnosis, here)
        yield Advice("See whether another device does the same. List them.", ("spvdbg", "devices"))


def _live_step(diagnosis: Diagnosis, here: _LocalNames) -> Iterator[Advice]:
    if diagnosis.case.recording and (file := _fixed_shader(diagnosis, here)):
        command = "spvdbg", "apply", here.case, file, "--launch", str(diagnosis.launch), "--", "PROGRAM"
        yield Advice(f"Run the program itself with the fixed shader. {ABOUT_PROGRAM}", command)


def _fixed_shader(diagnosis: Diagnosis, here: _LocalNames) -> str | None:
    """Its file, if it can take the place of the original with no change to the host."""
    original, fixed, index = diagnosis.case, diagnosis.mended, diagnosis.index
    if fixed is None or index is None or len(fixed.launches) != len(original.launches):
        return None

    def sizes(side: Case) -> list[int]:
        return [side.buffers[name].nbytes for name in side.launches[index].buffers]

    old, new = original.launches[index], fixed.launches[index]
    has_same_host = replace(old, shader=new.shader) == new and original.enabled == fixed.enabled
    if old.shader == new.shader or not has_same_host or sizes(original) != sizes(fixed):
        return None
    return str(here.results / "fixed" / shader_files(fixed)[new.shader])
