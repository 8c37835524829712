"""spirv-val, made to go on past its first complaint: each is fixed or blanked out, and it is asked again."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from spvdbg.errors import SpvdbgError
from spvdbg.rewrite.edit import Edit, apply_edits, describe, remove
from spvdbg.rewrite.fixes import declarations
from spvdbg.rewrite.operation import rewrites
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.layout import HOST_VISIBLE, types_within, variables_in
from spvdbg.spirv.module import Module
from spvdbg.toolchain.spirv_tools import validate

OPTIONS = {
    "scalarBlockLayout": "--scalar-block-layout",
    "uniformBufferStandardLayout": "--uniform-buffer-standard-layout",
    "workgroupMemoryExplicitLayoutScalarBlockLayout": "--workgroup-scalar-block-layout",
    "maintenance4": "--allow-localsizeid",
}
"""For the features that relax its rules."""
_MOST_COMPLAINTS = 20
_NAMED_ID = re.compile(r"(?:'|\bid |\bID |<id> )<?'?(\d+)\b|(\d+)\[%")


class Complaint(NamedTuple):
    module: Module
    position: int
    ids: tuple[int, ...]
    """Those that the message names."""
    match: re.Match[str]


class Reading(NamedTuple):
    """What a kind of message means. `explain` gives the culprit's ids, best first, and edits that would fix it."""

    rule: str
    pattern: str
    remedy: str
    explain: Callable[[Complaint], tuple[Iterable[int], Iterable[Edit]]]
    keeps_meaning: bool = False


def _undominated(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    module, value = complaint.module, int(complaint.match[1])
    if value not in module.positions:
        return filter(None, [culprit_id(module, complaint.position), value]), ()
    users = (culprit_id(module, each) for each in declarations.misplaced_uses(module, value))
    return [value, *filter(None, users)], declarations.recompute(module, value)


def _missing_capability(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    capability = next(filter(None, complaint.match.groups()))
    return (), [declarations.declare(complaint.position, "OpCapability", capability)]


def _narrow_type(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    """Storing an 8- or 16-bit type and computing with it take different capabilities."""
    module, at_fault = complaint.module, complaint.module.instructions[complaint.position]
    values = [module.type_of(each) for each in at_fault.arguments if module.definition(each).type_id]
    types = [*([module.type(at_fault.type_id)] if at_fault.type_id else []), *values]
    narrow = {id_: each for type_ in types for id_, each in types_within(type_).items() if each.width in (8, 16)}
    storage = at_fault.operands[0] if at_fault.opcode == "OpVariable" else None
    edits = (edit for each in narrow.values() for edit in declarations.allow_narrow(module, each, storage))
    return filter(None, [at_fault.result, *narrow]), dict.fromkeys(edits)


def _missing_extension(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    return (), [declarations.declare(complaint.position, "OpExtension", quote(complaint.match[1]))]


def _bad_layout(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    module = complaint.module
    culprits = {*complaint.ids, culprit_id(module, complaint.position) or 0}
    edits = list(dict.fromkeys(declarations.lay_out(module, culprits)))
    holders = [
        each for each in variables_in(module, *HOST_VISIBLE) if culprits & types_within(module.pointee(each)).keys()
    ]
    changed = (culprit_id(module, position) for edit in edits for position in edit.positions)
    return [*filter(None, changed), *sorted(culprits - {0}), *holders], edits


def _too_wide(complaint: Complaint) -> tuple[Iterable[int], Iterable[Edit]]:
    description = f"do {describe(complaint.module, complaint.position)} in 32 bits"
    return (), [Edit.at(complaint.position, "single-precision", description, declarations.in_single_precision)]


_READINGS = (
    Reading(
        "spirv-val-dominance",
        r"ID '?(\d+)\[.*(?:does not dominate|has not been defined)",
        "Define the value before the branch, or merge it with an OpPhi.",
        _undominated,
    ),
    Reading(
        "spirv-val-capability",
        r"one of these capabilities: (\w+)|requires? (?:the )?(\w+) capability|[Cc]apability (\w+) is required",
        "Declare the capability, and check that the target has it.",
        _missing_capability,
        keeps_meaning=True,
    ),
    Reading(
        "spirv-val-capability",
        r"8- or 16-bit|(?:8|16)-bit element",
        "Declare the capability for this use of the type, and check that the target has it.",
        _narrow_type,
        keeps_meaning=True,
    ),
    Reading(
        "spirv-val-extension",
        r"requires .*extensions?:? (SPV_\w+)",
        "Declare the extension, or target a newer SPIR-V.",
        _missing_extension,
        keeps_meaning=True,
    ),
    Reading(
        "spirv-val-layout",
        r"layout rules|explicitly laid out|missing Block|Block or BufferBlock|Block decoration|with Block",
        "Give the block the offsets and strides of the host's data, aligned as Vulkan demands.",
        _bad_layout,
    ),
    Reading(
        "spirv-val-width",
        r"GLSL.std.450 \w+: expected Result Type to be a 16 or 32-bit",
        "Convert to 32 bits around the instruction, or compute it another way.",
        _too_wide,
    ),
    Reading("spirv-val", "", "Correct the instruction in the code generator.", lambda _: ((), ())),
)


def validator_violations(module: Module, fixed: Sequence[Edit], features: frozenset[str]) -> Iterator[Violation]:
    """What spirv-val objects to once the `fixed` edits have dealt with what is already known."""
    edits, options = list(fixed), [option for feature, option in OPTIONS.items() if feature in features]
    seen: set[tuple[int | None, str]] = set()
    current = apply_edits(module, edits) if edits else module
    while len(seen) < _MOST_COMPLAINTS and (text := _complaint(current, module, options)):
        violation = _read(module, current, text)
        if (key := (violation.position, violation.message)) in seen:
            return
        seen.add(key)
        yield violation
        if not (onward := violation.fix or _blank(module, violation.position)):
            return
        edits += onward
        current = apply_edits(module, edits)
        # What is said of a blanked instruction's stand-in is our doing, not the shader's.
        if (after := _complaint(current, module, options)) and _position(module, current, after) in (
            None,
            violation.position,
        ):
            return


def first_use(module: Module, declaration: int) -> int | None:
    """Of a capability or an extension: what spirv-val objects to once it is gone."""
    with suppress(SpvdbgError):
        without = apply_edits(module, [Edit.at(declaration, "blank", "", remove)])
        return _position(module, without, without.complaint or "") if module.complaint is None else None
    return None


def _complaint(current: Module, original: Module, options: Sequence[str]) -> str | None:
    try:
        return validate(current.binary, current.version, *options) if options else current.complaint
    except SpvdbgError:
        if current is original:
            raise
        return None


def _position(module: Module, current: Module, text: str) -> int | None:
    """In a binary, spirv-val's "line" counts instructions from 1."""
    line = re.match(r"error: line (\d+)", text)
    if not line or not 0 < int(line[1]) <= len(current.instructions):
        return None
    return current.position_in(module, int(line[1]) - 1)


def _read(module: Module, current: Module, text: str) -> Violation:
    position = _position(module, current, text)
    body = re.sub(r"^error: (line \d+: )?", "", text)
    message = " ".join(line for line in body.splitlines() if line and not line.startswith((" ", "This is may")))
    named = tuple(id_ for pair in _NAMED_ID.findall(message) if (id_ := int(pair[0] or pair[1])) in module.positions)
    reading, match = next((each, match) for each in _READINGS if (match := re.search(each.pattern, message)))
    vuid = re.search(r"\[(VUID-[\w-]+)\] *", message)
    message = re.sub(r"'?(\d+)\[%[^\]]*\]'?", r"%\1", message.replace(vuid[0], "") if vuid else message).strip()
    violation = Violation(
        vuid[1] if vuid else reading.rule,
        message.rstrip(".") + ".",
        reading.remedy,
        position=position,
        ids=named,
        keeps_meaning=reading.keeps_meaning,
    )
    if position is None:
        return violation
    best: list[int] = []
    with suppress(SpvdbgError):  # a module may be too broken for more than the message
        ids, fix = reading.explain(Complaint(module, position, named, match))
        best, violation = list(ids), replace(violation, fix=tuple(fix))
    instruction = module.instructions[position]
    ranked = [*best, culprit_id(module, position), *named, instruction.type_id, *instruction.arguments]
    if best and instruction.opcode == "OpLabel":
        position = module.positions.get(best[0], position)
    return replace(violation, position=position, ids=tuple(dict.fromkeys(filter(None, ranked))))


def _blank(module: Module, position: int | None) -> tuple[Edit, ...]:
    """Only ever shown to spirv-val, and only where nothing else can break for it."""
    if position is None:
        return ()
    instruction = module.instructions[position]
    if instruction.opcode in ("OpStore", "OpControlBarrier", "OpMemoryBarrier"):
        return (Edit.at(position, "blank", "", remove),)
    has_value = position > module.body_start and instruction.type_id is not None
    if has_value and instruction.opcode not in ("OpPhi", "OpVariable", "OpFunction", "OpFunctionParameter"):
        with suppress(SpvdbgError):
            if module.type(instruction.type_id or 0).kind not in ("pointer", "void"):
                return (Edit.at(position, "blank", "", _undefine),)
    return ()


@rewrites
def _undefine(editor: Editor, position: int) -> None:
    editor.replace(position, editor.module.instructions[position]._replace(opcode="OpUndef", operands=()))
