"""The layer of each binding, in each version of a Relax function."""

import re
from collections.abc import Hashable
from typing import Any

from spvdbg.tvm.ir.history import History
from spvdbg.tvm.ir.importers import imported_as
from spvdbg.tvm.ir.lineage import GraphOutline, bindings_in, first_outline, next_outline

IN_A_LAYER = re.compile(r"(?:.*[._])?([A-Za-z]+[._]\d+)[._][A-Za-z]")  # model.layers.3.mlp.weight, or blocks_3_bias


class Layers:
    """An imported model has its owner's names. Any other goes by its weights'."""

    def __init__(self, history: History, entry: str) -> None:
        self._entry, self._versions = entry, history.graph_versions(entry)
        self._import = imported_as(self._versions[0].functions[entry])
        self._outlines: list[GraphOutline] = []

    @property
    def are_imported(self) -> bool:
        return self._import is not None

    def outline(self, index: int) -> GraphOutline:
        """Of that version, which is also that stage."""
        for version in self._versions[len(self._outlines) : index + 1]:
            function, before = version.functions[self._entry], self._outlines[-1] if self._outlines else self._import
            self._outlines.append(
                next_outline(before, function, version.functions) if before else _by_weights(function)
            )
        return self._outlines[index]


def layer_of_weight(weight: str) -> str:
    return found[1] if (found := IN_A_LAYER.match(weight)) else re.sub(r"[._](weight|bias)\d*$", "", weight)


def weights_of(function: Any) -> dict[Hashable, str]:
    """The names of its parameters that are weights, by their keys."""
    # Without this attribute, nothing tells a weight from an input but a name such as layers_3_bias.
    inputs = (function.attrs or {}).get("num_input")
    return {
        each.__chandle__(): str(each.name)
        for at, each in enumerate(function.params)
        if (IN_A_LAYER.match(str(each.name)) if inputs is None else at >= inputs)
    }


def _by_weights(function: Any) -> GraphOutline:
    """Each binding lies in the layer whose weight was last read."""
    bindings, weights, layer = bindings_in(function, {}), weights_of(function), ""
    layers: dict[Hashable, str] = {}
    for each in bindings:
        read = [weights[operand] for operand in each.operands if operand in weights]
        if read and each.operator.startswith("["):  # It takes one weight out of a tuple of them.
            weights[each.key] = str(each.variable.name)
            continue
        if layer := layer_of_weight(read[0]) if read else layer:
            layers[each.key] = layer
    return first_outline(function, bindings, layers)
