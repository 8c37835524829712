"""Fixes for modules that break a static rule."""

from collections.abc import Iterator

from spvdbg.rewrite.edit import Edit, describe, set_operand
from spvdbg.rewrite.operation import replaces, rewrites
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction, Operand, quote
from spvdbg.spirv.layout import HOST_VISIBLE, NaturalLayout, types_within, variables_in
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

_MOST_RECOMPUTED = 64


def declare(position: int, opcode: str, *operands: Operand) -> Edit:
    """Adds a capability, extension or decoration for the sake of the instruction at `position`."""
    line = Instruction(opcode, None, None, operands)
    return Edit.of("declare", f"add {line}", (position,), _require, opcode, *operands)


@rewrites
def _require(editor: Editor, opcode: str, *operands: Operand) -> None:
    editor.require(opcode, *operands)


def allow_narrow(module: Module, type_: Type, storage: Operand | None) -> Iterator[Edit]:
    """What lets an 8- or 16-bit type be kept in a storage class, or else be computed with."""
    position, bits = module.positions[type_.id], type_.width
    stored = {
        "StorageBuffer": f"StorageBuffer{bits}BitAccess",
        "Uniform": f"UniformAndStorageBuffer{bits}BitAccess",
        "PushConstant": f"StoragePushConstant{bits}",
    }
    if storage in stored:
        yield declare(position, "OpCapability", stored[str(storage)])
        if module.version < ((1, 5) if bits == 8 else (1, 3)):
            yield declare(position, "OpExtension", quote(f"SPV_KHR_{bits}bit_storage"))
    else:
        yield declare(position, "OpCapability", f"{type_.kind.title()}{bits}")


def list_in_interface(module: Module, variable: int) -> Edit:
    description = f"list {module.label(variable)} in OpEntryPoint"
    return Edit.of("list-variable", description, (module.positions[variable],), _list, variable)


@rewrites
def _list(editor: Editor, variable: int) -> None:
    editor.list_in_interface(variable)


def change_operand(module: Module, position: int, index: int, operand: Operand) -> Edit:
    old = module.instructions[position]
    return Edit.at(position, "correct-operand", f"change {old} to {operand}", set_operand, index, operand)


def lay_out(module: Module, culprits: set[int]) -> Iterator[Edit]:
    """The usual layout for each buffer or push-constant block that one of these types or variables belongs to."""
    for variable in variables_in(module, *HOST_VISIBLE):
        block, storage = module.pointee(variable), module.type_of(variable).storage
        if culprits.isdisjoint({variable, *types_within(block)}):
            continue
        is_buffer_block = module.decoration(block.id, "BufferBlock") is not None
        if not is_buffer_block and module.decoration(block.id, "Block") is None:
            yield declare(module.positions[block.id], "OpDecorate", block.id, "Block")
        layout = NaturalLayout(uniform=storage == "Uniform" and not is_buffer_block)
        for type_ in types_within(block).values():
            if type_.kind in ("array", "runtime-array"):
                yield from _decorated(module, ("OpDecorate", type_.id, "ArrayStride"), layout.stride(type_))
            for member, offset in enumerate(layout.offsets(type_)[:-1] if type_.kind == "struct" else ()):
                yield from _decorated(module, ("OpMemberDecorate", type_.id, str(member), "Offset"), offset)


def _decorated(module: Module, start: tuple[Operand, ...], value: int) -> Iterator[Edit]:
    opcode, target = str(start[0]), int(start[1])
    for position in module.uses[target]:
        if (each := module.instructions[position]).opcode == opcode and each.operands[:-1] == start[1:]:
            if each.operands[-1] != str(value):
                yield change_operand(module, position, len(each.operands) - 1, str(value))
            return
    yield declare(module.positions[target], opcode, *start[1:], str(value))


def misplaced_uses(module: Module, value: int) -> list[int]:
    """The positions at which a value is used although its definition need not have run."""
    return [
        position
        for position in module.uses[value]
        if position > module.body_start and _place_of_use(module, position, value) is not None
    ]


def _place_of_use(module: Module, position: int, value: int) -> int | None:
    """Where the instruction needs the value, if it is not available there. A phi needs it in the block before."""
    user = module.instructions[position]
    places = [position]
    if user.opcode == "OpPhi":
        blocks = flow_of(module).locate(position)[0].blocks
        pairs = zip(user.ids[::2], user.ids[1::2], strict=False)
        places = [blocks[parent].tail for each, parent in pairs if each == value and parent in blocks]
    return next((place for place in places if not _is_available(module, value, place)), None)


def _is_available(module: Module, value: int, place: int) -> bool:
    defined = module.positions.get(value, 0)  # what is defined nowhere can't be computed again
    if defined < module.body_start or module.instructions[defined].opcode in ("OpFunctionParameter", "OpFunction"):
        return True
    (function, home), (_, block) = flow_of(module).locate(defined), flow_of(module).locate(place)
    return defined < place if home is block else function.dominates(home.label, block.label)


def recompute(module: Module, value: int) -> Iterator[Edit]:
    for position in misplaced_uses(module, value):
        description = f"compute %{value} again for {describe(module, position)}"
        yield Edit.of("recompute", description, (module.positions[value], position), _recompute, position, value)


@rewrites
def _recompute(editor: Editor, position: int, value: int) -> None:
    module, place = editor.module, _place_of_use(editor.module, position, value) or position
    code = editor.before(min(place, flow_of(module).locate(place)[1].tail))
    copies: dict[int, int] = {}

    def copy(id_: int) -> int:
        if id_ not in copies and not _is_available(module, id_, place) and len(copies) < _MOST_RECOMPUTED:
            old, copies[id_] = module.definition(id_), editor.new_id()
            operands = tuple(copy(each) if isinstance(each, int) else each for each in old.operands)
            code.instructions.append(old._replace(result=copies[id_], operands=operands))
        return copies.get(id_, id_)

    editor.replace(position, editor.current(position).renumbered({value: copy(value)}))


@replaces
def in_single_precision(editor: Editor, code: Code, old: Instruction) -> None:
    type_ = editor.module.type(old.type_id or 0)
    single = editor.vector_of(editor.declare("OpTypeFloat", "32"), type_.lanes)
    value = code.glsl(old.operation, single, *(code.value("OpFConvert", single, each) for each in old.arguments))
    code.value("OpFConvert", type_.id, value, result=old.result)


def set_constant(module: Module, position: int, operand: int, value: int, words: str) -> Edit:
    description = f"give {describe(module, position)} {words}"
    return Edit.at(position, "correct-operand", description, _set_constant, operand, int(value))


@rewrites
def _set_constant(editor: Editor, position: int, operand: int, value: int) -> None:
    set_operand(editor, position, operand, editor.uint(value))


def declare_image_format(module: Module, variable: int, format_: str | None) -> tuple[Edit, ...]:
    """None where SPIR-V has no name for the format."""
    if format_ is None:
        return ()
    position = module.positions[module.pointee(variable).descriptor.id]
    return (Edit.at(position, "image-format", f"declare {module.label(variable)} as {format_}", _to_format, format_),)


@rewrites
def _to_format(editor: Editor, position: int, format_: str) -> None:
    """Another image may have that type already, and a module may declare each only once."""
    module = editor.module
    old = module.instructions[position]
    editor.require("OpCapability", "StorageImageExtendedFormats")
    new = old.with_operand(6, format_)
    twin = next((at for at, each in module.find("OpTypeImage") if each.operands == new.operands), None)
    if twin is None:
        editor.replace(position, new)
        return
    kept, dropped = (module.instructions[at].result or 0 for at in sorted((position, twin)))
    editor.replace(min(position, twin), new._replace(result=kept))
    editor.replace(max(position, twin))
    for user in module.uses[dropped]:
        editor.replace(user, editor.current(user).renumbered({dropped: kept}))
