"""Writes one node as LLVM assembly: for a scalar, or for a vector of invocations under a mask."""

from collections.abc import Callable, Sequence

from spvdbg.devices.reference.arena import Arena, ArenaSlot, Memory
from spvdbg.devices.reference.codegen.divergence import Divergence
from spvdbg.devices.reference.codegen.writer import Writer
from spvdbg.devices.reference.ir import Node

ALL_LANES = "splat (i1 true)"
_EXTREMES = {"llvm.umax": "ugt", "llvm.umin": "ult", "llvm.smax": "sgt", "llvm.smin": "slt"}
_CASTS = frozenset({"sext", "zext", "trunc", "fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast"})


def constant(node: Node) -> str:
    return f"bitcast (i{node.bits} {node.detail} to {node.type})" if node.is_float else str(node.detail)


class Operations:
    def __init__(
        self,
        out: Writer,
        arena: Arena,
        flow: Divergence,
        use: Callable[[Node, bool], str],
        helper: Callable[[str], str],
    ) -> None:
        self._helper, self._is_consecutive = helper, flow.is_consecutive
        self._out, self._arena, self._varying, self._use = out, arena, flow.varying, use
        self._scratch = arena.reserve(8 * out.width)
        """Where an access goes whose guard is false."""
        self.mask = ALL_LANES
        self.lanes_matter = False
        """Whether lanes outside the mask may belong to invocations that are elsewhere."""
        self.helpers: set[str] = set()
        self._wrappers: dict[tuple[object, ...], str] = {}

    def write(self, node: Node) -> str:
        out, op, wide = self._out, node.op, node in self._varying
        if op in _SPECIAL:
            return _SPECIAL[op](self, node, wide)
        if op.startswith("libm."):
            return self._libm(node, wide)
        if op == "select":
            condition = self._typed(node.args[0], node.args[0] in self._varying)
            return out.value(
                f"select {condition}, {self._typed(node.args[1], wide)}, {self._typed(node.args[2], wide)}"
            )
        if op in _EXTREMES and not wide:  # LLVM's fast instruction selector knows no such intrinsics
            first, second = (self._typed(each, False) for each in node.args)
            condition = out.value(f"icmp {_EXTREMES[op]} {first}, {self._use(node.args[1], False)}")
            return out.value(f"select i1 {condition}, {first}, {second}")
        if op.startswith("llvm."):
            type_ = out.type(node.type, wide)
            arguments = [(type_, self._use(each, wide)) for each in node.args]
            if op == "llvm.ctlz":
                arguments.append(("i1", "0"))
            return out.call(type_, f"{op}.{out.mangled(node.type, wide)}", arguments)
        first = self._typed(node.args[0], wide)
        if op in _CASTS:
            return out.value(f"{op} {first} to {out.type(node.type, wide)}")
        return out.value(f"{op} {first}, {self._use(node.args[1], wide)}" if len(node.args) > 1 else f"{op} {first}")

    def _typed(self, node: Node, wide: bool) -> str:
        return f"{self._out.type(node.type, wide)} {self._use(node, wide)}"

    def _at(self, offset: int) -> str:
        return self._out.value(f"getelementptr i8, ptr %arena, i64 {offset}")

    def _field(self, node: Node, _: bool) -> str:
        return self._out.value(f"load i64, ptr {self._at(self._arena.field(node.detail))}{self._out.tag('fields')}")

    def _lane(self, _: Node, wide: bool) -> str:
        return "%lanes" if wide else "%first"

    def _lane_offset(self, node: Node, _: bool) -> str:
        return self._out.lane_numbers.replace("i32", node.type)

    def _most_of_lanes(self, node: Node, _: bool) -> str:
        """Unsigned, and whatever the mask."""
        out, (vector,) = self._out, node.args
        if vector not in self._varying:
            return self._use(vector, False)
        name = f"llvm.vector.reduce.umax.{out.mangled(node.type, True)}"
        return out.call(node.type, name, [(out.type(node.type, True), self._use(vector, True))])

    def _start(self, memory: Memory, offset: int) -> str:
        out = self._out
        if memory.external:
            base = out.value(f"load ptr, ptr {self._at(memory.offset)}{out.tag('fields')}")
            return out.value(f"getelementptr i8, ptr {base}, i64 {offset}") if offset else base
        if not memory.lane_bytes:
            return self._at(memory.offset + offset)
        own = out.value(f"getelementptr [{memory.lane_bytes} x i8], ptr %arena, i64 %first.64")
        return out.value(f"getelementptr i8, ptr {own}, i64 {memory.offset + offset * out.width}")

    def _address(self, node: Node, _: bool) -> str:
        return self._out.value(f"ptrtoint ptr {self._start(node.detail.memory, node.detail.offset)} to i64")

    def _pointer(self, node: Node) -> str:
        """For an access whose index and guard are the same in all lanes."""
        out, (index, guard, *_), place = self._out, node.args, node.detail
        pointer = self._start(place.memory, place.offset)
        if not index.is_always(0):
            stride = place.stride * (out.width if place.memory.lane_bytes else 1)
            pointer = out.value(f"getelementptr [{stride} x i8], ptr {pointer}, {self._typed(index, False)}")
        if guard.is_always(1):
            return pointer
        return out.value(f"select {self._typed(guard, False)}, ptr {pointer}, ptr {self._at(self._scratch.offset)}")

    def _pointers(self, node: Node, size: int) -> str:
        out, place = self._out, node.detail
        start, stride, index = self._start(place.memory, place.offset), place.stride, self._typed(node.args[0], True)
        if place.memory.lane_bytes:
            numbers = out.type("i32", True)
            if node.args[0].type != "i32":
                index = f"{numbers} " + out.value(f"trunc {index} to {numbers}")
            rows = out.value(f"mul {index}, splat (i32 {stride * out.width})")
            columns = out.value(f"mul {numbers} {out.lane_numbers}, splat (i32 {size})")
            stride, index = 1, f"{numbers} " + out.value(f"add {numbers} {rows}, {columns}")
        return out.value(f"getelementptr [{stride} x i8], ptr {start}, {index}")

    def _enabled(self, guard: Node) -> str:
        if guard.is_always(1):
            return self.mask
        return self._out.value(f"and {self._out.mask_type} {self.mask}, {self._use(guard, True)}")

    def _is_scattered(self, node: Node, wide: bool) -> bool:
        place: ArenaSlot = node.detail
        return wide and not (place.memory.lane_bytes and self._varying.isdisjoint(node.args[:2]))

    def _first_of_row(self, node: Node, size: int) -> str | None:
        """The first lane's pointer, if the others' elements follow its own."""
        out, index, place = self._out, node.args[0], node.detail
        if place.memory.lane_bytes or place.stride != size or not self._is_consecutive(index):
            return None
        start, first = (
            self._start(place.memory, place.offset),
            out.value(f"extractelement {self._typed(index, True)}, i32 0"),
        )
        return out.value(f"getelementptr [{size} x i8], ptr {start}, {index.type} {first}")

    def _masked(self, node: Node, scalar: Node, verbs: tuple[str, str]) -> tuple[str, list[tuple[str, str]]]:
        """The intrinsic for a row or for scattered elements, and its pointers, alignment and mask."""
        out, size = self._out, scalar.bits // 8
        if first := self._first_of_row(node, size):
            verb, where, suffix = verbs[0], ("ptr", first), "p0"
        else:
            verb, where, suffix = verbs[1], (out.type("ptr", True), self._pointers(node, size)), f"v{out.width}p0"
        name = f"llvm.masked.{verb}.{out.mangled(scalar.type, True)}.{suffix}"
        return name, [where, ("i32", "1"), (out.mask_type, self._enabled(node.args[1]))]

    def _load(self, node: Node, wide: bool) -> str:
        out, guard, memory = self._out, node.args[1], node.detail.memory
        type_ = out.type(node.type, wide)
        if self._is_scattered(node, wide):
            name, arguments = self._masked(node, node, ("load", "gather"))
            return out.call(type_, name, [*arguments, (type_, "zeroinitializer")], out.tag(memory))
        value = out.value(
            f"load {'volatile ' if memory.volatile else ''}{type_}, ptr {self._pointer(node)}, align 1{out.tag(memory)}"
        )
        if guard.is_always(1):
            return value
        return out.value(f"select {self._typed(guard, False)}, {type_} {value}, {type_} zeroinitializer")

    def _store(self, node: Node, wide: bool) -> str:
        out, stored, tag = self._out, node.args[2], self._out.tag(node.detail.memory)
        type_, value = out.type(stored.type, wide), self._use(stored, wide)
        if self._is_scattered(node, wide):
            name, arguments = self._masked(node, stored, ("store", "scatter"))
            return out.call("void", name, [(type_, value), *arguments], tag)
        pointer = self._pointer(node)
        if wide and self.lanes_matter:
            old = out.value(f"load {type_}, ptr {pointer}, align 1{tag}")
            value = out.value(f"select {out.mask_type} {self.mask}, {type_} {value}, {type_} {old}")
        out.lines.append(f"store {type_} {value}, ptr {pointer}, align 1{tag}")
        return ""

    def _stop(self, node: Node, wide: bool) -> str:
        out = self._out
        after = out.unlikely(out.any(self._enabled(node.args[0])) if wide else self._use(node.args[0], False))
        out.lines.append(
            f"store i64 {int(node.detail)}, ptr {self._at(self._arena.field('stop'))}\nret i64 -1\n{after}:"
        )
        return ""

    def _call(self, node: Node, wide: bool) -> str:
        out, helper, (guard, *operands) = self._out, node.detail, node.args
        self.helpers.add(helper)
        shapes = tuple((each.type, each in self._varying) for each in operands)
        values = [self._use(each, each in self._varying) for each in operands]
        enabled = self._enabled(guard) if wide else self._use(guard, False)
        after = None if guard.is_always(1) else out.unlikely(out.any(enabled) if wide else enabled)
        # A report touches nothing that the kernel reads.
        tag = out.tag("records") if helper.startswith("report") else ""
        if wide:
            arguments = "".join(f", {out.type(*shape)} {value}" for shape, value in zip(shapes, values, strict=True))
            lanes = f"i{out.width} {out.bits_of(enabled)}"
            call = f"call void @{self._wrapper(helper, shapes)}(ptr %arena, {lanes}{arguments})"
        else:
            arguments = "".join(
                f", i64 {out.to_i64(each.type, value)}" for each, value in zip(operands, values, strict=True)
            )
            call = f"call {node.type} {self._helper(helper)}(ptr %arena{arguments})"
        if node.type != "void":
            return out.value(call)
        out.lines.append(call + tag + (f"\nbr label %{after}\n{after}:" if after else ""))
        return ""

    def _wrapper(self, helper: str, shapes: tuple[tuple[str, bool], ...]) -> str:
        """A function that calls a helper for each lane whose bit is set."""
        if (name := self._wrappers.get((helper, shapes))) is None:
            name = self._wrappers[helper, shapes] = f"{helper}.each{len(self._wrappers)}"
            out, bits = Writer(self._out.width), f"i{self._out.width}"
            arguments = ""
            for number, (scalar, wide) in enumerate(shapes):
                value = (
                    out.value(f"extractelement {out.type(scalar, True)} %a{number}, {bits} %lane")
                    if wide
                    else f"%a{number}"
                )
                arguments += f", i64 {out.to_i64(scalar, value)}"
            parameters = "".join(f", {out.type(*shape)} %a{number}" for number, shape in enumerate(shapes))
            body = "\n".join([*out.lines, f"call void @{helper}(ptr %arena{arguments})"])
            self._out.declarations[name] = _EACH_LANE.format(name=name, bits=bits, parameters=parameters, body=body)
            self._out.declarations["llvm.cttz"] = f"declare {bits} @llvm.cttz.{bits}({bits}, i1)"
        return name

    def _invoke(self, node: Node, _: bool) -> str:
        out = self._out
        if node.detail not in out.declarations:
            name, parameters, nodes, result = node.builder.subroutine(node.detail)
            operands = {each: f"%a{number}" for number, each in enumerate(parameters)}
            caller, self._use = (self._use, out.lines), lambda each, _: operands.get(each) or constant(each)
            out.lines = [f"define internal {result.type} @{name}({self._arguments(parameters)}) nounwind {{"]
            for each in nodes:
                operands[each] = self.write(each)
            out.declarations[name] = "\n".join([*out.lines, f"ret {self._typed(result, False)}", "}"])
            self._use, out.lines = caller
        return out.value(f"call {node.type} @{node.detail}({self._arguments(node.args)})")

    def _arguments(self, nodes: Sequence[Node]) -> str:
        return ", ".join(["ptr %arena", *(self._typed(each, False) for each in nodes)])

    def _libm(self, node: Node, wide: bool) -> str:
        out, function = self._out, node.op.removeprefix("libm.")
        if not wide:
            return out.call(
                "double", function, [("double", self._use(each, False)) for each in node.args], " nobuiltin"
            )
        type_, name = out.type("double", True), f"{function}.each"
        if name not in out.declarations:
            body, result = Writer(out.width), "poison"
            body.declarations = out.declarations
            for lane in range(out.width):
                scalars = [body.value(f"extractelement {type_} %a{at}, i32 {lane}") for at in range(len(node.args))]
                scalar = body.call("double", function, [("double", each) for each in scalars], " nobuiltin")
                result = body.value(f"insertelement {type_} {result}, double {scalar}, i32 {lane}")
            parameters = ", ".join(f"{type_} %a{at}" for at in range(len(node.args)))
            heading = f"define internal {type_} @{name}({parameters}) noinline nounwind willreturn memory(none) {{"
            out.declarations[name] = "\n".join([heading, *body.lines, f"ret {type_} {result}", "}"])
        return out.call(type_, name, [(type_, self._use(each, True)) for each in node.args])


_SPECIAL: dict[str, Callable[[Operations, Node, bool], str]] = {
    "field": Operations._field,
    "lane": Operations._lane,
    "first_lane": Operations._lane,
    "lane_offset": Operations._lane_offset,
    "most_of_lanes": Operations._most_of_lanes,
    "address": Operations._address,
    "load": Operations._load,
    "store": Operations._store,
    "stop": Operations._stop,
    "call": Operations._call,
    "invoke": Operations._invoke,
}

_EACH_LANE = """define internal void @{name}(ptr %arena, {bits} %lanes{parameters}) noinline nounwind {{
start:
br label %loop
loop:
%left = phi {bits} [%lanes, %start], [%rest, %loop]
%lane = call {bits} @llvm.cttz.{bits}({bits} %left, i1 1)
{body}
%less = sub {bits} %left, 1
%rest = and {bits} %left, %less
%more = icmp ne {bits} %rest, 0
br i1 %more, label %loop, label %end
end:
ret void
}}"""
