"""What the lowering of any one instruction works with."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from spvdbg.case.images.model import Sampler
from spvdbg.devices.reference.ir import FLOATS, Block, Loop, Node, Unsupported
from spvdbg.devices.reference.lanes import LaneBuilder
from spvdbg.devices.reference.lowering.floats import Floats
from spvdbg.devices.reference.lowering.layout import SEQUENCES, Layout
from spvdbg.devices.reference.lowering.marks import Marks
from spvdbg.devices.reference.lowering.perturber import Perturber
from spvdbg.devices.reference.plan import Plan, Region, Site, Sites, window_middle
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.synchronisation import Scope
from spvdbg.spirv.types import Type

Value = tuple[Node, ...]
"""The scalars of a value of any type, in order. A pointer is its address, and a cooperative matrix its tile's start."""

MOST_SCALARS = 16_384


class Subscript(NamedTuple):
    value: Node
    stride: int
    length: int | None
    """None for a runtime array."""
    is_base: bool = False
    """It comes from an address, and need not be in bounds by itself."""


class Pointer(NamedTuple):
    """Into one variable or view."""

    region: Region
    variable: int | None
    type: Type
    when: Node
    """Whether this is the one, of a pointer's choices."""
    view: int | None = None
    offset: int = 0
    subscripts: tuple[Subscript, ...] = ()
    reaches_texel: Node | None = None
    """For a pointer into an image, whose bounds have been checked already: whether it is within them."""


Choices = tuple[Pointer, ...]
"""Where a pointer may lead. There is more than one only if that is decided at run time."""


class Descriptor(NamedTuple):
    """An image, a sampler, or the two combined."""

    variable: int
    view: int | None
    sampler: Sampler | None


class Argument(NamedTuple):
    value: Value | None
    choices: Choices | None = None


class Context:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.module = plan.module
        self.interface = reflect(plan.module, plan.entry)
        self.builder = LaneBuilder(plan.width)
        perturber = Perturber(self.builder, plan, lambda: self.position)
        self.marks = Marks(self.builder, plan, lambda: self.position)
        self.floats = Floats.of(plan.module, self.interface.function, plan.quirks, perturber, self.marks)
        self.packed_layout = Layout(plan.module, self.length, explicit=False)
        self.explicit_layout = Layout(plan.module, self.length, explicit=True)
        self.sites = Sites()
        self._scalar_types: dict[int, list[str]] = {}
        self._undefs = {each.result for _, each in plan.module.find("OpUndef")}
        self.regions: dict[object, Region] = {}
        self.values: dict[int, Value] = {}
        self.pointers: dict[int, Choices] = {}
        self.descriptors: list[Descriptor] = []
        self.roots: dict[Node, Pointer] = {}
        """For an address, the start of what it is known to lead into."""
        self.decoded: Choices = ()
        """The buffer that a cooperative matrix is being decoded from."""
        self._windows: dict[tuple[int | None, int | None], int] = {}
        self.position = 0
        self.instruction = Instruction("OpNop")
        self.admit: Callable[[int], None] = lambda id_: None
        """Makes an id ready for use at the present place, or refuses it."""
        self.call: Callable[[int, list[Argument]], Value] = lambda function, arguments: ()
        """Inlines a function at the present place."""

    @property
    def result_type(self) -> Type:
        if self.instruction.type_id is None:
            raise ValueError("it has no result type")
        return self.module.type(self.instruction.type_id)

    @property
    def result_scalar(self) -> str:
        return self.scalar_type(self.result_type.component)

    def value(self, id_: int) -> Value:
        self.admit(id_)
        if id_ in self.pointers and id_ not in self.values:
            return (self.address(self.pointers[id_]),)
        if id_ not in self.values:
            raise ValueError(f"%{id_} is not a value")
        if id_ in self._undefs:
            return tuple(self.undefined(each, self.builder.true, "it uses an OpUndef") for each in self.values[id_])
        return self.values[id_]

    def argument(self, id_: int) -> Argument:
        self.admit(id_)
        return Argument(self.values.get(id_), self.pointers[id_]) if id_ in self.pointers else Argument(self.value(id_))

    def define(self, id_: int, value: Value | None, choices: Choices | None = None) -> None:
        """It replaces what an earlier inlined copy left."""
        self.values.pop(id_, None), self.pointers.pop(id_, None)
        if value is not None:
            self.values[id_] = value
        if choices is not None:
            self.pointers[id_] = choices

    def base(self, pointer: Pointer) -> Node:
        """The address of the start of its variable or view."""
        if pointer.region.kind not in ("buffer", "shared"):
            raise ValueError("only a pointer into a buffer or shared memory can be a value")
        if pointer.variable is None:
            return self.field(f"base{pointer.view}")
        number = self._windows.setdefault((pointer.variable, pointer.view), len(self._windows))
        return self.builder.const("i64", (1 << 62) + window_middle(number))

    def address(self, choices: Choices) -> Node:
        found = self.builder.const("i64", 0)
        for each in choices:
            found = each.when.choose(displaced(self.base(each), each.offset, each.subscripts), found)
        if choices[0].when.is_always(1):
            self.roots[found] = choices[0]._replace(offset=0, subscripts=())
        return found

    def operand(self, index: int) -> Value:
        return self.value(self.instruction.id_at(index))

    def scalar(self, index: int) -> Node:
        (only,) = self.operand(index)
        return only

    def number(self, id_: int) -> int:
        """An integer that must be a constant."""
        (node,) = self.value(id_)
        if node.op != "const" or node.is_float:
            raise ValueError(f"%{id_} is not a constant integer")
        return node.low

    def length(self, type_: Type) -> int:
        if tile := type_.tile:
            if min(tile.rows, tile.columns) < 1:
                raise ValueError(f"the cooperative matrix type %{type_.id} has no elements")
            return -(-tile.rows * tile.columns // self.sharers(type_))
        length = type_.length or self.number(count := self.module.definition(type_.id).id_at(1))
        if length == 0 and self.module.definition(count).opcode.startswith("OpSpec"):
            return 1  # Defaults that no host uses may leave an array empty. Lint judges the values that a host gives.
        if length < 1:
            raise ValueError(f"the array type %{type_.id} has no elements")
        return length

    def sharers(self, matrix: Type) -> int:
        """How many invocations hold a cooperative matrix between them."""
        is_workgroups = matrix.tile and matrix.tile.scope == Scope.Workgroup
        return min(self.interface.invocations, self.interface.invocations if is_workgroups else self.plan.subgroup_size)

    def scalar_type(self, type_: Type) -> str:
        if type_.kind in ("pointer", "address", "image", "sampler"):
            return "i64"
        if type_.tile:
            return "i32"
        if type_.kind == "bool":
            return "i1"
        if type_.kind in ("int", "encoded-float") and type_.width in (8, 16, 32, 64):
            return f"i{type_.width}"
        if type_.kind == "float" and type_.width in FLOATS:
            return FLOATS[type_.width]
        raise Unsupported(f"the reference executor has no values of type `{self.module.definition(type_.id)}`")

    def scalar_types(self, type_: Type) -> list[str]:
        if (found := self._scalar_types.get(type_.id)) is None:
            found = self._scalar_types[type_.id] = self._flattened(type_)
        return found

    def _flattened(self, type_: Type) -> list[str]:
        if type_.kind == "struct":
            found = []
            for part in type_.parts:
                found += self.scalar_types(part)
                _check_count(len(found), type_)
            return found
        if type_.kind == "sampled-image":
            return ["i64", "i64"]
        if type_.kind in SEQUENCES:
            element, length = self.scalar_types(type_.element), self.length(type_)
            _check_count(max(len(element), 1) * length, type_)
            return element * length
        return [self.scalar_type(type_)]

    def zeros(self, type_: Type) -> Value:
        return tuple(self.builder.const(each, 0) for each in self.scalar_types(type_))

    def undefined(self, result: Node, when: Node, reason: str, *shown: Node, signed: bool = True) -> Node:
        """Marks a result as one that the specification leaves open. `shown` are the operands for the message."""
        result = self.marks.undefined(result, when)
        if not self.plan.checks or when.is_always(0):
            return result
        site = self.sites.add(Site("undefined", self.position, reason, formats=_formats(shown, signed)))
        return self.builder.effect("undefined", result.type, result, when, *shown, detail=site)

    def undefined_behaviour(self, result: Node, when: Node, reason: str, *shown: Node, signed: bool = True) -> Node:
        """The same for what is a fault even if the result is never used."""
        if self.plan.checks and not when.is_always(0):
            site = self.sites.add(Site("behaviour", self.position, reason, formats=_formats(shown, signed)))
            self.builder.effect("report", "void", when, *shown, detail=site)
        return self.marks.undefined(result, when)

    def sink(self, value: Node, what: str) -> None:
        """A use that no undefined value may have."""
        if self.plan.checks and value.op != "const":
            self.builder.effect("sink", "void", value, detail=(self.position, what))

    def repeat(self, count: int, body: Callable[..., Value | None], *carried: Node) -> Value:
        """A loop of the executor's own. The body takes the counter and the carried values, and gives their next."""
        builder = self.builder
        if count == 1:
            return body(builder.zero, *carried) or ()
        header = Block(phis=[Node(builder, "phi", each.type, ()) for each in (builder.zero, *carried)])
        builder.block.link(header, [builder.zero, *carried])
        builder.begin(header)
        results = body(builder.bounded(header.phis[0], 0, count - 1), *header.phis[1:]) or ()
        following, latch, after = header.phis[0] + 1, Block(), Block()
        builder.block.conditions = [following < count]
        builder.block.link(latch, [])
        builder.block.link(after, [])
        builder.begin(latch)
        latch.link(header, [following, *results])
        builder.loops.append(Loop(header, latch, self.position, counted=True, trips=count))
        builder.begin(after)
        return results

    def only_if(self, condition: Node, make: Callable[[], Node], otherwise: Node) -> Node:
        """A branch of the executor's own."""
        builder, taken = self.builder, Block()
        builder.block.merge = after = Block(phis=[Node(builder, "phi", otherwise.type, ())])
        builder.block.conditions = [condition]
        builder.block.link(taken, [])
        builder.block.link(after, [otherwise])
        builder.begin(taken)
        value = make()
        builder.block.link(after, [value])
        builder.begin(after)
        return after.phis[0]

    def field(self, name: str) -> Node:
        """A number that the host or the scheduler keeps in the arena."""
        return self.builder.pure("field", "i64", detail=name)

    def invocation(self, *, any_in_step: bool = False) -> Node:
        """LocalInvocationIndex. With `any_in_step`, that of the vector's first lane, which is a scalar."""
        last = self.interface.invocations - 1
        lane = self.builder.pure("first_lane" if any_in_step else "lane", "i32")
        lane.low, lane.high = 0, last
        if not any_in_step and self.plan.width > 1 and self.interface.invocations % self.plan.width == 0:
            first = self.builder.pure("first_lane", "i32")
            first.low, first.high = 0, last + 1 - self.plan.width
            lane = first + self.builder.lane_offset("i32")
        return lane.like(last) - lane if "reverse-order" in self.plan.quirks else lane


def displaced(address: Node, offset: int, subscripts: Iterable[Subscript]) -> Node:
    return sum((each.value.resized("i64", signed=True) * each.stride for each in subscripts), address + offset)


def _formats(shown: tuple[Node, ...], signed: bool) -> tuple[str, ...]:
    return tuple(f"{'float' if each.is_float else 'int' if signed else 'uint'}{each.bits}" for each in shown)


def _check_count(count: int, type_: Type) -> None:
    if count > MOST_SCALARS:
        raise Unsupported(f"a value of type %{type_.id} has over {MOST_SCALARS:,} scalars")
