"""Collects LLVM assembly."""

from spvdbg.devices.reference.ir import BITS

_MANGLED = {"half": "f16", "float": "f32", "double": "f64"}


class Writer:
    """Types and operands are strings. Its text is much quicker to make than llvmlite.ir's objects."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self._names = 0
        self._tags: dict[object, int] = {}
        self.mask_type = f"<{width} x i1>"
        self.lane_numbers = "<" + ", ".join(f"i32 {lane}" for lane in range(width)) + ">"

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def value(self, instruction: str) -> str:
        self._names += 1
        self.lines.append(f"%v{self._names} = {instruction}")
        return f"%v{self._names}"

    def type(self, scalar: str, wide: bool) -> str:
        return f"<{self.width} x {scalar}>" if wide else scalar

    def mangled(self, scalar: str, wide: bool) -> str:
        return (f"v{self.width}" if wide else "") + _MANGLED.get(scalar, scalar)

    def splat(self, scalar: str, operand: str) -> str:
        wide = self.type(scalar, True)
        first = self.value(f"insertelement {wide} poison, {scalar} {operand}, i32 0")
        return self.value(f"shufflevector {wide} {first}, {wide} poison, <{self.width} x i32> zeroinitializer")

    def bits_of(self, mask: str) -> str:
        return self.value(f"bitcast {self.mask_type} {mask} to i{self.width}")

    def any(self, mask: str) -> str:
        return self.value(f"icmp ne i{self.width} {self.bits_of(mask)}, 0")

    def to_i64(self, scalar: str, operand: str) -> str:
        if scalar[0] != "i":
            scalar, operand = f"i{BITS[scalar]}", self.value(f"bitcast {scalar} {operand} to i{BITS[scalar]}")
        return operand if scalar == "i64" else self.value(f"sext {scalar} {operand} to i64")

    def call(self, result: str, function: str, arguments: list[tuple[str, str]], suffix: str = "") -> str:
        """Of a function that is defined elsewhere, with each argument's type."""
        if function not in self.declarations:
            types = ", ".join(type_ for type_, _ in arguments)
            self.declarations[function] = f"declare {result} @{function}({types}) nounwind"
        text = f"call {result} @{function}({', '.join(map(' '.join, arguments))}){suffix}"
        if result != "void":
            return self.value(text)
        self.lines.append(text)
        return ""

    def unlikely(self, condition: str) -> str:
        """Opens a block that runs if the condition holds. Gives the label that follows it."""
        taken, after = self.name(), self.name()
        self.lines.append(f"br i1 {condition}, label %{taken}, label %{after}, !prof !1\n{taken}:")
        return after

    def tag(self, memory: object) -> str:
        """What tells LLVM that an access touches this memory and no other."""
        return f", !tbaa !{self._tags.setdefault(memory, 3 + 2 * len(self._tags))}"

    def metadata(self) -> list[str]:
        lines = ['!0 = !{!"memory"}', '!1 = !{!"branch_weights", i32 1, i32 1000}']
        for number in self._tags.values():
            lines.append(f'!{number - 1} = !{{!"{number}", !0, i64 0}}')
            lines.append(f"!{number} = !{{!{number - 1}, !{number - 1}, i64 0}}")
        return lines
