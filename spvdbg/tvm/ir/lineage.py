"""Follows a Relax function's bindings from one version to the next, though passes rename, split and fuse them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from spvdbg.tvm.ir.convert import kind_of

_ALIAS = ""
"""The operator of a binding that only gives a value another name."""


class GraphBinding(NamedTuple):
    key: Hashable
    """Its variable's address. Within a fused function, which many calls may share, that of the call too."""
    variable: Any
    """TVM's, or None within a fused function."""
    operator: str
    operands: tuple[Hashable, ...]
    """The keys of the variables that it reads."""


class Ancestry(NamedTuple):
    value: Hashable
    """The same in every version, for bindings that are meant to hold the same."""
    layer: str


class GraphOutline(NamedTuple):
    """One version of a function. It holds no weights."""

    parameters: Sequence[Any]
    bindings: Sequence[GraphBinding]
    ancestries: Mapping[Hashable, Ancestry]
    """By each binding's key."""

    def layer_of(self, variable: Any) -> str:
        known = self.ancestries.get(variable.__chandle__())
        return known.layer if known else ""


def own_bindings(function: Any) -> Iterator[Any]:
    """TVM's, without those in the arms of a branch."""
    for block in function.body.blocks:
        yield from block.bindings


def bindings_in(function: Any, functions: Mapping[str, Any]) -> list[GraphBinding]:
    """With those of the fused functions that it calls, each before its call."""
    found = []
    for binding in own_bindings(function):
        key, value = binding.var.__chandle__(), binding.value
        operator, operands = _operator(value), _variables_in(value)
        callee = functions.get(operator)
        if callee is not None and kind_of(callee) == "Function" and (callee.attrs or {}).get("Primitive"):
            *inner, result = _inlined(callee, value.args, key)
            found += inner
            operator, operands = result.operator, result.operands
        found.append(GraphBinding(key, binding.var, operator, operands))
    return found


def first_outline(function: Any, bindings: Sequence[GraphBinding], layers: Mapping[Hashable, str]) -> GraphOutline:
    """`layers` may leave bindings out."""
    layers = _spread(bindings, layers)
    ancestries = {each.key: Ancestry(each.key, layers.get(each.key, "")) for each in bindings}
    return GraphOutline(list(function.params), bindings, ancestries)


def next_outline(before: GraphOutline, function: Any, functions: Mapping[str, Any]) -> GraphOutline:
    """Of what a pass has made of the function."""
    bindings = bindings_in(function, functions)
    renamed = {}
    if len(before.parameters) == len(function.params):
        pairs = zip(function.params, before.parameters, strict=True)
        renamed = {new.__chandle__(): old.__chandle__() for new, old in pairs}
    known = {new: before.ancestries[old] for new, old in _matched(before.bindings, bindings, renamed).items()}
    layers = _spread(bindings, {key: each.layer for key, each in known.items() if each.layer})
    ancestries = {
        each.key: Ancestry(known[each.key].value if each.key in known else each.key, layers.get(each.key, ""))
        for each in bindings
    }
    return GraphOutline(list(function.params), bindings, ancestries)


def _matched(
    old: Sequence[GraphBinding], new: Sequence[GraphBinding], parameters: Mapping[Hashable, Hashable]
) -> dict[Hashable, Hashable]:
    """For new bindings, the old: the one of the same variable, or else of the same operator and operands."""
    remaining = {each.key for each in new}
    matches = {each.key: each.key for each in old if each.key in remaining}
    readers = defaultdict(list)
    for each in old:
        for operand in each.operands:
            readers[each.operator, operand].append(each.key)
    taken, stands_for = set(matches), dict(parameters)
    for each in (one for one in new if one.key not in matches):
        operands = [stands_for.get(operand, operand) for operand in each.operands]
        alike = Counter(key for operand in operands for key in readers[each.operator, operand] if key not in taken)
        if alike:
            matches[each.key] = stands_for[each.key] = alike.most_common(1)[0][0]
            taken.add(matches[each.key])
        elif operands:  # Most of what a pass adds is a cast or another layout of its first operand.
            stands_for[each.key] = operands[0]
            if each.operator == _ALIAS and each.operands[0] in matches:
                matches[each.key] = matches[each.operands[0]]
    return matches


def _spread(bindings: Sequence[GraphBinding], known: Mapping[Hashable, str]) -> dict[Hashable, str]:
    """A binding with no layer prepares an operand of its first reader. Failing that, it goes with what it reads."""
    layers = dict(known)
    for each in reversed(bindings):
        if each.key in layers:
            layers.update((operand, layers[each.key]) for operand in each.operands if operand not in known)
    for each in bindings:
        if each.key not in layers and (read := [layers[operand] for operand in each.operands if operand in layers]):
            layers[each.key] = read[0]
    return layers


def _inlined(function: Any, arguments: Sequence[Any], call: Hashable) -> Iterator[GraphBinding]:
    """The last stands for its result."""
    keys = {each.__chandle__(): _variables_in(given) for each, given in zip(function.params, arguments, strict=True)}

    def read_by(value: Any) -> tuple[Hashable, ...]:
        return tuple(key for each in _variables_in(value) for key in keys.get(each, [(call, each)]))

    for binding in own_bindings(function):
        yield GraphBinding((call, binding.var.__chandle__()), None, _operator(binding.value), read_by(binding.value))
    yield GraphBinding(call, None, _ALIAS, read_by(function.body.body))


def _operator(value: Any) -> str:
    """For `call_tir`, the function that it calls."""
    kind = kind_of(value)
    if kind == "Call":
        callee = next((each for each in (value.op, *value.args) if kind_of(each) == "GlobalVar"), None)
        return str(getattr(value.op, "name", "a packed function") if callee is None else callee.name_hint)
    if kind == "TupleGetItem":
        return f"[{int(value.index)}]"
    return _ALIAS if kind == "Var" else kind


def _variables_in(value: Any) -> tuple[Hashable, ...]:
    kind = kind_of(value)
    if kind == "Var":
        return (value.__chandle__(),)
    if kind == "TupleGetItem":
        return _variables_in(value.tuple_value)
    parts = value.args if kind == "Call" else value.fields if kind == "Tuple" else ()
    return tuple(key for each in parts for key in _variables_in(each))
