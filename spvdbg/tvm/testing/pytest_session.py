"""What `pytest --spvdbg` does: wraps every test, and groups the failures by cause."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from spvdbg.errors import SpvdbgError
from spvdbg.report.plain import printable
from spvdbg.tvm.testing.decorator import Options, install_hooks, listeners, wrap

_NOT_DIAGNOSED = {"cause": "not diagnosed", "summary": "The note on each failure says why.", "folder": ""}


class Debugging:
    def __init__(self, config: pytest.Config) -> None:
        out = config.invocation_params.dir / "spvdbg-out"
        self._options = Options(config.getoption("spvdbg_device"), out=out, check=config.getoption("spvdbg_check"))
        self._failures: dict[str, list[tuple[str, dict[str, str]]]] = defaultdict(list)
        self._diagnoses: list[Any] = []
        """Of the test at hand."""
        self._coverages: list[list[int]] = []
        listeners.append(self._diagnoses.append)

    def pytest_unconfigure(self) -> None:
        listeners.remove(self._diagnoses.append)

    def pytest_sessionstart(self) -> None:
        """Hooks go in before collection, so that kernels compiled on import are seen too."""
        if self._options.device:
            from spvdbg.devices.driver import open_device

            try:
                with open_device(self._options.device) as device:
                    device.info  # noqa: B018 (raises for an unknown device)
            except SpvdbgError as error:
                raise pytest.UsageError(f"--spvdbg-device: {error}") from None
        if problem := install_hooks():
            raise pytest.UsageError(f"--spvdbg: {problem}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """Before fixtures compile, in case something has taken a hook's place."""
        install_hooks()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        if not isinstance(item, pytest.Function) or not _can_wrap(item.obj) or _is_expected_to_fail(item):
            yield
            return
        test, item.obj = item.obj, wrap(item.obj, self._options)
        yield
        item.obj = test

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # As plain data on the report, which pytest-xdist carries back from its workers.
        report.spvdbg_coverages = [list(each.coverage) for each in self._diagnoses]
        self._diagnoses.clear()
        if report.failed and call.when == "call" and call.excinfo:
            diagnosis = getattr(call.excinfo.value, "spvdbg_diagnosis", None)
            report.spvdbg = _brief(diagnosis) if diagnosis else _NOT_DIAGNOSED

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._coverages += getattr(report, "spvdbg_coverages", ())
        if brief := getattr(report, "spvdbg", None):
            self._failures[brief["cause"]].append((report.nodeid, brief))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._failures:
            terminalreporter.section("spvdbg: failures by cause")
        for cause, failures in sorted(self._failures.items(), key=lambda group: (-len(group[1]), group[0])):
            terminalreporter.line(f"{len(failures)} failed: {cause}", bold=True)
            for summary in sorted({brief["summary"] for _, brief in failures}):
                terminalreporter.line(textwrap.indent(textwrap.fill(printable(summary), 76), "  "))
                for test, folder in sorted(
                    (test, each["folder"]) for test, each in failures if each["summary"] == summary
                ):
                    terminalreporter.line(printable(f"    {test}  {folder}".rstrip()))
        if self._coverages:
            from spvdbg.comparison.marks import Coverage

            total = Coverage(*map(sum, zip(*self._coverages, strict=True)))
            terminalreporter.line(f"spvdbg: {total}")


def _can_wrap(test: Any) -> bool:
    own_options = hasattr(test, "spvdbg_options")
    return not (own_options or inspect.iscoroutinefunction(test) or inspect.isgeneratorfunction(test))


def _is_expected_to_fail(item: pytest.Item) -> bool:
    """A condition that is a string would have to be evaluated, so that test is watched like any other."""
    conditions = [mark.kwargs.get("condition", (*mark.args, True)[0]) for mark in item.iter_markers("xfail")]
    return any(condition is True for condition in conditions)


def _brief(diagnosis: Any) -> dict[str, str]:
    from spvdbg.tvm.testing.results import cause_of, shown_path

    folder = shown_path(diagnosis.saving.folder) if diagnosis.saving.folder else ""
    return {"cause": cause_of(diagnosis), "summary": diagnosis.summary, "folder": folder}
