"""From a case to a diagnosis: gather the evidence, and decide."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.command import command_words
from spvdbg.comparison.good_shader import counterparts
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.devices.device import DEFAULT_TIMEOUT, Device, Reference
from spvdbg.devices.driver import using
from spvdbg.diagnose.decide.case import decide
from spvdbg.diagnose.decide.source import with_source
from spvdbg.diagnose.diagnosis import Diagnosis, Probing
from spvdbg.diagnose.evidence import Evidence, Observed
from spvdbg.diagnose.examine.gather import gather
from spvdbg.diagnose.examine.observed import reproducing_quirks
from spvdbg.diagnose.ladder import climb
from spvdbg.diagnose.overview import faulty_kernels
from spvdbg.diagnose.probe import Prober
from spvdbg.diagnose.recorded.bisect import bisect_recording
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module


def bisect(
    case: Case,
    device: Device | str | None = None,
    *,
    good: Module | None = None,
    observed: Mapping[str, Array] | None = None,
    test: Sequence[str] | None = None,
    repeats: int | None = None,
    reference: Reference | None = None,
) -> Diagnosis:
    """Names the launch, the instruction and who is at fault. It writes nothing.

    `observed` holds the buffers that another machine's device left: that device is then simulated, and `device` is not
    used. `test` is a command that judges a case's folder in place of the device.
    """
    began = time.monotonic()
    if good is not None:
        counterparts(case, good)  # refuses one that fits no launch
    command = None if test is None else command_words(test)
    with ExitStack() as opened:
        if reference is None and isinstance(device, Reference):
            reference = device
        elif reference is None:
            reference = opened.enter_context(
                Reference(timeout=device.timeout if isinstance(device, Device) else DEFAULT_TIMEOUT)
            )
        if case.recording:
            if observed is not None or command:
                raise SpvdbgError("A recording is judged by its own values. Leave out --observed and --test.")
            plain = partial(_bisect_part, good=good, repeats=repeats, reference=reference)
            return bisect_recording(case, opened.enter_context(using(device)), reference, plain)
        quirks = None if observed is None else _quirks_for(case, observed, reference)
        tested = opened.enter_context(using(device)) if observed is None else reference.with_quirks(quirks or ())
        workers = {tested.worker, reference.worker}
        runs_before = sum(each.runs for each in workers)
        reference = reference.judging(tested.info)
        climbed = climb(case, reference) if case.stages and observed is None else None
        evidence = gather(case, tested, reference, good or (climbed.good if climbed else None), command, repeats)
        evidence = replace(evidence, observed=None if observed is None else Observed(quirks))
        diagnosis = decide(replace(evidence, probing=_probing(evidence, tested, reference)))
        diagnosis = replace(with_source(diagnosis, climbed), ladder=climbed.rungs) if climbed else diagnosis
        diagnosis = replace(diagnosis, faulty=faulty_kernels(diagnosis, evidence))
        return replace(
            diagnosis, runs=sum(each.runs for each in workers) - runs_before, seconds=time.monotonic() - began
        )


def _bisect_part(case: Case, device: Device, good: Module | None, **options: Any) -> Diagnosis:
    """The good shader may be for another of the recording's kernels."""
    try:
        good and counterparts(case, good)
    except SpvdbgError:
        good = None
    return bisect(case, device, good=good, **options)


def _probing(evidence: Evidence, device: Device, reference: Reference) -> Probing | None:
    """Special values say what the fault does, wherever something can say what the launch should do."""
    found = decide(evidence)
    if found.launch is None or found.latent or not (evidence.examination.outcome.ok and found.comparison):
        return None
    if found.verdict == "driver-bug" and evidence.differential:
        return Prober(evidence.differential.deviations[0].alone, device, DeviceOracle(reference)).run(brief=True)
    if found.mended_shader in (None, found.shader) or any(edit.changes_host for _, edit in found.edits):
        return None
    oracle = DeviceOracle(device, found.mended_shader, label="the mended shader")
    return Prober(launch_alone(found.case, found.launch, reference), device, oracle).run(brief=True)


def _quirks_for(case: Case, observed: Mapping[str, Array], reference: Reference) -> frozenset[str] | None:
    if not any(name in observed for name in case.outputs):
        raise SpvdbgError(f"The observed result lacks {', '.join(case.outputs)}. Save it with `spvdbg run --save`.")
    return reproducing_quirks(case, observed, reference)
