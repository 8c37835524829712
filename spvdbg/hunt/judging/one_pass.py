"""A hunt for one pass need not finish compiling a program that the pass has left alone, as it does most."""

from collections import Counter
from typing import Any

from spvdbg.hunt.judging.results import PassPath
from spvdbg.hunt.judging.translated import is_named
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.history import INSERTS_BARRIERS, LOWERING, by_name, functions_differ
from spvdbg.tvm.watching.compiling import CompileWatch, Kind
from spvdbg.tvm.watching.crash_log import CrashLog


class OnePassWatch(CompileWatch):
    def __init__(self, crash_log: CrashLog, wanted: str | None, cut_off: PassPath) -> None:
        """It raises InterruptedError at `cut_off`, unless the pass has changed something."""
        super().__init__(crash_log, bool)
        self._wanted, self._cut_off = wanted or "", cut_off
        self._begun: list[PassPath] = []
        self.was_cut_off = False

    def begin(self, kind: Kind, name: str, module: Any, target: Any = None) -> None:
        super().begin(kind, name, module, target)
        if kind == "pass":
            self._begun.append(path := tuple(each.name for each in self._steps if each.kind == "pass"))
            if path == self._cut_off and not _has_changed_something(self._wanted):
                self.was_cut_off = True
                raise InterruptedError

    def cut_off_for(self, wanted: str) -> PassPath:
        """The first place after its last run in the pipeline that lowers TIR, which is the same for every program."""
        runs = [at for at, path in enumerate(self._begun) if any(is_named(each, wanted) for each in path)]
        if not runs or is_named(INSERTS_BARRIERS, wanted):  # For that pass, to do nothing can be a fault.
            return ()
        counts = Counter(self._begun)
        later = (path for path in self._begun[runs[-1] + 1 :] if path[-1].startswith(LOWERING) and counts[path] == 1)
        return next(later, ())


def _has_changed_something(wanted: str) -> bool:
    return any(
        functions_differ(by_name(each.start.functions), by_name(each.functions))
        for each in passes.so_far()
        if each.start and is_named(each.name, wanted)
    )
