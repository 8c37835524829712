"""Writes repro.py: one function as it was before a pass, and one call of that pass."""

import hashlib
import importlib
import json
import re
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

from spvdbg.case.model import Case
from spvdbg.diagnose.diagnosis import Source
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import decode
from spvdbg.stages.translate import translate
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.convert import kind_of
from spvdbg.tvm.ir.history import History, Version, by_name, module_of, script_of

_RULES = ", ".join(f"dlight.gpu.{each}()" for each in ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback"))
# As TVM's own pipelines call them. An instrument is told a pass's name, and not its arguments.
_CALLS = {
    "tirx.NarrowDataType": "tvm.tirx.transform.NarrowDataType(32)",
    "s_tir.ThreadSync": 'tvm.s_tir.transform.ThreadSync("shared")',
    "ApplyDefaultSchedule": f"dlight.ApplyDefaultSchedule({_RULES})",
}
_TEMPLATE = '''"""{name} changes the meaning of {function}, in TVM {version}. This needs no GPU.

{shown}
"""

import hashlib

import tvm
from tvm.s_tir import dlight

module = tvm.script.from_source(
    r\'\'\'
{script}
\'\'\',
    check_well_formed=False,
)
with tvm.target.Target({target!r}):
    result = {call}(module)
'''
_CHECK = """print(script := result.script())

assert hashlib.sha256(script.encode()).hexdigest()[:16] != "{digest}", "{name} is still wrong"
print("That is no longer the result that was found wrong. See whether the statement is fixed.")
"""


def reproducer(history: History, source: Source, case: Case) -> str | None:
    """None unless, when it is run here, it shows the fault. `case` holds the call's stages."""
    try:
        return _reproducer(history, source, case)
    except (CannotRun, *registry.UNKNOWN_LAYOUT):  # TVM can't print or rewrite every function.
        return None


def _reproducer(history: History, source: Source, case: Case) -> str | None:
    is_graph = history.has_graph(source.function)
    versions = history.graph_versions(source.function) if is_graph else history.versions_of(source.function)
    if source.pass_name is None or source.index is None or versions[source.index].was_skipped:
        return None
    before, after = versions[source.index - 1], versions[source.index]

    def has_the_statement(functions: dict[str, Any]) -> bool:
        program = translate(decode(case.stages), history.stage_of(after._replace(functions=functions)), case.buffers)
        return _settled(source.statement) in (_settled(str(each)) for each in program.statements)

    def is_as_it_was(functions: dict[str, Any]) -> bool:
        names = [source.function] if is_graph else after.functions
        return all(_settled(script_of(functions[each])) == _settled(script_of(after.functions[each])) for each in names)

    shrunk = None if source.store is None else _with_one_store(history, before, source.store)
    return (shrunk and _written(history, source, shrunk, has_the_statement)) or _written(
        history, source, before, is_as_it_was
    )


def _parsable(script: str) -> str:
    """TVM prints an argument of alloc_tensor that its parser refuses."""
    return re.sub(
        r"(?m)(R\.\w+\.alloc_tensor\(.*), ty_args=.*$", r"\1)", re.sub(r"(?m)^# (from|import).*\n", "", script)
    )


def _settled(script: str) -> str:
    """Without what changes when it is parsed and printed again: the spelling of names, and default arguments."""
    return re.sub(r"(_\d+)+\b|, T_bool\(False\), -1", "", _parsable(script).replace(".", "_"))


def _with_one_store(history: History, version: Version, index: int) -> Version | None:
    """And the loops, conditions and blocks around it."""
    tirx, stores = registry.import_tvm().tirx, history.stage_of(version).stores
    nothing = tirx.Evaluate(0)
    dropped = {each for each in stores if each is not stores[index]}

    def is_nothing(statement: Any) -> bool:
        return statement is None or statement.same_as(nothing)

    def pruned(node: Any) -> Any:
        match kind_of(node):
            case "BufferStore" if history.convert(node) in dropped:
                return nothing
            case "For" | "AttrStmt" if is_nothing(node.body):
                return nothing
            case "IfThenElse" if is_nothing(node.then_case) and is_nothing(node.else_case):
                return nothing
            case "SBlockRealize" if is_nothing(node.block.body) and is_nothing(node.block.init):
                return nothing
            case "SeqStmt":
                rest = [each for each in node.seq if not is_nothing(each)]
                return tirx.SeqStmt(rest) if rest[1:] else next(iter(rest), nothing)
        return node

    def mapped(body: Any) -> Any:
        if hasattr(tirx, "stmt_functor"):  # TVM 0.26
            return tirx.stmt_functor.ir_transform(body, None, pruned, None)
        return importlib.import_module("tvm_ffi").structural_map(body, (tirx.Stmt, pruned))

    functions = {name: each.with_body(mapped(each.body)) for name, each in version.functions.items()}
    return version._replace(functions=functions) if dropped else None


def _written(
    history: History, source: Source, before: Version, is_wrong: Callable[[dict[str, Any]], bool]
) -> str | None:
    name, variables = source.pass_name or "", dict[str, Any]()
    owner, _, short = name.rpartition(".")
    shown = [f"{label:8}{each}" for label, each in (("before", source.before), ("after", source.statement)) if each]
    text = _TEMPLATE.format(
        name=name,
        function=source.function,
        version=registry.import_tvm().__version__,
        shown="\n".join(f"    {each}" for each in shown).replace('"', "'"),
        script=_parsable(module_of(before.functions, source.function).script()).strip(),
        target=json.loads(str(history.target)),
        call=_CALLS.get(name, f"tvm.{owner or 'relax'}.transform.{short}()"),
    )
    try:
        with passes.paused(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            exec(compile(text, "repro.py", "exec"), variables)
        result = variables["result"]
        if not is_wrong(by_name(result.functions)):
            return None
    except Exception:  # TVM can't parse all that it prints, and a pass of the user's own has no such call.
        return None
    return text + _CHECK.format(name=name, digest=hashlib.sha256(result.script().encode()).hexdigest()[:16])
