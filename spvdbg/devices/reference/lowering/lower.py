"""From SPIR-V to the executor's own form: one list of blocks, with every call inlined."""

from collections.abc import Iterator
from contextlib import contextmanager

from spvdbg import limits
from spvdbg.devices.reference.ir import Block, Loop, Node, Unsupported
from spvdbg.devices.reference.lowering.context import Argument, Context, Value
from spvdbg.devices.reference.lowering.instructions import lower_instruction
from spvdbg.devices.reference.lowering.structure import Counter, find_counter, structured_order
from spvdbg.devices.reference.lowering.synchronisation import settle_fences
from spvdbg.devices.reference.lowering.tiles import Tile, holds_tiles, with_tiles
from spvdbg.devices.reference.plan import Plan, Wait
from spvdbg.devices.reference.ranges import FULL_RANGE
from spvdbg.spirv.analysis import flow

MOST_INVOCATIONS = 16_384
_MOST_INSTRUCTIONS = 2_000_000
_MOST_RENEWED_CELLS = 1024


def lower(plan: Plan) -> Context:
    c = Context(plan)
    if c.interface.invocations > MOST_INVOCATIONS:
        raise Unsupported(f"a workgroup has {c.interface.invocations:,} invocations, over {MOST_INVOCATIONS:,}")
    if next(plan.module.find("OpDecorationGroup"), None):
        raise Unsupported("the reference executor does not read OpDecorationGroup")
    try:
        _Lowering(c).lower()
    except (ValueError, LookupError, TypeError) as error:
        # The tables take operands on trust, so an instruction with the wrong number or kind of them ends up here.
        reason = f": {error}" if type(error) is ValueError and "zip()" not in str(error) else ""
        raise Unsupported(f"`{c.instruction}` has no clear meaning{reason}") from error
    _check_loops(c)
    settle_fences(c.builder)
    return c


class _Lowering:
    def __init__(self, c: Context) -> None:
        self.context = c
        self.calls: list[_InlinedCall] = []
        self.instructions = 0
        c.admit, c.call = self._admit, self._call_aside

    def lower(self) -> None:
        c = self.context
        # What takes code to make must be made first, where every use comes after it.
        for position, each in c.module.semantic(0, c.module.body_start):
            is_tile = each.opcode != "OpVariable" and each.type_id and holds_tiles(c.module.type(each.type_id))
            if each.opcode == "OpSpecConstantOp" or each.result in c.interface.variables or is_tile:
                with self._aside():
                    self.lower_at(position)
        self.call(c.interface.function, [])

    def lower_at(self, position: int) -> None:
        self.go_to(position)
        if self.context.instruction.opcode == "OpFunctionCall":
            self._lower_call()
        else:
            lower_instruction(self.context)

    def go_to(self, position: int) -> None:
        self.context.position, self.context.instruction = position, self.context.module.instructions[position]

    def call(self, id_: int, arguments: list[Argument]) -> Value:
        c = self.context
        function = flow.flow_of(c.module).functions[id_]
        self.instructions += function.end - function.start
        if any(each.function is function for each in self.calls):
            raise Unsupported(f"the function {c.module.label(id_)} calls itself")
        if len(self.calls) > limits.NESTING.most or self.instructions > _MOST_INSTRUCTIONS:
            raise Unsupported("the shader's calls nest too deeply, or are too many to inline")
        heading = c.module.instructions[function.start : function.entry.start]
        parameters = [each.result or 0 for each in heading if each.opcode == "OpFunctionParameter"]
        for parameter, argument in zip(parameters, arguments, strict=True):
            c.define(parameter, *argument)
        self.calls.append(_InlinedCall(self, function))
        result = self.calls[-1].lower()
        self.calls.pop()
        return result

    def _lower_call(self) -> None:
        callee, *arguments = self.context.instruction.ids
        result = self.context.instruction.result or 0
        self.context.values[result] = self.call(callee, list(map(self.context.argument, arguments)))

    def _call_aside(self, function: int, arguments: list[Argument]) -> Value:
        with self._aside():
            return self.call(function, arguments)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        c = self.context
        position, instruction = c.position, c.instruction
        yield
        c.position, c.instruction = position, instruction

    def _admit(self, id_: int) -> None:
        c = self.context
        position = c.module.positions.get(id_)
        if position is None:
            raise ValueError(f"%{id_} is never defined")
        if position > c.module.body_start:
            if not (self.calls and self.calls[-1].can_use(position)):
                raise ValueError(f"{c.module.label(id_)} is not defined on every path that leads there")
        elif id_ not in c.values and id_ not in c.pointers and c.module.instructions[position].type_id is not None:
            if position >= c.position:
                raise ValueError(f"%{id_} is defined only later")
            with self._aside():
                self.lower_at(position)


class _InlinedCall:
    """One inlined copy of a function."""

    def __init__(self, program: _Lowering, function: flow.Function) -> None:
        self._program, self._context, self.function = program, program.context, function
        self._flow = flow.flow_of(self._context.module)
        self._source = function.entry
        self._blocks: dict[int, Block] = {}
        self._phis: dict[int, list[tuple[int, Value]]] = {}
        """For each label: the position of each OpPhi, and its scalars."""
        self._counters: dict[int, Counter] = {}
        """By the label of the loop's header."""
        self._by_body: dict[int, Counter] = {}
        self._trips: dict[Counter, int] = {}
        self._after_loop: dict[int, tuple[int, Value]] = {}
        self._exit = Block()

    def lower(self) -> Value:
        c = self._context
        returned = c.module.type_of(self.function.id)
        self._exit.phis = [] if returned.kind == "void" else list(self._new_phis(c.scalar_types(returned)))
        c.builder.block.link(self._block(self.function.entry.label), [])
        for source in structured_order(self.function):
            self._source = source
            self._lower_block()
        if not self._exit.predecessors and len(self._program.calls) > 1:
            raise Unsupported(f"the function {c.module.label(self.function.id)} never returns")
        c.builder.begin(self._exit)
        return tuple(self._exit.phis)

    def can_use(self, position: int) -> bool:
        if self._source.start <= position <= self._source.end:
            return position < self._context.position
        if not self.function.start < position < self.function.end:
            return False
        if position < self.function.entry.start:
            return True
        return self.function.dominates(self._flow.locate(position)[1].label, self._source.label)

    def _new_phis(self, types: list[str]) -> Value:
        return tuple(Node(self._context.builder, "phi", each, ()) for each in types)

    def _block(self, label: int) -> Block:
        if label not in self._blocks:
            c, source = self._context, self.function.blocks[label]
            found = [at for at in range(source.start, source.end) if c.module.instructions[at].opcode == "OpPhi"]
            types = [c.scalar_types(c.module.type_of(c.module.instructions[at].result or 0)) for at in found]
            self._phis[label] = list(zip(found, map(self._new_phis, types), strict=True))
            self._blocks[label] = Block(phis=[phi for _, value in self._phis[label] for phi in value])
        return self._blocks[label]

    def _lower_block(self) -> None:
        c, source = self._context, self._source
        c.builder.begin(self._block(source.label))
        if not c.builder.block.predecessors:
            raise Unsupported(f"the control flow around block %{source.label} is not structured")
        for position, value in self._phis[source.label]:
            c.values[c.module.instructions[position].result or 0] = value
        if source.is_loop_header:
            self._keep_tiles([c.module.instructions[position].result or 0 for position, _ in self._phis[source.label]])
        self._track_counters()
        for position, each in c.module.semantic(source.start + 1, source.end):
            if each.opcode != "OpPhi":
                self._program.lower_at(position)
        self._program.go_to(source.end)
        if source.merge and source.merge.id_at(0) in self.function.blocks:
            c.builder.block.merge = self._block(source.merge.id_at(0))
        self._lower_terminator()

    def _keep_tiles(self, phis: list[int]) -> None:
        """The loop's body is about to write over those that they came from. Twice, since one may come from another."""
        c = self._context
        for id_ in phis * 2:
            c.values[id_] = with_tiles(c, c.module.type_of(id_), c.values[id_], Tile.copied)

    def _track_counters(self) -> None:
        """Inside its loop a counter has a range, which spares many checks."""
        c, source = self._context, self._source
        if source.label in self._after_loop:
            id_, c.values[id_] = self._after_loop[source.label]
        if counter := self._by_body.get(source.label):
            (phi,), (bound,) = c.values[counter.phi], c.values[counter.bound]
            first = phi.args[0]
            wraps = bound.high - 1 + counter.step > FULL_RANGE[phi.type][1]
            if not wraps and first.low < bound.high and (counter.signed or min(first.low, bound.low) >= 0):
                c.values[counter.phi] = (c.builder.bounded(phi, first.low, bound.high - 1),)
                if bound.op == "const" and first.high - first.low < MOST_INVOCATIONS:
                    self._trips[counter] = -((first.low - bound.high) // counter.step)
        if source.merge and source.is_loop_header and (counter := find_counter(c.module, self.function, source)):
            self._counters[source.label] = self._by_body[counter.body] = counter
            self._after_loop[source.merge.id_at(0)] = counter.phi, c.values[counter.phi]

    def _lower_terminator(self) -> None:
        c, block = self._context, self._context.builder.block
        branch = c.instruction
        if branch.opcode in ("OpReturn", "OpReturnValue", "OpUnreachable"):
            if branch.opcode == "OpUnreachable":
                c.undefined_behaviour(c.builder.zero, c.builder.true, "it is reached at all")
            nothing = [each.like(0) for each in self._exit.phis]
            block.link(self._exit, list(c.operand(0)) if branch.opcode == "OpReturnValue" else nothing)
            return
        if branch.opcode == "OpBranch":
            labels = [branch.id_at(0)]
        elif branch.opcode == "OpBranchConditional":
            block.conditions, labels = [c.builder.true.like(c.scalar(0))], [branch.id_at(1), branch.id_at(2)]
        elif branch.opcode == "OpSwitch":
            block.conditions = [c.scalar(0).compare("icmp eq", int(case)) for case in branch.operands[2::2]]
            labels = [*branch.ids[2:], branch.id_at(1)]
        else:
            raise Unsupported(f"the reference executor does not run {branch.opcode} as the end of a block")
        if block.conditions:
            c.sink(c.scalar(0), "a branch")
        self._jump(block, labels)

    def _jump(self, block: Block, labels: list[int]) -> None:
        incoming = {label: self._incoming(label) for label in labels}
        latches = {
            label: self._close_loop(label, incoming[label]) for label in incoming if self._blocks[label].index >= 0
        }
        for label in labels:
            block.link(latches.get(label, self._blocks[label]), [] if label in latches else incoming[label])

    def _incoming(self, label: int) -> list[Node]:
        c, values = self._context, list[Node]()
        self._block(label)
        for position, _ in self._phis[label]:
            c.instruction = c.module.instructions[position]
            by_parent = dict(zip(c.instruction.ids[1::2], c.instruction.ids[::2], strict=True))
            c.admit(by_parent[self._source.label])
            if c.module.definition(by_parent[self._source.label]).opcode == "OpUndef":
                c.position = position
            values += c.value(by_parent[self._source.label])
            c.position = self._source.end
        return values

    def _close_loop(self, label: int, incoming: list[Node]) -> Block:
        builder, source, latch = self._context.builder, self.function.blocks[label], Block()
        builder.begin(latch)
        latch.link(self._blocks[label], incoming)
        counter = self._counters.get(label)
        trips = self._trips.get(counter) if counter else None
        builder.loops.append(Loop(self._blocks[label], latch, source.tail, counter is not None, trips))
        return latch


def _check_loops(c: Context) -> None:
    """Loops must nest and be entered at the top. Those in which invocations meet get a meeting at their end too."""
    builder = c.builder
    if len({loop.header for loop in builder.loops}) < len(builder.loops):
        raise Unsupported("a loop has more than one back edge")
    for loop in builder.loops:
        inside = builder.inside(loop)
        if any(before not in loop for block in inside[1:] for before in block.predecessors):
            raise Unsupported(f"the loop at `{c.module.instructions[loop.position]}` is not structured")
        for node in (node for block in inside for node in block.nodes if node.op == "renew"):
            node.detail.is_renewed = node.detail.cells <= _MOST_RENEWED_CELLS
        loop.lockstep = any(node.op == "wait" for block in inside for node in block.nodes)
        if loop.lockstep:
            builder.resume(loop.latch)
            builder.effect("wait", "void", detail=Wait())
