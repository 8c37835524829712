"""Gives each uncertain value its error, and stores that beside each result."""

from collections import Counter

from spvdbg.devices.reference.arena import Arena, ArenaSlot
from spvdbg.devices.reference.errors.branches import flatten_branches, span_of
from spvdbg.devices.reference.errors.error import (
    OPEN,
    Error,
    Origins,
    cause_of,
    from_steps,
    gap,
    greater,
    highest,
    in_steps,
    is_some,
    lesser,
    magnitude,
    opened,
    squared,
    times,
)
from spvdbg.devices.reference.errors.floats import FloatRules, as_flips, from_figures
from spvdbg.devices.reference.errors.flow import Flow
from spvdbg.devices.reference.errors.integers import IntegerRules
from spvdbg.devices.reference.errors.shadows import Shadows, has_planes
from spvdbg.devices.reference.ir import Block, Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.lowering.marks import Mark
from spvdbg.devices.reference.plan import Access, ErrorPlan, Region
from spvdbg.precision.bounds import JUMP_MARGIN
from spvdbg.precision.stored import FORMAT_NUMBERS, FORMATS, Cause

_MOST_MARKS_OF_A_SMALL_KERNEL = 64


def carry_errors(c: Context, arena: Arena, plan: ErrorPlan) -> set[int]:
    """Gives the positions of the instructions that have no rule."""
    carrier = _Carrier(c, arena, plan)
    carrier.rewrite()
    return carrier.not_carried


class _Carrier:
    def __init__(self, c: Context, arena: Arena, plan: ErrorPlan) -> None:
        self._builder = builder = c.builder
        self._predicates = flatten_branches(builder, Flow(builder, {}, plan).uncertain)
        flow = Flow(builder, self._predicates, plan)
        self._needed, self._none = flow.needed(), Error.none(builder)
        nodes = [node for block in builder.blocks for node in block.nodes]
        # A later launch may take what a small one stores as an index.
        is_small = not builder.loops and sum(each.op == "mark" for each in nodes) <= _MOST_MARKS_OF_A_SMALL_KERNEL
        decisive = flow.decisive(self._needed, plan.across_launches and is_small)
        self._errors: dict[Node, Error] = {}
        self._origins = Origins(builder, plan.finds_culprits)
        self._floats = FloatRules(c.module, self._origins, self._error, decisive)
        self._integers = IntegerRules(self._origins, self._error)
        self._shadows = Shadows(arena, plan.finds_culprits)
        self._plan = plan
        writes = [each for each in nodes if each.op == "write"]
        self._writers = Counter(region for region, _ in {(e.detail.region, e.detail.position) for e in writes})
        self._decided = {block: self._buffers_after(block) for block in builder.blocks if self._is_in_doubt(block)}
        strays = any(e.detail.region.kind != "buffer" and not self._needed.isdisjoint(e.args[:2]) for e in writes)
        is_shared = any(each.op == "wait" for each in nodes)
        self._doubt = ArenaSlot(arena.reserve(8, fill=0, per_lane=not is_shared)) if self._decided or strays else None
        """The origins of a likely and of a possible flip that couldn't be bounded. All that is stored later is open."""
        self.not_carried: set[int] = set()

    def _is_in_doubt(self, block: Block) -> bool:
        return not self._needed.isdisjoint(block.conditions)

    def _buffers_after(self, branch: Block) -> dict[Region, bool]:
        """Those that may be written elsewhere if it flips, and whether that may be over another write."""
        span, found = span_of(self._builder, branch), dict[Region, bool]()
        for block in self._builder.blocks[span.start :]:
            for access in (node.detail for node in block.nodes if node.op == "write"):
                if self._plan.stores_errors(access.region):
                    overwrites = access.atomic or self._writers[access.region] > 1
                    found[access.region] = found.get(access.region, False) or overwrites
        return found

    def _error(self, node: Node) -> Error:
        return self._errors.get(node, self._none)

    def rewrite(self) -> None:
        builder = self._builder
        phis = [(block, phi) for block in builder.blocks for phi in block.phis if phi in self._needed]
        for block, phi in phis:
            parts = [Node(builder, "phi", each.type, ()) for each in self._none[: 3 if phi.is_float else 4]]
            block.phis += parts
            self._errors[phi] = Error(*parts, *self._none[len(parts) :])
        marks = []
        for block in builder.blocks:
            for node in builder.rewriting(block):
                if node.op == "write":
                    self._write(node)
                elif node.op == "overrun":
                    self._stray(node.detail, self._origins.open(node.args[0], Cause.OVERRUN, likely=False), True)
                else:
                    block.nodes.append(node)
                    if node in self._needed:
                        self._errors[node] = self._error_of(node)
                    if node.op == "mark":
                        marks.append(node)
                        if node.detail.name == "exchange":
                            self._floats.exchange(node, node.args[1])
            if block in self._decided:
                self._branch(block)
        for _, phi in phis:
            for at, part in enumerate(self._errors[phi]):
                if part.op == "phi":
                    part.args = tuple(self._error(each)[at] for each in phi.args)
        for node in marks:
            node.become(node.args[0])

    def _error_of(self, node: Node) -> Error:
        op, args = node.op, node.args
        if op == "mark":
            self._origins.position = node.detail.position
            return self._marked(node.detail, node, *args[1:])
        if op == "read":
            return self._read(node)
        if op in ("copy", "fneg", "llvm.fabs", "fpext"):
            return self._error(args[0])
        if op == "select":
            return self._either(self._error(args[0]), args[0], *((each, self._error(each)) for each in args[1:]))
        if op == "bitcast":
            return self._as_float(node, self._error(args[0])) if node.is_float else self._as_integer(args[0])
        if op.startswith("fcmp"):
            return self._floats.compare(args[0], args[1], op == "fcmp uno" or args[0].original is args[1].original)
        if op == "fmul" and args[1].op == "const":  # a change of scale, inside a conversion
            error, factor = self._error(args[0]), magnitude(args[1])
            return error._replace(likely=times(error.likely, squared(factor)), worst=times(error.worst, factor))
        if node.is_float or any(each.is_float for each in args):
            return self._not_carried(*args)
        return self._integers.of(node)

    def _not_carried(self, *operands: Node) -> Error:
        self.not_carried.add(self._origins.position)
        is_inexact = is_some(self._origins.total(*map(self._error, operands)).worst)
        return self._origins.open(is_inexact, Cause.NOT_CARRIED, likely=False)

    def _marked(self, mark: Mark, node: Node, *operands: Node) -> Error:
        origins, first = self._origins, operands[0]
        if mark.name == "encode":
            error, format_ = self._floats.of_marks["encode"](mark, node, *operands), FORMAT_NUMBERS[mark.variant]
            error = error._replace(likely=lesser(error.likely.apply("float.sqrt"), opened(error.worst)))
            error = error.mapped(lambda each: in_steps(magnitude(operands[1]), each, FORMATS[format_]))
            return error._replace(format=error.format.like(format_))
        if rule := self._floats.of_marks.get(mark.name):
            return rule(mark, node, *operands)
        match mark.name:
            case "same":
                return self._error(first)
            case "join":
                self.not_carried.update([mark.position] if node.bits > 32 else [])
                return self._integers.join(node, [(each, self._error(each)) for each in operands])
            case "field":
                return self._integers.field(node, first, self._error(first), int(mark.variant))
            case "bit_field":
                return self._integers.bit_field(first, *map(int, mark.variant.split()))
            case "bit_fields":
                return self._integers.bit_fields(operands, list(map(int, mark.variant.split())))
            case "relax" if node.is_float:
                return self._floats.relax(first)
            case "relax":
                is_long = ~(first + (1 << 15)).below(3 << 15 if mark.variant == "unsigned" else 1 << 16)
                return origins.total(self._error(first), origins.open(is_long, Cause.OVERFLOW, likely=True))
            case "overrun":
                return origins.open(operands[1], Cause.OVERRUN, likely=True).or_else(operands[1], self._error(first))
            case "undefined":
                return origins.total(self._error(first), origins.open(operands[1], Cause.UNDEFINED, likely=True))
            case "order":
                order = origins.open(self._builder.true, Cause.ATOMIC_ORDER, likely=mark.variant == "likely")
                return origins.total(self._error(first), order)._replace(format=self._error(first).format)
        return self._not_carried(*operands)

    def _as_integer(self, x: Node) -> Error:
        """The error of a float's bits."""
        number, error = FORMAT_NUMBERS[f"float{x.bits}"], self._floats.settled(x)
        error = error.mapped(lambda each: in_steps(magnitude(x), each, FORMATS[number]))
        return error._replace(format=error.format.like(number))

    def _as_float(self, x: Node, of_bits: Error) -> Error:
        format_ = FORMATS[FORMAT_NUMBERS[f"float{x.bits}"]]
        return from_figures(of_bits.mapped(lambda each: from_steps(magnitude(x), each, format_)))

    def _either(self, flips: Error, condition: Node, yes: tuple[Node, Error], no: tuple[Node, Error]) -> Error:
        """If the condition may flip, the error reaches to the far side of the other value."""
        chosen, other = yes[1].or_else(condition, no[1]), no[1].or_else(condition, yes[1])
        if flips.is_exact:
            return chosen
        apart = gap(yes[0], no[0])
        if yes[0].is_float:
            likely = squared(apart * JUMP_MARGIN + lesser(other.likely.apply("float.sqrt"), opened(other.worst)))
        else:  # Packed values don't lie in a row.
            apart = (highest([chosen.format, other.format]).ne(0) & apart.ne(0)).choose(OPEN, apart)
            likely = apart + other.likely
        may_flip = is_some(flips.worst)
        origin = highest([chosen.origin, other.origin, flips.origin])
        if self._origins.finds_culprits:
            origin = (is_some(flips.likely) & ~(likely < chosen.likely)).choose(flips.origin, origin)
        return chosen._replace(
            likely=is_some(flips.likely).choose(greater(opened(likely), chosen.likely), chosen.likely),
            worst=may_flip.choose(greater(opened(apart + other.worst), chosen.worst), chosen.worst),
            origin=may_flip.choose(origin, chosen.origin),
        )

    def _misplaced(self, index: Node, guard: Node) -> Error:
        """Whether an access may reach another element."""
        error = self._origins.total(self._error(index), self._error(guard))
        return error if error.is_exact else as_flips(self._origins, error)

    def _opened(self, error: Error, flips: Error) -> Error:
        if flips.is_exact:
            return error
        anything = flips.mapped(lambda each: is_some(each).choose(OPEN, each.like(0)))
        return self._origins.total(error, anything)._replace(format=error.format)

    def _load(self, access: Access, index: Node, guard: Node, value: Node) -> Error:
        region = access.region
        if not (self._plan.reads_errors(region) and (region.kind == "buffer" or region in self._needed)):
            return self._none
        error = self._shadows.load(access, index, guard, value)
        return self._as_float(value, error) if value.is_float and has_planes(region) else error

    def _read(self, node: Node) -> Error:
        self._origins.position = node.detail.position
        index, guard = node.args
        return self._opened(self._load(node.detail, index, guard, node), self._misplaced(index, guard))

    def _write(self, node: Node) -> None:
        builder, access, (index, guard, value) = self._builder, node.detail, node.args
        region, runs = access.region, self._predicates.get(node, builder.true)
        self._origins.position = access.position
        error, flips = self._error(value), self._error(runs)
        may_run = runs | is_some(flips.worst)
        has_errors = self._plan.stores_errors(region) or (region.kind != "buffer" and region in self._needed)
        if not flips.is_exact and has_errors:
            old = builder.effect("peek", value.type, index, guard & may_run, detail=access)
            error = self._either(flips, runs, (value, error), (old, self._load(access, index, guard & may_run, old)))
        if not (misplaced := self._misplaced(index, guard)).is_exact:
            error = self._misplace(node, error, misplaced.unless(~may_run))
        if region.kind == "buffer":
            error = self._opened(error, self._doubts())
        if has_errors:
            if value.is_float and has_planes(region):
                held = builder.effect("copy", value.type, value if flips.is_exact else runs.choose(value, old))
                self._errors[held] = error
                error = self._as_integer(held)
            self._shadows.store(access, index, guard & may_run, value, error)
        node.args = index, guard & runs, value
        builder.block.nodes.append(node)

    def _misplace(self, write: Node, error: Error, misplaced: Error) -> Error:
        """The places that atomics hand out hold the same set of values in any order. Any other flip opens them."""
        access, (index, guard, _) = write.detail, write.args
        is_order = cause_of(misplaced.origin).eq(Cause.ATOMIC_ORDER)
        if access.region.kind != "buffer":
            self._doubt_from_here(misplaced.unless(is_order))
            return self._opened(error, misplaced)
        if not self._plan.stores_errors(access.region):
            return error
        self._stray(access.region, misplaced, ~is_order)
        is_last_of_many = is_order & self._shadows.was_ordered(access, index, guard)
        error = self._opened(error, misplaced.unless(is_order & ~is_last_of_many))
        return error._replace(origin=highest([error.origin, misplaced.origin]))

    def _stray(self, region: Region, flips: Error, overwrites: Node | bool) -> None:
        if not self._plan.stores_errors(region):
            return
        self._shadows.stray(region, "likely", is_some(flips.likely), flips.origin)
        self._shadows.stray(region, "worst", is_some(flips.worst), flips.origin)
        self._shadows.stray(region, "overwrites", is_some(flips.worst) & overwrites, flips.origin)

    def _branch(self, block: Block) -> None:
        flips = self._origins.total(*map(self._error, block.conditions))
        self._doubt_from_here(flips)
        for region, overwrites in self._decided[block].items():
            self._stray(region, flips, overwrites)

    def _doubt_from_here(self, flips: Error) -> None:
        assert self._doubt
        for offset, figure in (0, flips.likely), (4, flips.worst):
            place, zero = self._doubt._replace(offset=offset), self._builder.zero
            if not figure.is_always(0):
                place.store(zero, is_some(figure), flips.origin)

    def _doubts(self) -> Error:
        if self._doubt is None:
            return self._none
        builder = self._builder
        likely, worst = (self._doubt._replace(offset=at).load("i32", builder.zero, builder.true) for at in (0, 4))
        origin = likely.ne(0).choose(likely, worst)
        return Error(likely.cast("sitofp", "double"), worst.cast("sitofp", "double"), origin, builder.zero)
