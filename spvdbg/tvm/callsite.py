"""The user's Python code that is behind a launch."""

import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

_LIBRARIES = {"spvdbg", "tvm", "tvm_ffi"}


@dataclass(frozen=True)
class CallSite:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def call_site() -> CallSite | None:
    """The innermost line on the stack that is neither TVM's nor spvdbg's."""
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame) in _LIBRARIES:
        frame = frame.f_back
    return frame and CallSite(frame.f_code.co_filename, frame.f_lineno)


def local_values() -> Iterator[Any]:
    """The variables of every call from the launch out to the test, and the attributes of `self`."""
    frame: FrameType | None = sys._getframe()
    while frame and _package(frame) == "spvdbg":
        frame = frame.f_back
    while frame and _package(frame) != "spvdbg":
        variables = frame.f_locals
        yield from list(variables.values())
        yield from list(getattr(variables.get("self"), "__dict__", {}).values())
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
