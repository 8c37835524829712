"""Which bits of an undefined integer are undefined. A mask or a shift may leave none."""

from collections.abc import Callable

from spvdbg.devices.reference.ir import Node

_Rule = Callable[..., Node]


def _carried_up(bits: Node) -> Node:
    return bits | -bits


def _product(node: Node, a: Node, b: Node) -> Node:
    """Only for integers: an undefined float may be a NaN or an infinity, and zero times those is no zero."""
    left, right = node.args
    return ((a | left).eq(0) | (b | right).eq(0)).choose(0, _carried_up(a | b))


def _shifted(node: Node, base: Node, count: Node) -> Node:
    return count.eq(0).choose(base.apply(node.op, node.args[1] & node.bits - 1), -1)


def _cast(node: Node, bits: Node) -> Node:
    return bits.cast(node.op, node.type)


# Each takes the operation, and the undefined bits of each of its operands.
NARROWING: dict[str, _Rule] = {
    "and": lambda node, a, b: (a | b) & (a | node.args[0]) & (b | node.args[1]),
    "or": lambda node, a, b: (a | b) & (a | ~node.args[0]) & (b | ~node.args[1]),
    "mul": _product,
    **dict.fromkeys(("shl", "lshr", "ashr"), _shifted),
    "trunc": _cast,
}
"""The operations whose result may be defined although an operand is not."""
RULES: dict[str, _Rule] = {
    **NARROWING,
    **dict.fromkeys(("add", "sub"), lambda _, a, b: _carried_up(a | b)),
    **dict.fromkeys(("zext", "sext"), _cast),
    "xor": lambda _, a, b: a | b,
    "copy": lambda _, bits: bits,
    "select": lambda node, condition, a, b: condition.choose(-1, node.args[0].choose(a, b)),
}


def has_bits(node: Node) -> bool:
    """A boolean or a float is defined or undefined as a whole."""
    return node.type in ("i8", "i16", "i32", "i64")
