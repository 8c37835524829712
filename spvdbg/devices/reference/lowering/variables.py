"""The memory of each variable."""

from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.lowering.context import Choices, Context, Pointer
from spvdbg.devices.reference.lowering.memory import MOST_BLOCK_BYTES, locate, store
from spvdbg.devices.reference.lowering.pointers import buffer_region, is_descriptor_array, layout_of
from spvdbg.devices.reference.plan import PUSH_CONSTANTS, Region

_MOST_VARIABLE_BYTES = 1 << 26


def _buffers(c: Context, variable: int, storage: str) -> Choices:
    """An array of descriptors has a choice for each element, until an index picks among them."""
    type_, is_pushed = c.module.pointee(variable), storage == "PushConstant"
    is_array = not is_pushed and is_descriptor_array(c, type_)
    size = c.explicit_layout.size(type_.element if is_array else type_)
    if size > (c.interface.push_constant_bytes if is_pushed else MOST_BLOCK_BYTES):
        raise ValueError("its members lack offsets, or lie too far apart")
    if is_pushed:
        return (Pointer(buffer_region(c, PUSH_CONSTANTS), variable, type_, c.builder.true),)
    if not (views := c.plan.views_of(variable)[: None if is_array else 1]):
        raise ValueError("the launch binds no buffer to it")
    return tuple(Pointer(buffer_region(c, c.plan.views[at].slot), variable, type_, c.builder.true, at) for at in views)


def _own_memory(c: Context, variable: int, storage: str) -> Region:
    type_ = c.module.pointee(variable)
    blocks_overlap = "alias-blocks" in c.plan.quirks or "WorkgroupMemoryExplicitLayoutKHR" in c.module.capabilities
    overlaid = storage == "Workgroup" and blocks_overlap and c.module.decoration(type_.id, "Block") is not None
    region = Region("shared" if storage == "Workgroup" else "private", overlaid=overlaid)
    # Each inlined copy of a function has variables of its own.
    region = c.regions.setdefault("blocks" if overlaid else (variable, len(c.regions)), region)
    region.starts_defined |= overlaid and _has_zeroed_block(c)
    region.size = max(region.size, layout_of(c, region).size(type_))
    if region.size > _MOST_VARIABLE_BYTES:
        raise Unsupported(f"{c.module.label(variable)} has {region.size:,} bytes, over {_MOST_VARIABLE_BYTES:,}")
    return region


def _has_zeroed_block(c: Context) -> bool:
    """One that the entry point only lists still zeroes those that it overlaps."""
    listed = (
        id_ for _, each in c.module.find("OpEntryPoint") if each.id_at(1) == c.interface.function for id_ in each.ids
    )
    return any(
        each.opcode == "OpVariable" and each.operands[0] == "Workgroup" and each.ids
        for each in map(c.module.definition, listed)
    )


def _is_volatile(c: Context, variable: int) -> bool:
    block = c.module.pointee(variable)
    places = [(variable, None), *((block.id, member) for member in range(len(block.parts)))]
    return any(c.module.decoration(id_, "Volatile", member) is not None for id_, member in places)


def lower_variable(c: Context) -> None:
    variable, storage = c.instruction.result or 0, c.instruction.literal_at(0)
    if storage in ("StorageBuffer", "Uniform", "PushConstant"):
        choices = _buffers(c, variable, storage)
    elif storage in ("Workgroup", "Function", "Private", "Input"):
        region = Region("input") if storage == "Input" else _own_memory(c, variable, storage)
        choices = (Pointer(region, variable, c.module.pointee(variable), c.builder.true),)
    else:
        raise Unsupported(f"the reference executor has no {storage} variables, such as {c.module.label(variable)}")
    for region, *_ in choices:
        region.volatile |= _is_volatile(c, variable)
    c.pointers[variable] = choices
    if c.instruction.ids:
        is_null = c.module.definition(c.instruction.id_at(1)).opcode == "OpConstantNull"
        if is_null and storage in ("Workgroup", "Private"):
            region.starts_defined = True
        elif region.kind == "private":
            store(c, locate(c, choices, "writes"), c.operand(1))
        else:
            raise ValueError(f"a {storage} variable can't have that initialiser")
    elif storage == "Function":
        c.builder.effect("renew", "void", detail=region)
