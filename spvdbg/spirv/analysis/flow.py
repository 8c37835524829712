"""Functions, basic blocks and dominance."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from spvdbg.errors import MalformedModule
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module


@dataclass(frozen=True)
class BasicBlock:
    label: int
    start: int
    """The position of its OpLabel."""
    end: int
    """The position of its terminator."""
    successors: tuple[int, ...]
    merge: Instruction | None
    """Its OpSelectionMerge or OpLoopMerge."""

    @property
    def is_loop_header(self) -> bool:
        return self.merge is not None and self.merge.opcode == "OpLoopMerge"

    @property
    def tail(self) -> int:
        """The last position before which an instruction may be inserted."""
        return self.end - 1 if self.merge else self.end


@dataclass(frozen=True)
class Function:
    id: int
    start: int
    end: int
    blocks: dict[int, BasicBlock]
    """By label, in the module's order."""

    @property
    def entry(self) -> BasicBlock:
        return next(iter(self.blocks.values()))

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {label: [] for label in self.blocks}
        for block in self.blocks.values():
            for successor in block.successors:
                found[successor].append(block.label)
        return found

    @cached_property
    def order(self) -> list[int]:
        """The reachable blocks, in reverse postorder."""
        finished, seen = [], {self.entry.label}
        stack = [(self.entry.label, iter(reversed(self.entry.successors)))]
        while stack:
            label, successors = stack[-1]
            if (unseen := next((each for each in successors if each not in seen), None)) is None:
                finished.append(label)
                stack.pop()
            else:
                seen.add(unseen)
                stack.append((unseen, iter(reversed(self.blocks[unseen].successors))))
        return finished[::-1]

    @cached_property
    def dominator(self) -> dict[int, int]:
        """The immediate dominator of each reachable block. The entry is its own."""
        rank = {label: index for index, label in enumerate(self.order)}
        parent = {self.entry.label: self.entry.label}
        # Structured control flow is reducible, so one pass that ignores back edges is enough.
        for label in self.order[1:]:
            common, *others = (each for each in self.predecessors[label] if each in parent)
            for other in others:
                while common != other:
                    common, other = (parent[common], other) if rank[common] > rank[other] else (common, parent[other])
            parent[label] = common
        return parent

    @cached_property
    def _spans(self) -> dict[int, range]:
        """Preorder numbers of each block's subtree in the dominator tree."""
        size = dict.fromkeys(self.order, 1)
        for label in reversed(self.order[1:]):
            size[self.dominator[label]] += size[label]
        spans, free = {self.entry.label: range(len(size))}, {self.entry.label: 1}
        for label in self.order[1:]:
            first = free[self.dominator[label]]
            free[self.dominator[label]] += size[label]
            spans[label], free[label] = range(first, first + size[label]), first + 1
        return spans

    def dominates(self, first: int, second: int) -> bool:
        return first in self._spans and second in self._spans and self._spans[second].start in self._spans[first]

    def encloses(self, header: BasicBlock, label: int) -> bool:
        """Whether a block is in the selection or loop that `header` opens."""
        merged = header.merge is None or self.dominates(header.merge.id_at(0), label)
        return self.dominates(header.label, label) and not merged

    def headers_around(self, label: int) -> Iterator[BasicBlock]:
        """The selections and loops that a block is inside, innermost first. A loop's header is inside the loop."""
        if self.blocks[label].is_loop_header:
            yield self.blocks[label]
        above = label
        while above in self.dominator and above != self.entry.label:
            above = self.dominator[above]
            if self.encloses(self.blocks[above], label):
                yield self.blocks[above]


class ControlFlow:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.functions = {function.id: function for function in _read_functions(module)}
        self._placed = [(each, block) for each in self.functions.values() for block in each.blocks.values()]
        self._starts = [block.start for _, block in self._placed]

    def locate(self, position: int) -> tuple[Function, BasicBlock]:
        index = bisect_right(self._starts, position) - 1
        if index < 0 or position > self._placed[index][1].end:
            raise MalformedModule(f"`{self._module.instructions[position]}` is outside every block.")
        return self._placed[index]

    def may_follow(self, first: int, second: int) -> bool:
        """Whether an invocation may reach one position after another. With calls, it is taken that it may."""
        function, start = self.locate(first)
        if len(self.functions) > 1 or second > first:
            return True
        around = (
            {each.label for each in function.headers_around(block.label) if each.is_loop_header}
            for block in (start, self.locate(second)[1])
        )
        return bool(set.intersection(*around))

    def reachable_from(self, function_id: int) -> list[Function]:
        """A function and all that it calls, directly or not."""
        ids = [function_id]
        for id_ in ids:
            if id_ not in self.functions:
                raise MalformedModule(f"%{id_} is used as a function, but is none. Run `spvdbg lint` on the shader.")
            body = self._module.instructions[self.functions[id_].start : self.functions[id_].end]
            callees = dict.fromkeys(each.id_at(0) for each in body if each.opcode == "OpFunctionCall")
            ids += [callee for callee in callees if callee not in ids]
        return [self.functions[id_] for id_ in ids]


@lru_cache(maxsize=64)
def flow_of(module: Module) -> ControlFlow:
    return ControlFlow(module)


def code_start(module: Module, block: BasicBlock) -> int:
    """The first position before which an instruction may be inserted: after the block's phis and variables."""
    rest = module.semantic(block.start + 1, block.end + 1)
    return next((position for position, each in rest if each.opcode not in ("OpPhi", "OpVariable")), block.end)


def culprit_id(module: Module, position: int) -> int | None:
    """The id that names an instruction: its result, else its pointer or target, else its block's label."""
    instruction = module.instructions[position]
    if instruction.result is not None:
        return instruction.result
    if position < module.body_start or "Store" in instruction.opcode or instruction.opcode == "OpCopyMemory":
        return next(iter(instruction.ids), None)
    return next((each.result for each in module.instructions[position::-1] if each.opcode == "OpLabel"), None)


def _read_functions(module: Module) -> Iterator[Function]:
    start = 0
    labels: list[int] = []
    for position, each in module.find("OpFunction", "OpLabel", "OpFunctionEnd"):
        if each.opcode == "OpFunction":
            start, labels = position, []
        elif each.opcode == "OpLabel":
            labels.append(position)
        else:
            ends = [*labels[1:], position]
            blocks = [_read_block(module, first, after - 1) for first, after in zip(labels, ends, strict=False)]
            by_label = {block.label: block for block in blocks}
            if not blocks or any(each not in by_label for block in blocks for each in block.successors):
                raise MalformedModule("A function has no body, or branches out of it. Run `spvdbg lint` on the shader.")
            yield Function(module.instructions[start].result or 0, start, position, by_label)


def _read_block(module: Module, start: int, end: int) -> BasicBlock:
    while end in module.non_semantic:  # compilers put some after the terminator
        end -= 1
    terminator, before = module.instructions[end], module.instructions[end - 1]
    targets = {"OpBranch": terminator.ids, "OpBranchConditional": terminator.ids[1:], "OpSwitch": terminator.ids[1:]}
    successors = tuple(dict.fromkeys(targets.get(terminator.opcode, ())))
    merge = before if before.opcode in ("OpSelectionMerge", "OpLoopMerge") else None
    return BasicBlock(module.instructions[start].result or 0, start, end, successors, merge)
