"""Rules of our own: those that some version of spirv-val misses, or reports without what is needed to fix them."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from spvdbg.devices.needs import needed_capabilities
from spvdbg.rewrite.edit import REASSEMBLE, Edit, drop
from spvdbg.rewrite.fixes.declarations import declare, list_in_interface
from spvdbg.rules.memory_model import scopes_and_semantics
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.editor import width_capability
from spvdbg.spirv.layout import LAYOUT_DECORATIONS, decorations_among, host_visible_types, types_within, variables_in
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect


def stray_layout(module: Module) -> Iterator[Violation]:
    """Layout decorations on a type that is used where there is no layout."""
    classes = [] if "WorkgroupMemoryExplicitLayoutKHR" in module.capabilities else ["Workgroup"]
    if module.version > (1, 4):
        classes += ["Function", "Private"]
    holders: dict[int, list[int]] = defaultdict(list)
    for variable in variables_in(module, *classes):
        for type_id in types_within(module.pointee(variable)):
            holders[type_id].append(variable)
    needed = host_visible_types(module)
    stray = [at for at in decorations_among(module, LAYOUT_DECORATIONS) if module.instructions[at].id_at(0) in holders]
    # Block first: it is the one that drivers are known to act on.
    for position in sorted(stray, key=lambda at: module.instructions[at].operands[-1] != "Block"):
        decoration = module.instructions[position]
        type_id = decoration.id_at(0)
        name = decoration.operands[1 if decoration.opcode == "OpDecorate" else 2]
        storage = module.type_of(holders[type_id][0]).storage
        variables = " and ".join(map(module.label, holders[type_id][:3]))
        overlap = " Shared Blocks may overlap." if (name, storage) == ("Block", "Workgroup") else ""
        yield Violation(
            "VUID-StandaloneSpirv-None-10684",
            f"%{type_id} is decorated {name}, but is used by {variables} in {storage} storage, "
            f"which has no layout.{overlap}",
            "Give those variables a type of their own." if type_id in needed else "Drop the decoration.",
            position=position,
            ids=(type_id, *holders[type_id]),
            fix=() if type_id in needed else (drop(module, position),),
            keeps_meaning=True,
        )


def unlisted_variables(module: Module) -> Iterator[Violation]:
    for _, entry_point in module.find("OpEntryPoint"):
        name = next((name for name, id_ in module.entry_points.items() if id_ == entry_point.id_at(1)), None)
        for variable, storage in reflect(module, name).variables.items() if name is not None else ():
            if variable not in entry_point.ids and (storage in ("Input", "Output") or module.version >= (1, 4)):
                readers = [module.instructions[at].result for at in accesses(module, variable)]
                yield Violation(
                    "spvdbg-interface-list",
                    f"The entry point uses {storage} variable {module.label(variable)}, but does not list it.",
                    "Add the variable to OpEntryPoint.",
                    position=module.positions[variable],
                    ids=(variable, entry_point.id_at(1), *filter(None, readers)),
                    fix=(list_in_interface(module, variable),),
                    keeps_meaning=True,
                )


def undecorated_descriptors(module: Module) -> Iterator[Violation]:
    used = {each.variable: each for entry in module.entry_points for each in reflect(module, entry).bindings}
    taken = {each.binding for each in used.values()}
    free = (slot for slot in range(len(taken) + len(used)) if slot not in taken)
    for variable, each in used.items():
        for name, present in (("DescriptorSet", each.set), ("Binding", each.binding)):
            if present is None:
                position, number = module.positions[variable], next(free) if name == "Binding" else 0
                yield Violation(
                    "VUID-StandaloneSpirv-UniformConstant-06677",
                    f"The {each.kind} buffer {module.label(variable)} has no {name} decoration.",
                    "Decorate it with both DescriptorSet and Binding.",
                    position=position,
                    ids=(variable,),
                    fix=(declare(position, "OpDecorate", variable, name, str(number)),),
                    keeps_meaning=name == "DescriptorSet",
                )


def undeclared_widths(module: Module) -> Iterator[Violation]:
    missing = needed_capabilities(module) - module.capabilities
    for position, declared in module.find("OpTypeInt", "OpTypeFloat"):
        if (capability := width_capability(declared)) in missing and capability:
            missing.remove(capability)
            users = (module.instructions[at].result for at in module.uses[declared.result or 0])
            fix: Edit = declare(position, "OpCapability", capability)
            yield Violation(
                "spvdbg-capability",
                f"%{declared.result} is a {declared.operands[0]}-bit type, but {capability} is not declared.",
                f"Add OpCapability {capability}, and check that the target has it.",
                position=position,
                ids=(declared.result or 0, *filter(None, users)),
                fix=(fix,),
                keeps_meaning=True,
            )


def header(module: Module) -> Iterator[Violation]:
    problems = []
    if module.schema:
        problems.append(f"The header's reserved word is {module.schema}, and must be 0.")
    if module.stated_bound < module.bound:
        problems.append(f"The header's bound on ids is {module.stated_bound}, but %{module.bound - 1} is used.")
    for each in problems:
        remedy = "Correct what writes the header."
        yield Violation("spvdbg-header", each, remedy, fix=(REASSEMBLE,), keeps_meaning=True)


# To add a rule, add its function.
SHADER_RULES: tuple[Callable[[Module], Iterator[Violation]], ...] = (
    header,
    stray_layout,
    scopes_and_semantics,
    unlisted_variables,
    undecorated_descriptors,
    undeclared_widths,
)
