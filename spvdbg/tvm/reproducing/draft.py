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

from spvdbg.case.arrays import Array, is_float
from spvdbg.stages.host.program import typed
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.convert import contents_of, kind_of, tensor_of

MOST_ELEMENTS = 1 << 22
"""In a function's arguments, and again in the weights that are bound into it."""
_PATTERN_LENGTH = 11  # A prime, so that neighbouring rows are seldom alike.
_MOST_REAL_WEIGHTS = 64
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


def some_of(values: Array, seed: int) -> Array:
    """From the lowest to the highest, with any zero or NaN, and with few digits.

    Give each tensor its own seed for their order: most faults hide where two operands are equal.
    """
    distinct = np.unique(values)
    some = distinct[np.linspace(0, distinct.size - 1, min(distinct.size, _PATTERN_LENGTH)).astype(int)]
    if 0 in distinct and 0 not in some:
        some[some.size // 2] = 0
    if is_float(some.dtype):
        with np.errstate(over="ignore"):
            short = np.array([float(f"{float(each):.2g}") for each in some]).astype(some.dtype)
        some = np.where(np.isfinite(short), short, some)
    return np.random.default_rng(seed).permutation(some)


@dataclass(frozen=True, eq=False)
class ScriptDraft:
    text: str
    """TVMScript of a class `Module`."""
    entry: str
    inputs: Mapping[str, Input | float] = field(default_factory=dict)
    """By the names of the entry's parameters, and of bound weights. It may keep some that the text no longer has."""

    @classmethod
    def of(cls, module: Any, entry: str) -> "ScriptDraft":
        text, weights = _with_named_weights(module)
        # TVM prints an argument of alloc_tensor that its parser refuses.
        text = re.sub(r"(?m)(R\.\w+\.alloc_tensor\(.*), ty_args=.*$", r"\1)", text)
        # Its check of a whole module refuses blocks, which TVM compiles all the same.
        tree = ast.parse(re.sub(r"@I.ir_module.*", "@I.ir_module(check_well_formed=False)", text))
        for each in [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]:
            _match_in_the_body(each)
        function = function_in(tree, entry)
        for decorator in (each for each in function.decorator_list if isinstance(each, ast.Call)):
            decorator.keywords = [each for each in decorator.keywords if each.arg != "private"]
        return cls(ast.unparse(tree), entry, weights)

    @property
    def weights(self) -> dict[str, Input]:
        inputs = self.inputs.items()
        return {name: each for name, each in inputs if isinstance(each, Input) and f"R.const({name})" in self.text}

    @property
    def has_arguments(self) -> bool:
        return all(each in self.inputs for each in self.parameters)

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
        scripting = registry.import_tvm().script
        names = {"I": scripting.ir, "R": scripting.relax, "T": scripting.tirx, "tvm": registry.import_tvm()}
        try:
            names |= {name: each.values.view(each.dtype) for name, each in self.weights.items()}
            with passes.paused(), redirect_stderr(StringIO()):
                return scripting.from_source(self.text, names if self.weights else None, check_well_formed=False)
        except Exception:  # The parser lets through whatever a statement raises.
            return None


def _with_named_weights(module: Any) -> tuple[str, dict[str, Input]]:
    """TVM prints a bound weight as an index into a table, which is as large as all of them. Each gets a name here."""
    tvm, found, weights = registry.import_tvm(), list[Any](), dict[str, Input]()
    for function in module.functions.values():
        if kind_of(function) == "Function":
            tvm.relax.analysis.post_order_visit(function, found.append)
    tensors = (tensor_of(each) for each in found if kind_of(each) == "Constant")
    if not 0 < sum(math.prod(each.shape) for each in tensors if each is not None) <= MOST_ELEMENTS:
        return module.script(), {}
    statements = ast.parse(module.script(show_meta=True)).body
    match statements[0]:
        case ast.Assign([ast.Name("metadata")], ast.Call(args=[ast.Constant(saved)])):
            table = tvm.ir.load_json(saved)
        case _:
            return module.script(), {}

    def named(use: re.Match[str]) -> str:
        constant = table[use[1]][int(use[2])]
        if kind_of(constant) != "Constant":
            return use[0]
        tensor = tensor_of(constant)
        dtype, shape = str(tensor.dtype), tuple(tensor.shape)
        values = typed(dtype, shape).within(contents_of(tensor)).ravel()
        name = f"bound_weight{use[2]}"
        weights[name] = Input(
            dtype, shape, values if values.size <= _MOST_REAL_WEIGHTS else some_of(values, int(use[2]))
        )
        return f"R.const({name})"

    return re.sub(r'metadata\["([\w.]+)"\]\[(\d+)\]', named, module.script()), weights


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
    if draft and draft.weights:
        code = "\n".join([*(wrapped(f"{name} = {each}") for name, each in draft.weights.items()), "", "", code])
    imports = [line for prefix, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(prefix)}", code)]
    if draft and draft.has_symbolic_shapes:  # Python would stumble over them in a signature.
        imports.insert(0, "from __future__ import annotations")
    comment = textwrap.indent(textwrap.fill(title, _WIDTH), "# ")
    return "\n".join([comment, *imports, "", "", code, ""])
