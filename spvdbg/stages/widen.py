"""A stage with each float in a wider type, to tell how much of its result is its own rounding."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.stages.dtypes import lanes_of
from spvdbg.stages.host.program import typed
from spvdbg.stages.nodes import (
    CannotRun,
    Const,
    DeclBuffer,
    PrimCall,
    RelaxCall,
    ShapeExpr,
    StringImm,
    TensorConstant,
    TvmNode,
    expect,
    is_call,
    walk,
)
from spvdbg.stages.saved import Stage, Stages, Tensor

_WIDER = {"bfloat16": "float32", "float16": "float32", "float32": "float64"}


def widened_call(stages: Stages, stage: Stage, buffers: Mapping[str, Buffer]) -> tuple[Stages, dict[str, Buffer]]:
    """With that one stage. Raises CannotRun if it counts on the size of a float."""
    wide: dict[str, Buffer] = {}
    tensors: dict[Tensor, Tensor] = {}

    def widened(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(widened, argument))
        if not isinstance(argument, Tensor):
            return argument
        if argument not in tensors:
            name = f"{argument.buffer} {len(wide)}"
            tensor = tensors[argument] = replace(argument, buffer=name, dtype=_wider(argument.dtype))
            values = typed(argument.dtype, argument.held_shape).within(buffers[argument.buffer].contents())
            wide[tensor.buffer] = Buffer.of(values.astype(typed(tensor.dtype, ()).numpy_dtype, copy=False))
        return tensors[argument]

    arguments = tuple(map(widened, stages.arguments))
    results = stages.results if stages.is_graph else tuple(map(widened, stages.results))
    packed_calls = tuple(
        replace(each, writes=tuple(map(widened, each.writes)), result=widened(each.result))
        for each in stages.packed_calls
    )
    return Stages(stages.entry, arguments, results, (_widened_stage(stage),), packed_calls), wide


def float_constants(stage: Stage) -> set[float | bytes]:
    """Widening can't undo the rounding that is already in these."""
    nodes = list(walk(stage.functions.values()))
    tensors = (each.data for each in nodes if isinstance(each, TensorConstant) and each.dtype in _WIDER)
    return {*tensors, *(abs(each.value) for each in nodes if isinstance(each, Const) and each.dtype in _WIDER)}


def _wider(dtype: str) -> str:
    scalar = lanes_of(dtype)[0]
    return dtype.replace(scalar, _WIDER.get(scalar, scalar))


@lru_cache(maxsize=64)
def _widened_stage(stage: Stage) -> Stage:
    made: dict[TvmNode, TvmNode] = {}

    def mapped(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(mapped, value))
        return made[value] if isinstance(value, TvmNode) else value

    for node in walk(stage.functions.values()):
        if isinstance(node, DeclBuffer) or is_call(node, "reinterpret"):
            raise CannotRun("it in wider types")
        parts = {each.name: mapped(getattr(node, each.name)) for each in fields(node)}
        if "dtype" in parts:
            parts["dtype"] = _wider(parts["dtype"])
        if isinstance(node, TensorConstant) and node.dtype in _WIDER:
            parts["data"] = np.frombuffer(node.data, typed(node.dtype, ()).numpy_dtype).astype(parts["dtype"]).tobytes()
        if isinstance(node, RelaxCall) and "alloc_" in node.callee.label:
            parts["operands"] = _for_wider_floats(node.callee.label, parts["operands"])
        made[node] = type(node)(**parts)
    return replace(stage, functions={name: made[each] for name, each in stage.functions.items()})


def _for_wider_floats(allocation: str, operands: tuple[TvmNode, ...]) -> tuple[TvmNode, ...]:
    """Each float takes twice the bytes, and so does the memory plan."""

    def doubled(size: TvmNode) -> TvmNode:
        return PrimCall("mul", (size, Const(2, "int64")), "int64")

    def retyped(operand: TvmNode) -> TvmNode:
        return StringImm(_wider(operand.text)) if isinstance(operand, StringImm) and operand.text in _WIDER else operand

    first, *rest = map(retyped, operands)
    if allocation.endswith("alloc_storage"):
        return ShapeExpr(tuple(map(doubled, expect(first, ShapeExpr).extents))), *rest
    if allocation == "builtin.alloc_tensor":
        return first, *rest
    offset, *others = rest
    return first, doubled(offset), *others
