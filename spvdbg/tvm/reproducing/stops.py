"""Where TVM stops while it compiles, finds the function and the smallest statement that it stops on."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from spvdbg.comparison.deadline import Deadline
from spvdbg.diagnose.evidence import CompileError
from spvdbg.tvm import registry
from spvdbg.tvm.doctor.signatures import match_log
from spvdbg.tvm.ir.convert import kind_of
from spvdbg.tvm.ir.history import by_name, module_of
from spvdbg.tvm.reproducing.draft import ScriptDraft, call_of, function_in, script, target_line, target_options
from spvdbg.tvm.reproducing.edits import callee, effects, in_order
from spvdbg.tvm.reproducing.runner import Ending, ScriptRunner
from spvdbg.tvm.reproducing.shrinking import shrink
from spvdbg.tvm.watching.compiling import CompileStep, StoppedBuild

_LONGEST_MESSAGE = 400
_CRASHED = Ending("crashed")


class _Way(NamedTuple):
    """To take one step again, on any module."""

    step: CompileStep
    call: str

    def body(self, target: object = None) -> str:
        return f"{target_line(target or target_options(self.step.target))}\n{self.call}"


def crashes(steps: Sequence[CompileStep]) -> bool:
    """Whether the innermost of these steps that can be taken again crashes another process."""
    with closing(ScriptRunner()) as runner:
        for way in _ways(steps)[:1]:
            return _on_module(runner, way, registry.import_tvm().IRModule(way.step.functions)).kind == "crashed"
    return False


def examine_stop(stopped: StoppedBuild, found: CompileError, deadline: Deadline) -> str | None:
    """Fills `found` in as it goes, and gives the reproducer."""
    with closing(ScriptRunner()) as runner, suppress(*registry.UNKNOWN_LAYOUT, SyntaxError):  # TVM can't print all IR.
        return _StopSearch(stopped, found, runner, deadline).run()
    return None


def first_sight(stopped: StoppedBuild) -> CompileError:
    """What the error itself says."""
    step, message = stopped.steps[-1], _message_of(stopped.error)
    known = [each.signature for each in match_log(message.splitlines())][:1] if not stopped.is_crash else []
    return CompileError(
        step.name if step.kind == "pass" else None,
        step.kind == "generator",
        "" if stopped.is_crash else readable_message(stopped.error),
        stopped.is_crash,
        " ".join(f"{each.meaning} {each.next_step}" for each in known),
    )


def _message_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}"


def readable_message(error: BaseException) -> str:
    """On one line, and without the dumps of IR and of operators that would crowd out the reason."""
    kind = f"{type(error).__name__}: "
    message = kind + str(error).replace(kind, "")
    message = re.sub(r"The IR with diagnostic is:.*Error message:", "", message, flags=re.DOTALL)
    message = re.sub(r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", message)
    return " ".join(message.split())[:_LONGEST_MESSAGE]


def _gist(ending: Ending) -> tuple[str, str]:
    """Without the numbers, which change as a function shrinks."""
    return ending.kind, re.sub(r"_?\d+", "", ending.message.partition("\n")[0])[:120]


def _ways(steps: Sequence[CompileStep]) -> list[_Way]:
    """From the innermost step outward."""
    ways = []
    for step in reversed(steps):
        if step.kind == "generator":
            ways.append(_Way(step, 'tvm.get_global_func("target.build.vulkan")(Module, target)'))
        elif step.kind == "build":
            ways.append(_Way(step, "tvm.compile(Module, target)"))
        elif call := call_of(step.name):
            ways.append(_Way(step, f"with target:\n    {call}(Module)"))
    return ways


def _on_module(runner: ScriptRunner, way: _Way, module: Any) -> Ending:
    text = script("", None, f"Module = tvm.ir.load_json(saved)\n{way.body()}")
    return runner.run(text, saved=registry.import_tvm().ir.save_json(module))


class _StopSearch:
    def __init__(self, stopped: StoppedBuild, found: CompileError, runner: ScriptRunner, deadline: Deadline) -> None:
        self._found, self._runner, self._deadline = found, runner, deadline
        self._gist = _gist(_CRASHED if stopped.is_crash else Ending("raised", _message_of(stopped.error)))
        self._ways = _ways(stopped.steps)

    def run(self) -> str | None:
        if registry.get("target.build.vulkan") is None:  # Then every function stops it.
            return None
        way, name = next(self._stopping(), (None, ""))
        if way is None:
            return None
        host = re.sub(r"_kernel(_?\d+)?$", "", name)
        # The function is best shown as its author wrote it, before it was lowered.
        forms = [(each, host) for each in self._ways if each.step.kind == "build"][:1]
        forms = [(each, entry) for each, entry in forms if entry in by_name(each.step.functions)]
        self._found.function = host if forms else name
        for each, entry in [*forms, (way, name)]:
            functions = by_name(each.step.functions)
            if each.step.kind != "pass":  # These are told the target, which is long.
                functions[entry] = functions[entry].without_attr("target")
            draft = ScriptDraft.of(_alone(functions, entry), entry)
            if draft.parsed() is not None and self._stops(draft, each):
                return self._shrunk(draft, each)
        return None

    def _stopping(self) -> Iterator[tuple[_Way, str]]:
        """Each function that stops TVM by itself. A graph would be blamed for its callees, so those come first."""
        for way in self._ways:
            functions = by_name(way.step.functions)
            for name in sorted(functions, key=lambda each: (kind_of(functions[each]) != "PrimFunc", each)):
                self._deadline.check()
                if _gist(_on_module(self._runner, way, _alone(functions, name))) == self._gist:
                    yield way, name

    def _stops(self, draft: ScriptDraft, way: _Way, target: object = None) -> bool:
        return _gist(self._runner.run(self._script(draft, way, target))) == self._gist

    def _shrunk(self, draft: ScriptDraft, way: _Way) -> str:
        smallest = shrink(draft, lambda each, _: self._stops(each, way), self._deadline)[-1]
        self._found.statement, self._found.statement_count = _statement_of(smallest)
        plain = str(way.step.target.kind.name)
        return self._script(smallest, way, plain if self._stops(smallest, way, plain) else None)

    def _script(self, draft: ScriptDraft, way: _Way, target: object) -> str:
        tvm, found = f"TVM {registry.import_tvm().__version__}", self._found
        title = f"{tvm} crashes on this." if found.is_crash else f"{tvm} stops on this, with {found.message}"
        return script(title, draft, way.body(target))


def _alone(functions: dict[str, Any], name: str) -> Any:
    is_graph = kind_of(functions[name]) == "Function"
    return module_of(functions if is_graph else {name: functions[name]}, name)


def _statement_of(draft: ScriptDraft) -> tuple[str, int]:
    """The last that is left, and how many are."""
    function = function_in(ast.parse(draft.text), draft.entry)
    bindings = [each for each in in_order(function) if isinstance(each, ast.Assign | ast.AnnAssign)]
    left = [each for each in effects(function) if callee(each) != "T.evaluate"] or bindings
    return (ast.unparse(left[-1]), len(left)) if left else ("", 0)
