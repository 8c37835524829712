"""Runs scripts in another Python, where TVM may crash or hang without harm."""

import pickle
import subprocess
import tempfile
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from spvdbg.devices.alarm import Alarm
from spvdbg.devices.worker import FAULTS
from spvdbg.tvm import launcher

_LONGEST_SECONDS = 180.0


class Ending(NamedTuple):
    kind: Literal["finished", "raised", "crashed", "lost"]
    """`lost`: it took too long, or was killed."""
    message: str = ""
    got: Any = None
    """The script's variable of that name."""


class ScriptRunner:
    """Its process starts when it is first needed, and again after a crash. Close it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._folder, self._alarm = tempfile.TemporaryDirectory(prefix="spvdbg-"), Alarm()

    def run(self, script: str, seconds: float = _LONGEST_SECONDS, **given: object) -> Ending:
        """`given` are variables that the script starts with."""
        process = self._process = self._process or subprocess.Popen(
            launcher.command("spvdbg.tvm.reproducing.serve:serve", self._folder.name),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin and process.stdout
        self._alarm.set(seconds, process.kill)
        try:
            pickle.dump((script, given), process.stdin)
            process.stdin.flush()
            return Ending(*pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            has_crashed = process.wait() in FAULTS
            self.restart()
            return Ending("crashed" if has_crashed else "lost")
        finally:
            self._alarm.clear()

    def kill(self) -> None:
        """From another thread, whose script is then lost."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        self.restart()
        self._folder.cleanup()

    def restart(self) -> None:
        """The next script gets a new process."""
        if process := self._process:
            self._process = None
            with suppress(OSError), process:  # Unsent bytes have nowhere to go.
                process.kill()
