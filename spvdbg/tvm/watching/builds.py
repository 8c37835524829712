"""Lets a test that is run again have what it compiled the first time."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

_MOST_BUILDS = 256


class _BuildCall(NamedTuple):
    source: Any
    target: str
    result: Any


class Builds:
    """A pipeline can't be compared with another, so the nth build of a run stands only for the nth of the first."""

    def __init__(self, earlier: "Builds | None" = None) -> None:
        self._earlier = earlier._made if earlier else []
        self._made: list[_BuildCall] = []
        self._depth = 0
        self.reused = 0

    def make(self, build: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._depth or not arguments or len(self._made) == _MOST_BUILDS:
            return build(*arguments, **keywords)
        source, target = arguments[0], str([*arguments, keywords.get("target")][1])
        for earlier in self._earlier[len(self._made) :][:1]:
            if earlier.target == target and importlib.import_module("tvm_ffi").structural_equal(earlier.source, source):
                self._made.append(earlier)
                self.reused += 1
                return earlier.result
        source = source.clone() if hasattr(source, "clone") else source  # Passes change a module in place.
        self._depth += 1
        try:
            self._made.append(_BuildCall(source, target, build(*arguments, **keywords)))
        finally:
            self._depth -= 1
        return self._made[-1].result
