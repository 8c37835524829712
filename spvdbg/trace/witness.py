"""Catches a device in the act: one thing that it does which Vulkan forbids."""

from dataclasses import dataclass
from typing import Literal

from spvdbg.rewrite.edit import describe
from spvdbg.spirv.analysis.flow import BasicBlock, flow_of
from spvdbg.spirv.analysis.pointers import accessed, accesses
from spvdbg.spirv.analysis.uniformity import Uniformity
from spvdbg.spirv.builtins import builtin_variables
from spvdbg.spirv.module import Module
from spvdbg.trace.result import Trace
from spvdbg.trace.subgroups import Subgroups


@dataclass(frozen=True)
class Witness:
    kind: Literal["result", "built-in", "control-flow"]
    positions: tuple[int, ...]
    """Best first."""
    subject: str
    """What the driver gets wrong: `OpSLessThan`, `the built-in SubgroupId`, `the loop at %12`."""
    message: str

    def __str__(self) -> str:
        return self.message


def witness_in(trace: Trace, module: Module, same_subgroups: bool) -> Witness | None:
    """None unless the trace's first difference is one that nothing in Vulkan leaves open."""
    if trace.permission or not trace.is_certain or trace.kind == "address":
        return None
    step = trace.steps[0]
    instruction, where = (
        module.instructions[step.position],
        f"invocation {step.invocation} of workgroup {trace.workgroup}",
    )
    if _takes_unrecorded_values(module, step.position):
        return None
    if trace.kind == "path":
        function, block = flow_of(module).locate(step.position)
        loops = [each for each in (block, *function.headers_around(block.label)) if each.is_loop_header]
        subject = f"the loop at %{loops[0].label}" if loops else f"the branch after %{step.id}"
        message = (
            f"After {describe(module, step.position)} in {where}, the device {step.value}. "
            f"On the very same values, the reference executor {step.other}."
        )
        if loops and (when := _early_exit(trace, module, loops[0])):
            message = (
                f"In {where}, the device leaves the loop {when}, though its condition says to go on. "
                "On the very same values, the reference executor stays in it."
            )
        return Witness("control-flow", (*(each.tail for each in loops[:1]), step.position), subject, message)
    pointer = accessed(module, instruction)
    name = str((module.decoration(pointer.root, "BuiltIn") or [""])[0]) if pointer else ""
    if "Subgroup" in name or instruction.opcode.startswith("OpGroup"):
        # Invocations that have diverged need not meet again where the reference executor has them meet.
        if not same_subgroups or (not name and Uniformity(module).divergent_around(step.position)):
            return None
    elif pointer and not name and any(each.opcode.startswith("OpAtomic") for each in module.instructions):
        return None  # what memory holds may depend on their order
    operands = "" if name or not step.operands else f" of {' and '.join(step.operands.values())}"
    message = f"{name or instruction.operation}{operands} gives {step.value}, not {step.other}, in {where}."
    if name:
        return Witness("built-in", (step.position,), f"the built-in {name}", message)
    return Witness("result", (step.position,), instruction.operation, message)


def _early_exit(trace: Trace, module: Module, loop: BasicBlock) -> str:
    """When the device leaves a loop that the reference executor stays in. Empty if they part in another way."""
    flow, fork = flow_of(module), trace.fork
    function, block = flow.locate(trace.steps[0].position)

    def side_of(position: int | None) -> Literal["inside", "outside", "another function"]:
        if position is None:
            return "outside"
        own, reached = flow.locate(position)
        if own is not function:
            return "another function"
        return "inside" if reached is loop or function.encloses(loop, reached.label) else "outside"

    if fork is None or (side_of(fork.on_device), side_of(fork.on_reference)) != ("outside", "inside"):
        return ""
    # The step's count is the loop's only if the loop is entered once, and each iteration takes that step.
    innermost, *outer = function.headers_around(block.label)
    is_nested = innermost is not loop or any(each.is_loop_header for each in outer)
    if is_nested or any(each.id_at(0) == function.id for _, each in module.find("OpFunctionCall")):
        return "early"
    return f"in iteration {fork.times:,}"


def _takes_unrecorded_values(module: Module, position: int) -> bool:
    """The two sides may have had other matrices, narrow floats or addresses, since the trace exchanges none."""
    instruction = module.instructions[position]
    if "MulAdd" in instruction.opcode:
        return False
    if instruction.opcode == "OpLoad" and any(each.startswith("CooperativeMatrix") for each in module.capabilities):
        return True
    types = (module.definition(id_).type_id for id_ in instruction.ids)
    kinds = {module.type(each).scalar.kind for each in types if each}
    is_address = "PhysicalStorageBufferAddresses" in module.capabilities and instruction.opcode == "OpLoad"
    return is_address or bool(kinds & {"cooperative-matrix", "encoded-float", "address"})


def broken_built_in(subgroups: Subgroups, module: Module) -> Witness | None:
    """A guarantee that the device breaks, about a built-in that the shader reads."""
    variables = builtin_variables(module)
    for name, problem in subgroups.broken_guarantees().items():
        if name in variables and (reads := accesses(module, variables[name])):
            message = f"In a workgroup of this size, {problem}. Vulkan guarantees otherwise."
            return Witness("built-in", tuple(reads), f"the built-in {name}", message)
    return None
