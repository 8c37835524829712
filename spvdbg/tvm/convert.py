"""Copies TVM's IR into nodes, which need no TVM. TVM 0.26 and 0.27 name some classes differently."""

import importlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from spvdbg.stages.nodes import Node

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
    "Shuffle": ("shuffle", "vectors", "indices"),
}
# Our kind, and the fields that become its children.
_PLAIN = {
    "Function": ("Function", "params", "body"),
    "Let": ("Let", "var", "value", "body"),
    "Bind": ("Bind", "var", "value"),
    "VarBinding": ("Bind", "var", "value"),
    "MatchCast": ("Bind", "var", "value"),
    "AllocBuffer": ("Alloc", "buffer"),
    "DeclBuffer": ("Declare", "buffer", "data"),
    "IfThenElse": ("If", "condition", "then_case", "else_case"),
    "If": ("If", "cond", "true_branch", "false_branch"),
    "While": ("While", "condition", "body"),
}
_LISTS = {
    "SeqStmt": ("Seq", "seq"),
    "Tuple": ("Tuple", "fields"),
    "TupleType": ("TupleType", "fields"),
    "ShapeExpr": ("Shape", "values"),
    "ShapeType": ("ShapeType", "values"),
}
_NOTHING, _ZERO, _ONE = Node("Seq"), *(Node("Const", dtype="int64", value=each) for each in (0, 1))


def kind_of(thing: Any) -> str:
    kind: str = type(thing).__tvm_ffi_type_info__.type_key.rpartition(".")[2]
    return _RENAMED.get(kind, kind)


class Converter:
    """What TVM shares between functions, the nodes share too."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Node]] = {}
        self._array = importlib.import_module("tvm_ffi").Array

    def __call__(self, thing: Any) -> Node:
        if isinstance(thing, self._array):
            return self._list("List", thing)
        if (handle := thing.__chandle__()) not in self._known:
            self._known[handle] = thing, self._converted(thing)  # kept, or its address would be used again
        return self._known[handle][1]

    def _list(self, kind: str, things: Iterable[Any] | None, **facts: Any) -> Node:
        return Node(kind, tuple(self(each) for each in things or () if each is not None), **facts)

    def _converted(self, thing: Any) -> Node:
        kind = kind_of(thing)
        if kind in _CALLS:
            name, *fields = _CALLS[kind]
            return self._list("Call", (getattr(thing, each) for each in fields), name=name, dtype=_dtype(thing.ty))
        if kind in _PLAIN:
            return self._list(_PLAIN[kind][0], (getattr(thing, each) for each in _PLAIN[kind][1:]))
        if kind in _LISTS:
            return self._list(_LISTS[kind][0], getattr(thing, _LISTS[kind][1]))
        if kind in ("BufferLoad", "BufferStore") and getattr(thing, "predicate", None) is not None:
            return Node("Unknown", name="a load or store with a predicate")
        return _SPECIAL[kind](self, thing) if kind in _SPECIAL else Node("Unknown", name=kind)

    def _function(self, function: Any) -> Node:
        axes = " ".join(map(str, (function.attrs or {}).get("tirx.kernel_launch_params", ())))
        return self._list("PrimFunc", (function.params, function.body), name=axes)

    def _variable(self, variable: Any) -> Node:
        type_, name = variable.ty, str(variable.name)
        if kind_of(type_) == "BufferType":
            if (layout := type_.layout) is not None and not getattr(layout, "is_trivial", bool)():
                return Node("Unknown", name=f"the layout of {name}")
            parts = type_.shape, type_.strides, type_.elem_offset
            return self._list("Buffer", parts, name=name, dtype=_dtype(type_.dtype), value=str(type_.storage_scope))
        described = [type_] * (kind_of(type_) in ("TensorType", "ShapeType"))
        return self._list("Var", described, name=name, dtype=_dtype(type_))

    def _tensor_type(self, type_: Any) -> Node:
        return self._list("TensorType", getattr(type_.shape, "values", None), dtype=_dtype(type_.dtype))

    def _call(self, call: Any) -> Node:
        callee = self(call.op)
        if callee.kind == "Op" and not call.op.name.startswith("relax."):
            return self._list("Call", call.args, name=callee.name, dtype=_dtype(call.ty))
        in_place = " ".join(str(int(each)) for each in getattr(call.attrs, "inplace_indices", ()))
        return Node("Apply", (callee, self(call.args), self(call.ty_args)), in_place)

    def _constant(self, constant: Any) -> Node:
        tensor = constant.data if hasattr(constant, "data") else constant.value
        if not hasattr(tensor, "numpy"):
            return Node("String", name=str(tensor))
        shape = tuple(Node("Const", dtype="int64", value=int(each)) for each in tensor.shape)
        return Node("Constant", shape, dtype=str(tensor.dtype), value=tensor.numpy().tobytes())

    def _load(self, load: Any) -> Node:
        buffer = load.source if hasattr(load, "source") else load.buffer
        return self._list("Load", (buffer, *load.indices), dtype=_dtype(load.ty))

    def _store(self, store: Any) -> Node:
        line = f"{Path(store.span.source_name.name).name}:{store.span.line}" if hasattr(store.span, "line") else None
        return self._list("Store", (store.buffer, store.value, *store.indices), value=line)

    def _for(self, loop: Any) -> Node:
        step = _ONE if loop.step is None else self(loop.step)
        children = self(loop.loop_var), self(loop.min), self(loop.extent), step, self(loop.body)
        return Node("For", children, "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag))

    def _attribute(self, attribute: Any) -> Node:
        key, about = str(attribute.attr_key), attribute.node
        if key in ("thread_extent", "virtual_thread"):
            children = self(about.var), _ZERO, self(attribute.value), _ONE, self(attribute.body)
            return Node("For", children, str(about.thread_tag), value=1)
        if key == "reduce_scope":
            return self._list("Reducer", (about.lhs, about.rhs, about.result, about.identity_element, attribute.body))
        return self(attribute.body)

    def _block(self, realize: Any) -> Node:
        block = realize.block
        axes = tuple(
            self._list("Axis", (axis.var, axis.dom.min, value), value=int(axis.iter_type))
            for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        )
        buffers = (
            *(self._list("Alloc", [each]) for each in block.alloc_buffers),
            *map(self._match, block.match_buffers),
        )
        init = _NOTHING if block.init is None else Node("Seq", (self(block.init),))
        return Node(
            "Block", (self(realize.predicate), Node("List", axes), Node("Seq", buffers), init, self(block.body))
        )

    def _match(self, match: Any) -> Node:
        part = match.source
        source = self(part.source if hasattr(part, "source") else part.buffer)
        corner, extents = (
            self._list("List", (getattr(each, end) for each in part.region)) for end in ("min", "extent")
        )
        return Node("Match", (self(match.buffer), source, corner, extents))


def _dtype(type_: Any) -> str:
    return str(type_.dtype) if type_ is not None and kind_of(type_) == "PrimType" else "handle"


_SPECIAL: dict[str, Callable[[Converter, Any], Node]] = {
    "PrimFunc": Converter._function,
    "Var": Converter._variable,
    "TensorType": Converter._tensor_type,
    "Call": Converter._call,
    "Constant": Converter._constant,
    "BufferLoad": Converter._load,
    "BufferStore": Converter._store,
    "For": Converter._for,
    "AttrStmt": Converter._attribute,
    "SBlockRealize": Converter._block,
    "IntImm": lambda _, number: Node("Const", dtype=_dtype(number.ty), value=number.value),
    "StringImm": lambda _, text: Node("String", name=str(text.value)),
    "Op": lambda _, op: Node("Op", name=re.sub(r"^(tirx|s_tir|prim|ir|relax)\.", "", op.name)),
    "GlobalVar": lambda _, name: Node("Global", name=str(name.name_hint)),
    "ExternFunc": lambda _, function: Node("Extern", name=str(function.global_symbol)),
    "Evaluate": lambda convert, statement: convert(statement.value),
    "AssertStmt": lambda *_: _NOTHING,
    "TupleGetItem": lambda convert, item: Node("Item", (convert(item.tuple_value),), value=int(item.index)),
    "SeqExpr": lambda convert, sequence: convert._list(
        "Seq", (*(each for block in sequence.blocks for each in block.bindings), sequence.body)
    ),
}
