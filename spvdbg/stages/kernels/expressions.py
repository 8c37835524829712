"""Translates a kernel's expressions, loads and stores. A vector is a tuple of scalars."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from spvdbg.spirv.instruction import quote
from spvdbg.stages.dtypes import bits_of, bytes_of, is_under_a_byte, lanes_of, stored_as
from spvdbg.stages.kernels.arithmetic import TirArithmetic
from spvdbg.stages.kernels.intrinsics import INTRINSICS
from spvdbg.stages.kernels.shader import Value
from spvdbg.stages.nodes import (
    BufferLoad,
    BufferVar,
    CannotRun,
    Const,
    Let,
    PrimCall,
    Shuffle,
    StringImm,
    TvmNode,
    Var,
    dtype_of,
    expect,
    integer,
    is_call,
    is_constant,
)
from spvdbg.stages.scope import Allocation, HostScope
from spvdbg.stages.text import glsl_name

Lanes = tuple[Value, ...]
_STORAGE = {"global": "StorageBuffer", "shared": "Workgroup", "local": "Private"}
_RISKY = ("div", "mod", "floordiv", "floormod", "cast")
_DEEPEST_MATCH = 16


class Expressions:
    def __init__(self, scope: HostScope, is_lowered: bool) -> None:
        """Until a function is lowered, a select's unused side doesn't count: a later pass guards it."""
        self.scope, self.shader, self._is_lowered = scope, TirArithmetic(), is_lowered
        self.values: dict[TvmNode, Lanes] = {}
        self.matches: dict[BufferVar, tuple[BufferVar, list[Value]]] = {}
        """For a buffer that is a region of another: that one, and the region's corner."""
        self.held: dict[BufferVar, int] = {}
        """For a buffer of which a thread uses one element: the variable that stands in for it."""
        self.bindings: list[str] = []
        self.packs_upwards = False
        """See Stage."""
        self.packed_reads, self.packed_writes = set[Allocation](), set[Allocation]()
        self.array_bytes = {"Workgroup": 0, "Private": 0}

    def scalar(self, node: TvmNode, dtype: str = "") -> Value:
        (value,) = self.lanes(node)
        return self.shader.cast(value, dtype or value.dtype)

    def lanes(self, node: TvmNode) -> Lanes:
        s = self.shader
        self.scope.visit()
        if node in self.values:
            return self.values[node]
        if isinstance(node, Const | Var):
            return (s.constant(node.dtype, self.scope.evaluate(node)),)
        if isinstance(node, BufferLoad) and node.buffer in self.held:
            return (s.op("OpLoad", node.dtype, self.held[node.buffer]),)
        if isinstance(node, BufferLoad):
            return tuple(self.load(*each) for each in self.elements(node.buffer, node.indices))
        if isinstance(node, Let):
            self.values[node.variable] = self.lanes(node.value)
            return self.lanes(node.body)
        if isinstance(node, Shuffle):
            joined = [lane for each in node.vectors for lane in self.lanes(each)]
            return tuple(joined[integer(each)] for each in node.indices)
        if not isinstance(node, PrimCall):
            raise CannotRun(node.label)
        return self._call(node)

    def guarded(self, condition: Value | None, node: TvmNode, otherwise: Callable[[], Lanes] | None = None) -> Lanes:
        """Works it out only where the condition holds."""
        if condition is None:
            return self.lanes(node)
        s, (dtype, count) = self.shader, lanes_of(dtype_of(node))
        variables = [s.variable(s.constant(dtype, 0)) for _ in range(count)]
        for taken, branch in ((condition, partial(self.lanes, node)), (s.negated(condition), otherwise)):
            with s.only_if(taken if branch else None):
                for variable, value in zip(variables, branch() if branch else (), strict=False):
                    s.code.do("OpStore", variable, value.id)
        return tuple(s.op("OpLoad", dtype, each) for each in variables)

    def _call(self, node: PrimCall) -> Lanes:
        s, name, operands, (dtype, count) = self.shader, node.name, node.operands, lanes_of(node.dtype)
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
        if name == "get_active_lane_mask":
            base, limit = (self.scalar(each, "int64") for each in operands)
            return tuple(s.apply("lt", s.apply("add", base, lane), limit) for lane in range(count))
        if name == "predicated":
            return self._load_where(expect(operands[0], BufferLoad), self.lanes(operands[1]))
        if name == "tvm_warp_activemask":  # Only shuffles take it, and they read every lane here.
            return (s.constant(dtype, -1),)
        if name == "broadcast":
            return self.lanes(operands[0]) * count
        if name == "reinterpret" and lanes_of(dtype_of(operands[0]))[1] != count:
            return s.regrouped(self.lanes(operands[0]), dtype, count)
        function: Callable[..., Value]
        if glsl := glsl_name(node):
            function, operands = partial(s.glsl, glsl), operands[1:]
        elif name in ("cast", "reinterpret"):
            function = partial(s.cast if name == "cast" else s.reinterpreted, dtype=dtype)
        elif name == "call_pure_extern" and (libm := _libm_name(operands[0], dtype)) in INTRINSICS:
            function, operands = partial(INTRINSICS[libm], s), operands[1:]
        elif name in INTRINSICS:
            function = partial(INTRINSICS[name], s)
        else:
            detail = "".join(f"({each.text})" for each in operands[:1] if isinstance(each, StringImm))
            raise CannotRun(f"T.{name}{detail}")
        columns = (each * count if len(each) == 1 else each for each in map(self.lanes, operands))
        return tuple(s.cast(function(*row), dtype) for row in zip(*columns, strict=True))

    def _load_where(self, load: BufferLoad, predicate: Lanes) -> Lanes:
        """The other lanes are 0."""
        s, values = self.shader, []
        for (allocation, dtype, index), holds in zip(self.elements(load.buffer, load.indices), predicate, strict=True):
            variable = s.variable(s.constant(dtype, 0))
            with s.only_if(holds):
                s.code.do("OpStore", variable, self.load(allocation, dtype, index).id)
            values.append(s.op("OpLoad", dtype, variable))
        return tuple(values)

    def _is_lazy(self, call: PrimCall) -> bool:
        if self._is_lowered or call.name not in ("select", "and", "or"):
            return False
        condition, *sides = call.operands
        return dtype_of(condition) == "bool" and any(
            isinstance(each, BufferLoad) or is_call(each, *_RISKY) for side in sides for each in side.within
        )

    def elements(self, buffer: BufferVar, indices: Sequence[TvmNode]) -> list[tuple[Allocation, str, Value]]:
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

    def _flattened(self, buffer: BufferVar, indices: list[Value]) -> Value:
        s = self.shader
        if strides := self.scope.allocation(buffer).strides:
            return reduce(partial(s.apply, "add"), map(partial(s.apply, "mul"), indices, strides))
        if buffer.strides and len(indices) > 1:
            pairs = zip(indices, buffer.strides, strict=True)
            indices = [
                reduce(partial(s.apply, "add"), (s.apply("mul", at, self.scalar(by, "int64")) for at, by in pairs))
            ]
        flat = indices[0] if indices else s.constant("int64", 0)
        for index, extent in zip(indices[1:], buffer.shape[1:], strict=False):
            flat = s.apply("add", s.apply("mul", flat, self.scalar(extent, "int64")), index)
        return flat if is_constant(buffer.offset, 0) else s.apply("add", flat, self.scalar(buffer.offset, "int64"))

    def load(self, allocation: Allocation, dtype: str, index: Value) -> Value:
        if self._is_packed(allocation, dtype):
            pointer, shift = self._packed_place(allocation, dtype, index)
            self.packed_reads.add(allocation)
            byte = self.shader.op("OpLoad", "uint8", pointer)
            return self.shader.reinterpreted(self.shader.apply("shift_right", byte, shift), dtype)
        pointer, held = self._pointer(allocation, dtype, index)
        value = self.shader.op("OpLoad", held, pointer)
        return self.shader.cast(value, dtype) if dtype == "bool" else self.shader.reinterpreted(value, dtype)

    def store(self, allocation: Allocation, dtype: str, index: Value, value: Value) -> None:
        if self._is_packed(allocation, dtype):
            self._store_packed(allocation, dtype, index, value)
            return
        s, (pointer, held) = self.shader, self._pointer(allocation, dtype, index)
        value = s.cast(value, held) if value.dtype == "bool" else s.reinterpreted(value, held)
        s.code.do("OpStore", pointer, value.id)

    def _is_packed(self, allocation: Allocation, dtype: str) -> bool:
        """Elements under a byte share bytes in global memory. On the chip each has its own, so no view may tell."""
        if allocation.scope == "global":
            return is_under_a_byte(dtype)
        own = lanes_of(allocation.dtype)[0]
        if (is_under_a_byte(dtype) or is_under_a_byte(own)) and bits_of(dtype) != bits_of(own):
            raise CannotRun(f"{allocation.scope} memory of {own} seen as {dtype}")
        return False

    def _packed_place(self, allocation: Allocation, dtype: str, index: Value) -> tuple[int, Value]:
        """A pointer to its byte, and how many bits lie below it there."""
        s, bits = self.shader, bits_of(dtype)
        if 8 % bits:
            raise CannotRun(f"a tensor of {dtype}, whose elements straddle bytes")
        shift = s.cast(s.apply("mul", s.apply("bitwise_and", index, 8 // bits - 1), bits), "uint8")
        if not self.packs_upwards:
            shift = s.apply("sub", s.like(shift, 8 - bits), shift)
        return self._pointer(allocation, "uint8", s.floor_divide(index, s.like(index, 8 // bits)))[0], shift

    def _store_packed(self, allocation: Allocation, dtype: str, index: Value, value: Value) -> None:
        s, (pointer, shift) = self.shader, self._packed_place(allocation, dtype, index)
        code = s.cast(s.reinterpreted(value, f"uint{bits_of(dtype)}"), "uint8")
        mask = s.apply("shift_left", s.like(code, (1 << bits_of(dtype)) - 1), shift)
        self.packed_writes.add(allocation)
        # The rest of the byte may be another thread's, which is no race.
        on_device, relaxed = s.editor.uint(1), s.editor.uint(0)
        s.op("OpAtomicAnd", "uint8", pointer, on_device, relaxed, s.op("OpNot", "uint8", mask))
        s.op("OpAtomicOr", "uint8", pointer, on_device, relaxed, s.apply("shift_left", code, shift))

    def _pointer(self, allocation: Allocation, dtype: str, index: Value) -> tuple[int, str]:
        """With the type that it points to. A buffer can be bound once for each type, and an array has only one."""
        s, storage = self.shader, _STORAGE[allocation.scope]
        held = stored_as(dtype if allocation.scope == "global" else allocation.dtype)
        variable = s.editor.once((allocation, held), partial(self._declare, allocation, held))
        path = [s.editor.uint(0)] if allocation.scope == "global" else []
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


def _libm_name(symbol: TvmNode, dtype: str) -> str:
    """C's `expf` is `exp` of a float32."""
    name = expect(symbol, StringImm).text
    return name.removesuffix("f") if dtype == "float32" else name
