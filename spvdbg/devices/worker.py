"""The parent's end of a worker process, in which a driver may crash or hang without harm."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

from spvdbg.errors import SpvdbgError

# Not `-m`, which would import from the current folder: that may be a stranger's case.
_START = "import sys; sys.path[:] = sys.argv[2:]; from spvdbg.devices.serve import serve; serve(sys.argv[1])"
# Starting up and compiling are not the shader's time.
_LEAST_SETUP_SECONDS = 60.0


class WorkerLost(Exception):
    def __init__(self, timed_out: bool, launch: int | None, reason: str) -> None:
        super().__init__(reason)
        self.timed_out = timed_out
        self.launch = launch


class Worker:
    """Starts at once, stays warm between requests, and is replaced on the next one if it dies."""

    def __init__(self, role: str, environment: Mapping[str, str] | None = None) -> None:
        self._role = role
        self._environment = {
            "XDG_RUNTIME_DIR": tempfile.gettempdir(),  # some builds of lavapipe crash without one
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",
            **(environment or {}),
        }
        self._lock = threading.Lock()
        self._timed_out = False
        self.runs = 0
        self._start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, self._role, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._environment,
        )
        self._stop = weakref.finalize(self, _stop, self._process, self._log)

    def close(self) -> None:
        self._stop()

    def ask(self, method: str, *arguments: object, timeout: float = _LEAST_SETUP_SECONDS) -> Any:
        """Calls a method of the back end. `timeout` holds for each launch that it announces."""
        with self._lock:
            if self._process.poll() is not None:
                self.close()
                self._start()
            try:
                kind, value = self._exchange((method, arguments), timeout)
            except BaseException:  # Ctrl-C included: an answer that is still to come would be taken for the next one
                self.close()
                raise
        if kind == "refused":
            raise SpvdbgError(value)
        if kind == "broke":
            raise RuntimeError(f"spvdbg's worker process failed:\n{value}")
        return value

    def _exchange(self, request: object, timeout: float) -> tuple[str, Any]:
        assert self._process.stdin and self._process.stdout
        launch, self._timed_out = None, False
        try:
            with self._deadline(max(timeout, _LEAST_SETUP_SECONDS)):
                pickle.dump(request, self._process.stdin, protocol=5)
                self._process.stdin.flush()
                kind, value = pickle.load(self._process.stdout)
            while kind == "starting":
                launch = value
                with self._deadline(timeout):
                    kind, value = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerLost(self._timed_out, launch, self._cause_of_death()) from None
        return kind, value

    @contextmanager
    def _deadline(self, seconds: float) -> Iterator[None]:
        def expire() -> None:
            self._timed_out = True
            self._process.kill()

        # Pipes can't be polled on Windows, so a timer ends the read by ending the writer.
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status:#x}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 400))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the worker process ended with {how}" + (f", after printing: {last_words}" if last_words else "")


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout, log):
        if stream:
            with suppress(OSError):  # unsent bytes have nowhere to go
                stream.close()
