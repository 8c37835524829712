"""Writes a program as one LLVM function, which runs a vector of invocations from one wait to the next.

It returns the wait's number in the upper half of an i64, and in the lower a bit for each lane that is not there.
"""

from collections.abc import Callable

from spvdbg.devices.reference.arena import Arena
from spvdbg.devices.reference.codegen.divergence import Divergence
from spvdbg.devices.reference.codegen.operations import ALL_LANES, Operations, constant
from spvdbg.devices.reference.codegen.slots import Slots
from spvdbg.devices.reference.codegen.writer import Writer
from spvdbg.devices.reference.ir import Block, Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Wait

FINISHED = 0x7FFFFFFF


class Emitter:
    def __init__(self, c: Context, arena: Arena, helper: Callable[[str], str]) -> None:
        """`helper` spells a function of the runtime as the target of a call."""
        self._context, self._arena = c, arena
        self.out = Writer(c.plan.width)
        self._flow = Divergence(c.builder, c.plan.width)
        self._varying = self._flow.varying
        self._slots = Slots(self.out)
        self.operations = Operations(self.out, arena, self._flow, self._use, helper)
        self._operands: dict[Node, str] = {}
        self._splats: dict[Node, str] = {}
        self._kept = _used_elsewhere(c.builder.blocks)
        self._everyone = ALL_LANES if arena.lanes == c.interface.invocations else "%everyone"
        self.waits = [Wait()]
        """By number. The start is the first."""
        self._wait_lines: list[int] = []

    def function(self) -> str:
        out, builder, starts = self.out, self._context.builder, []
        for block in builder.blocks:
            starts.append(len(out.lines))
            self._block(block)
        loops = [
            range(starts[each.header.index], starts[each.latch.index + 1]) for each in builder.loops if each.lockstep
        ]
        stack, frame_bytes = self._slots.place(self._wait_lines, loops, on_stack=self._context.plan.optimised)
        frames = self._arena.reserve(frame_bytes * self._arena.lanes // out.width)
        resumptions = " ".join(f"i64 {number}, label %resume{number}" for number in range(1, len(self.waits)))
        return "\n".join(
            [
                "define i64 @kernel(ptr %arena, i64 %vector, i64 %wait) nounwind {",
                *stack,
                f"%frames = getelementptr i8, ptr %arena, i64 {frames.offset}",
                f"%frame = getelementptr [{frame_bytes} x i8], ptr %frames, i64 %vector",
                *self._lane_numbers(),
                f"switch i64 %wait, label %b0 [{resumptions}]",
                *out.lines,
                "}",
            ]
        )

    def _lane_numbers(self) -> list[str]:
        out, numbers = Writer(self.out.width), self.out.type("i32", True)
        out.lines += [f"%first.64 = mul i64 %vector, {out.width}", "%first = trunc i64 %first.64 to i32"]
        if out.width > 1:
            out.lines += [
                f"%first.0 = insertelement {numbers} poison, i32 %first, i32 0",
                f"%firsts = shufflevector {numbers} %first.0, {numbers} poison, {numbers} zeroinitializer",
                f"%lanes = add {numbers} %firsts, {out.lane_numbers}",
                f"%everyone = icmp ult {numbers} %lanes, splat (i32 {self._context.interface.invocations})",
            ]
        return out.lines

    def _use(self, node: Node, wide: bool) -> str:
        if node.op == "const":
            return f"splat ({node.type} {constant(node)})" if wide else constant(node)
        if (operand := self._operands.get(node)) is None:
            operand = self._operands[node] = self._slots.load(node, node.type, node in self._varying)
        if not wide or node in self._varying:
            return operand
        if node not in self._splats:
            self._splats[node] = self.out.splat(node.type, operand)
        return self._splats[node]

    def _define(self, node: Node, operand: str) -> None:
        self._operands[node] = operand
        if node in self._kept:
            mask = self.operations.mask if node in self._flow.outliving else None
            self._slots.store(node, node.type, node in self._varying, operand, mask)

    def _begin(self, label: str) -> None:
        self.out.lines.append(f"{label}:")
        self._operands, self._splats = {}, {}

    def _block(self, block: Block) -> None:
        self._begin(f"b{block.index}")
        self._take_mask(block)
        for phi in block.phis:
            self._define(phi, self._slots.load((phi, "incoming"), phi.type, phi in self._varying))
        for node in block.nodes:
            if node.op == "wait":
                self._wait(node)
            else:
                self._define(node, self.operations.write(node))
        if not block.targets:
            self.out.lines.append(f"ret i64 {FINISHED << 32}")
        elif self._flow.diverges(block):
            self._part(block)
        else:
            self._branch(block)

    def _take_mask(self, block: Block) -> None:
        """Where no lane can be waiting elsewhere, all are here."""
        out, flow, operations = self.out, self._flow, self.operations
        operations.lanes_matter = bool(flow.pending[block])
        operations.mask = self._slots.load(block, "i1", True) if flow.pending[block] else self._everyone
        if flow.may_be_idle(block):
            self._slots.store(block, "i1", True, "zeroinitializer")
            busy, following = out.name(), flow.next_after(block, [])
            out.lines.append(f"br i1 {out.any(operations.mask)}, label %{busy}, label %b{following.index}\n{busy}:")

    def _wait(self, node: Node) -> None:
        out, operations, number = self.out, self.operations, len(self.waits)
        self.waits.append(node.detail)
        result = str(number << 32)
        if operations.lanes_matter:
            self._slots.store(node, "i1", True, operations.mask)
            missing = out.bits_of(out.value(f"xor {out.mask_type} {operations.mask}, {self._everyone}"))
            result = out.value(f"or i64 {out.value(f'zext i{out.width} {missing} to i64')}, {result}")
        self._wait_lines.append(len(out.lines))
        out.lines.append(f"ret i64 {result}")
        self._begin(f"resume{number}")
        if operations.lanes_matter:
            operations.mask = self._slots.load(node, "i1", True)

    def _send(self, block: Block, target: Block, mask: str) -> None:
        """Hands some lanes, and the values for its phis, to a target."""
        gathers, edge = target in self._flow.gathering, target.predecessors.index(block)
        for phi in target.phis:
            wide = phi in self._varying
            value = self._use(phi.args[edge], wide)
            self._slots.store((phi, "incoming"), phi.type, wide, value, mask if gathers and wide else None)
        if self._flow.pending[target]:
            if gathers:
                mask = self.out.value(f"or {self.out.mask_type} {mask}, {self._slots.load(target, 'i1', True)}")
            self._slots.store(target, "i1", True, mask)

    def _part(self, block: Block) -> None:
        out, left = self.out, self.operations.mask
        for condition, target in zip(block.conditions, block.targets, strict=False):
            taken = out.value(f"and {out.mask_type} {left}, {self._use(condition, True)}")
            left = out.value(f"xor {out.mask_type} {left}, {taken}")
            self._send(block, target, taken)
        self._send(block, block.targets[-1], left)
        out.lines.append(f"br label %b{self._flow.next_after(block, block.targets).index}")

    def _branch(self, block: Block) -> None:
        out = self.out
        for condition, target in zip(block.conditions, block.targets, strict=False):
            operand, taken, otherwise = self._use(condition, False), out.name(), out.name()
            out.lines.append(f"br i1 {operand}, label %{taken}, label %{otherwise}\n{taken}:")
            known = self._operands, self._splats
            self._operands, self._splats = dict(self._operands), dict(self._splats)
            self._jump(block, target)
            out.lines.append(f"{otherwise}:")
            self._operands, self._splats = known
        self._jump(block, block.targets[-1])

    def _jump(self, block: Block, target: Block) -> None:
        self._send(block, target, self.operations.mask)
        self.out.lines.append(f"br label %b{self._flow.next_after(block, [target]).index}")


def _used_elsewhere(blocks: list[Block]) -> set[Node]:
    """The values that are used in another block, or after a wait."""
    found: set[Node] = set()
    for block in blocks:
        local = set(block.phis)
        for node in block.nodes:
            for argument in node.args:
                if argument not in local:
                    found.add(argument)
            if node.op == "wait":
                local = set()
            local.add(node)
        found.update(each for each in (*block.conditions, *block.passed) if each not in local)
    return found
