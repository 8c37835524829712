"""Oracles say what a case should leave in its buffers."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.good_shader import with_good_shader
from spvdbg.devices.device import DEFAULT_TIMEOUT, Device, Reference
from spvdbg.devices.outcome import DeviceInfo, Outcome, StepOutcome
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module


class Oracle(Protocol):
    @property
    def name(self) -> str: ...

    def expect(self, case: Case) -> Mapping[str, Array] | None:
        """The right final contents of at least the outputs. None if it can't say."""


@dataclass(frozen=True)
class DeviceOracle:
    """The reference executor or another device, or a device that runs a good shader in place of the case's own."""

    device: Device
    good: Module | None = None
    checks: bool = True
    """While it follows another."""
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or ("the good shader" if self.good else str(self.device.info))

    def expect(self, case: Case) -> Mapping[str, Array] | None:
        outcome = self.device.run(self._own(case), checks=False)
        return outcome.buffers if outcome.ok else None

    def follow(
        self, case: Case, leader: Iterable[StepOutcome]
    ) -> Generator[tuple[StepOutcome, StepOutcome], None, None]:
        return self.device.follow(self._own(case), leader, checks=self.checks)

    def _own(self, case: Case) -> Case:
        return with_good_shader(case, self.good) if self.good else case


@dataclass(frozen=True)
class FunctionOracle:
    """It gets the buffers that have starting contents as keywords, and returns an array or a dict of them."""

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "a function")

    def expect(self, case: Case) -> Mapping[str, Array]:
        inputs = {name: each.data.copy() for name, each in case.buffers.items() if each.data is not None}
        with np.errstate(all="ignore"):
            result = self.function(**inputs)
            named = result if isinstance(result, Mapping) else dict.fromkeys(case.outputs[-1:], result)
            for name, values in named.items():
                if name not in case.buffers or np.size(values) != case.buffers[name].size:
                    raise SpvdbgError(
                        f"The trusted function's result doesn't fit a buffer {name!r}. Return {case.outputs}."
                    )
            shaped = {name: np.reshape(values, case.buffers[name].shape) for name, values in named.items()}
            return {name: values.astype(case.buffers[name].numpy_dtype) for name, values in shaped.items()}


def expecting(case: Case, trusted: Outcome) -> Case:
    """The case, expecting what a trusted run left in every buffer that a launch writes."""
    written = dict.fromkeys(name for launch in case.launches for name in launch.writes) if trusted.ok else {}
    return case.with_expected({name: trusted.buffers[name] for name in written})


def with_expectation(case: Case, device: DeviceInfo | None = None, timeout: float = DEFAULT_TIMEOUT) -> Case:
    """The case with its own expected values, or else those of the reference executor."""
    if case.expected:
        return case
    with Reference(timeout=timeout) as reference:
        trusted = (reference.judging(device) if device else reference).run(case, checks=False)
    if not trusted.ok:
        raise SpvdbgError(
            f"The case has no expected.npz, and the reference executor gives no result: {trusted.message.rstrip('.')}. "
            "Add an expected.npz."
        )
    return expecting(case, trusted)
