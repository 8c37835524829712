"""Finds out why a Vulkan compute kernel gives wrong numbers. docs/api.md describes the public names."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from spvdbg.case.model import Buffer as Buffer
    from spvdbg.case.model import Case as Case
    from spvdbg.case.model import Launch as Launch
    from spvdbg.errors import SpvdbgError as SpvdbgError
    from spvdbg.spirv.module import Module as Module
    from spvdbg.tvm.capturing import capture as capture
    from spvdbg.tvm.decorator import debug as debug

# Loaded on first use, so that `spvdbg --help` and the pytest plug-in don't pay for NumPy.
_HOME = {
    "Buffer": "case.model",
    "Case": "case.model",
    "Launch": "case.model",
    "Module": "spirv.module",
    "SpvdbgError": "errors",
    "capture": "tvm.capturing",
    "debug": "tvm.decorator",
}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'spvdbg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"spvdbg.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
