"""Shows the package's log on stderr: warnings stay, and on a terminal, progress is one line that keeps changing."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from spvdbg.report.plain import printable

Uncaptured = Callable[[], AbstractContextManager[object]]
"""Within it, stderr is the user's own, and not a test runner's."""


class _Progress(logging.Handler):
    def __init__(self, uncaptured: Uncaptured) -> None:
        super().__init__()
        self._uncaptured = uncaptured

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        with self._uncaptured():
            if record.levelno >= logging.WARNING:
                print(f"spvdbg: {message}", file=sys.stderr)
            elif sys.stderr.isatty():
                # The cursor goes back to the start, and `clear_progress` wipes the line.
                width = shutil.get_terminal_size().columns - 1
                print(message[:width].ljust(width), end="\r", file=sys.stderr, flush=True)


def clear_progress() -> None:
    if sys.stderr.isatty():
        print(" " * (shutil.get_terminal_size().columns - 1), end="\r", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(uncaptured: Uncaptured = nullcontext) -> Iterator[None]:
    logger, handler = logging.getLogger("spvdbg"), _Progress(uncaptured)
    if any(isinstance(each, _Progress) for each in logger.handlers):
        yield
        return
    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # pytest would print every line again
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
        with uncaptured():
            clear_progress()
