"""Checks each recorded call against its function's definition, which needs no expected values."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import is_float
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.devices.device import Reference
from spvdbg.errors import SpvdbgError
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import encode
from spvdbg.tvm.ir.calls import CallCase, FunctionCall, SharedOutput, vm_call
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import RecordedCall, RecordedLaunch
from spvdbg.tvm.watching.replay import Replays

_DRIFT = 8  # units in the last place of the largest result, for the root of the number of launches
_SLIGHT_DRIFT = 1e-3
log = logging.getLogger(__name__)


class Definitions:
    def __init__(
        self,
        functions: Sequence[FunctionCall],
        graphs: Sequence[RecordedCall],
        replays: Replays,
        reference: Reference,
        is_late: Callable[[], bool],
    ) -> None:
        self._replays, self._reference, self._is_late = replays, reference, is_late
        self._departing: dict[FunctionCall, tuple[CallCase, StageOracle]] = {}
        self._seen: set[FunctionCall] = set()
        self.functions, self.graphs = functions, list[FunctionCall]()
        self.agreed: list[FunctionCall] = []
        self.unchecked: dict[str, str] = {}
        """What the oracle can't run, by the function's name."""
        with self.noting("The program"):
            self.graphs = list(filter(None, map(vm_call, graphs)))

    @contextmanager
    def noting(self, function: str) -> Iterator[None]:
        """A TVM whose IR has another shape costs the stages, and not the rest of the diagnosis."""
        try:
            yield
        except SpvdbgError:
            raise
        except Exception as error:
            is_known = isinstance(error, CannotRun)
            self.unchecked[function] = str(error) if is_known else f"this TVM's IR ({type(error).__name__}: {error})"

    def departs(self, call: FunctionCall) -> bool:
        if call not in self._seen and not self._is_late():
            self._seen.add(call)
            log.info("comparing %s with its definition", call.function)
            with self.noting(call.function):
                made, oracle = self._prepared(call)
                if call.of_vm and self._has_only_drifted(call, made, oracle):
                    self.agreed.append(call)
                elif faults := oracle.definition.faults:
                    raise CannotRun(f"a definition that is itself undefined: {faults[0].message}")
                elif not oracle.departure(made.observed):
                    self.agreed.append(call)
                else:
                    self._departing[call] = made, oracle
        return call in self._departing

    def _has_only_drifted(self, call: FunctionCall, made: CallCase, oracle: StageOracle) -> bool:
        """To perturb each operation of a model would take many times as long as the test, so this bound comes first.

        Where it is loose, as in float16, the graph's last stage also has to give what its first does.
        """
        right = oracle.run(0, checks=False).values
        if compare(made.observed, right, 0, 0).passed:
            return True
        written = (each for launch in call.launches for each in self._replays.written(launch).values())
        unit = max(
            float(np.spacing(each.type(1))) for each in {np.dtype("f8"), *(e.dtype for e in written)} if is_float(each)
        )
        drift = _DRIFT * unit * math.sqrt(len(call.launches))
        for name, values in right.items():
            largest = float(np.abs(values[np.isfinite(values)]).max(initial=0)) if is_float(values.dtype) else 0
            if not compare(made.observed, {name: values}, 0, drift * largest).passed:
                return False
        if drift < _SLIGHT_DRIFT:
            return True
        last = made.with_stages((call.history.last_graph(call.function),))
        values_at_last = StageOracle(last, made.case.buffers, self._reference).run(0, checks=False).values
        return compare(values_at_last, right, unit, 0).passed

    def shares_outputs(self, call: FunctionCall) -> bool:
        try:
            CallCase(call, self._replays)
        except Exception as error:
            return isinstance(error, SharedOutput)
        return False

    def _prepared(self, call: FunctionCall) -> tuple[CallCase, StageOracle]:
        made = CallCase(call, self._replays)
        stages = made.with_stages((call.history.definition(call.function),))
        return made, StageOracle(stages, made.case.buffers, self._reference)

    def staged(self, call: FunctionCall) -> tuple[Case, CallCase]:
        """A case that holds the call's stages, and expects what its definition gives. Raises CannotRun."""
        made, oracle = self._departing.get(call) or self._prepared(call)
        expected, (rtol, atol) = {} if oracle.definition.faults else oracle.definition.values, oracle.tolerance
        stages = encode(made.with_stages(call.stages()))
        return replace(made.case, expected=expected, rtol=rtol, atol=atol, stages=stages), made

    def around(self, launch: RecordedLaunch, calls: Iterable[FunctionCall]) -> FunctionCall | None:
        return next((each for each in calls if launch in each.launches), None)

    def vouches_for(self, callers: Iterable[tuple[CompiledKernel, str | None]]) -> bool:
        """Whether each kernel's caller gave what it is defined to: the VM's function, if it was built with a graph."""
        agreed = {(each.history, each.function) for each in self.agreed if each.function not in self.unchecked}
        agreed -= {(each.history, each.function) for each in self._departing}
        return all(
            (history := kernel.history)
            and (history, graph if history.has_graphs else history.hosts.get(kernel.name)) in agreed
            for kernel, graph in callers
        )
