"""Fixes for races: an atomic, a variable for each invocation, or barriers."""

from collections.abc import Iterator, Sequence

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.outcome import Finding
from spvdbg.rewrite.edit import Edit, describe
from spvdbg.rewrite.fixes.convergence import flattenable_around, predicate
from spvdbg.rewrite.fixes.declarations import set_constant
from spvdbg.rewrite.operation import replaces, rewrites
from spvdbg.rewrite.workarounds.structure import barrier_before
from spvdbg.rewrite.workarounds.variables import is_movable, move_variable, only_array
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.uniformity import Uniformity
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction, quote
from spvdbg.spirv.module import Module
from spvdbg.spirv.synchronisation import Scope

_ATOMIC = {
    "OpIAdd": "OpAtomicIAdd",
    "OpFAdd": "OpAtomicFAddEXT",
    "OpBitwiseAnd": "OpAtomicAnd",
    "OpBitwiseOr": "OpAtomicOr",
    "OpBitwiseXor": "OpAtomicXor",
    **{name: f"OpAtomic{name}" for name in ("SMin", "SMax", "UMin", "UMax")},
}
_MOST_PRIVATE_ELEMENTS = 64


def end_races(case: Case, findings: Sequence[Finding]) -> Iterator[list[Edit]]:
    launch = case.launches[findings[0].launch]
    module = launch.shader
    pairs = [(each.position, each.other) for each in findings if each.position is not None and each.other is not None]
    racing = list(dict.fromkeys(position for pair in pairs for position in pair))
    yield list(_widen_scopes(module, racing))
    yield list(_make_non_private(module, racing))
    yield list(_privatise(case, launch, findings))
    if all(each.workgroup == each.other_workgroup for each in findings):
        yield from _barriers(module, pairs, racing)
    yield list(_make_atomic(module, racing))


def _widen_scopes(module: Module, racing: list[int]) -> Iterator[Edit]:
    wide = Scope.QueueFamily if "VulkanMemoryModel" in module.capabilities else Scope.Device
    if all(module.instructions[at].opcode.startswith("OpAtomic") for at in racing):
        for at in (at for at in racing if module.constant(module.instructions[at].id_at(1)) != wide):
            yield set_constant(module, at, 1, wide, f"{wide.name} scope")


def _make_non_private(module: Module, racing: list[int]) -> Iterator[Edit]:
    for at in racing if "VulkanMemoryModel" in module.capabilities else ():
        access = module.instructions[at]
        if access.opcode in ("OpLoad", "OpStore") and "MakePointer" not in str(access):
            yield Edit.at(at, "non-private", f"make {describe(module, at)} coherent, and not private", _to_coherent)


@replaces
def _to_coherent(editor: Editor, code: Code, old: Instruction) -> None:
    count, mask = (1, "MakePointerVisible") if old.opcode == "OpLoad" else (2, "MakePointerAvailable")
    operands = (*old.operands[:count], f"{mask}|NonPrivatePointer", editor.uint(Scope.QueueFamily.value))
    code.instructions.append(old._replace(operands=operands))


def _barriers(module: Module, pairs: list[tuple[int, int]], racing: list[int]) -> Iterator[list[Edit]]:
    uniformity, flow = Uniformity(module), flow_of(module)
    points: dict[int, int] = {}
    stuck = []
    for pair in pairs:
        first, second = sorted(pair)
        if flow.locate(first)[0] is not flow.locate(second)[0]:
            continue
        early, late = uniformity.barrier_point(first, second), uniformity.barrier_point(second, first)
        points[late] = second
        function, block = flow.locate(early)
        if any(each.is_loop_header for each in function.headers_around(block.label)):
            points.setdefault(early, first)  # for the way round the loop
        if early == late:
            stuck += flattenable_around(module, second)
    yield [barrier_before(module, point, access) for point, access in sorted(points.items())]
    if stuck:
        # Both accesses are in one `if`, where no barrier may stand until all invocations go through it.
        inside = [each for each in racing if flattenable_around(module, each)]
        headers = list(dict.fromkeys(header for each in inside for header in flattenable_around(module, each)))
        yield [
            predicate(module, headers, (), helps=False),
            *(barrier_before(module, each, each) for each in sorted(racing)),
        ]


def _privatise(case: Case, launch: Launch, findings: Sequence[Finding]) -> Iterator[Edit]:
    """For a small buffer that each invocation uses as if it were its own."""
    module = launch.shader
    for variable, name in {each.variable: each.buffer for each in findings}.items():
        if variable and name and name not in case.outputs and only_array(module.pointee(variable)):
            size = case.buffers[name].size
            if size <= _MOST_PRIVATE_ELEMENTS and is_movable(module, variable):
                description = f"give each invocation its own {module.label(variable)}"
                yield Edit.at(module.positions[variable], "privatise", description, move_variable, "Private", size)


def _make_atomic(module: Module, racing: list[int]) -> Iterator[Edit]:
    loads = {module.instructions[at].result for at in racing if module.instructions[at].opcode == "OpLoad"}
    for position in racing:
        if (store := module.instructions[position]).opcode == "OpStore":
            update = module.definition(store.id_at(1))
            old = next((each for each in update.arguments if each in loads), None)
            if update.operation in _ATOMIC and old and module.type_of(old).lanes == 1:
                description = f"make the load %{old} and the {describe(module, position)} one atomic"
                yield Edit.of(
                    "atomic", description, (position, module.positions[old]), _to_atomic, position, update, old
                )


@rewrites
def _to_atomic(editor: Editor, position: int, update: Instruction, old: int) -> None:
    module, pointer = editor.module, editor.module.instructions[position].id_at(0)
    type_ = module.type_of(old)
    if type_.kind == "float":
        editor.require("OpCapability", f"AtomicFloat{type_.width}AddEXT")
        editor.require("OpExtension", quote("SPV_EXT_shader_atomic_float_add"))
    elif type_.width == 64:
        editor.require("OpCapability", "Int64Atomics")
    scope = Scope.Workgroup if module.type_of(pointer).storage == "Workgroup" else Scope.Device
    operand = update.arguments[1 - update.arguments.index(old)]
    editor.instead(position).value(
        _ATOMIC[update.operation], type_.id, pointer, editor.uint(scope.value), editor.uint(0), operand
    )
    if all(len(module.uses[each]) == 1 for each in (old, update.result or 0)):
        editor.instead(module.positions[old])
        editor.instead(module.positions[update.result or 0])
