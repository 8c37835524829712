"""The hunt's end of a worker. A crash or a hang is an answer like any other, and the next call starts a new process."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spvdbg.errors import SpvdbgError
from spvdbg.hunt.judging.kinds import CRASHES, HANGS
from spvdbg.hunt.judging.results import FaultKind, Habitat, Judged, NoFault, Route, Stoppage, TvmSetUp, WrittenUp
from spvdbg.hunt.programs.stream import TrialProgram
from spvdbg.tvm.reproducing.runner import Ending, ScriptRunner
from spvdbg.tvm.watching.crash_log import noted_step

_CALL = "from spvdbg.hunt.judging.serving import answer; got = answer(*call)"
_CALLS_IN_A_LIFE = 500
"""TVM and the reference executor keep what they have compiled."""
_LONG_SECONDS = 900.0


class HuntWorker:
    def __init__(self, files: Sequence[Path], only_pass: str | None, timeout: float) -> None:
        self._files, self._only_pass, self._timeout = files, only_pass, timeout
        self._folder, self._runner = tempfile.TemporaryDirectory(prefix="spvdbg-"), ScriptRunner()
        self._crash_folder = Path(self._folder.name, "step-0")
        self._set_up: TvmSetUp | None = None
        self._calls, self._earlier_seconds, self._seconds = 0, 0.0, 0.0
        self._is_stopped = False
        self.habitat = Habitat()

    @property
    def cpu_seconds(self) -> float:
        """Of all its processes, as of their last answers."""
        return self._earlier_seconds + self._seconds

    def set_up(self) -> TvmSetUp:
        if self._set_up is None:
            ending = self._call(_LONG_SECONDS, "prepare", self._files, self._only_pass, self._crash_folder)
            if ending.kind != "finished":
                why = ending.message or "it crashed or hung"
                raise SpvdbgError(f"A worker could not load TVM and the imported files: {why}. Try `spvdbg doctor`.")
            self._set_up = ending.got
        return self._set_up

    def habitat_of(self, name: str) -> Habitat:
        self.set_up()
        ending = self._call(self._timeout, "habitat_of", name)
        return ending.got if ending.kind == "finished" else Habitat()

    def judge(self, program: TrialProgram, route: Route = "device", only_compiles: bool = False) -> Judged:
        if self._calls >= _CALLS_IN_A_LIFE:
            self._restart()
        has_launches = self.set_up().device is not None and route == "device"
        ending = self._call(self._timeout, "judge", program, route, only_compiles, self.habitat.cut_off)
        if ending.kind == "finished":
            judged: Judged = ending.got
            return judged
        step = noted_step(self._crash_folder).rpartition(" #")[0]
        shutil.rmtree(self._crash_folder, ignore_errors=True)
        if step and ending.kind == "crashed":
            return Stoppage(FaultKind(CRASHES, step), "TVM crashes.")
        if step and ending.kind == "lost":
            return Stoppage(FaultKind(HANGS, step), f"TVM had not finished after {self._timeout:g} s.")
        if has_launches and ending.kind != "raised":
            # A launch took the worker down. A stage may show why. If none does, the driver gets a process of its own.
            by_stages = self.judge(program, "stages")
            return self.judge(program, "isolated") if isinstance(by_stages, NoFault) else by_stages
        return NoFault("failed", ending.message or "the worker crashed, or ran out of time")

    def write_up(self, program: TrialProgram, route: Route) -> WrittenUp | NoFault:
        self.set_up()
        ending = self._call(_LONG_SECONDS, "write_up", program, route)
        shutil.rmtree(self._crash_folder, ignore_errors=True)
        return ending.got or NoFault("failed", f"a fault could not be written up: {ending.message or ending.kind}")

    def _call(self, seconds: float, *call: Any) -> Ending:
        if self._is_stopped:
            raise InterruptedError
        self._calls += 1
        ending = self._runner.run(_CALL, seconds=seconds, call=call)
        if ending.kind in ("crashed", "lost"):
            self._forget_process()
        if ending.kind != "finished":
            return ending
        value, self._seconds, may_be_corrupt = ending.got
        if may_be_corrupt:
            self._restart()
        if isinstance(value, SpvdbgError):
            raise value
        return ending._replace(got=value)

    def _restart(self) -> None:
        self._runner.restart()
        self._forget_process()

    def _forget_process(self) -> None:
        self._earlier_seconds, self._seconds = self.cpu_seconds, 0.0
        self._set_up, self._calls = None, 0

    def stop(self) -> None:
        """From another thread. The call at hand ends, and any later one raises InterruptedError."""
        self._is_stopped = True
        self._runner.kill()

    def close(self) -> None:
        self._runner.close()
        self._folder.cleanup()
