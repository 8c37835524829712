"""Something that runs cases."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from spvdbg.devices.outcome import Carried, DeviceInfo, Outcome, RunOptions, StepOutcome, Tracing
from spvdbg.devices.quirks import check_quirks, subgroup_size_of
from spvdbg.devices.worker import Worker
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:
    from spvdbg.case.model import Case
    from spvdbg.devices.session import Refusal, Session, Watched
    from spvdbg.precision.permission import Perturbation

_Self = TypeVar("_Self", bound="Device")

DEFAULT_TIMEOUT = 60.0
_DEFAULT_SUBGROUP_SIZE = 8


class Device:
    """Use `open_device`. A crash or a hang is an outcome, and the next run gets a new worker."""

    def __init__(self, worker: Worker, selector: str, timeout: float) -> None:
        self.worker = worker
        self.selector = selector
        """What `--device` takes to open it again."""
        self.timeout = timeout

    @property
    def info(self) -> DeviceInfo:
        raise NotImplementedError

    def run(
        self, case: Case, *, checks: bool = True, timeout: float | None = None, kept: Iterable[str] | None = None
    ) -> Outcome:
        """With `kept`, the outcome has only those buffers, which saves the memory of the others."""
        refusal = self._refusals(case)
        for index, launch in enumerate(case.launches):
            if why := refusal(launch):
                return Outcome(why.status, launch=index, message=why.message, device_lost=why.device_lost)
        return self._session(case, checks, timeout, refusal, None if kept is None else frozenset(kept)).run()

    def stream(
        self, case: Case, *, checks: bool = True, timeout: float | None = None, watched: Watched | None = None
    ) -> Generator[StepOutcome, None, None]:
        """An outcome for each step, up to the first that is not ok. It runs a batch ahead. Close it to stop early.

        A row of launches that are not `watched` may get one outcome: the last one's, with the changes of all.
        """
        return self._session(case, checks, timeout, self._refusals(case)).stream(watched)

    def follow(
        self, case: Case, leader: Iterable[StepOutcome], *, checks: bool = True, timeout: float | None = None
    ) -> Generator[tuple[StepOutcome, StepOutcome], None, None]:
        """The leader's outcome of each step, and this device's from the same inputs. It ends when the leader does.

        After a step that only the leader could run, all that the step can write counts as written.
        """
        return self._session(case, checks, timeout, self._refusals(case)).follow(leader)

    def _session(
        self, case: Case, checks: bool, timeout: float | None, refusal: Refusal, kept: frozenset[str] | None = None
    ) -> Session:
        from spvdbg.devices.session import Session

        self.worker.runs += 1
        options = RunOptions(checks, self.info.quirks, self.info.subgroup_size, timeout or self.timeout, kept=kept)
        return Session(
            self.worker, case, *self._handed(replace(case, expected={}, stages=b"", recording=None), options), refusal
        )

    def _handed(self, case: Case, options: RunOptions) -> tuple[Case, RunOptions]:
        """What the worker gets."""
        return case, options

    def _refusals(self, case: Case) -> Refusal:
        from spvdbg.devices.fit import Refusals

        return Refusals(case, self.info)

    def restart(self) -> None:
        """Gives the next run a new worker, after a shader that may have corrupted this one."""
        self.worker.close()

    def close(self) -> None:
        self.worker.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Device {self.info}>"


class Reference(Device):
    def __init__(
        self,
        quirks: Iterable[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
        worker: Worker | None = None,
        perturbation: Perturbation | None = None,
        carried: Carried = "nothing",
        tracing: Tracing | None = None,
    ) -> None:
        self._quirks, self._perturbation, self._carried = check_quirks(quirks), perturbation, carried
        self._tracing = tracing
        name = ":".join(filter(None, ["reference", ",".join(sorted(self._quirks))]))
        super().__init__(worker or Worker("reference"), name, timeout)

    @cached_property
    def info(self) -> DeviceInfo:
        size = subgroup_size_of(self._quirks) or _DEFAULT_SUBGROUP_SIZE
        return DeviceInfo(self.selector, "reference", "spvdbg's reference executor", size, quirks=self._quirks)

    def with_quirks(self, quirks: Iterable[str]) -> Reference:
        """Another simulated device in the same warm worker."""
        return Reference(quirks, self.timeout, self.worker)

    def restart(self) -> None:
        """No shader can damage it."""

    def with_subgroups(self, quirk: str) -> Reference:
        """A quirk that gives them another size takes the place of this one's."""
        return self.with_quirks([quirk] if subgroup_size_of([quirk]) else [*self._quirks, quirk])

    def perturbed(self, perturbation: Perturbation) -> Reference:
        return Reference(self._quirks, self.timeout, self.worker, perturbation)

    def carrying(self, carried: Carried, tracing: Tracing | None = None) -> Reference:
        """Its runs give each buffer's errors too. They must be made without checks."""
        return Reference(self._quirks, self.timeout, self.worker, self._perturbation, carried, tracing)

    def _handed(self, case: Case, options: RunOptions) -> tuple[Case, RunOptions]:
        return case, replace(options, perturbation=self._perturbation, carried=self._carried, tracing=self._tracing)

    def judging(self, device: DeviceInfo) -> Reference:
        """The trusted side for a device: no quirks, and the same subgroup size."""
        same = device.subgroup_size == _DEFAULT_SUBGROUP_SIZE
        return self.with_quirks([] if same else [f"subgroup-{device.subgroup_size}"])


def finished(outcome: Outcome, device: Device, advice: str = "Run `spvdbg bisect` on the case.") -> Outcome:
    """The outcome, if it has buffers."""
    if not outcome.ok:
        where = "The case" if outcome.launch is None else f"Launch {outcome.launch}"
        problem = outcome.message.rstrip(".")
        raise SpvdbgError(f"{where} gives no result on {device.info} ({outcome.status}: {problem}). {advice}")
    return outcome
