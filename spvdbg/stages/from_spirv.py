"""Leads an instruction of TVM's SPIR-V back to its statement, in the kernel that the generator was given.

TVM writes no lines. But it goes through the statements in order, and makes one OpStore of each store. So where the two
lists of stores agree, name for name, they can be paired. Where they don't, nothing is said.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from spvdbg.errors import MalformedModule, SpvdbgError
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.pointers import root_of
from spvdbg.spirv.analysis.slicer import Slicer, Via
from spvdbg.spirv.module import Module
from spvdbg.stages.kernels.statements import Statement
from spvdbg.stages.nodes import (
    Bind,
    BufferStore,
    DeclBuffer,
    For,
    If,
    PrimCall,
    PrimFunc,
    ReduceScope,
    Seq,
    TvmNode,
    While,
    is_call,
    unwrapped,
)
from spvdbg.stages.saved import decode

_MOST_INSTRUCTIONS = 50


class TirStatement(NamedTuple):
    text: str
    """The store, after the conditions that it is under."""
    line: str | None
    """As `file.py:12`, if it was written by hand and TVM has kept that."""


def statements_at(kernel: TvmNode | None, shader: Module, positions: Iterable[int]) -> tuple[TirStatement, ...]:
    """Those that these instructions compute a part of, or a condition for. Each once, in the order given."""
    stores = [position for position, _ in shader.find("OpStore")]
    try:
        if not (isinstance(kernel, PrimFunc) and (statements := _paired(kernel, shader, stores))):
            return ()
        slicer, found = Slicer(shader), []
        for position in islice(positions, _MOST_INSTRUCTIONS):
            following = bisect_left(stores, position)
            if (
                position > shader.body_start
                and following < len(stores)
                and _serves(slicer, position, stores[following])
            ):
                found.append(statements[following])
    except MalformedModule:
        return ()
    return tuple(dict.fromkeys(TirStatement(str(each), each.store.line) for each in found))


def generated_from(stages: bytes, entry: str) -> TvmNode | None:
    """A kernel as the last of a case's stages has it."""
    try:
        return decode(stages).stages[-1].functions.get(entry)
    except SpvdbgError:
        return None  # the search of the stages says that they are damaged


def _paired(kernel: PrimFunc, shader: Module, stores: list[int]) -> list[Statement]:
    """A statement for each OpStore, or none at all."""
    bound: dict[TvmNode, TvmNode] = {each.variable: each.value for each in kernel.all_of(Bind)}
    shown = {name: value for name, value in bound.items() if not is_call(value, "buffer_data")}
    statements = [Statement(*each, shown, ()) for each in islice(_stores(kernel.body, ()), len(stores) + 1)]
    declared = bound | {each.buffer: each.data for each in kernel.all_of(DeclBuffer)}
    ours = [_memory_name(each.store.buffer, declared) for each in statements]
    theirs = [shader.names.get(root_of(shader, shader.instructions[each].id_at(0))) for each in stores]
    return statements if ours == theirs else []


def _stores(node: TvmNode, guards: tuple[TvmNode, ...]) -> Iterator[tuple[BufferStore, tuple[TvmNode, ...]]]:
    """In the program's order, each with the conditions around it."""
    match node:
        case BufferStore():
            yield node, guards
        case Seq():
            for item in (each for each in node.items if each.all_of(BufferStore)):
                yield from _stores(item, guards)
        case If():
            yield from _stores(node.then, (*guards, node.condition))
            if node.otherwise:
                yield from _stores(node.otherwise, (*guards, PrimCall("not", (node.condition,), "bool")))
        case For() | While() | ReduceScope():
            yield from _stores(node.body, guards)


def _memory_name(buffer: TvmNode, declared: dict[TvmNode, TvmNode]) -> str:
    """Of the parameter or the allocation that a buffer is a view of."""
    for _ in declared:
        if buffer not in declared:
            break
        buffer = unwrapped(declared[buffer], "buffer_data")
    return buffer.label


def _serves(slicer: Slicer, position: int, store: int) -> bool:
    """Whether an instruction goes into a store's value or address, or decides an `if` around it. A loop's doesn't."""
    shader, flow = slicer.module, flow_of(slicer.module)
    function, block = flow.locate(store)
    loops = {each.label for each in function.blocks.values() if each.is_loop_header}

    def is_on_the_way(at: int) -> bool:
        is_counter = shader.instructions[at].opcode == "OpPhi" and flow.locate(at)[1].label in loops
        return position <= at <= store and not is_counter

    sinks = [store, *(each.end for each in function.headers_around(block.label) if not each.is_loop_header)]
    while True:
        feeding = slicer.backward(sinks, Via.VALUE | Via.ADDRESS, is_on_the_way)
        # An if_then_else is a branch and a phi.
        merges = (flow.locate(at)[1].label for at in feeding if shader.instructions[at].opcode == "OpPhi")
        choices = {function.blocks[function.dominator.get(label, label)].end for label in merges}.difference(sinks)
        if not choices:
            return position in feeding
        sinks += choices
