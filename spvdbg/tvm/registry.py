"""TVM's table of global functions, under its old and its new API."""

import importlib
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spvdbg.errors import SpvdbgError

Function = Callable[..., Any]
UNKNOWN_LAYOUT = (AttributeError, LookupError, RuntimeError, TypeError, ValueError, struct.error)
"""What is raised where a TVM's IR, or its saved modules, have another shape than spvdbg knows."""


def import_tvm() -> Any:
    try:
        return importlib.import_module("tvm")
    except ImportError as error:
        raise SpvdbgError(
            f"TVM cannot be imported: {error}. Install spvdbg into the Python environment that has your build of TVM.",
        ) from error


def get(name: str) -> Function | None:
    function: Function | None = import_tvm().get_global_func(name, allow_missing=True)
    return function


def put(name: str, function: Function | None) -> None:
    """Make `function` the global of this name, or with None, leave the name unset."""
    tvm = import_tvm()
    if function is not None:
        register = getattr(tvm, "register_global_func", None) or tvm.register_func
        register(name, function, override=True)
    elif get(name) is not None:
        _remover(tvm)(name)


@contextmanager
def replaced(name: str, function: Function | None) -> Iterator[None]:
    previous = get(name)
    put(name, function)
    try:
        yield
    finally:
        put(name, previous)


def _remover(tvm: Any) -> Function:
    api = importlib.import_module("tvm._ffi.registry" if hasattr(tvm, "_ffi") else "tvm_ffi")
    remove: Function = api.remove_global_func
    return remove
