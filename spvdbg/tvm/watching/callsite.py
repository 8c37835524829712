"""The user's Python code that is behind a launch."""

import linecache
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_LIBRARIES = {"spvdbg", "tvm", "tvm_ffi"}


class CallSite(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        """Without the folders above the project, which mean nothing to whoever reads a report."""
        file = Path(self.file)
        return f"{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file.name}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def call_site() -> CallSite | None:
    """The innermost line on the stack that is neither TVM's nor spvdbg's."""
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame.f_globals.get("__name__")) in _LIBRARIES:
        frame = frame.f_back
    return frame and CallSite(frame.f_code.co_filename, frame.f_lineno)


def local_values() -> Iterator[Any]:
    """The variables of every call from the launch out to the test, and the attributes of `self`."""
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame.f_globals.get("__name__")) == "spvdbg":
        frame = frame.f_back
    while frame and _package(frame.f_globals.get("__name__")) != "spvdbg":
        variables = frame.f_locals
        yield from list(variables.values())
        yield from list(getattr(variables.get("self"), "__dict__", {}).values())
        frame = frame.f_back


@cache
def _package(module: str | None) -> str:
    return str(module).partition(".")[0]
