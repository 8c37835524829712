"""Rewrites what spirv-cross would turn into GLSL that doesn't compile, or that means something else."""

import re
from collections.abc import Callable, Iterator

from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.debug.strip import debug_only
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import Instruction, quote
from spvdbg.spirv.layout import HOST_VISIBLE, types_within, variables_in
from spvdbg.spirv.module import ACCESS_CHAINS, NAMING, Module

VOLATILE_NAME = re.compile(r"_volatile\d+$")
"""GLSL has no volatile access to shared memory, so the variable's name carries it there and back."""

_DYNAMIC_INDEX = {"OpVectorExtractDynamic": 1, "OpVectorInsertDynamic": 2}


def declare_structs(editor: Editor) -> Iterator[str]:
    """spirv-cross declares a Block only together with its buffer."""
    module = editor.module
    storage = (*HOST_VISIBLE, "PhysicalStorageBuffer")
    pointees = (each.id_at(1) for _, each in module.find("OpTypePointer") if each.operands[0] in storage)
    buffers = {id_ for each in pointees for id_ in types_within(module.type(each))}
    for position, each in module.find("OpDecorate"):
        if each.operands[1] in ("Block", "BufferBlock") and each.operands[0] not in buffers:
            editor.instead(position)
            yield f"dropped `{each}`, which left the struct undeclared"


def narrow_indices(editor: Editor) -> Iterator[str]:
    """GLSL takes only 32-bit indices. No buffer that Vulkan can bind needs more."""
    module, count = editor.module, 0
    for position, each in module.find(*ACCESS_CHAINS, *_DYNAMIC_INDEX):
        for slot in range(_DYNAMIC_INDEX.get(each.opcode, 1), len(each.operands)):
            index = each.id_at(slot)
            if module.type_of(index).width != 32:
                narrow = editor.before(position).value("OpSConvert", editor.int_type(32, signed=True), index)
                editor.replace(position, editor.current(position).with_operand(slot, narrow))
                count += 1
    if count:
        yield f"converted {count} {'index' if count == 1 else 'indices'} to 32 bits"


def order_comparisons(editor: Editor) -> Iterator[str]:
    """GLSL's != is true for NaN, and OpFOrdNotEqual is false."""
    for position, each in editor.module.find("OpFOrdNotEqual"):
        code, type_id = editor.instead(position), each.type_id or 0
        sides = [code.value(opcode, type_id, *each.operands) for opcode in ("OpFOrdLessThan", "OpFOrdGreaterThan")]
        code.value("OpLogicalOr", type_id, *sides, result=each.result)
        yield f"wrote the ordered != of %{each.result} as (a < b || a > b), which is false for NaN"


def mark_volatile(editor: Editor) -> Iterator[str]:
    module = editor.module
    for _, each in module.find("OpVariable"):
        variable = each.result or 0
        if any(is_volatile(module.instructions[position]) for position in accesses(module, variable)):
            stem = re.sub(r"[^A-Za-z0-9]+", "_", VOLATILE_NAME.sub("", module.names.get(variable, ""))).strip("_")
            name = f"{stem if re.match(r'(?!gl)[A-Za-z]', stem) else 'v' + stem}_volatile{variable}"
            for position in module.uses[variable]:
                if module.instructions[position].opcode == "OpName":
                    editor.instead(position)
            editor.require("OpName", variable, quote(name))
            yield f"kept the accesses to {module.label(variable)} volatile, by naming it {name}"


def drop_made_up_names(editor: Editor) -> Iterator[str]:
    """Those that an earlier round trip left. spirv-cross would put a long prefix before each, which is no fault."""
    for position, each in editor.module.find(*NAMING):
        if re.fullmatch(r'"_m?\d+(_\d+)?"', str(each.operands[-1])):
            editor.instead(position)
    yield from ()


def drop_debug_information(editor: Editor) -> Iterator[str]:
    """An older spirv-cross can't read it, and GLSL would not keep it."""
    for position in debug_only(editor.module):
        editor.instead(position)
    yield from ()


REPAIRS: tuple[Callable[[Editor], Iterator[str]], ...] = (
    declare_structs,
    narrow_indices,
    order_comparisons,
    mark_volatile,
    drop_made_up_names,
    drop_debug_information,
)


def repair(editor: Editor) -> list[str]:
    """Makes every repair, and says what each did."""
    return [note for each in REPAIRS for note in each(editor)]


def is_volatile(access: Instruction) -> bool:
    return access.opcode in ("OpLoad", "OpStore") and any("Volatile" in str(each) for each in access.operands)


def losses(module: Module) -> Iterator[str]:
    """The ways in which no repair keeps the shader's meaning."""
    shared = (module.pointee(each) for each in variables_in(module, "Workgroup"))
    blocks = [each for each in shared if module.decoration(each.id, "Block") is not None]
    if len(blocks) > 1 and "WorkgroupMemoryExplicitLayoutKHR" in module.capabilities:
        yield "its shared Blocks overlapped, and are now separate"
    if any(each.operands[1] == "FPRoundingMode" for _, each in module.find("OpDecorate")):
        yield "its conversions have lost their FPRoundingMode"
    if "VulkanMemoryModel" in module.capabilities:
        yield "it used the Vulkan memory model, and now has GLSL's"
    atomics = (each for each in module.instructions if each.opcode.startswith("OpAtomic"))
    if any(_orders(module, each) for each in atomics):
        yield "its atomics ordered other accesses, and are now relaxed"


def _orders(module: Module, atomic: Instruction) -> bool:
    acquire_or_release = 0b11110
    return bool(int(module.constant(atomic.id_at(2)) or 0) & acquire_or_release)
