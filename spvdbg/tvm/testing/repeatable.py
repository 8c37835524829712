"""Runs a user's test under a recorder: once for real, and again as often as a diagnosis needs."""

import gc
import logging
import math
import sys
import time
import traceback
import unittest
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spvdbg.case.arrays import Array
from spvdbg.comparison.deadline import Deadline
from spvdbg.tvm import registry
from spvdbg.tvm.shaders import postproc
from spvdbg.tvm.shaders.good import Good
from spvdbg.tvm.shaders.substitutes import Substitute, Substitutes
from spvdbg.tvm.testing.randomness import Randomness
from spvdbg.tvm.watching import hooks
from spvdbg.tvm.watching.builds import Builds
from spvdbg.tvm.watching.compiling import CompileStep, CompileWatch, StoppedBuild
from spvdbg.tvm.watching.crash_log import CrashLog
from spvdbg.tvm.watching.launch_log import DEFAULT_BUDGET, RING_LAUNCHES, LaunchLog, RecordedLaunch
from spvdbg.tvm.watching.recorder import Copying, Recorder, Snapshots

if TYPE_CHECKING:  # A passing test doesn't pay for these imports.
    from spvdbg.case.model import Case
    from spvdbg.comparison.minimise import Answer
    from spvdbg.devices.device import Device, Reference
    from spvdbg.spirv.module import Module
    from spvdbg.tvm.testing.handover import Handover
    from spvdbg.tvm.watching.replay import Replays

Watch = Callable[[RecordedLaunch, Snapshots], None]
_CHOSEN, _GOOD = -1, -2  # in place of one of TVM's device numbers
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Attempt:
    log: LaunchLog
    substitutes: Substitutes
    cut_short: bool
    intermediates: Sequence[tuple[str, Array]]
    handover: "Handover | None"
    """If all its buffers were to be recorded."""
    value: Any = None
    error: BaseException | None = None
    interrupt: KeyboardInterrupt | None = None
    """Ctrl-C is kept here if there is a handover, so that what that has found can be told."""
    stopped_build: StoppedBuild | None = None
    """If the error is one that TVM raised while compiling."""

    def release_variables(self) -> None:
        """A traceback keeps the test's weights alive, and its session with an RPC server. NumPy's own are needed."""
        for frame, _ in traceback.walk_tb(self.error.__traceback__) if self.error else ():
            with suppress(RuntimeError):  # still running
                if not str(frame.f_globals.get("__name__")).startswith("numpy"):
                    frame.clear()
                    frame.f_locals  # noqa: B018 (empties the copy that Python keeps before 3.13)

    @property
    def complaint(self) -> str:
        first_line = str(self.error).strip().partition("\n")[0]
        return f"{type(self.error).__name__}: {first_line[:200]}"


class Patches:
    """What pytest's `monkeypatch` had done before the test. The test's own patches would pile up with each run."""

    def __init__(self, monkeypatch: Any) -> None:
        self._monkeypatch = monkeypatch
        self._counts = {log: len(getattr(monkeypatch, log, ())) for log in ("_setattr", "_setitem")}

    def undo_later_ones(self) -> None:
        later = type(self._monkeypatch)()
        for log, count in self._counts.items():
            entries = getattr(self._monkeypatch, log, [])
            setattr(later, log, entries[count:])
            del entries[count:]
        later.undo()


@dataclass
class RepeatableTest:
    """Close it, to end the worker processes that it has started."""

    call: Callable[[], Any]
    surroundings: Sequence[object]
    """The test's arguments and globals, among which may be random generators."""
    crash_folder: Path
    substitutes: Sequence[Substitute] = ()
    device: str | None = None
    """Where launches run, if not on TVM's own device."""
    budget: int = DEFAULT_BUDGET
    good: Good = field(default_factory=Good)
    time_limit: float = math.inf
    """Seconds, from when there is first something to check."""
    whole: bool = False
    """Keep every launch."""
    may_reuse_builds: bool = field(default=True, init=False)
    runs: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._randomness = Randomness(self.surroundings)
        self._patches = [Patches(each) for each in self.surroundings if type(each).__name__ == "MonkeyPatch"]
        self._callback = registry.get(postproc.CALLBACK)
        self._failure: object = None
        self._first: Attempt | None = None
        self._control: Attempt | None = None
        self._builds, self._seconds = Builds(), 0.0
        self.deadline = Deadline(self.time_limit)
        # An unknown device is refused now, not in the middle of the test.
        self._devices = {
            key: _opened(name) for key, name in ((_CHOSEN, self.device), (_GOOD, self.good.device)) if name
        }

    def close(self) -> None:
        for device in self._devices.values():
            device.close()

    @cached_property
    def replays(self) -> "Replays":
        from spvdbg.tvm.watching.replay import Replays

        return Replays()

    @property
    def good_device(self) -> "Device | None":
        return self._devices.get(_GOOD)

    def device_of(self, launch: RecordedLaunch) -> "Device":
        """The device that ran a launch, in a worker process."""
        key = _CHOSEN if self.device else launch.device_id
        if key not in self._devices:
            names = (registry.import_tvm().vulkan(each).device_name for each in range(key + 1))
            self._devices[key] = _as_tvm_chose(*names)
            self._devices[key].worker.revive()
        return self._devices[key]

    def new_handover(self, intermediates: Sequence[tuple[str, Array]]) -> "Handover":
        from spvdbg.diagnose.examine.good_build import GoodBuild
        from spvdbg.tvm.testing.handover import Handover

        reference, has_good = shared_reference(), self.good.shaders or self.good.device
        good = GoodBuild(self.good_shader, self.good_device, reference) if has_good else None
        return Handover(self, reference, intermediates, good)

    def good_shader(self, case: "Case") -> "Module | None":
        """The first that the good build has in place of one of the case's."""
        for launch in case.launches:
            shader = self.good.shaders.get(launch.entry)
            if shader and (good := self.replays.module(shader)) != launch.shader:
                return good
        return None

    def run(self, watch: Watch | None = None, thorough: bool = False) -> Attempt:
        __tracebackhide__ = True
        self._first = self._run(self.substitutes, Copying.ALL if watch or thorough else Copying.QUICK, watch)
        self._failure = self._first.error and _fingerprint(self._first.error)
        if self._first.handover is None:
            self.deadline = Deadline(self.time_limit)
        return self._first

    def rerun(
        self, fixed: Sequence[Substitute] = (), copying: Copying = Copying.QUICK, rebuild: bool = False
    ) -> Attempt:
        """From the state that the first run began in, as far as that is in spvdbg's reach."""
        after = Randomness(self.surroundings)
        self._randomness.restore()
        for each in self._patches:
            each.undo_later_ones()
        if self._first and self._first.log.launch_count > RING_LAUNCHES:  # A model's weights must not pile up.
            self._first.release_variables()
            gc.collect()
        log.info("running the test again, which first took %.0f s", self._seconds)
        try:
            with registry.replaced(postproc.CALLBACK, self._callback):
                run = self._run([*self.substitutes, *fixed], copying, rebuild=rebuild)
        finally:
            after.restore()
        run.release_variables()
        return run

    def scrub(self, fixed: Sequence[Substitute]) -> Attempt:
        """A run on other random inputs, so that no right result is left in memory for the next run to pass with."""
        state, self._randomness = self._randomness, Randomness(self.surroundings)
        try:
            return self.rerun(fixed)
        finally:
            self._randomness = state

    def control(self, copying: Copying = Copying.QUICK) -> Attempt:
        """The test once more, unchanged. Ask before any run that may pass: see `scrub`."""
        if self._control is None:
            self._control = self.rerun(copying=copying)
            is_otherwise = self.answer(self._control) == "can't tell" and not self._control.interrupt
            if is_otherwise and self._has_reused:  # The test may look at its own build.
                self.may_reuse_builds = False
                self._control = self.rerun(copying=copying)
        return self._control

    def answer(self, run: Attempt) -> "Answer":
        """A failure of another type, or on another line, says nothing about the first."""
        if run.error is None:
            return "passes"
        return "fails" if _fingerprint(run.error) == self._failure else "can't tell"

    def _run(
        self, substitutes: Sequence[Substitute], copying: Copying, watch: Watch | None = None, rebuild: bool = False
    ) -> Attempt:
        __tracebackhide__ = True
        self.runs += 1
        elsewhere = partial(self.replays.run_on, self._devices[_CHOSEN]) if self.device else None
        copying, first = Copying.ALL if elsewhere else copying, self._first
        handover = self.new_handover(first.intermediates if first else ()) if copying is Copying.ALL else None
        recorder = Recorder(
            LaunchLog(self.budget, handover.take_unnoticed if handover else None, self.whole and bool(handover)),
            Substitutes(substitutes),
            CrashLog(self.crash_folder),
            Builds(self._builds if self.may_reuse_builds and not rebuild else None) if first else self._builds,
            copying,
            lambda launch: self.replays.writes(launch),
            lambda: bool(handover and handover.stopped_by) or self.deadline.left < 0,
            elsewhere,
            watch,
        )
        value, failure, interrupt, started = None, None, None, time.monotonic()
        compiler = CompileWatch(recorder.crash_log, _crashes)
        with (
            closing(recorder.crash_log),
            self._randomness.repeated_seeds(),
            hooks.observing(recorder),
            hooks.watching_compiler(compiler),
        ):
            try:
                value = self.call()
            except KeyboardInterrupt as error:
                if handover is None:
                    raise
                interrupt = error
            except BaseException as error:
                if not is_failure(error) and self.runs == 1:
                    raise
                failure = error
        self._seconds, self._has_reused = self._seconds or time.monotonic() - started, recorder.builds.reused > 0
        return Attempt(
            recorder.log,
            recorder.substitutes,
            recorder.cut_short,
            recorder.intermediates,
            handover,
            value,
            failure,
            interrupt,
            compiler.stopped_with(failure),
        )


def _crashes(steps: Sequence[CompileStep]) -> bool:
    from spvdbg.tvm.reproducing.stops import crashes

    return crashes(steps)


@cache
def shared_reference() -> "Reference":
    """One for all of a suite's failures, which then share its compiled kernels."""
    from spvdbg.devices.device import Reference

    return Reference()


@cache
def _as_tvm_chose(*names: str) -> "Device":
    """The last of these. TVM numbers devices by their kind, and those of one name keep the loader's order.

    Each failure gets a new worker, but need not wait for it to describe the device again.
    """
    from spvdbg.devices.driver import open_exactly

    *earlier, name = names
    return open_exactly(name, earlier.count(name))


def is_failure(error: BaseException) -> bool:
    """Not a skip, an expected failure, an exit or an interrupt."""
    if (pytest := sys.modules.get("pytest")) and isinstance(error, pytest.fail.Exception):
        return not isinstance(error, pytest.xfail.Exception)
    return isinstance(error, Exception) and not isinstance(error, unittest.SkipTest)


def _opened(name: str | None) -> "Device":
    from spvdbg.devices.driver import open_device

    with ExitStack() as on_error:
        device = on_error.enter_context(open_device(name))
        device.info  # noqa: B018 (raises if there is no such device)
        on_error.pop_all()
    return device


def _fingerprint(error: BaseException) -> tuple[object, ...]:
    """NumPy raises from different lines for a NaN and for a wrong number, which are one failure here."""
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(code.co_filename, line) for code, line in lines if "numpy" not in Path(code.co_filename).parts]
    return type(error), *own
