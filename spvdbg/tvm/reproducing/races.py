"""Writes repro.py for a function that has a race as it is defined.

Such a function has no right values, and a device may hide the race. So the script runs the threads one after another
on the CPU, in two orders that a GPU may take, and asserts that both give the same.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.deadline import Deadline
from spvdbg.devices.device import Reference
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stages
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.reproducing import edits
from spvdbg.tvm.reproducing.draft import ScriptDraft, function_in, script
from spvdbg.tvm.reproducing.first_drafts import first_drafts
from spvdbg.tvm.reproducing.meaning import DraftCall
from spvdbg.tvm.reproducing.runner import ScriptRunner
from spvdbg.tvm.reproducing.shrinking import edited, shrink

# Threads that wait for each other can't run one after another.
_COOPERATES = re.compile(r"""scope=.(shared|warp)|T\.alloc_shared|T\.tvm_(storage_sync|thread_allreduce|warp)""")
_BODY = """compiled, device = tvm.compile(Module, "llvm"), tvm.cpu()


def run(name):
{arguments}
    compiled[name](*arguments.values())
    return np.concatenate([arguments[each].numpy().ravel() for each in {outputs!r}])


np.testing.assert_allclose(run("backwards"), run("{entry}"), rtol=1e-3, atol=1e-5)"""


def race_reproducer(
    history: History,
    stages: Stages,
    buffers: Mapping[str, Buffer],
    runner: ScriptRunner,
    reference: Reference,
    deadline: Deadline,
) -> str | None:
    def has_race(draft: ScriptDraft, module: Any) -> bool:
        try:
            return DraftCall(draft, module, reference).has_only_races()
        except CannotRun:
            return False

    def text_of(draft: ScriptDraft, module: Any) -> str:
        return _script(draft, DraftCall(draft, module, reference).result_names)

    def shows(draft: ScriptDraft, module: Any) -> bool:
        if _COOPERATES.search(draft.text) or not has_race(draft, module):
            return False
        return "Not equal to tolerance" in runner.run(text_of(draft, module)).message

    for draft in () if stages.is_graph else first_drafts(history.versions_of(stages.entry)[0], stages, buffers):
        if deadline.left > 0 and (module := draft.parsed()) is not None and shows(draft, module):
            smallest = shrink(draft, shows, deadline, keeps_accesses=True)[-1]
            return text_of(smallest, smallest.parsed())
    return None


def _script(draft: ScriptDraft, outputs: list[str]) -> str:
    tree = ast.parse(edited(draft, edits.without_threads).text)
    mirrored = edited(edited(draft, edits.reverse_threads), edits.without_threads)
    backwards = function_in(ast.parse(mirrored.text), draft.entry)
    backwards.name = "backwards"
    next(each for each in tree.body if isinstance(each, ast.ClassDef)).body.append(backwards)
    both = replace(draft, text=ast.unparse(tree))
    title = (
        f"{draft.entry} has a race. Here the loops that were bound to threads run in order, and in the second "
        "function from the last thread to the first. A GPU may do either. It needs no GPU."
    )
    arguments = "\n".join(f"    {line}" for line in both.arguments.splitlines())
    return script(title, both, _BODY.format(arguments=arguments, outputs=outputs, entry=draft.entry))
