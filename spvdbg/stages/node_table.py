"""Nodes as the rows of a table, which is how `stages.bin` holds them. docs/case-format.md lists the kinds of row."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from spvdbg.stages import nodes
from spvdbg.stages.nodes import TvmNode, Unknown, walk


class NodeRow(msgspec.Struct, array_like=True):
    kind: str
    children: list[int]
    """Earlier rows, so there can be no circle."""
    name: str = ""
    dtype: str = ""
    value: int | float | str | None = None
    data: bytes | None = None


class _Columns(NamedTuple):
    """Which of a node's fields goes where in its row. `dtype` and `data` go under their own names."""

    kind: str
    children: tuple[str, ...] = ()
    """One child each. For a tuple, that is a row of kind `List`."""
    rest: str = ""
    """A tuple or an optional field, which takes the remaining children."""
    name: str = ""
    value: str = ""


_COLUMNS: dict[type[TvmNode], _Columns] = {
    nodes.Unknown: _Columns("Unknown", name="name"),
    nodes.TensorType: _Columns("TensorType", rest="shape"),
    nodes.ShapeType: _Columns("ShapeType", rest="shape"),
    nodes.TupleType: _Columns("TupleType", rest="fields"),
    nodes.Var: _Columns("Var", rest="relax_type", name="name"),
    nodes.BufferVar: _Columns("Buffer", ("shape", "strides", "offset"), name="name", value="scope"),
    nodes.Const: _Columns("Const", value="value"),
    nodes.StringImm: _Columns("String", name="text"),
    nodes.Shuffle: _Columns("Call", ("vectors", "indices")),
    nodes.PrimCall: _Columns("Call", rest="operands", name="name"),
    nodes.BufferLoad: _Columns("Load", ("buffer",), rest="indices"),
    nodes.Let: _Columns("Let", ("variable", "value", "body")),
    nodes.Seq: _Columns("Seq", rest="items"),
    nodes.Bind: _Columns("Bind", ("variable", "value")),
    nodes.If: _Columns("If", ("condition", "then"), rest="otherwise"),
    nodes.While: _Columns("While", ("condition", "body")),
    nodes.For: _Columns("For", ("variable", "start", "extent", "step", "body"), name="thread_tag", value="is_launched"),
    nodes.BufferStore: _Columns("Store", ("buffer", "value"), rest="indices", value="line"),
    nodes.AllocBuffer: _Columns("Alloc", ("buffer",)),
    nodes.DeclBuffer: _Columns("Declare", ("buffer", "data")),
    nodes.MatchBuffer: _Columns("Match", ("buffer", "source", "corner", "extents")),
    nodes.BlockAxis: _Columns("Axis", ("variable", "start", "value"), value="iter_type"),
    nodes.SBlock: _Columns("Block", ("predicate", "axes", "buffers", "init", "body")),
    nodes.ReduceScope: _Columns("Reducer", ("left", "right", "results", "identities", "body")),
    nodes.PrimFunc: _Columns("PrimFunc", ("parameters", "body"), name="launch_axes"),
    nodes.Op: _Columns("Op", name="name"),
    nodes.GlobalVar: _Columns("Global", name="name"),
    nodes.ExternFunc: _Columns("Extern", name="name"),
    nodes.RelaxCall: _Columns("Apply", ("callee", "operands", "types"), name="in_place"),
    nodes.TupleExpr: _Columns("Tuple", rest="fields"),
    nodes.TupleGetItem: _Columns("Item", ("source",), value="index"),
    nodes.ShapeExpr: _Columns("Shape", rest="extents"),
    nodes.TensorConstant: _Columns("Constant", rest="shape"),
    nodes.RelaxFunction: _Columns("Function", ("parameters", "body")),
}
_CLASSES = {columns.kind: class_ for class_, columns in _COLUMNS.items() if class_ is not nodes.Shuffle}
_FIELD_TYPES = {class_: get_type_hints(class_) for class_ in _COLUMNS}
_SHUFFLE = "shuffle"  # the name in the row of a Shuffle


def to_rows(roots: Iterable[TvmNode]) -> tuple[list[NodeRow], dict[TvmNode, int]]:
    """With the row of each node."""
    rows: list[NodeRow] = []
    row_of: dict[TvmNode, int] = {}

    def child(value: TvmNode | tuple[TvmNode, ...]) -> int:
        if isinstance(value, TvmNode):
            return row_of[value]
        rows.append(NodeRow("List", [row_of[each] for each in value]))
        return len(rows) - 1

    for node in walk(roots):
        columns = _COLUMNS[type(node)]
        children = [getattr(node, each) for each in columns.children]
        if rest := getattr(node, columns.rest, None):
            children += rest if isinstance(rest, tuple) else [rest]
        name = _SHUFFLE if isinstance(node, nodes.Shuffle) else getattr(node, columns.name, "")
        value = getattr(node, columns.value, None)
        row = NodeRow(
            columns.kind,
            [child(each) for each in children],
            name if isinstance(name, str) else " ".join(map(str, name)),
            getattr(node, "dtype", ""),
            int(value) if isinstance(value, bool) else value,
            node.data if isinstance(node, nodes.TensorConstant) else None,
        )
        row_of[node] = len(rows)
        rows.append(row)
    return rows, row_of


def from_rows(rows: Sequence[NodeRow]) -> dict[int, TvmNode]:
    """By row. A row that doesn't fit its kind raises a ValueError."""
    made: dict[int, TvmNode] = {}
    lists: dict[int, tuple[TvmNode, ...]] = {}
    for at, row in enumerate(rows):
        try:
            if row.kind == "List":
                lists[at] = tuple(made[each] for each in row.children)
            else:  # A list has one owner, or a small file could take quadratic time.
                made[at] = _node(row, [lists.pop(each) if each in lists else made[each] for each in row.children])
        except (KeyError, ValueError):
            raise ValueError(f"node {at} is no well-formed {row.kind[:40]!r}") from None
    return made


def _node(row: NodeRow, children: list[Any]) -> TvmNode:
    class_ = nodes.Shuffle if (row.kind, row.name) == ("Call", _SHUFFLE) else _CLASSES[row.kind]
    columns, types = _COLUMNS[class_], _FIELD_TYPES[class_]
    fixed = len(columns.children) if columns.rest else len(children)
    fields: dict[str, Any] = dict(zip(columns.children, children[:fixed], strict=True))
    if columns.rest and get_origin(types[columns.rest]) is tuple:
        fields[columns.rest] = tuple(children[fixed:])
    elif columns.rest:
        (fields[columns.rest],) = children[fixed:] or [None]
    if columns.name:
        words = get_args(types[columns.name])
        fields[columns.name] = tuple(map(words[0], row.name.split())) if words else row.name
    if columns.value:
        fields[columns.value] = bool(row.value) if types[columns.value] is bool else row.value
    fields |= {each: getattr(row, each) for each in ("dtype", "data") if each in types and each not in fields}
    misfits = [each for field, value in fields.items() for each in _misfits(value, types[field])]
    if not all(isinstance(each, Unknown) for each in misfits):
        raise ValueError
    # A store to a buffer of an unknown kind is itself unknown.
    return Unknown(misfits[0].name) if misfits else class_(**fields)


def _misfits(value: Any, type_: Any) -> list[Any]:
    if get_origin(type_) is not tuple:
        return [] if isinstance(value, type_) else [value]
    return [each for each in value if not isinstance(each, get_args(type_)[0])] if type(value) is tuple else [None]
