"""Where values stay between the stretches of code that make and use them."""

from bisect import bisect_left
from collections import defaultdict

from spvdbg.devices.reference.codegen.writer import Writer
from spvdbg.devices.reference.ir import BITS


class Slots:
    """One that lives across a wait is in its vector's frame. Any other is on the stack, to become a register."""

    def __init__(self, out: Writer) -> None:
        self._out = out
        self._types: dict[object, tuple[str, bool]] = {}
        self._lines: dict[object, list[int]] = defaultdict(list)
        """Those that are to give the slot's address."""

    def load(self, key: object, scalar: str, wide: bool) -> str:
        address = self._address(key, scalar, wide)
        return self._out.value(f"load {self._out.type(scalar, wide)}, ptr {address}, align 8{self._out.tag(self)}")

    def store(self, key: object, scalar: str, wide: bool, operand: str, mask: str | None = None) -> None:
        """With a mask, the other lanes keep what they had."""
        out, type_ = self._out, self._out.type(scalar, wide)
        if mask:
            operand = out.value(
                f"select {out.mask_type} {mask}, {type_} {operand}, {type_} {self.load(key, scalar, wide)}"
            )
        address = self._address(key, scalar, wide)
        out.lines.append(f"store {type_} {operand}, ptr {address}, align 8{out.tag(self)}")

    def _address(self, key: object, scalar: str, wide: bool) -> str:
        self._types[key] = scalar, wide
        self._lines[key].append(len(self._out.lines))
        return self._out.value("")

    def place(self, waits: list[int], lockstep_loops: list[range], on_stack: bool) -> tuple[list[str], int]:
        """Takes the lines of the waits and loops. Gives the function's first lines, and the size of a frame."""
        prologue: list[str] = []
        size = 0
        for key, lines in self._lines.items():
            scalar, wide = self._types[key]
            first, last = lines[0], lines[-1]
            crosses = bisect_left(waits, first) != bisect_left(waits, last)
            if on_stack and not crosses and not any(last in loop and first not in loop for loop in lockstep_loops):
                name, type_ = f"%{self._out.name()}", self._out.type(scalar, wide)
                prologue.append(f"{name} = alloca {type_}, align 8\nstore {type_} zeroinitializer, ptr {name}, align 8")
                address = f"getelementptr i8, ptr {name}, i64 0"
            else:
                needed = max(8, BITS[scalar] * (self._out.width if wide else 1) // 8)
                size += -size % min(needed, 64)
                address = f"getelementptr i8, ptr %frame, i64 {size}"
                size += needed
            for line in lines:
                self._out.lines[line] += address
        return prologue, size + -size % 64
