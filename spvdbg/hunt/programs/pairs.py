"""Two of TIR's operators, one on the other's result, as the rules of a peephole pass match them."""

import math
from collections import defaultdict
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.scalars import SCALAR_OPERATORS, ScalarOperator
from spvdbg.hunt.programs.values import EMULATED, bits_of, is_float

Others = Literal["loaded", "constant", "repeated", "twin"]
"""What their other operands are. `repeated`: the outer operator's are among the inner one's. `twin`: its last two both
come from the inner operator."""
_SELDOM_IN_RULES = (
    *("tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "sin", "cos", "erf"),
    *("sigmoid", "exp2", "log2", "popcount", "clz", "ceildiv", "nearbyint", "reinterpret", "is_number"),
    *("gt", "ge"),  # TVM has turned these round before most passes see them.
)
_WEIGHTS = {"int32": 5, "float32": 5, "int64": 2}
"""Of the types that most rules are written for."""


class OperatorPair(NamedTuple):
    outer: ScalarOperator
    place: int
    """Of the inner one's result, among the outer one's operands."""
    inner: ScalarOperator
    others: Others


def _family(each: ScalarOperator) -> str:
    """A rule for casts depends on their types as much as another does on its operator."""
    if each.name != "cast":
        return each.name
    source, target = each.operands[0], each.result
    kinds = ["bool" if one == "bool" else "float" if is_float(one) else "integer" for one in (source, target)]
    if kinds[0] != kinds[1]:
        return " to ".join(kinds)
    return f"{'wider' if bits_of(target) > bits_of(source) else 'narrower'} {kinds[0]}"


def _ways_to_fill(outer: ScalarOperator, place: int, inner: ScalarOperator) -> list[Others]:
    rest = [*outer.operands[:place], *outer.operands[place + 1 :]]
    ways: list[Others] = ["loaded"]
    if any(each != "bool" for each in (*rest, *inner.operands[1:])):
        ways.append("constant")
    if not set(rest).isdisjoint(inner.operands):
        ways.append("repeated")
    if place == len(outer.operands) - 2 and outer.operands[-1] == inner.result:
        ways.append("twin")
    return ways


def _telling_types(pair: OperatorPair) -> tuple[str, ...]:
    """Rules that cancel casts, or that move an operator inside them, hold for some types and not for others."""
    if pair.inner.name != "cast":
        return ()
    if pair.outer.name == "cast":
        return pair.inner.operands[0], pair.inner.result
    return pair.inner.operands if pair.others == "twin" else ()


@cache
def _by_form() -> dict[tuple[object, ...], list[OperatorPair]]:
    """Those of one form differ only in their types."""
    usable = [
        each
        for each in SCALAR_OPERATORS
        if each.name not in _SELDOM_IN_RULES
        and {*each.operands, each.result}.isdisjoint(EMULATED)
        and _family(each) != "float to bool"  # TVM has none for Vulkan.
    ]
    families = {each: _family(each) for each in usable}
    found: dict[tuple[object, ...], list[OperatorPair]] = defaultdict(list)
    for outer, inner in product(usable, repeat=2):
        for place in (at for at, dtype in enumerate(outer.operands) if dtype == inner.result):
            for others in _ways_to_fill(outer, place, inner):
                pair = OperatorPair(outer, place, inner, others)
                found[families[outer], place, families[inner], others, _telling_types(pair)].append(pair)
    return dict(found)


def random_pair(choose: Chooser) -> OperatorPair:
    """Of a form that has come least often."""
    pairs = _by_form()[choose.in_turn("pair", _by_form())]
    types = ((each.inner.operands[-1], each.inner.result, each.outer.result) for each in pairs)
    weights = [math.prod(_WEIGHTS.get(one, 1) for one in set(each)) for each in types]
    return choose.choices(pairs, weights)[0]
