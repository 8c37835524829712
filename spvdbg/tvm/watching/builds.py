"""Lets a test that is run again have what it compiled the first time."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from spvdbg.tvm import registry

_MOST_BUILDS = 256


class _BuildSettings(NamedTuple):
    """What a build depends on besides its module."""

    target: str
    opt_level: int
    required_passes: frozenset[str]
    disabled_passes: frozenset[str]
    config: dict[str, str]
    instruments: list[Any]
    """They may skip passes, and a new one has yet to see any."""

    @classmethod
    def current(cls, target: Any) -> "_BuildSettings":
        tvm = registry.import_tvm()
        context = tvm.transform.PassContext.current()
        return cls(
            str(tvm.target.Target.current(allow_none=True) if target is None else target),
            int(context.opt_level),
            frozenset(map(str, context.required_pass)),
            frozenset(map(str, context.disabled_pass)),
            {str(name): repr(value) for name, value in context.config.items()},
            list(context.instruments),
        )


class _BuildCall(NamedTuple):
    source: Any
    settings: _BuildSettings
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
        source, settings = arguments[0], _BuildSettings.current([*arguments, keywords.get("target")][1])
        is_equal = importlib.import_module("tvm_ffi").structural_equal
        for earlier in self._earlier[len(self._made) :][:1]:
            if earlier.settings == settings and is_equal(earlier.source, source):
                self._made.append(earlier)
                self.reused += 1
                return earlier.result
        source = source.clone() if hasattr(source, "clone") else source  # Passes change a module in place.
        self._depth += 1
        try:
            self._made.append(_BuildCall(source, settings, build(*arguments, **keywords)))
        finally:
            self._depth -= 1
        return self._made[-1].result
