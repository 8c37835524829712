"""Keeps the names of an ONNX or PyTorch model's layers, which TVM's importers drop."""

import ast
import inspect
import operator
import re
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from spvdbg.tvm import registry
from spvdbg.tvm.ir.lineage import GraphOutline, bindings_in, first_outline, own_bindings

_FRAMES = 3  # from the hook up to the importer
_MODULES_OF_NODE = "pkg.torch.onnx.name_scopes"  # as torch.onnx.export(dynamo=True) writes them
_imports: deque[GraphOutline] = deque(maxlen=16)

Named = Iterator[tuple[Any, str]]
"""Relax expressions, each with its layer."""


def module_built(get: registry.Function, builder: Any) -> Any:
    """In place of `BlockBuilder.get`, with which an importer ends.

    To hook the importers themselves would mean importing them, and with them PyTorch.
    """
    module = get(builder)
    for frame, _ in islice(traceback.walk_stack(inspect.currentframe()), _FRAMES):
        package = str(frame.f_globals.get("__package__"))
        if package in _READERS:
            with suppress(*registry.UNKNOWN_LAYOUT):  # That costs only the names.
                _keep(module["main"], _READERS[package](frame.f_locals))
            break
    return module


def imported_as(function: Any) -> GraphOutline | None:
    """The import that a function comes from. Passes keep at least some of its variables."""
    variables = {each.__chandle__() for each in (*function.params, *(one.var for one in own_bindings(function)))}
    related: list[GraphOutline] = [
        outline
        for outline in _imports
        if not variables.isdisjoint([*outline.ancestries, *(each.__chandle__() for each in outline.parameters)])
    ]
    return related[-1] if related else None


def _keep(function: Any, named: Named) -> None:
    known: dict[int, str] = {}
    for expression, layer in named:
        if layer and hasattr(expression, "__chandle__"):
            known.setdefault(expression.__chandle__(), layer)  # A dropout, say, gives its input back.
    layers = {
        each.var.__chandle__(): layer
        for each in own_bindings(function)
        if (layer := known.get(each.value.__chandle__()) or known.get(each.var.__chandle__(), ""))
    }
    if layers:
        _imports.append(first_outline(function, bindings_in(function, {}), layers))


def _of_torch(variables: Mapping[str, Any]) -> Named:
    for node, expression in variables["self"].env.items():
        paths = [each[0] if isinstance(each, tuple) else "" for each in node.meta.get("nn_module_stack", {}).values()]
        operation = node.args[0] if node.target is operator.getitem else node
        yield expression, paths[-1] if paths and paths[-1] else operation.name


def _of_onnx(variables: Mapping[str, Any]) -> Named:
    graph, expressions = variables["graph"], variables["self"]._nodes
    layers = [_scope_of(node) for node in graph.node]
    if any(layers):
        layers = [layer or node.name.strip("/") for layer, node in zip(layers, graph.node, strict=True)]
    else:  # Older exporters only number the nodes.
        weights = {each.name for each in graph.initializer if re.search(r"\.[A-Za-z]", each.name)}
        layers = [next((one.rpartition(".")[0] for one in node.input if one in weights), "") for node in graph.node]
        layers = layers if any(layers) else [node.name or node.output[0] for node in graph.node]
    for node, layer in zip(graph.node, layers, strict=True):
        yield from ((expressions.get(each), layer) for each in node.output)


def _scope_of(node: Any) -> str:
    """`/layer2/layer2.1/conv1/Conv` lies in `layer2.1.conv1`."""
    for each in getattr(node, "metadata_props", ()):
        if each.key == _MODULES_OF_NODE:
            with suppress(ValueError, SyntaxError):
                return "".join(ast.literal_eval(each.value)[-2:-1])
    scopes = node.name.strip("/").split("/")[:-1]
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    return ".".join(outer for outer, inner in pairs if not inner.startswith(f"{outer}."))


_READERS = {"tvm.relax.frontend.onnx": _of_onnx, "tvm.relax.frontend.torch": _of_torch}
