"""Follows a NaN or an infinity in a result back to the instruction that made it, through any number of launches."""

from collections.abc import Callable, Iterator

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.devices.device import Device
from spvdbg.trace.element import Element
from spvdbg.trace.origin import last_write, walk_back
from spvdbg.trace.result import Step
from spvdbg.trace.walk import TracedEvent, Walk

_MOVES = ("OpLoad", "OpStore", "OpPhi", "OpSelect", "OpCopy", "OpComposite", "OpVector", "OpFunctionCall", "OpAtomic")
_MOST_LAUNCHES_BACK = 32


def first_non_finite(case: Case, device: Device, element: Element, is_nan: bool) -> tuple[int, Step] | None:
    """The launch, and the step in it. None if the value is an input or a constant, or the trace is cut short."""
    test: Callable[[Array], Array] = np.isnan if is_nan else np.isinf
    before = len(case.launches)
    for _ in range(_MOST_LAUNCHES_BACK):
        if not ((written := last_write(case, device, element, before)) and (walk := walk_back(written, device))):
            return None
        holding = sorted((each for each in walk.events if _holds(each, test)), key=lambda each: each.at)
        if made := next(making_steps(walk, test), None):
            return written.launch, made
        loads = (
            (page, at) for page, at in holding if page.module.instructions[page.site(at).position].opcode == "OpLoad"
        )
        if (
            source := next(filter(None, (page.element(page.site(at).position, at) for page, at in loads)), None)
        ) is None:
            return None
        element, before = source, written.launch
    return None


def making_steps(walk: Walk, test: Callable[[Array], Array]) -> Iterator[Step]:
    """In order, those whose result passes the test though none of their operands does."""
    for each in sorted((each for each in walk.events if _holds(each, test)), key=lambda each: each.at):
        if _makes(each, test):
            yield each.page.step(each.at)


def _is(values: Array | None, test: Callable[[Array], Array]) -> bool:
    return values is not None and values.dtype.kind == "f" and bool(test(values).any())


def _holds(event: TracedEvent, test: Callable[[Array], Array]) -> bool:
    page, at = event
    return page.site(at).kind == "value" and _is(page.read(page.site(at).position, "value", at), test)


def _makes(event: TracedEvent, test: Callable[[Array], Array]) -> bool:
    page, at = event
    instruction = page.module.instructions[page.site(at).position]
    if instruction.opcode.startswith(_MOVES) and instruction.opcode != "OpVectorTimesScalar":
        return False
    return not any(_is(page.value_of(each, at), test) for each in instruction.arguments)
