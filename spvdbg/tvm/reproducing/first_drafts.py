"""From a call that a test made to drafts that can be written out: its function, and a few values for each tensor."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.stages.host.program import typed
from spvdbg.stages.saved import Stages, Tensor
from spvdbg.tvm.ir.history import Version, module_of
from spvdbg.tvm.reproducing.draft import MOST_ELEMENTS, Input, ScriptDraft, some_of

_MOST_REAL_INPUTS = 512
_MOST_LINES = 600


def first_drafts(version: Version, stages: Stages, buffers: Mapping[str, Buffer]) -> Iterator[ScriptDraft]:
    """First with outputs of zeros. Then with what they held, and for a small call with every value as it was."""
    arguments = [each for each in stages.arguments if isinstance(each, Tensor | int | float)]
    elements = sum(math.prod(each.shape) for each in arguments if isinstance(each, Tensor))
    if len(arguments) < len(stages.arguments) or elements > MOST_ELEMENTS:
        return
    functions = dict(version.functions)
    functions[stages.entry] = functions[stages.entry].without_attr("target").with_attr("global_symbol", stages.entry)
    draft = ScriptDraft.of(module_of(functions, stages.entry), stages.entry)
    if draft.text.count("\n") > _MOST_LINES:
        return

    def as_input(at: int, argument: Tensor | float, is_faithful: bool) -> Input | float:
        if not isinstance(argument, Tensor):
            return argument
        values = typed(argument.dtype, argument.shape).within(buffers[argument.buffer].contents()).ravel()
        if argument in stages.results and not (stages.is_graph or is_faithful):
            values = np.zeros_like(values[:1])
        is_whole = is_faithful and elements <= _MOST_REAL_INPUTS
        return Input(argument.dtype, argument.shape, values if is_whole else some_of(values, at))

    for is_faithful in False, True:
        inputs = (as_input(at, each, is_faithful) for at, each in enumerate(arguments))
        yield replace(draft, inputs={**draft.inputs, **dict(zip(draft.parameters, inputs, strict=True))})
