"""Follows TVM through its builds, passes and code generator, to know where it was if it stops."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry
from spvdbg.tvm.watching.crash_log import CrashLog

Kind = Literal["build", "pass", "generator"]


class CompileStep(NamedTuple):
    kind: Kind
    name: str
    functions: Any
    given_target: Any
    label: str
    """The same in each run of a test, as in `tirx.FlattenBuffer #2`."""

    @property
    def target(self) -> Any:
        return registry.import_tvm().target.Target("llvm" if self.given_target is None else self.given_target)


class StoppedBuild(NamedTuple):
    error: BaseException
    steps: Sequence[CompileStep]
    """Those that had begun and not ended, the outermost first."""
    is_crash: bool


class CompileWatch:
    """Nothing in a process outlives its crash. So the step is noted on disk, and the next run stops short of it."""

    def __init__(self, crash_log: CrashLog, crashes: Callable[[Sequence[CompileStep]], bool]) -> None:
        """`crashes` takes the innermost step in another process."""
        self._crash_log, self._crashes, self._fatal = crash_log, crashes, crash_log.earlier_steps()
        self._steps: list[CompileStep] = []
        self._counts, self._depth, self._is_crash = Counter[str](), 0, False
        self._stopped: StoppedBuild | None = None

    def stopped_with(self, error: BaseException | None) -> StoppedBuild | None:
        """Not if the test has caught TVM's error, and then failed for another reason."""
        while error and self._stopped and error is not self._stopped.error:
            error = error.__cause__
        return self._stopped if error else None

    def begin(self, kind: Kind, name: str, module: Any, target: Any = None) -> None:
        tvm = registry.import_tvm()
        self._counts[name] += 1
        if target is None:
            target = tvm.target.Target.current(allow_none=True)
        if target is None and self._steps:
            target = self._steps[-1].given_target
        module = module if isinstance(module, tvm.IRModule) else tvm.IRModule.from_expr(module)
        self._steps.append(step := CompileStep(kind, name, module.functions, target, f"{name} #{self._counts[name]}"))
        if step.label in self._fatal:
            if self._crashes(self._steps):
                self._is_crash = True
                raise RuntimeError(f"TVM would crash in {name}, as it did before, so spvdbg has stopped it here.")
            self._crash_log.forget_earlier_step(step.label)
        self._crash_log.note_step(step.label)

    def end(self, name: str) -> None:
        """With any steps inside it that raised, and so never ended."""
        names = [each.name for each in self._steps]
        if name in names:
            del self._steps[len(names) - 1 - names[::-1].index(name) :]
            self._crash_log.note_step(self._steps[-1].label if self._steps else "")

    @contextmanager
    def calling_tvm(self) -> Iterator[None]:
        """An error counts once it leaves the outermost such call."""
        self._depth += 1
        try:
            yield
        except Exception as error:
            if self._depth == 1 and self._steps and not isinstance(error, SpvdbgError):
                self._stopped = StoppedBuild(error, tuple(self._steps), self._is_crash)
            raise
        finally:
            self._depth -= 1
            if not self._depth and self._steps:
                self._steps, self._is_crash = [], False
                self._crash_log.note_step("")
