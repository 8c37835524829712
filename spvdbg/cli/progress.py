"""Shows the package's log on stderr: warnings stay, and progress is one line that keeps changing."""

import io
import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from spvdbg.report.plain import printable

# In a log file, only work that is long enough to wonder about gets a line.
_QUIET_SECONDS = 3.0


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            print(f"spvdbg: {message}", file=sys.stderr)
        elif sys.stderr.isatty():
            # The cursor goes back to the start, and `clear_progress` wipes the line.
            width = shutil.get_terminal_size().columns - 1
            print(message[:width].ljust(width), end="\r", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._last_line = time.monotonic()
            print(f"spvdbg: {message}", file=sys.stderr)


def clear_progress() -> None:
    if sys.stderr.isatty():
        print(" " * (shutil.get_terminal_size().columns - 1), end="\r", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the console can't spell is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("spvdbg"), _Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        clear_progress()
