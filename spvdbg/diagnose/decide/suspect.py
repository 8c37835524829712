"""A broken rule or a finding in words: one line that says what is wrong, and then the details."""

from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.evidence import Note
from spvdbg.diagnose.examine.suspects import Suspect, as_sentence
from spvdbg.spirv.debug.names import names_of
from spvdbg.spirv.module import Module

_HEADLINES = {
    "race": "Two invocations race for an element of {memory}.",
    "out-of-bounds": "The shader {access} out of bounds in {memory}.",
    "unwritten-read": "The shader uses an element of {memory} that nothing has written.",
    "undefined-result": "{operation} is given operands for which it is undefined.",
    "texel-overflow": "The shader writes an integer that does not fit the format of {memory}.",
    "divergent-barrier": "Only some invocations of a workgroup reach a barrier, and all of them must.",
    "endless-loop": "A loop never ends.",
    "fragment-dependence": "The shader relies on how a cooperative matrix is spread over invocations.",
}
_VERBS = dict.fromkeys(("OpLoad", "OpImageRead", "OpImageFetch"), "reads") | dict.fromkeys(
    ("OpStore", "OpImageWrite"), "writes"
)


def headline(suspect: Suspect, shader: Module) -> str:
    if suspect.violations:
        return as_sentence(suspect.violations[0].message.splitlines()[0])
    finding = suspect.findings[0]
    operation = shader.instructions[finding.position].operation if finding.position is not None else "An instruction"
    access = _VERBS.get(operation, "goes")
    return _HEADLINES[finding.kind].format(memory=_memory(finding, shader), operation=operation, access=access)


def details(suspect: Suspect) -> list[Note]:
    if suspect.findings:
        return [Note(suspect.summary)]
    first = suspect.violations[0]
    notes = [Note(each.strip()) for each in first.message.splitlines()[1:]]
    if first.rule.startswith("VUID-"):
        notes.append(Note(f"That breaks Vulkan's rule {first.rule}."))
    return notes


def _memory(finding: Finding, shader: Module) -> str:
    if finding.buffer:
        image = shader.pointee(finding.variable).image_type if finding.variable else None
        return f"{'image' if image and image.dim != 'Buffer' else 'buffer'} {finding.buffer}"
    if finding.variable is None or finding.variable not in shader.positions:
        return "memory"
    is_shared = "Workgroup" in shader.definition(finding.variable).operands
    return names_of(shader).of(finding.variable) or ("shared memory" if is_shared else f"%{finding.variable}")
