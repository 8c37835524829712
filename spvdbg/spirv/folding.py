"""The values of integer and boolean OpSpecConstantOps, which may size a workgroup, an array or a matrix."""

import operator
from collections.abc import Callable, Sequence

from spvdbg.spirv.types import Type


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_RELATIONS = {"LessThan": "lt", "GreaterThan": "gt", "LessThanEqual": "le", "GreaterThanEqual": "ge"}
_ON_SIGNED: dict[str, Callable[..., int]] = {
    "SConvert": int,
    "SNegate": operator.neg,
    "SDiv": _quotient,
    "SRem": lambda a, b: a - b * _quotient(a, b),
    "SMod": operator.mod,
    "ShiftRightArithmetic": lambda a, b: a >> b % 64,
    **{f"S{name}": getattr(operator, short) for name, short in _RELATIONS.items()},
}
_ON_UNSIGNED: dict[str, Callable[..., int]] = {
    "UConvert": int,
    "IAdd": operator.add,
    "ISub": operator.sub,
    "IMul": operator.mul,
    "UDiv": operator.floordiv,
    "UMod": operator.mod,
    "ShiftLeftLogical": lambda a, b: a << b % 64,
    "ShiftRightLogical": lambda a, b: a >> b % 64,
    "Not": operator.invert,
    "LogicalNot": operator.not_,
    "Select": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(("BitwiseAnd", "LogicalAnd"), operator.and_),
    **dict.fromkeys(("BitwiseOr", "LogicalOr"), operator.or_),
    **dict.fromkeys(("BitwiseXor", "LogicalNotEqual"), operator.xor),
    **dict.fromkeys(("IEqual", "LogicalEqual"), operator.eq),
    "INotEqual": operator.ne,
    **{f"U{name}": getattr(operator, short) for name, short in _RELATIONS.items()},
}


def folded(operation: str, operands: Sequence[tuple[int, Type]], result: Type) -> int | None:
    """None if the operation isn't one of these, or is undefined on these operands."""
    signed = operation in _ON_SIGNED
    try:
        value = (_ON_SIGNED | _ON_UNSIGNED)[operation](*(_wrapped(each, type_, signed) for each, type_ in operands))
    except (KeyError, TypeError, ZeroDivisionError):
        return None
    return bool(value) if result.kind == "bool" else _wrapped(value, result, result.signed)


def _wrapped(value: int, type_: Type, signed: bool) -> int:
    modulus = 1 << min(max(type_.width, 1), 64)
    return (value + signed * modulus // 2) % modulus - signed * modulus // 2
