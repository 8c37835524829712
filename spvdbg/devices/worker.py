"""The parent's end of a worker process, in which a driver may crash or hang without harm."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from spvdbg.devices.alarm import Alarm
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:
    from spvdbg.devices.transfer import Sender

# Not `-m`, which would import from the current folder: that may be a stranger's case.
_START = "import sys; sys.path[:] = sys.argv[2:]; from spvdbg.devices.serve import serve; serve(sys.argv[1])"
SETUP_SECONDS = 60.0
"""Starting up and moving data are not the shader's time."""

# How a process ends by a fault of its own. Any other end was brought about from outside.
_FAULT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP")
_WINDOWS_FAULTS = (3, 0x80000003, 0xC0000005, 0xC000001D, 0xC0000094, 0xC0000095, 0xC00000FD, 0xC0000374, 0xC0000409)
FAULTS = _WINDOWS_FAULTS if sys.platform == "win32" else tuple(-getattr(signal, name) for name in _FAULT_SIGNALS)
_OUT_OF_MEMORY = re.compile(r"out of memory|bad_alloc|cannot allocate memory", re.IGNORECASE)


class WorkerLost(Exception):
    def __init__(self, reason: str, *, timed_out: bool = False, driver_crashed: bool = False) -> None:
        super().__init__(reason)
        self.timed_out, self.driver_crashed = timed_out, driver_crashed


class BackendFailure(Exception):
    """Raised in a worker for what says nothing about the case, and may not happen in a fresh one."""


class SessionGone(Exception):
    """The worker that had it has been replaced."""


class Worker:
    """Starts at once, stays warm between requests, and is replaced on the next one if it dies."""

    def __init__(self, role: str, environment: Mapping[str, str] | None = None) -> None:
        self.role = role
        self._environment = {
            "XDG_RUNTIME_DIR": tempfile.gettempdir(),  # some builds of lavapipe crash without one
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",
            **(environment or {}),
        }
        self._lock = threading.Lock()
        self._alarm = Alarm()
        self.runs = 0
        self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, self.role, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._environment,
        )
        self._stop = weakref.finalize(self, _stop, self._process, self._log)
        self._sender: Sender | None = None
        self._forgotten: list[int] = []

    def close(self) -> None:
        self._stop()

    def revive(self) -> None:
        """Starts another process if this one has ended, and doesn't wait for it."""
        if self._process.poll() is not None:
            self.close()
            self._start()

    def ask(self, method: str, *arguments: object, timeout: float = SETUP_SECONDS) -> Any:
        """Calls a method of the worker's `Sessions`."""
        return self.collect([], method, *arguments, timeouts=[timeout])

    def collect(self, parts: list[Any], method: str, *arguments: object, timeouts: Iterable[float]) -> Any:
        """The same for a method that yields, with a timeout for each part. Those that came before a loss are kept."""
        with self._lock:
            self._free_forgotten()
            self.revive()
            kind, value = self._exchange((method, arguments), parts, timeouts)
            if kind == "failed":
                self.close()
                raise WorkerLost(value)
        if kind == "gone":
            raise SessionGone
        if kind == "refused":
            raise value if isinstance(value, SpvdbgError) else SpvdbgError(value)
        if kind == "broke":
            raise RuntimeError(f"spvdbg's worker process failed:\n{value}")
        return value

    def forget(self, session: int) -> None:
        """The garbage collector may call this in the middle of a request. Then it waits for the next."""
        self._forgotten.append(session)
        if self._lock.acquire(blocking=False):
            try:
                self._free_forgotten()
            finally:
                self._lock.release()

    def _free_forgotten(self) -> None:
        sessions, self._forgotten = self._forgotten, []
        if sessions and not sys.is_finalizing() and self._process.poll() is None:
            with suppress(WorkerLost):  # which frees them too
                self._exchange(("close", (sessions,)), [], ())

    def _exchange(self, request: object, parts: list[Any], timeouts: Iterable[float]) -> tuple[str, Any]:
        from spvdbg.devices.transfer import Sender  # NumPy is loaded while the worker starts

        assert self._process.stdin and self._process.stdout
        self._sender, waits = self._sender or Sender(), iter(timeouts)
        try:
            # Pipes can't be polled on Windows, so the alarm ends a read by ending the writer.
            wait = next(waits, SETUP_SECONDS)
            self._alarm.set(max(wait, SETUP_SECONDS), self._process.kill)
            self._sender.send(request, self._process.stdin)
            while True:
                self._alarm.set(wait, self._process.kill)
                kind, value = pickle.load(self._process.stdout)
                if kind != "part":
                    return kind, value
                parts.append(value)
                wait = next(waits, SETUP_SECONDS)
        except (EOFError, OSError, pickle.UnpicklingError):
            lost = self._cause_of_death()
            self.close()
            raise lost from None
        except BaseException:  # Ctrl-C included: an answer that is still to come would be taken for the next one
            self.close()
            raise
        finally:
            self._alarm.clear()

    def _cause_of_death(self) -> WorkerLost:
        if self._alarm.clear():
            return WorkerLost("the worker process did not answer in time", timed_out=True)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status:#x}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        printed = self._log.read().decode(errors="replace").strip()
        last_words = printed.rpartition("\n")[2]
        return WorkerLost(
            f"the worker process ended with {how}" + (f", after printing: {last_words}" if last_words else ""),
            driver_crashed=self.role != "reference" and status in FAULTS and not _OUT_OF_MEMORY.search(printed),
        )


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout, log):
        if stream:
            with suppress(OSError):  # unsent bytes have nowhere to go
                stream.close()
