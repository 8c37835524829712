"""Runs two stages of a graph, and compares what each layer leaves."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.comparison.run import Call, Place
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import Intermediate, Source
from spvdbg.diagnose.examine.stages.statement import changed_among
from spvdbg.stages.nodes import Bind, CannotRun, RelaxFunction, Seq, TensorType, TupleExpr, Var, expect
from spvdbg.stages.saved import Stage
from spvdbg.stages.translate import translate
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.ir.layers import Layers, weights_of
from spvdbg.tvm.ir.lineage import GraphBinding, GraphOutline
from spvdbg.tvm.ir.places import PLANS_MEMORY
from spvdbg.tvm.testing.intermediates import is_jump, lost_numbers, relative_error, unit_of

_MOST_LAYERS = 30  # A larger model is shown by its blocks.
_BLOCK = re.compile(r".*?\.\d+(?=\.)|.*")  # encoder.layer.3, of encoder.layer.3.attention.self


class _Output(NamedTuple):
    """Of a layer, in the two stages."""

    layer: str
    before: Var
    after: Var


class _OutlinedStage(NamedTuple):
    outline: GraphOutline
    stage: Stage


class LayerComparison:
    """Its methods raise CannotRun."""

    def __init__(self, call: Call, history: History, reference: Reference) -> None:
        self._call, self._history, self._reference = call, history, reference
        self._entry = call.stages.entry
        self._layers = Layers(history, self._entry)
        self._passes = [each.name for each in history.graph_versions(self._entry)]

    def rounding_errors(self) -> tuple[Intermediate, ...]:
        """What the passes that lose precision on purpose do to each layer's output."""
        definition, *_, rounded = self._call.stages.stages
        index = max(at for at, name in enumerate(self._passes) if name == rounded.name)
        before, after = (
            _OutlinedStage(self._layers.outline(0), definition),
            _OutlinedStage(self._layers.outline(index), rounded),
        )
        outputs = self._outputs(before, after)
        if len(outputs) > _MOST_LAYERS:
            blocks = groupby(outputs, lambda each: _block_of(each.layer))
            outputs = [list(within)[-1]._replace(layer=block) for block, within in blocks]
        values = self._values(before, after, outputs)
        errors, lost = [relative_error(*each) for each in values], [lost_numbers(*each) for each in values]
        growths = [now - was for was, now in zip([0.0, *errors], errors, strict=False)]
        steepest = int(np.argmax(growths)) if any(errors) else None
        steepest = next((at for at, count in enumerate(lost) if count), steepest)
        return tuple(
            Intermediate(output.layer, error, grows_most=at == steepest, non_finite=lost[at])
            for at, (output, error) in enumerate(zip(outputs, errors, strict=True))
        )

    def place_of(self, source: Source) -> Place | None:
        """Where a pass first changes a value. The first binding that reads differently may be harmless."""
        assert source.index
        first = self._call.places[0]
        place = Place(first.launch, first.call, first.call_index)
        if PLANS_MEMORY in self._passes[: source.index + 1]:  # A later tensor may lie where an earlier one did.
            outline, name = self._layers.outline(source.index), source.statement.partition(" = ")[0]
            variables = (each.variable for each in outline.bindings if each.variable is not None)
            layers = {outline.layer_of(each) for each in variables if each.name == name}
            return replace(place, layer=layers.pop(), binding=name) if len(layers) == 1 else None
        before, after = (
            _OutlinedStage(self._layers.outline(at), self._history.graph_stage(self._entry, at))
            for at in (source.index - 1, source.index)
        )
        outputs, worst = self._outputs(before, after), 0.0
        for output, (got, right) in zip(outputs, self._values(before, after, outputs), strict=True):
            if is_jump(error := relative_error(got, right), worst, unit_of(right)) or lost_numbers(got, right):
                return replace(place, layer=output.layer)
            worst = max(worst, error)
        return None

    def narrowed(self, source: Source, place: Place) -> Source:
        """With a statement that lies in the place's layer."""
        assert source.index
        outlines = [self._layers.outline(at) for at in (source.index - 1, source.index)]
        old, new = (_names_in(each, place.layer) for each in outlines)
        return changed_among(source, old, new) if old and new and not place.binding else source

    def _outputs(self, before: _OutlinedStage, after: _OutlinedStage) -> list[_Output]:
        """The last tensor that both have, of each stretch of bindings in one layer."""
        earlier = {before.outline.ancestries[each.key].value: tensor for each, tensor in self._activations(before)}
        outputs: list[_Output] = []
        for binding, tensor in self._activations(after):
            value, layer = after.outline.ancestries[binding.key]
            if value in earlier:
                if outputs and outputs[-1].layer == layer:
                    outputs.pop()
                outputs.append(_Output(layer or earlier[value].name, earlier[value], tensor))
        return outputs

    def _activations(self, version: _OutlinedStage) -> Iterator[tuple[GraphBinding, Var]]:
        """The tensors that depend on an input, and not on weights alone."""
        bound = {each.variable for each in self._body(version.stage).items if isinstance(each, Bind)}
        weights = weights_of(self._history.graph_versions(self._entry)[0].functions[self._entry])
        pairs = zip(version.outline.parameters, self._layers.outline(0).parameters, strict=True)
        live = {own.__chandle__() for own, defined in pairs if defined.__chandle__() not in weights}
        for binding in version.outline.bindings:
            if not live.isdisjoint(binding.operands):
                live.add(binding.key)
                node = None if binding.variable is None else self._history.convert(binding.variable)
                if isinstance(node, Var) and node in bound and isinstance(node.relax_type, TensorType):
                    yield binding, node

    def _body(self, stage: Stage) -> Seq:
        return expect(expect(stage.functions[self._entry], RelaxFunction).body, Seq)

    def _values(
        self, before: _OutlinedStage, after: _OutlinedStage, outputs: Sequence[_Output]
    ) -> list[tuple[Array, Array]]:
        """For each, what the later stage gives and what the earlier does."""
        got = self._run(after.stage, [each.after for each in outputs])
        right = self._run(before.stage, [each.before for each in outputs])
        return [_comparable(*pair) for pair in zip(got, right, strict=True)]

    def _run(self, stage: Stage, tensors: Sequence[Var]) -> list[Array]:
        """With the function made to return those."""
        body = Seq((*self._body(stage).items[:-1], TupleExpr(tuple(tensors))))
        function = replace(expect(stage.functions[self._entry], RelaxFunction), body=body)
        stage = replace(stage, functions={**stage.functions, self._entry: function})
        program = translate(self._call.stages, stage, self._call.case.buffers)
        names = [each.buffer for each in program.results[: len(tensors)]]
        outcome = self._reference.run(program.case, checks=False, kept=names)
        if not outcome.ok:
            raise CannotRun(f"it to the end: {outcome.message}")
        return [outcome.buffers[each] for each in names]


def _names_in(outline: GraphOutline, layer: str) -> set[str]:
    """Of its variables. There are none if another has one of the names, since TVM then prints it with a suffix."""
    variables = [each.variable for each in outline.bindings if each.variable is not None]
    counts = Counter(str(each.name) for each in variables)
    names = {str(each.name) for each in variables if outline.layer_of(each) == layer}
    return names if all(counts[each] == 1 for each in names) else set()


def _block_of(layer: str) -> str:
    found = _BLOCK.match(layer)
    return found[0] if found else layer


def _comparable(got: Array, right: Array) -> tuple[Array, Array]:
    """A pass may give a tensor another layout, and then only which values it has can be compared."""
    if got.shape == right.shape:
        return got, right
    if math.prod(got.shape) != math.prod(right.shape):
        raise CannotRun("stages whose tensors can't be paired")
    return np.sort(got, axis=None), np.sort(right, axis=None)
