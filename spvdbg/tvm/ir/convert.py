"""Copies TVM's IR into nodes, which need no TVM. TVM 0.26 and 0.27 name some classes differently."""

import ctypes
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.stages import nodes
from spvdbg.stages.nodes import CannotRun, TvmNode, expect
from spvdbg.tvm import registry

_RENAMED = {
    **{"TensorLoad": "BufferLoad", "GenericConst": "Constant", "DataflowVar": "Var", "SizeVar": "Var"},
    **{"FloatImm": "IntImm", "DataTypeImm": "StringImm", "PrimValue": "Evaluate"},
}
_BINARY = {
    **{each: each.lower() for each in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max")},
    **{each: each.lower() for each in ("EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or")},
    **{"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"},
    **{"LShift": "shift_left", "RShift": "shift_right"},
}
_CALLS = {
    **{kind: (name, "a", "b") for kind, name in _BINARY.items()},
    "Not": ("not", "a"),
    "BitwiseNot": ("bitwise_not", "a"),
    "Cast": ("cast", "value"),
    "Select": ("select", "condition", "true_value", "false_value"),
    "Ramp": ("ramp", "base", "stride"),
    "Broadcast": ("broadcast", "value"),
}
_UNNAMED_BUFFER = "buffer"  # as TVM prints it
_NOTHING, _ZERO, _ONE = nodes.Seq(), nodes.Const(0, "int64"), nodes.Const(1, "int64")


def kind_of(thing: Any) -> str:
    kind: str = type(thing).__tvm_ffi_type_info__.type_key.rpartition(".")[2]
    return _RENAMED.get(kind, kind)


def tensor_of(constant: Any) -> Any:
    """None for a constant of another kind."""
    value = constant.data if hasattr(constant, "data") else constant.value
    return value if hasattr(value, "numpy") else None


def contents_of(tensor: Any) -> Array:
    """Its bytes as TVM holds them. `numpy()` would unpack some of the types under a byte."""
    bits = math.prod(tensor.shape) * tensor.dtype.bits * tensor.dtype.lanes
    contents = np.empty((bits + 7) // 8, np.uint8)
    copy: Any = registry.get("runtime.TVMTensorCopyToBytes")
    copy(tensor, ctypes.c_void_p(contents.ctypes.data), contents.size)
    return contents


class IrConverter:
    """What TVM shares between functions, the nodes share too."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, TvmNode]] = {}

    def __call__(self, thing: Any) -> TvmNode:
        if (handle := thing.__chandle__()) not in self._known:
            try:
                node = self._converted(thing)
            except CannotRun as unknown:  # A store to a buffer of an unknown kind, say, is itself unknown.
                node = nodes.Unknown(str(unknown))
            self._known[handle] = thing, node  # kept, or its address would be used again
        return self._known[handle][1]

    def _converted(self, thing: Any) -> TvmNode:
        kind = kind_of(thing)
        if kind in _CALLS:
            name, *fields = _CALLS[kind]
            return nodes.PrimCall(name, self._all(getattr(thing, each) for each in fields), _dtype(thing.ty))
        if kind in ("BufferLoad", "BufferStore") and getattr(thing, "predicate", None) is not None:
            access = _CONVERSIONS[kind](self, thing)
            return nodes.PrimCall("predicated", (access, self(thing.predicate)), nodes.dtype_of(access))
        return _CONVERSIONS[kind](self, thing) if kind in _CONVERSIONS else nodes.Unknown(kind)

    def _all(self, things: Iterable[Any] | None) -> tuple[TvmNode, ...]:
        return tuple(self(each) for each in things or ())

    def _var(self, variable: Any) -> nodes.Var:
        return expect(self(variable), nodes.Var)

    def _buffer(self, buffer: Any) -> nodes.BufferVar:
        return expect(self(buffer), nodes.BufferVar)

    def _var_or_buffer(self, variable: Any) -> nodes.Var | nodes.BufferVar:
        node = self(variable)
        return node if isinstance(node, nodes.BufferVar) else expect(node, nodes.Var)

    def _prim_func(self, function: Any) -> TvmNode:
        axes = tuple(map(str, (function.attrs or {}).get("tirx.kernel_launch_params", ())))
        return nodes.PrimFunc(tuple(map(self._var_or_buffer, function.params)), self(function.body), axes)

    def _relax_function(self, function: Any) -> TvmNode:
        return nodes.RelaxFunction(tuple(map(self._var_or_buffer, function.params)), self(function.body))

    def _variable(self, variable: Any) -> TvmNode:
        type_, name = variable.ty, str(variable.name)
        if kind_of(type_) == "BufferType":
            if (layout := type_.layout) is not None and not getattr(layout, "is_trivial", bool)():
                return nodes.Unknown(f"the layout of {name}")
            shape, strides, offset = self._all(type_.shape), self._all(type_.strides), self(type_.elem_offset)
            scope = str(type_.storage_scope)
            return nodes.BufferVar(name or _UNNAMED_BUFFER, _dtype(type_.dtype), shape, strides, offset, scope)
        if kind_of(type_) == "TensorType":
            return nodes.Var(name, _dtype(type_), expect(self(type_), nodes.TensorType))
        if kind_of(type_) == "ShapeType":
            return nodes.Var(name, _dtype(type_), expect(self(type_), nodes.ShapeType))
        return nodes.Var(name, _dtype(type_))

    def _tensor_type(self, type_: Any) -> TvmNode:
        return nodes.TensorType(self._all(getattr(type_.shape, "values", None)), _dtype(type_.dtype))

    def _call(self, call: Any) -> TvmNode:
        callee = self(call.op)
        if isinstance(callee, nodes.Op) and not call.op.name.startswith("relax."):
            return nodes.PrimCall(callee.name, self._all(call.args), _dtype(call.ty))
        in_place = tuple(int(each) for each in getattr(call.attrs, "inplace_indices", ()))
        return nodes.RelaxCall(callee, self._all(call.args), self._all(call.ty_args), in_place)

    def _shuffle(self, shuffle: Any) -> TvmNode:
        return nodes.Shuffle(self._all(shuffle.vectors), self._all(shuffle.indices), _dtype(shuffle.ty))

    def _constant(self, constant: Any) -> TvmNode:
        if (tensor := tensor_of(constant)) is None:
            return nodes.StringImm(str(constant.value))
        shape = tuple(nodes.Const(int(each), "int64") for each in tensor.shape)
        return nodes.TensorConstant(shape, str(tensor.dtype), contents_of(tensor).tobytes())

    def _bind(self, binding: Any) -> TvmNode:
        return nodes.Bind(self._var_or_buffer(binding.var), self(binding.value))

    def _sequence(self, sequence: Any) -> TvmNode:
        bindings = (each for block in sequence.blocks for each in block.bindings)
        return nodes.Seq((*self._all(bindings), self(sequence.body)))

    def _if(self, branch: Any) -> TvmNode:
        otherwise = None if branch.else_case is None else self(branch.else_case)
        return nodes.If(self(branch.condition), self(branch.then_case), otherwise)

    def _load(self, load: Any) -> TvmNode:
        buffer = load.source if hasattr(load, "source") else load.buffer
        return nodes.BufferLoad(self._buffer(buffer), self._all(load.indices), _dtype(load.ty))

    def _store(self, store: Any) -> TvmNode:
        line = f"{Path(store.span.source_name.name).name}:{store.span.line}" if hasattr(store.span, "line") else None
        return nodes.BufferStore(self._buffer(store.buffer), self(store.value), self._all(store.indices), line)

    def _for(self, loop: Any) -> TvmNode:
        step = _ONE if loop.step is None else self(loop.step)
        tag = "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)
        return nodes.For(self._var(loop.loop_var), self(loop.min), self(loop.extent), step, self(loop.body), tag)

    def _attribute(self, attribute: Any) -> TvmNode:
        key, about, body = str(attribute.attr_key), attribute.node, self(attribute.body)
        if key in ("thread_extent", "virtual_thread"):
            variable, extent = self._var(about.var), self(attribute.value)
            return nodes.For(variable, _ZERO, extent, _ONE, body, str(about.thread_tag), is_launched=True)
        if key == "reduce_scope":
            left, right = tuple(map(self._var, about.lhs)), tuple(map(self._var, about.rhs))
            return nodes.ReduceScope(left, right, self._all(about.result), self._all(about.identity_element), body)
        return body

    def _block(self, realize: Any) -> TvmNode:
        block = realize.block
        axes = tuple(
            nodes.BlockAxis(self._var(axis.var), self(axis.dom.min), self(value), int(axis.iter_type))
            for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        )
        allocated = (nodes.AllocBuffer(self._buffer(each)) for each in block.alloc_buffers)
        buffers = nodes.Seq((*allocated, *map(self._match, block.match_buffers)))
        init = _NOTHING if block.init is None else nodes.Seq((self(block.init),))
        return nodes.SBlock(self(realize.predicate), axes, buffers, init, self(block.body))

    def _match(self, match: Any) -> TvmNode:
        part = match.source
        source = self._buffer(part.source if hasattr(part, "source") else part.buffer)
        corner, extents = self._all(each.min for each in part.region), self._all(each.extent for each in part.region)
        return nodes.MatchBuffer(self._buffer(match.buffer), source, corner, extents)


def _dtype(type_: Any) -> str:
    return str(type_.dtype) if type_ is not None and kind_of(type_) == "PrimType" else "handle"


_CONVERSIONS: dict[str, Callable[[IrConverter, Any], TvmNode]] = {
    "PrimFunc": IrConverter._prim_func,
    "Function": IrConverter._relax_function,
    "Var": IrConverter._variable,
    "TensorType": IrConverter._tensor_type,
    "Call": IrConverter._call,
    "Shuffle": IrConverter._shuffle,
    "Constant": IrConverter._constant,
    **dict.fromkeys(("Bind", "VarBinding", "MatchCast"), IrConverter._bind),
    "SeqExpr": IrConverter._sequence,
    "IfThenElse": IrConverter._if,
    "BufferLoad": IrConverter._load,
    "BufferStore": IrConverter._store,
    "For": IrConverter._for,
    "AttrStmt": IrConverter._attribute,
    "SBlockRealize": IrConverter._block,
    "IntImm": lambda _, number: nodes.Const(number.value, _dtype(number.ty)),
    "StringImm": lambda _, text: nodes.StringImm(str(text.value)),
    "Op": lambda _, op: nodes.Op(re.sub(r"^(tirx|s_tir|prim|ir|relax)\.", "", op.name)),
    "GlobalVar": lambda _, name: nodes.GlobalVar(str(name.name_hint)),
    "ExternFunc": lambda _, function: nodes.ExternFunc(str(function.global_symbol)),
    "Evaluate": lambda convert, statement: convert(statement.value),
    "Return": lambda convert, statement: nodes.PrimCall("ret", (convert(statement.value),), "void"),
    "AssertStmt": lambda *_: _NOTHING,
    "Let": lambda convert, let: nodes.Let(convert._var(let.var), convert(let.value), convert(let.body)),
    "AllocBuffer": lambda convert, each: nodes.AllocBuffer(convert._buffer(each.buffer)),
    "DeclBuffer": lambda convert, each: nodes.DeclBuffer(convert._buffer(each.buffer), convert(each.data)),
    "If": lambda convert, each: nodes.If(convert(each.cond), convert(each.true_branch), convert(each.false_branch)),
    "While": lambda convert, loop: nodes.While(convert(loop.condition), convert(loop.body)),
    "SeqStmt": lambda convert, sequence: nodes.Seq(convert._all(sequence.seq)),
    "Tuple": lambda convert, each: nodes.TupleExpr(convert._all(each.fields)),
    "TupleType": lambda convert, type_: nodes.TupleType(convert._all(type_.fields)),
    "TupleGetItem": lambda convert, item: nodes.TupleGetItem(convert(item.tuple_value), int(item.index)),
    "ShapeExpr": lambda convert, shape: nodes.ShapeExpr(convert._all(shape.values)),
    "ShapeType": lambda convert, type_: nodes.ShapeType(convert._all(type_.values)),
}
