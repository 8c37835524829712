"""What a function's structured control flow says: the order of its blocks, and which of its loops are counted."""

from typing import NamedTuple

from spvdbg.spirv.analysis.flow import BasicBlock, Function
from spvdbg.spirv.module import Module


class Counter(NamedTuple):
    """A loop that goes on only while `phi < bound`, and adds `step` each time."""

    phi: int
    bound: int
    step: int
    signed: bool
    body: int
    """The label of the block that runs when the test holds."""


def structured_order(function: Function) -> list[BasicBlock]:
    """The reachable blocks. A construct's lie together, with any continue construct last, and then comes its merge."""

    def children(label: int) -> list[int]:
        block = function.blocks[label]
        ahead = (*(block.merge.ids if block.merge else ()), *reversed(block.successors))
        return [each for each in reversed(ahead) if each in function.blocks]

    finished, seen = [], {function.entry.label}
    stack = [(function.entry.label, children(function.entry.label))]
    while stack:
        left = stack[-1][1]
        if not left:
            finished.append(stack.pop()[0])
        elif (child := left.pop()) not in seen:
            seen.add(child)
            stack.append((child, children(child)))
    reachable = set(function.order)
    return [function.blocks[label] for label in reversed(finished) if label in reachable]


def find_counter(module: Module, function: Function, header: BasicBlock) -> Counter | None:
    test = header
    if len(header.successors) == 1 and function.predecessors[header.successors[0]] == [header.label]:
        test = function.blocks[header.successors[0]]
    branch = module.instructions[test.end]
    if not header.merge or branch.opcode != "OpBranchConditional" or branch.id_at(2) != header.merge.id_at(0):
        return None
    condition, body = module.definition(branch.id_at(0)), branch.id_at(1)
    if condition.opcode not in ("OpSLessThan", "OpULessThan") or function.predecessors[body] != [test.label]:
        return None
    phi, bound = condition.ids
    if body == branch.id_at(2) or module.definition(phi).opcode != "OpPhi":
        return None
    incoming = module.definition(phi).ids
    if not header.start < module.positions[phi] < header.end or len(incoming) != 4:
        return None
    for value, parent in zip(incoming[::2], incoming[1::2], strict=True):
        advance = module.definition(value)
        if function.dominates(body, parent) and advance.opcode == "OpIAdd" and advance.ids[0] == phi:
            step = module.constant(advance.id_at(1))
            # A narrow counter can wrap before it meets its bound.
            if isinstance(step, int) and 0 < step < 1 << 24 and module.type_of(phi).width >= 32:
                return Counter(phi, bound, step, condition.opcode == "OpSLessThan", body)
    return None
