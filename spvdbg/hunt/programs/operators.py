"""Relax's operators. To add one, add a row to OPERATORS. A row's function gives its code, and its values by NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from spvdbg.hunt.programs import indexing, layers, movements, scalars, windows
from spvdbg.hunt.programs.scalars import Meaning, moderate
from spvdbg.hunt.programs.sites import OperatorSite
from spvdbg.hunt.programs.terms import TrialTerm
from spvdbg.hunt.programs.values import BOOL, EMULATED, FLOATS, INTEGERS, NUMBERS, SHORT_FLOATS, SIGNED, Number

_ANY = (*NUMBERS, *BOOL)
_WITH_SIGN = (*SIGNED, *FLOATS)
_RANKS = (1, 2, 3, 4)
_SORTED = ("int32", "float32")
_PRODUCTS = (*SHORT_FLOATS, "int8", "int32")


class GraphOperator(NamedTuple):
    name: str
    make: Callable[[OperatorSite], TrialTerm]
    dtypes: Sequence[str] = _ANY
    ranks: Sequence[int] = _RANKS
    may_be_dynamic: bool = True
    """Its code has no size of its operand's in it."""


def _each_element(code: str, meaning: Meaning, site: OperatorSite, count: int, result: str = "") -> TrialTerm:
    operands = [site.x, *(site.beside() for _ in range(count - 1))]
    if site.choose.chance(0.25) and len(operands[-1].shape) == site.rank:
        operands.reverse()
    with np.errstate(all="ignore"):
        values = np.frompyfunc(meaning, count, 1)(*(each.exact.astype(object) for each in operands))
    return site.term(code, values, *operands, dtype=result)


def _unary(path: str, dtypes: Sequence[str], meaning: Meaning, options: str = "", result: str = "") -> GraphOperator:
    make = partial(_each_element, f"R.{path}({{0}}{options})", meaning, count=1, result=result)
    return GraphOperator(path.removeprefix("nn."), make, dtypes)


def _binary(name: str, dtypes: Sequence[str], meaning: Meaning, result: str = "") -> GraphOperator:
    return GraphOperator(
        name, partial(_each_element, f"R.{name}({{0}}, {{1}})", meaning, count=2, result=result), dtypes
    )


def _of_integers(name: str, meaning: Meaning) -> GraphOperator:
    """The meaning takes the type first."""
    return GraphOperator(name, lambda site: _binary(name, (), partial(meaning, site.x.dtype)).make(site), INTEGERS)


def _astype(site: OperatorSite) -> TrialTerm:
    targets = SHORT_FLOATS if site.x.dtype in EMULATED else [each for each in _ANY if each != site.x.dtype]
    target = site.choose.rarest(f"astype from {site.x.dtype}", targets)
    return _each_element(f'R.astype({{0}}, "{target}")', partial(scalars.converted, target), site, 1, target)


def _where(site: OperatorSite) -> TrialTerm:
    condition, other = site.new(site.x.shape, "bool"), site.beside()
    values = np.where(condition.values, site.x.exact, other.exact)
    return site.term("R.where({0}, {1}, {2})", values, condition, site.x, other)


def _twice(site: OperatorSite) -> TrialTerm:
    """One operator twice, on the same operands or with them exchanged."""
    name, x, y = site.choose.choice(("add", "subtract", "multiply")), site.x, site.new(site.x.shape)
    orders = (x, y), site.choose.choice([(x, y), (y, x)])
    function = getattr(np, name)
    first, second = (
        site.term(f"R.{name}({{0}}, {{1}})", function(a.exact, b.exact), a, b, name=name) for a, b in orders
    )
    return site.term("R.add({0}, {1})", first.exact + second.exact, first, second, name="add")


def _gated(site: OperatorSite) -> TrialTerm:
    """A view of one result has to outlive the making of another."""
    gate = site.term("R.maximum({0}, {1})", *_with_new(site, np.maximum), name="maximum")
    name = site.choose.choice(("match_cast", "reshape"))
    code = "builder.match_cast({0}, {0}.ty)" if name == "match_cast" else "R.reshape({0}, {0}.ty.shape)"
    view = site.term(code, gate.exact, gate, name=name)
    other = site.term("R.minimum({0}, {1})", *_with_new(site, np.minimum), name="minimum")
    return site.term("R.subtract({0}, {1})", view.exact - other.exact, view, other, name="subtract")


def _with_new(site: OperatorSite, function: Meaning) -> tuple[Number, TrialTerm, TrialTerm]:
    y = site.new(site.x.shape)
    return function(site.x.exact, y.exact), site.x, y


def _add_constants(site: OperatorSite) -> TrialTerm:
    a, b = site.constant(site.x.shape[-1:]), site.constant(())
    product = site.term("R.multiply({0}, {1})", a.exact * b.exact, a, b, name="multiply")
    return site.term("R.add({0}, {1})", site.x.exact + product.exact, site.x, product, name="add")


def _gelu(x: float) -> float:
    return x * (1 + math.erf(x / math.sqrt(2))) / 2


def _gelu_tanh(x: float) -> float:
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _sign(x: Number) -> int:
    return int(x > 0) - int(x < 0)


def _selu(x: float) -> float:
    return 1.0507009873554805 * (x if x > 0 else 1.6732632423543772 * math.expm1(x))


def _prelu(site: OperatorSite) -> TrialTerm:
    slopes, x = site.new(site.x.shape[-1:]), site.x.exact
    site.check_sum(np.abs(x * slopes.exact))  # Both branches may be worked out.
    return site.term(f"R.nn.prelu({{0}}, {{1}}, {site.rank - 1})", np.where(x > 0, x, x * slopes.exact), site.x, slopes)


def _quantised(site: OperatorSite) -> TrialTerm:
    scale, zero = site.choose.choice((0.25, 0.5, 2.0)), site.choose.randint(-9, 9)
    arguments = f'{{0}}, relax.const({scale}, "float32"), relax.const({zero}, "int8")'
    if site.operator == "dequantize":
        return site.term(f"R.dequantize({arguments})", (site.x.exact - zero) * scale, dtype="float32")
    site.check_sum(np.abs(site.x.exact / scale))
    values = np.clip(np.round(site.x.exact / scale) + zero, -128, 127)
    return site.term(f"R.quantize({arguments})", values, dtype="int8")


def _plus_range(site: OperatorSite) -> TrialTerm:
    start, step = site.choose.randint(-5, 5), site.choose.randint(1, 3)
    end = start + step * site.x.shape[-1]
    counted = np.arange(start, end, step).astype(object)
    site.check_sum(np.abs(counted))
    code = f'R.add({{0}}, R.arange({start}, {end}, {step}, "{site.x.dtype}"))'
    return site.term(code, site.x.exact + counted)


def _fixed(
    name: str, make: Callable[[OperatorSite], TrialTerm], dtypes: Sequence[str] = _ANY, ranks: Sequence[int] = _RANKS
) -> GraphOperator:
    return GraphOperator(name, make, dtypes, ranks, may_be_dynamic=False)


OPERATORS = (
    _binary("add", (*NUMBERS, "bfloat16"), operator.add),
    _binary("subtract", NUMBERS, operator.sub),
    _binary("multiply", (*NUMBERS, "bfloat16"), operator.mul),
    _binary("divide", FLOATS, operator.truediv),
    _binary("floor_divide", NUMBERS, operator.floordiv),
    _of_integers("floor_mod", scalars.floored_remainder),
    _of_integers("mod", scalars.truncated_remainder),
    _binary("power", SHORT_FLOATS, moderate(scalars.power)),
    _binary("atan2", SHORT_FLOATS, moderate(scalars.angle)),
    _binary("log_add_exp", SHORT_FLOATS, moderate(lambda a, b: math.log(math.exp(a) + math.exp(b)))),
    _binary("maximum", NUMBERS, max),
    _binary("minimum", NUMBERS, min),
    _binary("less", NUMBERS, operator.lt, "bool"),
    _binary("less_equal", NUMBERS, operator.le, "bool"),
    _binary("greater", NUMBERS, operator.gt, "bool"),
    _binary("greater_equal", NUMBERS, operator.ge, "bool"),
    _binary("equal", NUMBERS, operator.eq, "bool"),
    _binary("not_equal", NUMBERS, operator.ne, "bool"),
    _binary("logical_and", BOOL, operator.and_),
    _binary("logical_or", BOOL, operator.or_),
    _binary("logical_xor", BOOL, operator.xor),
    _binary("bitwise_and", INTEGERS, operator.and_),
    _binary("bitwise_or", INTEGERS, operator.or_),
    _binary("bitwise_xor", INTEGERS, operator.xor),
    _of_integers("left_shift", partial(scalars.shifted, operator.lshift)),
    _of_integers("right_shift", partial(scalars.shifted, operator.rshift)),
    _unary("logical_not", BOOL, operator.not_),
    _unary("bitwise_not", INTEGERS, operator.invert),
    _unary("abs", _WITH_SIGN, abs),
    _unary("negative", _WITH_SIGN, operator.neg),
    _unary("sign", _WITH_SIGN, _sign),
    _unary("square", NUMBERS, lambda x: x * x),
    _unary("clip", _WITH_SIGN, lambda x: min(max(x, -1), 3), ", -1, 3"),
    _unary("floor", FLOATS, math.floor),
    _unary("ceil", FLOATS, math.ceil),
    _unary("trunc", FLOATS, math.trunc),
    _unary("round", FLOATS, round),
    _unary("sqrt", FLOATS, math.sqrt),
    _unary("rsqrt", FLOATS, lambda x: 1 / math.sqrt(x)),
    *(_unary(name, SHORT_FLOATS, getattr(math, name)) for name in ("exp", "log", "erf", "asin", "acos", "atan")),
    *(_unary(name, SHORT_FLOATS, moderate(getattr(math, name))) for name in ("sin", "cos", "tan", "sinh", "cosh")),
    *(_unary(name, SHORT_FLOATS, moderate(getattr(math, name))) for name in ("tanh", "asinh", "acosh", "atanh")),
    _unary("sigmoid", SHORT_FLOATS, moderate(scalars.sigmoid)),
    _unary("nn.relu", _WITH_SIGN, lambda x: max(x, 0)),
    _unary("nn.leakyrelu", FLOATS, lambda x: max(x, x / 4), ", 0.25"),
    _unary("nn.silu", SHORT_FLOATS, moderate(lambda x: x * scalars.sigmoid(x))),
    _unary("nn.gelu", SHORT_FLOATS, moderate(_gelu)),
    _unary("nn.gelu_tanh", SHORT_FLOATS, moderate(_gelu_tanh)),
    _unary("nn.softplus", SHORT_FLOATS, moderate(lambda x: math.log1p(math.exp(x)))),
    _unary("nn.selu", SHORT_FLOATS, moderate(_selu)),
    _fixed("prelu", _prelu, FLOATS),
    GraphOperator("quantize", _quantised, ("float32",)),
    GraphOperator("dequantize", _quantised, ("int8", "int16")),
    _fixed("arange", _plus_range, _WITH_SIGN),
    GraphOperator("astype", _astype, (*_ANY, *EMULATED)),
    GraphOperator("where", _where),
    GraphOperator("gated", _gated, NUMBERS),
    GraphOperator("twice", _twice, NUMBERS),
    GraphOperator("add_constants", _add_constants, NUMBERS, may_be_dynamic=False),
    GraphOperator("sum", layers.total, NUMBERS),
    GraphOperator("prod", layers.product, NUMBERS),
    *(GraphOperator(name, layers.extreme, NUMBERS) for name in ("max", "min")),
    *(GraphOperator(name, layers.place_of_extreme, NUMBERS) for name in ("argmax", "argmin")),
    *(GraphOperator(name, layers.statistic, FLOATS) for name in ("mean", "variance", "std")),
    GraphOperator("cumsum", layers.running_total, ("int32", "int64", *SHORT_FLOATS)),
    GraphOperator("cumprod", layers.running_product, ("int32", "float32")),
    *(GraphOperator(name, layers.softmax, SHORT_FLOATS) for name in ("softmax", "log_softmax")),
    *(GraphOperator(name, layers.normalised, SHORT_FLOATS, (2, 3, 4)) for name in ("layer_norm", "rms_norm")),
    GraphOperator("batch_norm", layers.batch_norm, SHORT_FLOATS, (2, 3, 4)),
    GraphOperator("matmul", layers.matmul, _PRODUCTS),
    GraphOperator("weights", layers.as_weights, _PRODUCTS, (2, 3)),
    GraphOperator("linear", layers.linear, _PRODUCTS, (2, 3)),
    GraphOperator("parallel_matmuls", layers.parallel_matmuls, SHORT_FLOATS, (2, 3), may_be_dynamic=False),
    GraphOperator("permute_dims", movements.permute_dims, ranks=(2, 3, 4)),
    GraphOperator("expand_dims", movements.expand_dims, ranks=(1, 2, 3)),
    GraphOperator("flatten", movements.flatten),
    GraphOperator("flip", movements.flip),
    GraphOperator("tile", movements.tile),
    GraphOperator("repeat", movements.repeat),
    GraphOperator("concat", movements.concat),
    GraphOperator("stack", movements.stack, ranks=(1, 2, 3)),
    GraphOperator("take", indexing.take),
    GraphOperator("match_cast", movements.match_cast),
    GraphOperator("pad", movements.pad, NUMBERS),
    *(GraphOperator(name, movements.triangle, NUMBERS, (2, 3, 4)) for name in ("tril", "triu")),
    _fixed("reshape", movements.reshape),
    _fixed("broadcast_to", movements.broadcast_to, ranks=(1, 2, 3)),
    _fixed("strided_slice", movements.strided_slice),
    _fixed("split", movements.split),
    _fixed("gather_elements", indexing.gather_elements),
    _fixed("concat_of_transposes", movements.concat_of_transposes, ranks=(2, 3)),
    _fixed("layout_transform", movements.layout_transform, ranks=(2,)),
    _fixed("squeeze", movements.squeeze, ranks=(2, 3, 4)),
    _fixed("slice_scatter", movements.slice_scatter),
    _fixed("gather_nd", indexing.gather_nd),
    _fixed("scatter_elements", indexing.scatter_elements, NUMBERS),
    _fixed("scatter_nd", indexing.scatter_nd, NUMBERS),
    GraphOperator("one_hot", indexing.one_hot, ("int32", "int64"), (1, 2, 3)),
    _fixed("bucketize", indexing.bucketize, _SORTED),
    *(_fixed(name, indexing.in_sorted_order, _SORTED, (1, 2, 3)) for name in ("sort", "argsort")),
    _fixed("topk", indexing.topk, _SORTED, (1, 2, 3)),
    *(_fixed(name, layers.group_norm, SHORT_FLOATS, (3, 4)) for name in ("group_norm", "instance_norm")),
    _fixed("einsum", layers.einsum, (*SHORT_FLOATS, "int32"), (1, 2, 3)),
    _fixed("attention", layers.attention, SHORT_FLOATS, (4,)),
    *(_fixed(f"conv{count}d", windows.convolution, (*SHORT_FLOATS, "int32"), (2 + count,)) for count in (1, 2)),
    *(_fixed(f"max_pool{count}d", windows.pooled, _WITH_SIGN, (2 + count,)) for count in (1, 2)),
    *(_fixed(f"avg_pool{count}d", windows.pooled, FLOATS, (2 + count,)) for count in (1, 2)),
    *(_fixed(f"adaptive_avg_pool{count}d", windows.adaptively_pooled, FLOATS, (2 + count,)) for count in (1, 2)),
    _fixed("conv2d_transpose", windows.transposed_convolution, SHORT_FLOATS, (4,)),
    _fixed("resize2d", windows.enlarged, FLOATS, (4,)),
    _fixed("linear resize2d", windows.interpolated, SHORT_FLOATS, (4,)),
)
