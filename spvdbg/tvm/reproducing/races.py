"""Writes repro.py for a function that has a race as it is defined.

Such a function has no right values, and a device may hide the race. So the script runs the threads one after another
on the CPU, in two orders that a GPU may take, and asserts that both give the same.
"""

import textwrap
from collections.abc import Mapping
from typing import Any

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.deadline import Deadline
from spvdbg.devices.device import Reference
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stages
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.reproducing.draft import ScriptDraft, script
from spvdbg.tvm.reproducing.first_drafts import first_drafts
from spvdbg.tvm.reproducing.in_turns import BACKWARDS, in_turns
from spvdbg.tvm.reproducing.meaning import DraftCall
from spvdbg.tvm.reproducing.runner import ScriptRunner
from spvdbg.tvm.reproducing.shrinking import shrink

_BODY = """compiled, device = tvm.compile(Module, "llvm"), tvm.cpu()


def run({backwards}):
{arguments}
    compiled["{entry}"](*arguments.values(), {backwards})
    return np.concatenate([arguments[each].numpy().ravel() for each in {outputs!r}])


np.testing.assert_allclose(run({backwards}=1), run({backwards}=0), rtol=1e-3, atol=1e-5)"""


def race_reproducer(
    history: History,
    stages: Stages,
    buffers: Mapping[str, Buffer],
    runner: ScriptRunner,
    reference: Reference,
    deadline: Deadline,
) -> str | None:
    def text_of(draft: ScriptDraft, module: Any) -> str | None:
        try:
            serial, call = in_turns(draft), DraftCall(draft, module, reference)
            return _script(draft, serial, call.result_names) if call.has_only_races() else None
        except CannotRun:
            return None

    def shows(draft: ScriptDraft, module: Any) -> bool:
        text = text_of(draft, module)
        return text is not None and "Not equal to tolerance" in runner.run(text).message

    for draft in () if stages.is_graph else first_drafts(history.versions_of(stages.entry)[0], stages, buffers):
        if deadline.left > 0 and (module := draft.parsed()) is not None and shows(draft, module):
            smallest = shrink(draft, shows, deadline, keeps_accesses=True)[-1]
            return text_of(smallest, smallest.parsed())
    return None


def _script(draft: ScriptDraft, serial: ScriptDraft, outputs: list[str]) -> str:
    title = (
        f"{draft.entry} has a race. Here its threads take turns on the CPU, from the first to the last or backwards, "
        "and wait for each other around each store to shared memory. A GPU may take either order."
    )
    arguments = textwrap.indent(draft.arguments, "    ")
    body = _BODY.format(arguments=arguments, outputs=outputs, entry=draft.entry, backwards=BACKWARDS)
    return script(title, serial, body)
