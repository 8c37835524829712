"""What a draft is defined to compute, by the same oracle as judges a test's own functions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.devices.device import Reference
from spvdbg.stages.host.program import typed
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Argument, Stage, Stages, Tensor
from spvdbg.stages.translate import translate
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.calls import outputs_of
from spvdbg.tvm.ir.convert import IrConverter, kind_of
from spvdbg.tvm.ir.history import INSERTS_BARRIERS, SPLITS_OFF_KERNELS, by_name, legalised
from spvdbg.tvm.reproducing.draft import Input, ScriptDraft, script, target_line

_TOLERANCE_IF_EXACT = 1e-5, 1e-6


class DraftCall:
    """A draft's entry, called on its inputs. It raises CannotRun, as all the methods do."""

    def __init__(self, draft: ScriptDraft, module: Any, reference: Reference) -> None:
        self._module, self._entry, self._reference = module, draft.entry, reference
        self._buffers: dict[str, Buffer] = {}
        names, functions = draft.parameters, by_name(module.functions)
        arguments = tuple(self._argument(name, draft.inputs[name]) for name in names)
        if kind_of(functions[draft.entry]) == "Function":
            try:
                definition = _stage(legalised(functions, draft.entry))
            except registry.UNKNOWN_LAYOUT as error:
                raise CannotRun(f"a graph that TVM can't legalise: {error}") from None
            stages = Stages(draft.entry, arguments, (), (definition,))
            results = tuple(translate(stages, definition, self._buffers).results)
            self.result_names = [""] if len(results) == 1 else [str(at) for at in range(len(results))]
        else:
            definition = _stage(functions)
            written = [arguments[at] for at in outputs_of(definition.functions[draft.entry])]
            results = tuple(each for each in written if isinstance(each, Tensor))
            self.result_names = [each.buffer for each in results]
        if not results:
            raise CannotRun("a function with no result")
        self._oracle = StageOracle(Stages(draft.entry, arguments, results, (definition,)), self._buffers, reference)

    def _argument(self, name: str, given: Input | float) -> Argument:
        if not isinstance(given, Input):
            return given
        self._buffers[name] = Buffer.of(typed(given.dtype, given.shape).within(given.values))
        return Tensor(name, given.dtype, given.shape)

    def right_values(self) -> Mapping[str, Array]:
        """By their parameters' names. A graph's only result has none."""
        run = self._oracle.run(0)
        if run.faults:
            raise CannotRun("a function that is undefined")
        return dict(zip(self.result_names, run.values.values(), strict=False))

    def has_only_races(self) -> bool:
        """Not with a reduction across threads, which has a meaning in only one order."""
        run = self._oracle.run(0)
        return {each.kind for each in run.faults} == {"race"} and not run.program.was_serialised

    def tolerance(self) -> tuple[float, float]:
        """An rtol and an atol that cover the permitted error."""
        return self._oracle.standard().tolerance() or _TOLERANCE_IF_EXACT

    def permits(self, got: Sequence[Array]) -> bool:
        standard = self._oracle.standard()
        values = dict(zip(standard.values, got, strict=True))
        is_alike = all(values[name].itemsize == each.itemsize for name, each in standard.values.items())
        stored = {name: values[name].view(each.dtype) for name, each in standard.values.items() if is_alike}
        return is_alike and standard.difference(stored) is None

    def goes_wrong_in(
        self, name: str | None, target: object, transform: str, config: Mapping[str, object] | None
    ) -> bool:
        """Whether the TIR function is right before that pass, and wrong after. No name stands for the generator.

        Once kernels are split off, the function can't be run here. So a later fault need only come after that.
        """
        variables = {"module": self._module.clone()}
        with passes.paused():
            exec(script("", None, f"{target_line(target)}\n{transform}"), variables)
        if transform:
            (function,) = variables["module"].functions.values()
            return not self._is_right(_stage({self._entry: function}))
        lowering = list(_lowering(self._module, variables["target"], config))
        around = [(before, after) for each, before, after in lowering if each == name]
        if not around:
            return bool(lowering) and self._is_right(lowering[-1][2])
        return self._is_right(around[0][0]) and any(
            self._is_right(before) and not self._is_right(after) for before, after in around
        )

    def _is_right(self, stage: Stage) -> bool:
        stages = replace(self._oracle.stages, stages=(self._oracle.stages.stages[0], stage))
        run = StageOracle(stages, self._buffers, self._reference).run(1)
        return not (run.faults or self._oracle.standard().difference(run.values))


def _stage(functions: Mapping[str, Any], has_barriers: bool = False) -> Stage:
    convert = IrConverter()
    return Stage(None, {name: convert(each) for name, each in functions.items()}, has_barriers=has_barriers)


def _lowering(module: Any, target: Any, config: Mapping[str, object] | None) -> Iterator[tuple[str, Stage, Stage]]:
    """Each pass of TVM's pipeline until kernels are split off, with the function before and after it."""
    tvm = registry.import_tvm()
    ends: list[tuple[str, Any]] = []

    def before(_: Any, info: Any) -> None:
        if str(info.name) == SPLITS_OFF_KERNELS:
            raise InterruptedError

    def after(module: Any, info: Any) -> None:
        ends.append((str(info.name), module.functions))

    hooks = {"run_before_pass": staticmethod(before), "run_after_pass": staticmethod(after)}
    instrument = tvm.instrument.pass_instrument(type("UntilSplit", (), hooks))()
    with (
        passes.paused(),
        suppress(InterruptedError, RuntimeError),
        tvm.transform.PassContext(instruments=[instrument], config=config),
    ):
        tvm.compile(module.clone(), target)
    last, has_barriers = _stage(by_name(module.functions)), False
    for name, functions in ends:
        has_barriers |= name == INSERTS_BARRIERS
        stage = _stage(by_name(functions), has_barriers)
        yield name, last, stage
        last = stage
