"""`@spvdbg.debug`: a failing test explains itself."""

import functools
import gc
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from spvdbg.errors import SpvdbgError
from spvdbg.limits import DEFAULT_TIME_LIMIT
from spvdbg.tvm import registry
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.good import read_good
from spvdbg.tvm.shaders.substitutes import ShaderSource, read_substitutes
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.watching import hooks
from spvdbg.tvm.watching.crash_log import unfinished_folder
from spvdbg.tvm.watching.launch_log import DEFAULT_BUDGET

if TYPE_CHECKING:
    from spvdbg.diagnose.diagnosis import Diagnosis
    from spvdbg.tvm.testing.assertions import DeviceAssertions

Test = TypeVar("Test", bound=Callable[..., Any])
_LONGEST_NAME = 100
listeners: "list[Callable[[Diagnosis], None]]" = []
"""Each is told every diagnosis, also that of a test which passes its check."""


@dataclass(frozen=True)
class Options:
    device: str | None = None
    substitute: ShaderSource | None = None
    assertions: bool = False
    out: str | os.PathLike[str] = "spvdbg-out"
    budget: int = DEFAULT_BUDGET
    good: ShaderSource | None = None
    check: bool = False
    whole: bool = False
    time_limit: float = DEFAULT_TIME_LIMIT


@overload
def debug(test: Test, /) -> Test: ...


@overload
def debug(
    *,
    device: str | None = None,
    substitute: ShaderSource | None = None,
    assertions: bool = False,
    out: str | os.PathLike[str] = "spvdbg-out",
    budget: int = DEFAULT_BUDGET,
    good: ShaderSource | None = None,
    check: bool = False,
    whole: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Callable[[Test], Test]: ...


def debug(
    test: Any = None,
    /,
    *,
    device: str | None = None,
    substitute: ShaderSource | None = None,
    assertions: bool = False,
    out: str | os.PathLike[str] = "spvdbg-out",
    budget: int = DEFAULT_BUDGET,
    good: ShaderSource | None = None,
    check: bool = False,
    whole: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Any:
    """If the test fails, diagnoses its Vulkan kernels, writes `out/<test name>/` and notes it on the exception.

    `device` runs the launches on another device, as `--device` names it. `substitute` is a folder of shaders to use
    in place of TVM's. `assertions` adds bounds and NaN checks to each launch, on the device.
    `budget` is the most bytes of launches' results to hold at a time. `good` is a build or a device that is right.
    With `check`, a test that passes is examined too, and fails if a fault is found. `whole` saves every launch.
    After `time_limit` seconds, the diagnosis ends with what is known.
    """
    options = Options(device, substitute, assertions, out, budget, good, check, whole, time_limit)
    if not isinstance(budget, int) or budget < 0:
        raise SpvdbgError(f"The budget is {budget!r}. Give a whole number of bytes.")
    if not (isinstance(time_limit, int | float) and time_limit > 0):
        raise SpvdbgError(f"The time limit is {time_limit!r}. Give a number of seconds above 0.")
    if not isinstance(device, str | None):
        raise SpvdbgError(f"The device is {device!r}. Give a name from `spvdbg devices`, as a string.")
    return functools.partial(wrap, options=options) if test is None else wrap(test, options)


def wrap(test: Test, options: Options) -> Test:
    if (
        not callable(test)
        or inspect.isclass(test)
        or inspect.iscoroutinefunction(test)
        or inspect.isgeneratorfunction(test)
    ):
        raise SpvdbgError(f"@spvdbg.debug takes a plain function or method, not {test!r}. Its options go by keyword.")
    if "tvm" in sys.modules:  # before any fixture compiles
        install_hooks()

    @functools.wraps(test)
    def debugged(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        if hooks.observer():  # called by another test that is being debugged
            return test(*arguments, **keywords)
        if problem := install_hooks():
            return _run_plainly(functools.partial(test, *arguments, **keywords), problem, options)
        identity, folder = _identify(test, Path(options.out).absolute())
        call, surroundings = (
            functools.partial(test, *arguments, **keywords),
            _surroundings(test, [*arguments, *keywords.values()]),
        )
        try:
            run, diagnosis = run_recorded(call, list(surroundings), identity, folder, options)
        except KeyboardInterrupt as interrupt:
            if known := getattr(interrupt, "diagnosis", None):
                with _uncaptured():
                    print(f"\nspvdbg: {_as_text(known)}", file=sys.stderr)
            raise
        if diagnosis:
            for listener in listeners:
                listener(diagnosis)
        if run.error:
            raise run.error
        if diagnosis and _is_only_a_warning(diagnosis):
            if run.log.launch_count:
                warnings.warn(f"spvdbg: {_as_text(diagnosis)}", stacklevel=2)
        elif diagnosis and diagnosis.verdict != "pass":
            error = AssertionError(f"The test passes, but spvdbg's check finds a fault: {diagnosis.summary}")
            _attach_diagnosis(error, diagnosis)
            raise error
        return run.value

    debugged.spvdbg_options = options  # type: ignore[attr-defined]
    return cast(Test, debugged)


def _is_only_a_warning(diagnosis: "Diagnosis") -> bool:
    has_new_fault = not all(each.is_accepted for each in diagnosis.also_seen.kernels)
    return diagnosis.is_accepted or (diagnosis.verdict == "unknown" and not has_new_fault)


def install_hooks() -> Exception | None:
    """What went wrong, if anything did."""
    try:
        hooks.install()
    except Exception as error:
        return error
    return None


def _run_plainly(call: Callable[[], Any], problem: Exception, options: Options) -> Any:
    __tracebackhide__ = True
    if options.device or options.substitute or options.check:  # To go on would test something else than was asked for.
        raise problem
    try:
        return call()
    except Exception as error:
        _attach(error, f"spvdbg could not watch this test: {problem}")
        raise


def run_recorded(
    call: Callable[[], Any], surroundings: list[object], identity: str, folder: Path, options: Options
) -> "tuple[Attempt, Diagnosis | None]":
    """A run that fails has its diagnosis on its exception too."""
    __tracebackhide__ = True
    hooks.adopt_earlier(surroundings)
    repeatable = RepeatableTest(
        call,
        surroundings,
        unfinished_folder(folder, os.getpid()),
        read_substitutes(options.substitute),
        options.device,
        options.budget,
        read_good(options.good),
        options.time_limit,
        options.whole,
    )
    with closing(repeatable):
        assertions, diagnosis = _device_assertions(repeatable) if options.assertions else None, None
        with _showing_progress() if options.check else nullcontext():
            run = repeatable.run(assertions, thorough=options.check)
        if run.interrupt and not options.check:
            raise run.interrupt
        try:
            if run.error or options.check:
                diagnosis = _diagnosed(repeatable, run, assertions, identity, folder, options)
        except Exception as error:
            if not run.error:
                raise
            _attach(run.error, f"spvdbg could not diagnose this failure: {type(error).__name__}: {error}")
    if run.error and diagnosis:
        _attach_diagnosis(run.error, diagnosis)
    with suppress(Warning) if run.error else nullcontext():  # Turned into an error, it would hide the test's own.
        run.substitutes.warn_of_unused()
        if not (run.error or assertions or diagnosis) and (overruns := _overruns(run)):
            warnings.warn(
                "\n".join(["spvdbg: the test passes, but with undefined behaviour:", *overruns]), stacklevel=3
            )
        if assertions and not run.error and (assertions.total or run.log.gaps):
            unchecked = [f"Some launches had no assertions: {gap}." for gap in run.log.gaps]
            warnings.warn("\n".join(["spvdbg:", *assertions.lines, *unchecked]), stacklevel=3)
    return run, diagnosis


def _overruns(run: Attempt) -> list[str]:
    builds = dict.fromkeys(each.kernel.build for each in run.log.launches)
    try:
        return [overrun for build in builds if build for overrun in build.overruns]
    except registry.UNKNOWN_LAYOUT:  # Nobody asked for this check, and nothing is claimed from it.
        return []


def _device_assertions(test: RepeatableTest) -> "DeviceAssertions":
    from spvdbg.tvm.testing.assertions import DeviceAssertions

    return DeviceAssertions(test.replays, test.device_of)


@contextmanager
def _sparing_full_collections() -> Iterator[None]:
    """A diagnosis keeps many small objects for a while. Growing old, they would cost a fifth of its time in scans."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(youngest, 1000)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


@_sparing_full_collections()
def _diagnosed(
    test: RepeatableTest,
    run: Attempt,
    assertions: "DeviceAssertions | None",
    identity: str,
    folder: Path,
    options: Options,
) -> "Diagnosis":
    from spvdbg.tvm.testing.explain import Explainer
    from spvdbg.tvm.testing.results import choose_folder, write_results

    with _showing_progress():
        explanation = Explainer(test, run, assertions).explain()
    found = explanation.diagnosis
    if not run.error and found.verdict in ("pass", "unknown") and not (found.also_seen.kernels or options.whole):
        return found
    try:
        return write_results(explanation, identity, choose_folder(folder, identity, options.substitute))
    except (SpvdbgError, OSError) as error:
        context = {**found.overview.context, "Nothing was written": str(error)}
        return replace(found, overview=replace(found.overview, context=context))


def _showing_progress() -> AbstractContextManager[None]:
    from spvdbg.report.progress import showing_progress

    return showing_progress(_uncaptured)


def _uncaptured() -> AbstractContextManager[object]:
    plugin = sys.modules.get("spvdbg.tvm.pytest_plugin")
    return plugin.uncaptured() if plugin else nullcontext()


def _as_text(diagnosis: "Diagnosis") -> str:
    from spvdbg.report.text import as_text

    return as_text(diagnosis).rstrip()


def _attach_diagnosis(error: BaseException, diagnosis: "Diagnosis") -> None:
    error.spvdbg_diagnosis = diagnosis  # type: ignore[attr-defined]
    _attach(error, f"\nspvdbg: {_as_text(diagnosis)}")


def _attach(error: BaseException, note: str) -> None:
    error.__dict__.setdefault("__notes__", []).append(note)  # add_note, which Python 3.10 lacks
    if sys.version_info < (3, 11):
        print(note, file=sys.stderr)


def _identify(test: Test, out: Path) -> tuple[str, Path]:
    """The test's full name, and its folder. Under pytest the name has the parameters in it."""
    name = getattr(test, "__name__", type(test).__name__)
    identity = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    if identity.partition("[")[0].endswith(f"::{name}"):
        name = name + "".join(identity.partition("[")[1:])
    else:
        identity = f"{getattr(test, '__module__', '')}.{getattr(test, '__qualname__', name)}"
    safe = re.sub(r"[^\w.,=\[\]-]", "_", name)
    if safe != name or len(safe) > _LONGEST_NAME:
        safe = f"{safe[:_LONGEST_NAME]}-{binary.digest(name.encode())[:8]}"
    return identity, out / safe


def _surroundings(test: Test, arguments: list[Any]) -> Iterator[object]:
    yield from arguments
    for owner in (getattr(test, "__self__", None), *arguments[:1]):
        yield from list(getattr(owner, "__dict__", {}).values())
    yield from list(getattr(function := inspect.unwrap(test), "__globals__", {}).values())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
