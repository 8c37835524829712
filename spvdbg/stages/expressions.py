"""Translates a kernel's expressions, loads and stores. A vector is a tuple of scalars."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from spvdbg.spirv.instruction import quote
from spvdbg.stages.arithmetic import Arithmetic
from spvdbg.stages.dtypes import bytes_of, lanes_of, stored_as
from spvdbg.stages.intrinsics import INTRINSICS
from spvdbg.stages.nodes import CannotRun, Node
from spvdbg.stages.scope import Allocation, Scope
from spvdbg.stages.shader import Value
from spvdbg.stages.text import GLSL_NAMES

Lanes = tuple[Value, ...]
_STORAGE = {"global": "StorageBuffer", "shared": "Workgroup", "local": "Private"}
_RISKY = ("div", "mod", "floordiv", "floormod", "cast")
_DEEPEST_MATCH = 16


class Expressions:
    def __init__(self, scope: Scope, is_lowered: bool) -> None:
        """Until a function is lowered, a select's unused side doesn't count: a later pass guards it."""
        self.scope, self.shader, self._is_lowered = scope, Arithmetic(), is_lowered
        self.values: dict[Node, Lanes] = {}
        self.matches: dict[Node, tuple[Node, list[Value]]] = {}
        """For a buffer that is a region of another: that one, and the region's corner."""
        self.held: dict[Node, int] = {}
        """For a buffer of which a thread uses one element: the variable that stands in for it."""
        self.bindings: list[str] = []
        self.array_bytes = {"Workgroup": 0, "Private": 0}

    def scalar(self, node: Node, dtype: str = "") -> Value:
        (value,) = self.lanes(node)
        return self.shader.cast(value, dtype or value.dtype)

    def lanes(self, node: Node) -> Lanes:
        s, children = self.shader, node.children
        self.scope.visit()
        if node in self.values:
            return self.values[node]
        if node.kind in ("Const", "Var"):
            return (s.constant(node.dtype, self.scope.evaluate(node)),)
        if node.kind == "Load" and children[0] in self.held:
            return (s.op("OpLoad", node.dtype, self.held[children[0]]),)
        if node.kind == "Load":
            return tuple(self.load(*each) for each in self.elements(children[0], children[1:]))
        if node.kind == "Let":
            self.values[children[0]] = self.lanes(children[1])
            return self.lanes(children[2])
        if node.kind != "Call":
            raise CannotRun(node.name or node.kind)
        return self._call(node)

    def guarded(self, condition: Value | None, node: Node, otherwise: Callable[[], Lanes] | None = None) -> Lanes:
        """Works it out only where the condition holds."""
        if condition is None:
            return self.lanes(node)
        s, (dtype, count) = self.shader, lanes_of(node.dtype)
        variables = [s.variable(s.constant(dtype, 0)) for _ in range(count)]
        for taken, branch in ((condition, partial(self.lanes, node)), (s.negated(condition), otherwise)):
            with s.only_if(taken if branch else None):
                for variable, value in zip(variables, branch() if branch else (), strict=False):
                    s.code.do("OpStore", variable, value.id)
        return tuple(s.op("OpLoad", dtype, each) for each in variables)

    def _call(self, node: Node) -> Lanes:
        s, name, operands, (dtype, count) = self.shader, node.name, node.children, lanes_of(node.dtype)
        if name == "if_then_else" or self._is_lazy(node):
            condition = self.scalar(operands[0])
            if name == "and":
                return self.guarded(condition, operands[1])
            if name == "or":
                return (s.apply("or", condition, self.guarded(s.negated(condition), operands[1])[0]),)
            return self.guarded(condition, operands[1], partial(self.lanes, operands[2]))
        if name == "ramp":
            base, stride = map(self.scalar, operands[:2])
            return tuple(s.apply("add", base, s.apply("mul", s.cast(stride, dtype), lane)) for lane in range(count))
        if name == "broadcast":
            return self.lanes(operands[0]) * count
        if name == "shuffle":
            joined = [lane for each in operands[0].children for lane in self.lanes(each)]
            return tuple(joined[each.number] for each in operands[1].children)
        function: Callable[..., Value]
        if name == "call_spirv_pure_glsl450" and operands[0].number in GLSL_NAMES:
            function, operands = partial(s.glsl, GLSL_NAMES[operands[0].number]), operands[1:]
        elif name in ("cast", "reinterpret"):
            function = partial(s.cast if name == "cast" else s.reinterpreted, dtype=dtype)
        elif (
            name == "call_pure_extern"
            and (libm := operands[0].name.removesuffix("f" * (dtype == "float32"))) in INTRINSICS
        ):
            function, operands = partial(INTRINSICS[libm], s), operands[1:]
        elif name in INTRINSICS:
            function = partial(INTRINSICS[name], s)
        else:
            raise CannotRun(f"T.{name}" + "".join(f"({each.name})" for each in operands[:1] if each.kind == "String"))
        columns = (each * count if len(each) == 1 else each for each in map(self.lanes, operands))
        return tuple(s.cast(function(*row), dtype) for row in zip(*columns, strict=True))

    def _is_lazy(self, node: Node) -> bool:
        if self._is_lowered or node.name not in ("select", "and", "or") or node.children[0].dtype != "bool":
            return False
        return any(each.kind == "Load" or each.calls(*_RISKY) for side in node.children[1:] for each in side.within)

    def elements(self, buffer: Node, indices: Sequence[Node]) -> list[tuple[Allocation, str, Value]]:
        """For each lane of an access: its memory, its scalar type, and its index in scalars."""
        s, (dtype, width) = self.shader, lanes_of(buffer.dtype)
        outer = [self.scalar(each, "int64") for each in indices[:-1]]
        rows = [[*outer, s.cast(each, "int64")] for each in self.lanes(indices[-1])] if indices else [[]]
        for _ in range(_DEEPEST_MATCH):
            if buffer not in self.matches:
                break
            buffer, corner = self.matches[buffer]
            kept = len(corner) - len(rows[0])
            rows = [[*corner[:kept], *map(partial(s.apply, "add"), corner[kept:], row)] for row in rows]
        starts = [self._flattened(buffer, row) for row in rows]
        if width > 1:
            starts = [s.apply("add", s.apply("mul", each, width), lane) for each in starts for lane in range(width)]
        return [(self.scope.allocation(buffer), dtype, each) for each in starts]

    def _flattened(self, buffer: Node, indices: list[Value]) -> Value:
        s, (shape, strides, offset) = self.shader, buffer.children
        if strides.children and len(indices) > 1:
            pairs = zip(indices, strides.children, strict=True)
            indices = [
                reduce(partial(s.apply, "add"), (s.apply("mul", at, self.scalar(by, "int64")) for at, by in pairs))
            ]
        flat = indices[0] if indices else s.constant("int64", 0)
        for index, extent in zip(indices[1:], shape.children[1:], strict=False):
            flat = s.apply("add", s.apply("mul", flat, self.scalar(extent, "int64")), index)
        return flat if offset.value == 0 else s.apply("add", flat, self.scalar(offset, "int64"))

    def load(self, allocation: Allocation, dtype: str, index: Value) -> Value:
        pointer, held = self._pointer(allocation, dtype, index)
        value = self.shader.op("OpLoad", held, pointer)
        return self.shader.cast(value, dtype) if dtype == "bool" else self.shader.reinterpreted(value, dtype)

    def store(self, allocation: Allocation, dtype: str, index: Value, value: Value) -> None:
        s, (pointer, held) = self.shader, self._pointer(allocation, dtype, index)
        value = s.cast(value, held) if value.dtype == "bool" else s.reinterpreted(value, held)
        s.code.do("OpStore", pointer, value.id)

    def _pointer(self, allocation: Allocation, dtype: str, index: Value) -> tuple[int, str]:
        """With the type that it points to. A buffer can be bound once for each type, and an array has only one."""
        s, storage = self.shader, _STORAGE[allocation.scope]
        held = stored_as(dtype if allocation.scope == "global" else allocation.dtype)
        variable = s.editor.once((allocation, held), partial(self._declare, allocation, held))
        path = [s.editor.uint(0)] * (allocation.scope == "global")
        pointer = s.editor.pointer_type(storage, s.type(held))
        return s.code.value("OpAccessChain", pointer, variable, *path, index.id), held

    def _declare(self, allocation: Allocation, held: str) -> int:
        editor, element, storage = self.shader.editor, self.shader.type(held), _STORAGE[allocation.scope]
        if allocation.scope == "global":
            self.bindings.append(allocation.name)
            return editor.storage_buffer(element, bytes_of(held), len(self.bindings) - 1)
        length = allocation.length * lanes_of(allocation.dtype)[1]
        self.array_bytes[storage] += length * bytes_of(held)
        variable = editor.global_variable(storage, editor.declare("OpTypeArray", element, editor.uint(length)))
        editor.require("OpName", variable, quote(allocation.name))
        return variable
