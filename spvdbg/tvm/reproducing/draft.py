"""A module's TVMScript with its inputs, and the text of the script around it."""

import ast
import importlib
import json
import math
import re
import textwrap
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from io import StringIO
from itertools import takewhile
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes

_WIDTH = 110
_RULES = ", ".join(f"dlight.gpu.{each}()" for each in ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback"))
# As TVM's own pipelines call them. An instrument is told a pass's name, and not its arguments.
_CALLS = {
    "tirx.NarrowDataType": "tvm.tirx.transform.NarrowDataType(32)",
    "s_tir.ThreadSync": 'tvm.s_tir.transform.ThreadSync("shared")',
    "ApplyDefaultSchedule": f"dlight.ApplyDefaultSchedule({_RULES})",
}
_IMPORTS = {
    "np.": "import numpy as np",
    "tvm.": "import tvm",
    "dlight.": "from tvm.s_tir import dlight",
    "I.": "from tvm.script import ir as I",
    "R.": "from tvm.script import relax as R",
    "T.": "from tvm.script import tirx as T",
}
_NOT_FOR_COMPILING = ("host", "keys", "tag", "device_name", "device_type", "driver_name", "driver_version")


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor that repeats a few values, so that it can be written out whatever its size."""

    dtype: str
    shape: tuple[int, ...]
    pattern: Array
    """In the type that spvdbg stores `dtype` as."""

    @property
    def values(self) -> Array:
        return np.resize(self.pattern, self.shape)

    def __str__(self) -> str:
        if not self.pattern.any():
            return f'np.zeros({self.shape}, "{self.dtype}")'
        stored = self.pattern.dtype.name
        values = f'np.array({listed(self.pattern[: math.prod(self.shape)])}, "{stored}")'
        view = "" if stored == self.dtype else f'.view("{self.dtype}")'
        if self.pattern.size < math.prod(self.shape):
            return f"np.resize({values}{view}, {self.shape})"
        return f"{values}{view}" if len(self.shape) == 1 else f"{values}{view}.reshape({self.shape})"


@dataclass(frozen=True, eq=False)
class ScriptDraft:
    text: str
    """TVMScript of a class `Module`."""
    entry: str
    inputs: Mapping[str, Input | float] = field(default_factory=dict)
    """By the names of the entry's parameters. It may keep some that the entry no longer has."""

    @classmethod
    def of(cls, module: Any, entry: str) -> "ScriptDraft":
        # TVM prints an argument of alloc_tensor that its parser refuses.
        text = re.sub(r"(?m)(R\.\w+\.alloc_tensor\(.*), ty_args=.*$", r"\1)", module.script())
        # Its check of a whole module refuses blocks, which TVM compiles all the same.
        tree = ast.parse(re.sub(r"@I.ir_module.*", "@I.ir_module(check_well_formed=False)", text))
        for each in [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]:
            _match_in_the_body(each)
        function = function_in(tree, entry)
        for decorator in (each for each in function.decorator_list if isinstance(each, ast.Call)):
            decorator.keywords = [each for each in decorator.keywords if each.arg != "private"]
        return cls(ast.unparse(tree), entry)

    @property
    def parameters(self) -> list[str]:
        return [each.arg for each in function_in(ast.parse(self.text), self.entry).args.args]

    @property
    def arguments(self) -> str:
        """Code that puts them on `device`."""
        lines = ["arguments = {"]
        for name in self.parameters:
            value = self.inputs[name]
            text = f"tvm.runtime.tensor({value}, device)" if isinstance(value, Input) else repr(value)
            lines.append(textwrap.indent(wrapped(f'"{name}": {text},'), "    "))
        return "\n".join([*lines, "}"])

    @property
    def has_symbolic_shapes(self) -> bool:
        signatures = (each for each in ast.walk(ast.parse(self.text)) if isinstance(each, ast.arguments))
        return any(map(shape_variables, signatures))

    def parsed(self) -> Any:
        """None if TVM refuses it."""
        try:
            with passes.paused(), redirect_stderr(StringIO()):
                return registry.import_tvm().script.from_source(self.text, check_well_formed=False)
        except Exception:  # The parser lets through whatever a statement raises.
            return None


def shape_variables(node: ast.AST) -> set[str]:
    """Those in the shapes within it, quoted or not."""
    shapes = (ast.unparse(each) for each in ast.walk(node) if isinstance(each, ast.Tuple))
    return {name for each in shapes for name in re.findall(r"(?<![\w.])[A-Za-z_]\w*(?![\w.])", each)}


def _match_in_the_body(function: ast.FunctionDef) -> None:
    """TVM prints a buffer's dynamic shape in the signature, where its parser takes every variable for an int32."""
    matches: list[ast.stmt] = []
    for parameter in function.args.args:
        match parameter.annotation:
            case ast.Call(ast.Attribute(attr="Buffer"), [shape, *rest], keywords) if shape_variables(shape):
                operands = [ast.unparse(shape).replace("'", ""), *map(ast.unparse, [*rest, *keywords])]
                name, parameter.arg = parameter.arg, f"{parameter.arg}_handle"
                parameter.annotation = ast.Name("T.handle")
                matches += ast.parse(f"{name} = T.match_buffer({parameter.arg}, {', '.join(operands)})").body
    declares = re.compile(r"[\w, ()]+ = \(?(T\.\w+\(\),? ?)+\)?")
    count = len(list(takewhile(lambda each: declares.fullmatch(ast.unparse(each)), function.body)))
    function.body[count:count] = matches


def function_in(tree: ast.AST, name: str) -> ast.FunctionDef:
    return {each.name: each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)}[name]


def call_of(name: str) -> str | None:
    """The expression that makes one of TVM's own passes. None for a pass of the user's."""
    owner, _, short = name.rpartition(".")
    owner = owner or "relax"
    if owner in ("relax", "tirx", "s_tir") and hasattr(importlib.import_module(f"tvm.{owner}.transform"), short):
        return _CALLS.get(name, f"tvm.{owner}.transform.{short}()")
    return _CALLS.get(name)


def target_options(target: Any) -> dict[str, object]:
    return {name: value for name, value in json.loads(str(target)).items() if name not in _NOT_FOR_COMPILING}


def target_line(options: object) -> str:
    return wrapped(f"target = tvm.target.Target({options!r})")


def listed(values: Array) -> str:
    """Each number with the fewest digits that give it back."""
    return re.sub(r"nan|inf", r"np.\g<0>", f"[{', '.join(map(str, values.ravel()))}]")


def wrapped(line: str) -> str:
    """For a line whose spaces, past the first few, are all inside brackets."""
    return textwrap.fill(line, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def script(title: str, draft: ScriptDraft | None, body: str) -> str:
    code = f"{draft.text}\n\n\n{body}" if draft else body
    imports = [line for prefix, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(prefix)}", code)]
    if draft and draft.has_symbolic_shapes:  # Python would stumble over them in a signature.
        imports.insert(0, "from __future__ import annotations")
    comment = textwrap.indent(textwrap.fill(title, _WIDTH), "# ")
    return "\n".join([comment, *imports, "", "", code, ""])
