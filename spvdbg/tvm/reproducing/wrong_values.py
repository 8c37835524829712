"""Writes repro.py for a function that TVM miscompiles: it fails in `assert_allclose` until that is fixed."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import Source
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stages, decode
from spvdbg.tvm import registry
from spvdbg.tvm.ir.history import LOWERING, History, Version
from spvdbg.tvm.reproducing.draft import ScriptDraft, call_of, listed, script, target_line, wrapped
from spvdbg.tvm.reproducing.edits import without_threads
from spvdbg.tvm.reproducing.first_drafts import first_drafts
from spvdbg.tvm.reproducing.meaning import DraftCall
from spvdbg.tvm.reproducing.own_passes import SAFE_EXIT, ways_to_load
from spvdbg.tvm.reproducing.races import race_reproducer
from spvdbg.tvm.reproducing.runner import ScriptRunner
from spvdbg.tvm.reproducing.shrinking import MOST_TRIES, edited, shrink

_MOST_INLINE = 64
_MOST_ASSERTED = 8
_FAILED_ASSERTION = re.compile("Not equal to tolerance|Items are not equal")
_FLATTENS = "tirx.FlattenBuffer"


@dataclass(frozen=True)
class _Setting:
    """A way in which the fault may show."""

    version: Version
    needs_gpu: bool
    transform: str = ""
    """Code that changes `module` before it is compiled. Without any, the fault is in TVM's default pipeline."""
    loading: str = ""
    """Code that imports the user's own pass."""
    probe: str = ""
    """See OwnPass."""
    config: Mapping[str, object] | None = None
    """The options of the PassContext that it is compiled in."""


@dataclass(frozen=True)
class ReproOptions:
    files: Sequence[Path] = ()
    """Those that put the user's own passes in TVM's pipeline."""
    most_tries: int = MOST_TRIES
    runner: ScriptRunner | None = None
    """One that is warm. It is left open."""


USUAL = ReproOptions()


def reproducer(
    history: History,
    source: Source,
    case: Case,
    deadline: Deadline,
    reference: Reference,
    options: ReproOptions = USUAL,
) -> str | None:
    """None unless, in a Python of its own, it fails as it should. `case` holds the call's stages."""
    with ExitStack() as stack, suppress(CannotRun, SyntaxError, *registry.UNKNOWN_LAYOUT):
        runner, loaded = options.runner or stack.enter_context(closing(ScriptRunner())), ""
        stages = decode(case.stages)
        if source.stage == "definition":
            return race_reproducer(history, stages, case.buffers, runner, reference, deadline)
        for setting in _then_with_config(_settings(history, source, stages, options.files), history):
            if loaded not in ("", setting.loading):  # An import can't be taken back.
                runner.restart()
            loaded = setting.loading
            writer = _ReproWriter(setting, source, stages.is_graph, runner, reference)
            for draft in first_drafts(setting.version, stages, case.buffers):
                if setting.probe and not runner.run(setting.probe).got:  # The test itself made that patch.
                    break
                draft = draft if setting.needs_gpu or stages.is_graph else edited(draft, without_threads)
                if deadline.left > 0 and (text := writer.smallest(draft, deadline, options.most_tries)):
                    return text
    return None


def _settings(history: History, source: Source, stages: Stages, files: Sequence[Path]) -> Iterator[_Setting]:
    """Those that need none of the user's code, no GPU, and are short, come first."""
    versions = (history.graph_versions if stages.is_graph else history.versions_of)(source.function)
    earlier, call = versions[: source.index], call_of(source.pass_name or "")
    if source.index and (trace := history.trace_behind(source.function, source.index)):
        lines = (re.sub(r', func_name="\w+"', "", each) for each in trace.lines)
        start = f'sch = tvm.s_tir.Schedule(module["{source.function}"])'
        yield _Setting(earlier[-1], True, "\n".join([start, *lines, "module = sch.mod"]))
    if source.stage != "pass" or call:
        is_legalised = any(each.name == "LegalizeOps" for each in earlier)
        is_in_pipeline = is_legalised if stages.is_graph else not call or (source.pass_name or "").startswith(LOWERING)
        if is_in_pipeline:
            yield from _in_default_pipeline(earlier, stages.is_graph, source.stage == "pass")
        else:
            yield from (_calling(call, earlier[-1], each) for each in ((False, True) if stages.is_graph else (True,)))
    for own in ways_to_load(source.pass_name, files) if source.pass_name and (files or not call) else ():
        called = (_calling(own.call, earlier[-1], each) for each in (False, True))
        settings = called if own.call else _in_default_pipeline(earlier, stages.is_graph, True)
        yield from (replace(each, loading=own.loading, probe=own.probe) for each in settings)


def _then_with_config(settings: Iterator[_Setting], history: History) -> Iterator[_Setting]:
    """Those of the default pipeline come again with the test's own options, if none has served without."""
    tried = []
    for each in settings:
        tried.append(each)
        yield each
    if config := history.config:
        yield from (replace(each, config=config) for each in tried if not each.transform)


def _calling(call: str | None, given: Version, needs_gpu: bool) -> _Setting:
    return _Setting(given, needs_gpu, f"with target:\n    module = {call}(module)")


def _in_default_pipeline(earlier: Sequence[Version], is_graph: bool, may_need_no_gpu: bool) -> Iterator[_Setting]:
    if is_graph:
        yield from (_Setting(earlier[0], needs_gpu) for needs_gpu in (False, True))
        return
    # Until buffers are flattened, each size stands in the text as itself.
    names = [each.name for each in earlier]
    last = earlier[: names.index(_FLATTENS)][-1] if _FLATTENS in names else earlier[-1]
    given = [each for each in earlier if not (each.name or "").startswith(LOWERING)][-1]
    if may_need_no_gpu:
        yield from (_Setting(each, False) for each in _distinct(earlier[0], last))
    yield from (_Setting(each, True) for each in _distinct(last, given))


def _distinct(first: Version, second: Version) -> list[Version]:
    return [first] if first is second else [first, second]


class _ReproWriter:
    def __init__(
        self, setting: _Setting, source: Source, is_graph: bool, runner: ScriptRunner, reference: Reference
    ) -> None:
        self._setting, self._source, self._is_graph = setting, source, is_graph
        self._runner, self._reference = runner, reference

    def smallest(self, draft: ScriptDraft, deadline: Deadline, most_tries: int) -> str | None:
        if (module := draft.parsed()) is None:
            return None
        try:
            tolerance = DraftCall(draft, module, self._reference).tolerance()
        except CannotRun:
            return None

        def is_wrong(draft: ScriptDraft, module: Any) -> bool:
            try:
                right = DraftCall(draft, module, self._reference).right_values()
            except CannotRun:
                return False
            got = self._results(draft, right)
            return got is not None and bool(_wrong_places(got, right, tolerance))

        if not (is_wrong(draft, module) and (first := self._proven(draft))):
            return None
        smaller = shrink(draft, is_wrong, deadline, most_tries=most_tries)[:0:-1]
        # The quick judge may have slipped to another fault, or to rounding. Then go back, in growing steps.
        steps = (smaller[at] for at in (0, 1, 3, 7, 15) if at < len(smaller))
        return next(filter(None, map(self._proven, steps)), first)

    def _results(self, draft: ScriptDraft, right: Mapping[str, Array], is_control: bool = False) -> list[Array] | None:
        """None if the script doesn't get that far."""
        got = self._runner.run(script("", draft, self._running(draft, list(right), is_control))).got
        results = got if isinstance(got, list) else [got]
        is_whole = got is not None and [each.shape for each in results] == [each.shape for each in right.values()]
        return results if is_whole else None

    def _proven(self, draft: ScriptDraft) -> str | None:
        """The whole script, if it fails in its assertion, and for the reason that was found."""
        try:
            call = DraftCall(draft, draft.parsed(), self._reference)
            right, tolerance = call.right_values(), call.tolerance()
            got = self._results(draft, right)
            if got is None or not (wrong := _wrong_places(got, right, tolerance)) or call.permits(got):
                return None
            if self._is_graph or self._setting.loading:
                control = self._results(draft, right, is_control=True)
                is_the_cause = control is not None and not _wrong_places(control, right, tolerance)
            else:
                is_the_cause = call.goes_wrong_in(
                    self._source.pass_name, self._target(), self._setting.transform, self._setting.config
                )
        except CannotRun:
            return None
        body = f"{self._running(draft, list(right))}\n\n{_assertion(right, wrong, tolerance)}"
        text = script(self._title(), draft, body)
        if not (is_the_cause and _FAILED_ASSERTION.search(self._runner.run(text).message)):
            return None
        return f"{text}\n{SAFE_EXIT}\n" if self._setting.loading else text

    def _title(self) -> str:
        culprit = self._source.pass_name or "the SPIR-V generator"
        needs = "It needs a Vulkan device." if self._setting.needs_gpu else "It needs no GPU."
        return f"In TVM {registry.import_tvm().__version__}, {culprit} changes what this function computes. {needs}"

    def _target(self) -> object:
        return {"kind": "vulkan", "from_device": 0} if self._setting.needs_gpu else "llvm"

    def _running(self, draft: ScriptDraft, results: Sequence[str], is_control: bool = False) -> str:
        """Code that leaves the results in `got`. The control leaves the pass out."""
        lines = [target_line(self._target()), f"device = {'tvm.vulkan()' if self._setting.needs_gpu else 'tvm.cpu()'}"]
        lines += ["module = Module", self._setting.transform] if self._setting.transform and not is_control else []
        compiling = f"compiled = tvm.compile({'module' if lines[2:] else 'Module'}, target)"
        context = [f"config={self._setting.config!r}"] if self._setting.config else []
        context += [f"disabled_pass=[{self._source.pass_name!r}]"] if is_control else []
        if context:
            compiling = wrapped(f"with tvm.transform.PassContext({', '.join(context)}):") + f"\n    {compiling}"
        lines = [*filter(None, [self._setting.loading]), *lines, compiling, "", draft.arguments]
        if self._is_graph:
            lines.append(f'result = tvm.relax.VirtualMachine(compiled, device)["{draft.entry}"](*arguments.values())')
            tensors = [f"result[{each}]" if each else "result" for each in results]
        else:
            lines.append(f'compiled["{draft.entry}"](*arguments.values())')
            tensors = [f'arguments["{each}"]' for each in results]
        got = ", ".join(f"{each}.numpy()" for each in tensors)
        return "\n".join([*lines, f"got = [{got}]" if tensors[1:] else f"got = {got}"])


def _wrong_places(got: Sequence[Array], right: Mapping[str, Array], tolerance: tuple[float, float]) -> dict[int, Array]:
    """For each result that is wrong, where. One whose type has another width may be wrong in no element."""
    found = {}
    for at, (own, each) in enumerate(zip(got, right.values(), strict=True)):
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(own.astype(float), each.astype(float), *tolerance, equal_nan=True)
        if wrong.any() or own.itemsize != each.itemsize:
            found[at] = np.flatnonzero(wrong)
    return found


def _assertion(right: Mapping[str, Array], wrong: Mapping[int, Array], tolerance: tuple[float, float]) -> str:
    """On the first wrong result. Of a large one, it has only a few of the wrong elements."""
    at, places = next(iter(wrong.items()))
    values, got = list(right.values())[at], f"got[{at}].ravel()" if len(right) > 1 else "got.ravel()"
    if not places.size:
        return f"np.testing.assert_equal({got.removesuffix('.ravel()')}.dtype.name, {values.dtype.name!r})"
    if values.size > _MOST_INLINE:
        places = places[:: math.ceil(places.size / _MOST_ASSERTED)]
        values, got = values.ravel()[places], f"{got}[{listed(places)}]"
    rtol, atol = tolerance
    # The few digits that name a float16 are further from it than the tolerance of an exact result.
    numbers = f'np.array({listed(values)}, "float16")' if values.dtype == np.float16 else listed(values)
    definition = wrapped(f"right = {numbers}")
    return f"{definition}\nnp.testing.assert_allclose({got}, right, rtol={rtol:g}, atol={atol:g})"
