"""Follows a NaN or an infinity in a result back to the instruction that made it, through any number of launches."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.devices.device import Device
from spvdbg.spirv.analysis.pointers import accessed
from spvdbg.spirv.module import Module
from spvdbg.trace.element import Element
from spvdbg.trace.origin import last_write, walk_back
from spvdbg.trace.page import spelled
from spvdbg.trace.result import Step
from spvdbg.trace.walk import TracedEvent, Walk

_MOVES = ("OpLoad", "OpStore", "OpPhi", "OpSelect", "OpCopy", "OpComposite", "OpVector", "OpFunctionCall", "OpAtomic")
_LOADS = ("OpLoad", "OpImageRead", "OpImageFetch")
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
        if (source := next(filter(None, (_loaded(each, test) for each in holding)), None)) is None:
            return None
        element, before = source, written.launch
    return None


def making_steps(walk: Walk, test: Callable[[Array], Array]) -> Iterator[Step]:
    """In order, those whose result passes the test though none of their operands does."""
    for each in sorted((each for each in walk.events if _holds(each, test)), key=lambda each: each.at):
        if _makes(each, test):
            yield each.page.step(each.at)
    if _is_made_by_storing(store := next(iter(walk.events)), test):
        yield _as_stored(store)


def overflowing_dtype(module: Module, step: Step) -> str:
    """The type that is too small for the value which a step makes."""
    is_stored = module.instructions[step.position].opcode == "OpImageWrite"
    return "float16" if is_stored else module.type_of(step.id or 0).scalar.dtype


def _is_made_by_storing(store: TracedEvent, test: Callable[[Array], Array]) -> bool:
    """An image of halves overflows as it is written."""
    page, at = store
    pointer = accessed(page.module, page.module.instructions[position := page.site(at).position])
    texels = page.launch.image_views.get(pointer.root) if pointer else None
    if not (texels and texels.format.dtype == "float16") or (given := page.read(position, "operand", at)) is None:
        return False
    with np.errstate(over="ignore"):
        return bool((test(given.astype(np.float16)) & ~test(given))[: texels.format.elements].any())


def _as_stored(store: TracedEvent) -> Step:
    step = store.page.step(store.at)
    given = store.page.read(step.position, "operand", store.at)
    assert given is not None
    with np.errstate(over="ignore"):
        operands = {f"%{store.page.module.instructions[step.position].id_at(2)}": step.value or ""}
        return replace(step, operands=operands, value=spelled(given.astype(np.float16)))


def _loaded(event: TracedEvent, test: Callable[[Array], Array]) -> Element | None:
    """The element of a buffer that an event takes such a value from. Of a texel, it is the channel that has one."""
    page, at = event
    position = page.site(at).position
    instruction = page.module.instructions[position]
    if instruction.opcode not in _LOADS or not accessed(page.module, instruction):
        return None
    if (first := page.element(position, at)) is None or instruction.opcode == "OpLoad":
        return first
    held = page.case.buffers[first.buffer].contents().reshape(-1)[first.flat :]
    channels = held[: page.bytes_accessed(position) // held.itemsize]
    return first._replace(flat=first.flat + int(test(channels).argmax())) if channels.size else None


def _is(values: Array | None, test: Callable[[Array], Array]) -> bool:
    return values is not None and values.dtype.kind == "f" and bool(test(values).any())


def _holds(event: TracedEvent, test: Callable[[Array], Array]) -> bool:
    page, at = event
    return page.site(at).kind == "value" and _is(page.read(page.site(at).position, "value", at), test)


def _makes(event: TracedEvent, test: Callable[[Array], Array]) -> bool:
    page, at = event
    instruction = page.module.instructions[page.site(at).position]
    if instruction.opcode.startswith((*_MOVES, "OpImage")) and instruction.opcode != "OpVectorTimesScalar":
        return False
    return not any(_is(page.value_of(each, at), test) for each in instruction.arguments)
