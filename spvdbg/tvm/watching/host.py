"""Send a host module's calls of a kernel to Python, and leave the module as it was.

Host code finds a kernel by name, in its imports and then among the global functions, and keeps
what it found for the life of the module. So the lookup is made here, ahead of time, while the
imports are absent and the name is a Python function. Each module keeps its own answer though
names repeat between builds, and still imports the real shaders, to inspect and to export.
"""

import ctypes
import importlib
from collections.abc import Mapping
from typing import Any

from spvdbg.tvm import registry

# The lookup takes the C++ object's address, and the handle points just past its vtable pointer.
_VTABLE_BYTES = 8


def can_redirect() -> bool:
    """Whether this TVM has the object layout that `redirect` and `memory` are written for."""
    if not hasattr(registry.import_tvm(), "register_global_func"):
        return False
    version: str = importlib.import_module("tvm_ffi").__version__
    return version.startswith("0.1.") and ctypes.sizeof(ctypes.c_void_p) == _VTABLE_BYTES


def redirect(host: Any, functions: Mapping[str, registry.Function], is_immortal: bool = False) -> None:
    """TVM frees a loaded library only after Python has ended. So an immortal host's functions must never be freed."""
    library = importlib.import_module("tvm_ffi").LIB
    address = ctypes.c_void_p(host.__chandle__() - _VTABLE_BYTES)
    imports = list(host.imports)
    host.clear_imports()
    try:
        for name, function in functions.items():
            with registry.replaced(name, function):
                library.TVMFFIEnvModLookupFromImports(address, name.encode(), ctypes.byref(found := ctypes.c_void_p()))
                if is_immortal:
                    library.TVMFFIObjectIncRef(found)
    finally:
        for module in imports:
            host.import_module(module)
