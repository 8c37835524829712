"""Takes one program through TVM and the one pipeline: the Survey, the Inquiry and `decide`."""

import inspect
import linecache
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.marks import Flawed
from spvdbg.comparison.run import Call
from spvdbg.comparison.survey import Survey
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Evidence, Note, OfTest
from spvdbg.diagnose.inquiry import Inquiry
from spvdbg.hunt.judging import translated
from spvdbg.hunt.judging.kinds import DEFINITION, GENERATOR, fault_in, operations_in
from spvdbg.hunt.judging.one_pass import OnePassWatch
from spvdbg.hunt.judging.results import Fault, Judged, NoFault, PassPath, Route, TvmSetUp, WrittenUp
from spvdbg.hunt.judging.stoppages import function_left_on_the_host, stoppage_in
from spvdbg.stages.nodes import CannotRun
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.known_bugs import with_known_bug
from spvdbg.tvm.launcher import run_as_main
from spvdbg.tvm.reproducing.draft import target_options
from spvdbg.tvm.reproducing.wrong_values import ReproOptions, reproducer
from spvdbg.tvm.testing.explain import Explainer
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest, shared_reference
from spvdbg.tvm.watching import hooks
from spvdbg.tvm.watching.compiling import StoppedBuild
from spvdbg.tvm.watching.crash_log import CrashLog

_FEATURES = (
    "int8",
    "int16",
    "int64",
    "float16",
    "float64",
    "8bit_buffer",
    "16bit_buffer",
    "storage_buffer_storage_class",
)
_ANY_DEVICE = {"kind": "vulkan", "max_shared_memory_per_block": 32768} | {
    f"supports_{each}": True for each in _FEATURES
}
_QUICK_HOST = {"kind": "llvm", "opt-level": 0}
"""The host's code runs once, and optimising it would take longer than all of TVM's passes."""
_NOT_FILES = ("<ast>", "<string>")
_NO_SPIRV = Note("No SPIR-V was generated: TVM's stages were run on the reference executor.")
_ONLY_FOR_A_TEST = ("Launched by", "Not yet a failure", "Proof")


class Compilable(NamedTuple):
    """What a program's script defines."""

    build: Callable[[Any], Any]
    run: Callable[[Any, Sequence[Any], Any], Any]
    arguments: Sequence[Any]


class NotSurveyed(Exception):
    """With what there is to say of the program instead."""

    def __init__(self, judged: Judged) -> None:
        self.judged = judged


def loaded(script: str, arguments: Sequence[Any]) -> Compilable:
    """Raises NotSurveyed. TVMScript reads its own source, so that has to be in a file."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "program.py")
        file.write_text(script, encoding="utf-8")
        try:
            defined: dict[str, Any] = run_as_main(str(file), {})
        except Exception as error:
            raise NotSurveyed(_refusal(error)) from error
        finally:
            linecache.clearcache()
    return Compilable(defined["build"], defined["run"], arguments)


def _refusal(error: BaseException) -> NoFault:
    first_line = str(error).strip().partition("\n")[0]
    return NoFault("unsupported", f"TVM refuses the program: {first_line[:80]}")


def _stop_of(stopped: StoppedBuild | None, error: BaseException) -> NotSurveyed:
    if stopped is None:
        return NotSurveyed(_refusal(error))
    step = stopped.steps[-1]
    return NotSurveyed(stoppage_in({"generator": GENERATOR, "build": "the build"}.get(step.kind, step.name), error))


@dataclass
class ProgramExaminer:
    crash_folder: Path
    """While TVM compiles, its step is noted there."""
    only_pass: str | None = None

    def __post_init__(self) -> None:
        tvm = registry.import_tvm()
        has_vulkan = registry.get("target.build.vulkan") is not None and tvm.vulkan().exist
        hooks.install()
        self._reference = shared_reference()
        self._device = tvm.vulkan() if has_vulkan and not self.only_pass else None
        kind = {"kind": "vulkan", "from_device": 0} if has_vulkan else _ANY_DEVICE
        self._target = tvm.target.Target(kind, host=_QUICK_HOST)
        # TVMScript's parser asks for the stack, and Python would search every module for each frame that has no file.
        inspect.modulesbyfile.update(dict.fromkeys(_NOT_FILES, "builtins"))
        device_name = self._device.device_name if self._device else None
        self.cut_off: PassPath = ()
        self.last_watch: OnePassWatch | None = None
        self.may_be_corrupt = False
        """A launch has written out of bounds. A driver that runs on the CPU does that to this process's memory."""
        self.set_up = TvmSetUp(tvm.__version__, device_name, target_options(self._target))

    def judge(self, program: Compilable, route: Route = "device") -> Judged:
        """Raises NotSurveyed. It tries no fix."""
        found = self._judged(program, route)
        if self._device and route != "stages" and isinstance(found, Fault) and found.kind.culprit == DEFINITION:
            # A pass of the graph may have given the function what it is not meant for. The stages start from the graph.
            with suppress(NotSurveyed):
                if isinstance(of_graph := self.judge(program, "stages"), Fault) and of_graph.kind != found.kind:
                    return of_graph
        return replace(found, route=route) if isinstance(found, Fault) and found.route == "device" else found

    def _judged(self, program: Compilable, route: Route) -> Judged:
        if self._device is None or route == "stages":
            found, history, _ = self.by_stages(program)
            return fault_in(found, history.has_graphs)
        test, attempt = self._on_device(program, route)
        handover, launches = attempt.handover, list(attempt.log.launches)
        assert handover
        found = self._inquiry(handover.survey, test.device_of(launches[0]).info).answer(
            partial(handover.finish, attempt.log)
        )
        if route == "device" and any(each.may_write_astray for each in handover.survey.of_kind(Flawed)):
            self.may_be_corrupt = True
        judged = fault_in(found, launches[0].kernel.is_of_graph)
        return replace(judged, route="isolated") if self.may_be_corrupt and isinstance(judged, Fault) else judged

    def compile(self, program: Compilable) -> None:
        """Raises NotSurveyed."""
        if self._device is None:
            self.lowered(program)
        else:
            self._watched(partial(program.build, self._target))

    def write_up(self, program: Compilable, options: ReproOptions, route: Route) -> WrittenUp:
        """Raises NotSurveyed."""
        if self._device is None or route == "stages":
            found, history, first = self.by_stages(program)
            source = found.source and replace(found.source, index=first + (found.source.index or 0))
            repro = source and reproducer(history, source, found.case, Deadline(), self._reference, options)
            return WrittenUp(with_known_bug(found), repro or None, has_case=False)
        explained = Explainer(*self._on_device(program, route), None, options).explain()
        found = explained.diagnosis
        context = {key: text for key, text in found.overview.context.items() if key not in _ONLY_FOR_A_TEST}
        operations = operations_in(found.shader) if found.shader and found.verdict == "driver-bug" else {}
        blamed = frozenset(operations[each] for each in found.positions[:1] if each in operations)
        found = replace(found, overview=replace(found.overview, context=context))
        return WrittenUp(found, explained.repro, bool(found.case.launches), blamed)

    def _inquiry(self, survey: Survey, device: DeviceInfo) -> Inquiry:
        evidence = Evidence(Case({}, ()), device, test=OfTest(None, None))
        return Inquiry(survey, evidence, None, self._reference, Deadline(), is_brief=True)

    def _on_device(self, program: Compilable, route: Route) -> tuple[RepeatableTest, Attempt]:
        """The test is left open, so that the next one finds its device warm. Its own goes when it does."""

        def call() -> None:
            compiled = program.build(self._target)
            self._check_schedules()
            program.run(compiled, program.arguments, self._device)

        passes.forget_events()
        test = RepeatableTest(call, [], self.crash_folder, device=self.set_up.device if route == "isolated" else None)
        attempt = test.run(thorough=True)
        if isinstance(attempt.error, NotSurveyed):
            raise attempt.error
        if attempt.error and (attempt.stopped_build or not attempt.log.launches):
            raise _stop_of(attempt.stopped_build, attempt.error)
        if not attempt.log.launches:
            raise NotSurveyed(NoFault("unchecked", "it launches no kernel"))
        return test, attempt

    def _watched(self, build: Callable[[], Any]) -> Any:
        passes.forget_events()
        log = CrashLog(self.crash_folder)
        watch = self.last_watch = OnePassWatch(log, self.only_pass, self.cut_off)
        with closing(log), hooks.watching_compiler(watch):
            try:
                built = build()
            except CannotRun as obstacle:
                self._check_schedules()
                raise NotSurveyed(NoFault("unchecked", f"spvdbg can't run {obstacle}")) from None
            except Exception as error:
                if watch.was_cut_off:
                    raise NotSurveyed(NoFault("untouched")) from None
                raise _stop_of(watch.stopped_with(error), error) from error
        self._check_schedules()
        return built

    def _check_schedules(self) -> None:
        if not self.only_pass and (stoppage := function_left_on_the_host()):
            raise NotSurveyed(stoppage)

    def lowered(self, program: Compilable) -> History:
        history: History = self._watched(partial(translated.lowered, partial(program.build, self._target)))
        return history

    def by_stages(self, program: Compilable) -> tuple[Diagnosis, History, int]:
        """With the index of the stage from which the faulty function's were compared. Raises NotSurveyed."""
        history, reference = self.lowered(program), self._reference
        inquiry, starts = self._inquiry(Survey(reference), reference.info), dict[Call, int]()
        inquiry.evidence.remarks.append(_NO_SPIRV)

        def survey_all() -> None:
            survey = inquiry.survey
            if not (windows := list(translated.windows(history, self.only_pass))):
                raise NotSurveyed(NoFault("untouched"))
            given = translated.as_given(program.arguments)
            are_graphs = all(history.has_graph(each.function) for each in windows)
            calls = {translated.ENTRY: given} if are_graphs else translated.calls_in(history, given, reference)
            for window in (each for each in windows if each.function in calls):
                count = len(survey.launches)
                run = translated.translated_run(history, window, calls[window.function], count, reference)
                starts.update((call, window.first) for call in run.calls)
                survey.add(run)

        try:
            found = inquiry.answer(survey_all)
        except CannotRun as obstacle:
            raise NotSurveyed(NoFault("unchecked", f"spvdbg can't run {obstacle}")) from None
        examined = (call for call, part in inquiry.evidence.calls.items() if part and part.case is found.case)
        return found, history, next((starts[each] for each in examined), 0)
