"""A stage with each float in a wider type, to tell how much of its result is its own rounding."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.stages.dtypes import lanes_of
from spvdbg.stages.nodes import CannotRun, DeclBuffer, RelaxCall, TensorConstant, TvmNode, is_call, walk
from spvdbg.stages.program import Program, typed
from spvdbg.stages.saved import Stage, Stages, Tensor
from spvdbg.stages.translate import translate

_WIDER = {"bfloat16": "float32", "float16": "float32", "float32": "float64"}


def translate_widened(stages: Stages, stage: Stage, buffers: Mapping[str, Buffer]) -> Program:
    """Raises CannotRun for a stage that counts on the size of a float."""
    wide: dict[str, Buffer] = {}
    tensors: dict[Tensor, Tensor] = {}

    def widened(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(widened, argument))
        if not isinstance(argument, Tensor):
            return argument
        if argument not in tensors:
            tensor = tensors[argument] = Tensor(
                f"{argument.buffer} {len(wide)}", _wider(argument.dtype), argument.shape
            )
            values = typed(argument.dtype, argument.shape).within(buffers[argument.buffer].contents())
            wide[tensor.buffer] = Buffer.of(values.astype(typed(tensor.dtype, ()).numpy_dtype, copy=False))
        return tensors[argument]

    stage = _widened_stage(stage)
    arguments = tuple(map(widened, stages.arguments))
    results = stages.results if stages.is_graph else tuple(map(widened, stages.results))
    return translate(replace(stages, arguments=arguments, results=results), stage, wide)


def _wider(dtype: str) -> str:
    scalar = lanes_of(dtype)[0]
    return dtype.replace(scalar, _WIDER.get(scalar, scalar))


@lru_cache(maxsize=64)
def _widened_stage(stage: Stage) -> Stage:
    made: dict[TvmNode, TvmNode] = {}

    def mapped(value: Any) -> Any:
        return (
            tuple(map(mapped, value))
            if isinstance(value, tuple)
            else made[value]
            if isinstance(value, TvmNode)
            else value
        )

    for node in walk(stage.functions.values()):
        is_allocation = isinstance(node, RelaxCall) and "alloc_" in node.callee.label
        if is_allocation or isinstance(node, DeclBuffer) or is_call(node, "reinterpret"):
            raise CannotRun("it in wider types")
        parts = {each.name: mapped(getattr(node, each.name)) for each in fields(node)}
        if "dtype" in parts:
            parts["dtype"] = _wider(parts["dtype"])
        if isinstance(node, TensorConstant) and node.dtype in _WIDER:
            parts["data"] = np.frombuffer(node.data, typed(node.dtype, ()).numpy_dtype).astype(parts["dtype"]).tobytes()
        made[node] = type(node)(**parts)
    return replace(stage, functions={name: made[each] for name, each in stage.functions.items()})
