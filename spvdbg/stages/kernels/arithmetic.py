"""What TIR's operators and casts do to scalars."""

import math
from collections.abc import Callable, Sequence

from spvdbg.spirv.types import ENCODINGS
from spvdbg.stages.dtypes import NarrowFloat, bits_of, bytes_of, is_float, is_under_a_byte, narrow_float
from spvdbg.stages.kernels.shader import Shader, Value
from spvdbg.stages.nodes import CannotRun

# For floats, signed integers, unsigned integers and booleans.
OPERATORS = {
    "add": ("FAdd", "IAdd", "IAdd", ""),
    "sub": ("FSub", "ISub", "ISub", ""),
    "mul": ("FMul", "IMul", "IMul", "LogicalAnd"),
    "div": ("FDiv", "SDiv", "UDiv", ""),
    "mod": ("FRem", "SRem", "UMod", ""),
    "lt": ("FOrdLessThan", "SLessThan", "ULessThan", ""),
    "le": ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual", ""),
    "gt": ("FOrdGreaterThan", "SGreaterThan", "UGreaterThan", ""),
    "ge": ("FOrdGreaterThanEqual", "SGreaterThanEqual", "UGreaterThanEqual", ""),
    "eq": ("FOrdEqual", "IEqual", "IEqual", "LogicalEqual"),
    "ne": ("FUnordNotEqual", "INotEqual", "INotEqual", "LogicalNotEqual"),
    "and": ("", "", "", "LogicalAnd"),
    "or": ("", "", "", "LogicalOr"),
    "bitwise_and": ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    "bitwise_or": ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    "bitwise_xor": ("", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"),
    "shift_left": ("", "ShiftLeftLogical", "ShiftLeftLogical", ""),
    "shift_right": ("", "ShiftRightArithmetic", "ShiftRightLogical", ""),
}
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_ENCODING_OF = {dtype: encoding for encoding, dtype in ENCODINGS.items()}
Operand = Value | float


class TirArithmetic(Shader):
    def apply(self, name: str, a: Value, b: Operand) -> Value:
        b = self.like(a, b)
        column = 0 if is_float(a.dtype) else 3 if a.dtype == "bool" else 1 + a.dtype.startswith("u")
        result = "bool" if name in COMPARISONS else a.dtype
        if narrow_float(a.dtype) or not (opcode := OPERATORS[name][column]):
            if not OPERATORS[name][min(column, 1)] or column in (1, 2):
                raise CannotRun(f"{name} on {a.dtype}")
            wide = "int32" if column else "float32"
            return self.cast(self.apply(name, self.cast(a, wide), self.cast(b, wide)), result)
        found = self.op(f"Op{opcode}", result, a, b)
        if is_float(a.dtype) and name in ("eq", "ne"):
            # Vulkan permits any outcome of comparing a NaN, and TIR does not: `x != x` is how it tests for one.
            for operand in dict.fromkeys((a, b)):
                found = self.select(self._is_nan(operand), name == "ne", found)
        return found

    def _is_nan(self, x: Value) -> Value:
        unsigned = f"uint{8 * bytes_of(x.dtype)}"
        size, infinity = (self.reinterpreted(each, unsigned) for each in (x, self.like(x, math.inf)))
        return self.apply("gt", self.apply("shift_left", size, 1), self.apply("shift_left", infinity, 1))

    def loosened(self, x: Value, ulps: int) -> Value:
        """The same value, which is permitted so many more units in the last place of error."""
        copy = self.op("OpCopyObject", x.dtype, x)
        self.editor.require("OpDecorate", copy.id, "FPMaxErrorDecorationINTEL", str(ulps))
        return copy

    def like(self, model: Value, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(model.dtype, operand)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        return self.op("OpSelect", model.dtype, condition, self.like(model, if_true), self.like(model, if_false))

    def negated(self, condition: Value) -> Value:
        return self.op("OpLogicalNot", "bool", condition)

    def both(self, mask: Value | None, condition: Value) -> Value:
        return condition if mask is None else self.apply("and", mask, condition)

    def larger(self, a: Value, b: Operand) -> Value:
        return self.select(self.apply("gt", a, b), a, b)

    def smaller(self, a: Value, b: Operand) -> Value:
        return self.select(self.apply("lt", a, b), a, b)

    def remainder(self, a: Value, b: Value) -> Value:
        """With the dividend's sign. Vulkan leaves OpSRem undefined on negative numbers, and TIR does not."""
        if a.dtype.startswith("int"):
            return self.apply("sub", a, self.apply("mul", self.apply("div", a, b), b))
        return self.apply("mod", a, b)

    def floor_divide(self, a: Value, b: Value) -> Value:
        quotient = self.apply("div", a, b)
        if is_float(a.dtype):
            return self.widely(lambda x: self.glsl("Floor", x), quotient)
        if not a.dtype.startswith("int"):
            return quotient
        is_inexact = self.apply("ne", self.apply("mul", quotient, b), a)
        is_negative = self.apply("lt", self.apply("bitwise_xor", a, b), 0)
        return self.apply("sub", quotient, self.cast(self.both(is_inexact, is_negative), a.dtype))

    def floor_modulo(self, a: Value, b: Value) -> Value:
        return self.apply("sub", a, self.apply("mul", self.floor_divide(a, b), b))

    def widely(self, function: Callable[..., Value], *operands: Value) -> Value:
        """A function of floats, for the narrow ones too."""
        dtype = operands[0].dtype
        if not narrow_float(dtype):
            return function(*operands)
        return self.cast(function(*(self.cast(each, "float32") for each in operands)), dtype)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        if x.dtype in _ENCODING_OF:
            encoded = self.code.value("OpBitcast", self._encoded_type(x.dtype), x.id)
            return self.cast(self.op("OpFConvert", "float32", encoded), dtype)
        if source := narrow_float(x.dtype):
            return self.cast(self._decoded(x, source), dtype)
        if dtype in _ENCODING_OF:
            encoded = self.code.value("OpFConvert", self._encoded_type(dtype), self.cast(x, "float32").id)
            return self.op("OpBitcast", dtype, encoded)
        if target := narrow_float(dtype):
            return Value(self._encoded(self.cast(x, "float64"), target).id, dtype)
        if dtype == "bool":
            return self.apply("ne", x, 0)
        if x.dtype == "bool":
            return self.select(x, self.constant(dtype, 1), 0)
        sign = "U" if (dtype if is_float(x.dtype) else x.dtype).startswith("u") else "S"
        if is_float(x.dtype):
            return self.op("OpFConvert" if is_float(dtype) else f"OpConvertFTo{sign}", dtype, x)
        if is_float(dtype):
            return self.op(f"OpConvert{sign}ToF", dtype, x)
        return self.op("OpBitcast" if bytes_of(dtype) == bytes_of(x.dtype) else f"Op{sign}Convert", dtype, x)

    def reinterpreted(self, x: Value, dtype: str) -> Value:
        if bytes_of(x.dtype) != bytes_of(dtype) or "bool" in (x.dtype, dtype):
            raise CannotRun(f"{x.dtype} read as {dtype}")
        is_alike = self.type(dtype) == self.type(x.dtype) and not is_under_a_byte(dtype)
        return Value(x.id, dtype) if is_alike else self.op("OpBitcast", dtype, x)

    def regrouped(self, lanes: Sequence[Value], dtype: str, count: int) -> tuple[Value, ...]:
        """The same bits as another number of lanes. The first lane has the lowest."""
        given, width = bits_of(lanes[0].dtype), bits_of(dtype)
        if given * len(lanes) != width * count or width * count > 64:
            raise CannotRun(f"{len(lanes)} of {lanes[0].dtype} read as {count} of {dtype}")
        whole = self.constant("uint64", 0)
        for at, lane in enumerate(lanes):
            code = self.cast(self.reinterpreted(lane, f"uint{given}"), "uint64")
            whole = self.apply("bitwise_or", whole, self.apply("shift_left", code, at * given))
        codes = (self.cast(self.apply("shift_right", whole, at * width), f"uint{width}") for at in range(count))
        return tuple(self.reinterpreted(each, dtype) for each in codes)

    def _encoded_type(self, dtype: str) -> int:
        return self.editor.declare("OpTypeFloat", str(8 * bytes_of(dtype)), _ENCODING_OF[dtype])

    def _power_of_two(self, exponent: Value) -> Value:
        return self.reinterpreted(self.apply("shift_left", self.apply("add", exponent, 1023), 52), "float64")

    def _decoded(self, x: Value, format_: NarrowFloat) -> Value:
        sign = 1 << format_.bits - 1
        code = self.cast(Value(x.id, f"uint{format_.bits}"), "int64")
        magnitude = self.apply("bitwise_and", code, sign - 1)
        binade = self.larger(self.apply("sub", self.apply("shift_right", magnitude, format_.mantissa), 1), 0)
        steps = self.apply("sub", magnitude, self.apply("shift_left", binade, format_.mantissa))
        step = self._power_of_two(self.apply("add", binade, format_.least_exponent - format_.mantissa))
        size = self.apply("mul", self.cast(steps, "float64"), step)
        size = self.select(self.apply("gt", magnitude, format_.largest), float("nan"), size)
        if format_.infinity != format_.nan and not format_.is_always_finite:
            size = self.select(self.apply("eq", magnitude, format_.infinity), float("inf"), size)
        signed = self.select(self.apply("ge", code, sign), self.op("OpFNegate", "float64", size), size)
        if format_.is_always_finite:
            return signed
        return self.select(self.apply("eq", code, format_.nan), float("nan"), signed)

    def _encoded(self, x: Value, format_: NarrowFloat) -> Value:
        """To the nearest, and a tie to even. A carry out of the mantissa lands in the exponent, where it belongs."""
        self.rounds_by_hand = True
        is_finite = self.apply("lt", size := self.glsl("FAbs", x), 2.0**200)
        size = self.select(is_finite, size, 2.0**200)
        exponent = self.apply("sub", self.apply("shift_right", self.reinterpreted(size, "int64"), 52), 1023)
        exponent = self.larger(exponent, format_.least_exponent)
        scale = self._power_of_two(self.apply("sub", self.like(exponent, format_.mantissa), exponent))
        steps = self.cast(self.glsl("RoundEven", self.apply("mul", size, scale)), "int64")
        binade = self.apply("sub", exponent, format_.least_exponent)
        code = self.apply("add", self.apply("shift_left", binade, format_.mantissa), steps)
        code = self.select(self.apply("gt", code, format_.largest), format_.infinity, code)
        is_negative = self.apply("lt", self.reinterpreted(x, "int64"), 0)
        if not format_.has_negative_zero:
            is_negative = self.both(is_negative, self.apply("ne", code, 0))
        code = self.select(is_negative, self.apply("bitwise_or", code, 1 << format_.bits - 1), code)
        return self.cast(self.select(self.apply("ne", x, x), format_.nan, code), f"uint{format_.bits}")
