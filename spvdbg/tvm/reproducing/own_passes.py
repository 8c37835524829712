"""How a script gets hold of a pass that is the user's own."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry

SAFE_EXIT = "import os\n\nos._exit(0)  # TVM can crash while Python shuts down."
_FACTORIES = ("tvm.tirx.transform", "tvm.s_tir.transform", "tvm.relax.transform")


class OwnPass(NamedTuple):
    loading: str
    """Code that imports it."""
    call: str | None = None
    """The expression for it. None if the import puts it in TVM's pipeline."""
    probe: str = ""
    """A quick script that leaves in `got` whether the import does that."""


def import_file(file: Path) -> None:
    """As the code from `loading` does."""
    sys.path.insert(0, str(file.parent))
    try:
        module = importlib.import_module(file.stem)
    except (Exception, SystemExit) as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if Path(each.filename) == file]
        where = f"{file}:{lines[-1]}" if lines else file
        raise SpvdbgError(
            f"{where} can't be imported ({type(error).__name__}: {error}). Run it by itself to see why."
        ) from None
    if Path(module.__file__ or "").resolve() != file:
        raise SpvdbgError(f"{file} has the name of a module that is loaded already. Rename it.")


def loading(files: Sequence[Path]) -> str:
    lines = [f"sys.path.insert(0, {str(each.parent)!r})\nimportlib.import_module({each.stem!r})" for each in files]
    return "\n".join(["import importlib", "import sys", "", *lines])


def ways_to_load(name: str, files: Sequence[Path]) -> Iterator[OwnPass]:
    """Guesses, the likeliest first. A script that rests on a wrong one doesn't fail as it should, and is dropped."""
    if files:
        yield OwnPass(loading(files))
    for module in list(sys.modules.values()):
        if root := _root_of(module):
            for attribute, value in list(vars(module).items()):
                if call := _call_of(attribute, value, name):
                    yield OwnPass(_importing(root, f"from {module.__name__} import {attribute}"), call)
    for module in (sys.modules[each] for each in sorted(modules_with_factories() & sys.modules.keys())):
        if root := _root_of(module):
            code = _importing(root, f"import {module.__name__}")
            question = f"got = {module.__name__!r} in modules_with_factories()"
            yield OwnPass(code, probe=f"{code}\nfrom {__name__} import modules_with_factories\n{question}")


def modules_with_factories() -> set[str]:
    """The names of those whose functions make the passes of TVM's pipelines, as things are patched now."""
    factories = (each for owner in _FACTORIES for each in vars(importlib.import_module(owner)).values())
    return {str(each.__globals__.get("__name__")) for each in factories if inspect.isfunction(each)}


def _importing(root: Path, statement: str) -> str:
    return f"import sys\n\nsys.path.insert(0, {str(root)!r})\n{statement}"


def _root_of(module: ModuleType) -> Path | None:
    """The folder that it is imported from. None for TVM's and spvdbg's own, and for a script that is being run."""
    name, file = (getattr(module, "__dict__", {}).get(each) for each in ("__name__", "__file__"))
    if not (name and file) or name.partition(".")[0] in ("__main__", "tvm", "tvm_ffi", "spvdbg"):
        return None
    depth = name.count(".") + (Path(file).stem == "__init__")
    parents = Path(file).absolute().parents
    return parents[depth] if depth < len(parents) else None


def _call_of(attribute: str, value: Any, name: str) -> str | None:
    """TVM's decorators make a pass of a function, and a class of passes of a class."""
    base = registry.import_tvm().transform.Pass
    if issubclass(type(value), base) and str(value.info.name) == name:
        return attribute
    return f"{attribute}()" if type(value) is type(base) and issubclass(value, base) and attribute == name else None
