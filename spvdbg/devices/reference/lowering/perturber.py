"""Code with which float operations use Vulkan's permissions, as a launch's Perturbation tells them to."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Plan
from spvdbg.precision import bounds
from spvdbg.precision.permission import Permission, Perturbation
from spvdbg.spirv.analysis.pointers import accessed
from spvdbg.spirv.module import Module

_ANYWHERE = range(1 << 62)


def perturbation_fields(perturbation: Perturbation, shader: Module) -> dict[str, int]:
    """What the code reads from the arena."""
    digest, positions = perturbation.within or (shader.digest, _ANYWHERE)
    return {
        **{each.name: each in perturbation.permissions for each in Permission},
        "sign": perturbation.sign,
        "factor": (perturbation.factor + 2**63) % 2**64 - 2**63,
        "replacement": int(np.float64(perturbation.replacement).view(np.int64)),
        "first_position": positions.start,
        "positions": len(positions) if digest == shader.digest != perturbation.sparing else 0,
    }


def _is_lone_sum(module: Module, position: int) -> bool:
    """A sum of two inputs that is only divided by or compared, so that no other order of operations gives it."""
    instruction = module.instructions[position]
    if instruction.opcode not in ("OpFAdd", "OpFSub") or instruction.result is None:
        return False
    terms = map(module.definition, instruction.ids)
    users = (module.instructions[at] for at in module.uses[instruction.result] if at > module.body_start)
    return all(
        each.opcode == "OpConstant" or ((at := accessed(module, each)) and at.is_buffer) for each in terms
    ) and all(
        each.opcode.startswith(("OpFOrd", "OpFUnord"))
        or (each.opcode == "OpFDiv" and each.ids[0] != instruction.result)
        for each in users
    )


class _Switches:
    """The fields, as they bear on the instruction at one position."""

    def __init__(self, position: Node) -> None:
        self.position = position

    def field(self, name: str) -> Node:
        return self.position.builder.pure("field", "i64", detail=name)

    def uses(self, permission: Permission) -> Node:
        return self.field(permission.name).ne(0) & (self.position - self.field("first_position")).below(
            self.field("positions")
        )

    def sign(self, like: Node) -> Node:
        return (self.field("sign") < 0).choose(like.like(-1), 1)

    def anything(self, like: Node) -> Node:
        if not like.is_float:
            return ~like
        replacement = self.field("replacement").reinterpreted("double")
        return replacement if like.bits == 64 else replacement.cast("fptrunc", "float").cast("fptrunc", like.type)


class Perturber:
    """With no permissions to compile for, each method gives back what it is given."""

    def __init__(self, builder: Builder, plan: Plan, position: Callable[[], int]) -> None:
        self._builder, self._plan, self._position = builder, plan, position
        self._permissions = plan.perturbed
        opcodes = {each.opcode for each in plan.module.instructions} if plan.perturbed else set()
        modes = (each.operands[1:] for _, each in plan.module.find("OpExecutionMode") if plan.perturbed)
        self._modes = {each for each in modes if opcodes.isdisjoint(bounds.EXEMPT_FROM.get(str(each[0]), ()))}

    def erring(self, name: str, result: Node, *operands: Node, when: Node | None = None) -> Node:
        """The result of an operation in the tables, moved by its error bound, and then taken as `special`."""
        result = self.saturated(result, *operands) if operands and name != "atanh" else result
        if self._permissions <= {Permission.OVERFLOW}:
            return result
        module = self._plan.module
        is_relaxed = module.decoration(module.instructions[self._position()].result or 0, "RelaxedPrecision") == ()
        if name == "add" and _is_lone_sum(module, self._position()):
            name = "multiply"  # rounded once, so that x - x is 0
        x, y = [*operands, result, result][:2]
        return self._apply(
            self._erring, (name, 16 if is_relaxed else result.bits), when or self._builder.true, result, x, y
        )

    def neighbour(self, nearest: Node, other: Node) -> Node:
        """One of the two encoded floats around an exact value."""
        return self._apply(self._neighbour, (), nearest, other)

    def _neighbour(self, switches: _Switches, nearest: Node, other: Node) -> Node:
        is_larger = (other > nearest).resized("i64")
        return (switches.uses(Permission.ROUNDING) & is_larger.ne((switches.field("sign") < 0).resized("i64"))).choose(
            other, nearest
        )

    def saturated(self, result: Node, *operands: Node) -> Node:
        """The largest number in place of an infinity, unless that came with an operand or is exact, as at a pole."""
        return (
            self._apply(self._saturated, (), result, *operands) if Permission.OVERFLOW in self._permissions else result
        )

    def _saturated(self, switches: _Switches, result: Node, *operands: Node) -> Node:
        is_overflow = abs(result).eq(math.inf) & operands[0].ne(0) & operands[:2][-1].ne(0)
        for each in (each for each in operands if each.is_float):
            is_overflow &= abs(each) < math.inf
        largest = result.like(bounds.LARGEST[result.bits]).apply("float.copysign", result)
        return (switches.uses(Permission.OVERFLOW) & is_overflow).choose(largest, result)

    def _erring(self, name: str, width: int, switches: _Switches, when: Node, result: Node, x: Node, y: Node) -> Node:
        operation = bounds.Operation(result, x, y, width)
        if name in bounds.ERROR_BOUNDS:
            error = bounds.ERROR_BOUNDS[name](operation)
            error = (error < bounds.LARGEST[result.bits]).choose(error, 0)
            bits = result.as_int()
            # Each instruction has a hash of its own, or equal values would cancel.
            hashed = (bits + (switches.position & 63).resized(bits.type)) * switches.field("factor").resized(bits.type)
            moved = result + (hashed < 0).choose(-error, error) * switches.sign(result)
            result = (when & switches.uses(Permission.ROUNDING) & error.ne(0)).choose(moved, result)
        if name in bounds.NO_BOUND and Permission.NO_BOUND in self._permissions:
            is_free = switches.uses(Permission.NO_BOUND) & bounds.NO_BOUND[name](operation)
            result = is_free.choose(switches.anything(result), result)
        return self._special(switches, result)

    def special(self, x: Node) -> Node:
        """A value that may be a zero, a denormal, an infinity or a NaN."""
        return self._apply(self._special, (), x) if self._permissions - {Permission.OVERFLOW} and x.is_float else x

    def _special(self, switches: _Switches, x: Node) -> Node:
        keeps_special = ("SignedZeroInfNanPreserve", str(x.bits)) in self._modes
        zero = x.like(0).apply("float.copysign", x if keeps_special else switches.sign(x))
        x = (switches.uses(Permission.SIGNED_ZERO) & x.eq(0)).choose(zero, x)
        if ("DenormPreserve", str(x.bits)) not in self._modes:
            x = (switches.uses(Permission.DENORMALS) & (abs(x) < bounds.SMALLEST_NORMAL[x.bits])).choose(zero, x)
        if keeps_special or Permission.NON_FINITE not in self._permissions:
            return x
        return (switches.uses(Permission.NON_FINITE) & ~(abs(x) < math.inf)).choose(switches.anything(x), x)

    def constant(self, x: Node) -> Node:
        if x.op != "const" or not x.is_float:
            return x
        size = abs(float(np.array(x.detail, f"i{x.bits // 8}").view(f"f{x.bits // 8}")))
        return x if size == 0 or bounds.SMALLEST_NORMAL[x.bits] <= size < math.inf else self.special(x)

    def either(self, permission: Permission, usual: Node, other: Callable[[], Node]) -> Node:
        """The other value, while the permission is in use."""
        return self._here().uses(permission).choose(other(), usual) if permission in self._permissions else usual

    def undefined(self, value: Node, when: Node) -> Node:
        return self.either(Permission.UNDEFINED, value, lambda: when.choose(self._here().anything(value), value))

    def _here(self) -> _Switches:
        return _Switches(self._builder.const("i64", self._position()))

    def _apply(self, body: Callable[..., Node], fixed: tuple[Hashable, ...], *arguments: Node) -> Node:
        def computed(position: Node, *rest: Node) -> Node:
            return body(*fixed, _Switches(position), *rest)

        if self._plan.optimised:
            return computed(self._here().position, *arguments)
        return self._builder.invoke((body, fixed), computed, self._here().position, *arguments)
