"""Runs a case's launches on the reference executor."""

from collections.abc import Callable, Mapping

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case, Launch
from spvdbg.devices.arrays import own_arrays
from spvdbg.devices.outcome import Finding, Outcome, RunOptions, Status
from spvdbg.devices.reference.arena import Stop
from spvdbg.devices.reference.dispatch import Bytes
from spvdbg.devices.reference.findings import Describer
from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.plan import PUSH_CONSTANTS, Plan
from spvdbg.devices.reference.tiers import Runner, kernel_for
from spvdbg.errors import SpvdbgError

_USUAL_GROUPS = 65_535


class ReferenceBackend:
    def run(self, case: Case, options: RunOptions, starting: Callable[[int], None]) -> Outcome:
        run = _Run(case, options)
        for index, launch in enumerate(case.launches):
            starting(index)
            try:
                if problem := run.launch(index, launch):
                    return run.cut_short("hang", index, problem)
            except (Unsupported, SpvdbgError) as error:
                return run.cut_short("unsupported", index, str(error))
        return run.finished()


class _Run:
    def __init__(self, case: Case, options: RunOptions) -> None:
        self._options = options
        self._arrays = own_arrays(case)
        self._buffers = {name: Bytes(array.reshape(-1).view(np.uint8), None) for name, array in self._arrays.items()}
        for name, buffer in case.buffers.items():
            if options.checks and buffer.data is None:
                self._buffers[name].written = np.zeros(buffer.nbytes, np.uint8)
        self._changed: dict[str, Array] = {}
        self._findings: list[Finding] = []
        self._snapshots: list[Mapping[str, Array]] = []
        self._seconds: list[float] = []

    def launch(self, index: int, launch: Launch) -> str | None:
        """Says why, if it didn't end."""
        slots = tuple(map(launch.bindings.index, launch.bindings))
        buffers = {slot: self._buffers[launch.bindings[slot]] for slot in slots}
        buffers[PUSH_CONSTANTS] = self._push_constants(launch)
        options, unwritten = (
            self._options,
            frozenset(slot for slot, each in buffers.items() if each.written is not None),
        )
        most_groups = _USUAL_GROUPS if max(launch.groups) <= _USUAL_GROUPS else (1 << 31) - 1
        plan = Plan(
            launch.shader,
            launch.entry,
            options.checks,
            options.quirks,
            options.subgroup_size,
            slots,
            unwritten,
            most_groups,
        )
        runner = Runner(plan, launch.groups, buffers, options.timeout)
        dispatch, stop = runner.run()
        self._findings += Describer(dispatch, launch, index).findings()
        if stop == Stop.CLOCK_OVERFLOW:
            raise Unsupported("a workgroup passes too many barriers for the race check to count")
        if stop == Stop.ENDLESS:
            return next((each.message for each in self._findings if each.kind == "endless-loop"), "a loop never ends")
        if stop != Stop.DONE:
            return f"no result after {options.timeout:g} s"
        del dispatch
        self._seconds.append(runner.seconds)
        self._note_writes(
            launch, [launch.bindings[slot] for slot, each in kernel_for(plan).buffers.items() if each.written]
        )
        return None

    def _push_constants(self, launch: Launch) -> Bytes:
        """Those that the host doesn't pass are unwritten, and all ones."""
        passed = launch.push_constants
        missing = max(launch.interface.push_constant_bytes - len(passed), 0)
        data = np.frombuffer(passed + b"\xff" * missing, np.uint8)
        written = np.frombuffer(b"\xff" * len(passed) + bytes(missing), np.uint8)
        return Bytes(data, written if missing and self._options.checks else None)

    def _note_writes(self, launch: Launch, names: list[str]) -> None:
        for name in names:
            self._changed[name] = self._arrays[name]
            buffer = self._buffers[name]
            if buffer.written is not None and buffer.written.min(initial=1):
                buffer.written = None
        if self._options.snapshots:
            self._snapshots.append({name: self._arrays[name].copy() for name in launch.writes})

    def cut_short(self, status: Status, launch: int, message: str) -> Outcome:
        return Outcome(
            status, {}, launch, message, tuple(self._findings), tuple(self._snapshots), {}, tuple(self._seconds)
        )

    def finished(self) -> Outcome:
        unwritten = {}
        for name, buffer in self._buffers.items():
            if buffer.written is not None:
                array = self._arrays[name]
                if (mask := buffer.written.view(f"u{array.itemsize}").reshape(array.shape) == 0).any():
                    unwritten[name] = np.asarray(mask)
        findings, snapshots = tuple(self._findings), tuple(self._snapshots)
        return Outcome("ok", self._changed, None, "", findings, snapshots, unwritten, tuple(self._seconds))
