"""Edits to decorations, control flow and the module as a whole."""

from collections.abc import Iterator

from spvdbg.rewrite.edit import Edit, describe, drop
from spvdbg.rewrite.operation import rewrites, transforms
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.pointers import is_access
from spvdbg.spirv.analysis.uniformity import Uniformity
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.layout import LAYOUT_DECORATIONS, decorations_among, host_visible_types
from spvdbg.spirv.module import Module
from spvdbg.toolchain.spirv_tools import optimise

_HINTS = {"RelaxedPrecision", "Restrict", "NonWritable", "NonReadable", "NoSignedWrap", "NoUnsignedWrap", "Uniform"}
# Not --loop-invariant-code-motion: it hoists loads past stores and barriers.
_OPTIMISER_PASSES = (
    ("--scalar-replacement", "--ssa-rewrite"),
    ("--ccp", "--simplify-instructions", "--redundancy-elimination"),
    ("--merge-return", "--inline-entry-points-exhaustive"),
    ("--if-conversion",),
    ("--eliminate-dead-branches", "--merge-blocks"),
    ("-O",),
)


def drop_decorations(module: Module, entry: str) -> Iterator[Edit]:
    """Decorations that neither the host nor the shader's meaning relies on."""
    needed = host_visible_types(module)
    for position in decorations_among(module, LAYOUT_DECORATIONS):
        if module.instructions[position].id_at(0) not in needed:
            yield drop(module, position)
    for position in decorations_among(module, _HINTS):
        yield drop(module, position)


def drop_control_hints(module: Module, entry: str) -> Iterator[Edit]:
    for position, merge in module.find("OpLoopMerge", "OpSelectionMerge"):
        if merge.operands[-1] != "None":
            yield Edit.at(position, "drop-hint", f"drop the hint of {describe(module, position)}", _without_hint)


@rewrites
def _without_hint(editor: Editor, position: int) -> None:
    merge = editor.module.instructions[position]
    editor.instead(position).do(merge.opcode, *merge.ids, "None")


def add_barriers(module: Module, entry: str) -> Iterator[Edit]:
    """Before each access to shared memory in the entry point, or as near as all invocations come."""
    function = flow_of(module).functions[module.entry_points[entry]]
    if sum(not block.successors for block in function.blocks.values()) > 1:
        return  # after an early return, no barrier is reached by all
    uniformity = Uniformity(module)
    body = enumerate(module.instructions[function.start : function.end], function.start)
    shared = [at for at, each in body if is_access(each) and module.type_of(each.id_at(0)).storage == "Workgroup"]
    for point, access in {uniformity.barrier_point(each): each for each in reversed(shared)}.items():
        yield barrier_before(module, point, access)


def barrier_before(module: Module, point: int, access: int) -> Edit:
    is_outside = any(each.opcode == "OpLabel" for each in module.instructions[point:access])
    where = f"the branch around {describe(module, access)}" if is_outside else describe(module, access)
    return Edit.of("add-barrier", f"add a barrier before {where}", (access,), _add_barrier, point)


@rewrites
def _add_barrier(editor: Editor, position: int) -> None:
    editor.before(position).barrier()


def run_optimiser(module: Module, entry: str) -> Iterator[Edit]:
    """`--if-conversion` is the one that puts a select for a branch."""
    for passes in _OPTIMISER_PASSES:
        yield Edit.of("spirv-opt", f"run spirv-opt {' '.join(passes)}", (), _optimised, *passes)


@transforms
def _optimised(module: Module, *passes: str) -> Module:
    return Module.from_binary(optimise(module.binary, module.version, *passes))
