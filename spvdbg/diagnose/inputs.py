"""Tells the buffers that hold data from those that hold indices and shapes, which must keep legal values."""

from spvdbg.case.arrays import is_float
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.images import images_used, texel_access
from spvdbg.spirv.analysis.pointers import is_write, root_variable
from spvdbg.spirv.analysis.slicer import Slicer
from spvdbg.spirv.module import ACCESS_CHAINS, Module


def data_inputs(case: Case) -> list[str]:
    """The buffers with starting contents that a shader reads, and whose values steer no address or loop."""
    steering: set[str] = set()
    for launch in reversed(case.launches):
        steering |= {name for binding, name in launch.bound if _steers(case, launch, binding.variable, name, steering)}
    read = dict.fromkeys(name for launch in case.launches for name in launch.reads)
    return [
        name for name in case.buffers if name in read and name not in steering and case.buffers[name].data is not None
    ]


def _steers(case: Case, launch: Launch, variable: int, name: str, steering: set[str]) -> bool:
    module, holds_floats = launch.shader, is_float(case.buffers[name].numpy_dtype)

    def carries_value(position: int) -> bool:
        user = module.instructions[position]
        if user.opcode == "OpVariable":
            return user.operands[0] not in ("StorageBuffer", "Uniform", "UniformConstant")
        # Comparing floats only chooses between indices that are legal already, as in a sort.
        return not (holds_floats and user.opcode.startswith(("OpFOrd", "OpFUnord")))

    sliced = Slicer(module).forward([module.positions[variable]], through=carries_value)[1:]
    reached = {module.instructions[position].result or 0 for position in sliced}
    steering_variables = {binding.variable for binding, other in launch.bound if other in steering}
    users = {position for id_ in reached for position in module.uses[id_] if position > module.body_start}
    return any(_is_steered(module, position, reached, steering_variables) for position in users)


def _is_steered(module: Module, position: int, reached: set[int], steering_variables: set[int]) -> bool:
    user = module.instructions[position]
    if user.opcode in ACCESS_CHAINS:
        return not reached.isdisjoint(user.ids[1:])
    if texel := texel_access(module, user):
        is_stored_there = not steering_variables.isdisjoint(images_used(module).get(user, ())) and is_write(user)
        return is_stored_there or not reached.isdisjoint([texel.coordinates, texel.level, texel.offset])
    if user.opcode == "OpStore":
        return root_variable(module, user.id_at(0)) in steering_variables
    if user.opcode == "OpBranchConditional":
        _, block = flow_of(module).locate(position)
        return block.merge is None or block.is_loop_header or _guards_a_store(module, position)
    return False


def _guards_a_store(module: Module, branch: int) -> bool:
    """As `if (i < n)` does."""
    function, header = flow_of(module).locate(branch)
    inside = (
        block for block in function.blocks.values() if block is not header and function.encloses(header, block.label)
    )
    stores = (
        each for block in inside for each in module.instructions[block.start : block.end] if each.opcode == "OpStore"
    )
    return any(module.type_of(each.id_at(0)).storage in ("StorageBuffer", "Uniform") for each in stores)
