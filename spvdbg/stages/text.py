"""A statement in TVMScript's notation, without the types that crowd it."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from spvdbg.stages.nodes import BufferLoad, BufferStore, Const, Let, PrimCall, Shuffle, StringImm, TvmNode, integer

_MOST_NODES = 200
_INFIX = {
    **{"or": ("or", 1), "and": ("and", 2), "lt": ("<", 3), "le": ("<=", 3), "gt": (">", 3), "ge": (">=", 3)},
    **{"eq": ("==", 3), "ne": ("!=", 3), "bitwise_or": ("|", 4), "bitwise_xor": ("^", 5), "bitwise_and": ("&", 6)},
    **{"shift_left": ("<<", 7), "shift_right": (">>", 7), "add": ("+", 8), "sub": ("-", 8), "mul": ("*", 9)},
    **{"div": ("/", 9), "floordiv": ("//", 9), "floormod": ("%", 9)},
}
_GLSL_NAMES = {
    **{2: "RoundEven", 3: "Trunc", 4: "FAbs", 8: "Floor", 9: "Ceil", 13: "Sin", 14: "Cos", 15: "Tan", 16: "Asin"},
    **{17: "Acos", 18: "Atan", 19: "Sinh", 20: "Cosh", 21: "Tanh", 22: "Asinh", 23: "Acosh", 24: "Atanh", 25: "Atan2"},
    **{26: "Pow", 27: "Exp", 28: "Log", 29: "Exp2", 30: "Log2", 31: "Sqrt", 32: "InverseSqrt", 75: "FindUMsb"},
}
"""By their numbers in GLSL.std.450."""


def as_text(
    node: TvmNode, bound: Mapping[TvmNode, TvmNode], outer: int = 0, written: Iterator[int] | None = None
) -> str:
    """A variable in `bound` is written as its value."""
    written = written or itertools.count()
    if next(written) > _MOST_NODES:
        return "..."
    if node in bound:
        return as_text(bound[node], bound, outer, written)
    if isinstance(node, Let):
        return as_text(node.body, {**bound, node.variable: node.value}, outer, written)

    def listed(nodes: tuple[TvmNode, ...]) -> str:
        return ", ".join(as_text(each, bound, 0, written) for each in nodes)

    if isinstance(node, Const):
        return str(np.float32(node.value) if node.dtype == "float32" else node.value)
    if isinstance(node, BufferLoad):
        return f"{node.buffer.name}[{listed(node.indices) or '()'}]"
    if isinstance(node, BufferStore):
        return f"{node.buffer.name}[{listed(node.indices) or '()'}] = {listed((node.value,))}"
    if isinstance(node, Shuffle):
        return f"T.Shuffle([{listed(node.vectors)}], [{listed(node.indices)}])"
    if not isinstance(node, PrimCall):
        return repr(node.text) if isinstance(node, StringImm) else node.label
    if node.name in _INFIX:
        sign, level = _INFIX[node.name]
        left, right = (as_text(each, bound, level + side, written) for side, each in enumerate(node.operands))
        return f"({left} {sign} {right})" if level < outer else f"{left} {sign} {right}"
    if function := glsl_name(node):
        return f"{function}({listed(node.operands[1:])})"
    return f"T.{node.dtype if node.name == 'cast' else node.name}({listed(node.operands)})"


def glsl_name(call: PrimCall) -> str | None:
    """Of a call into GLSL.std.450, whose first operand is the function's number."""
    return _GLSL_NAMES.get(integer(call.operands[0])) if call.name == "call_spirv_pure_glsl450" else None
