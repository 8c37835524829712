"""Finds the first instruction whose value on a device is not the reference executor's."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.case.compare import Mismatch, compare, wrong_elements
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.devices.device import Device, Reference, finished
from spvdbg.devices.outcome import Finding, Outcome
from spvdbg.errors import SpvdbgError
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import Permission
from spvdbg.spirv.analysis.pointers import accessed, is_write
from spvdbg.spirv.analysis.slicer import Slicer
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.reflect import Triple
from spvdbg.trace.element import Element
from spvdbg.trace.narrowing import MOST_SITES, Narrowing
from spvdbg.trace.paging import Watch, can_run_alone, find_writer
from spvdbg.trace.products import first_wrong_product
from spvdbg.trace.recorder import TracePlan
from spvdbg.trace.replay import Replayed, TracedDifference, replay, replaying
from spvdbg.trace.result import Result, Trace
from spvdbg.trace.sites import TraceSite, all_sites, has_unseen_stores, sites_at

_MOST_REFINEMENTS = 16
_MOST_ROUNDS, _LONG_SHADER = 8, 4 * MOST_SITES
_LIGHTEST = "stores to buffers"
_SUMMARIES = {
    "value": "%{id} is the first instruction whose value differs from the reference executor's.",
    "address": "The access through %{pointer} is the first to reach another element than on the reference executor.",
    "path": "No value differs, but after this instruction the two sides take different paths.",
    "rounding": "No value differs beyond rounding. The largest difference is at %{id}.",
}

log = logging.getLogger(__name__)


def first_difference(case: Case, device: Device, reference: Reference) -> Trace:
    reference, info, tolerance = reference.judging(device.info), device.info, (case.rtol, case.atol)
    log.info("running the case")
    got, trusted = finished(device.run(case, checks=False), device), finished(reference.run(case), reference)
    is_off = not compare(got.buffers, {name: trusted.buffers[name] for name in case.outputs}, *tolerance).passed
    if (bad := _first_wrong_launch(case, device, reference, is_off)) is None:
        if is_off:
            return Trace("rounding", "Each launch is right by itself, within the tolerance. Their errors add up.", info)
        found = _agreement(case, got, device)
        return replace(found, notes=(*found.notes, *_undefined_notes(case, trusted.faults)))
    found = trace_launch(bad.alone, bad.mismatch, device, reference, bad.faults)
    notes = (f"{bad.mismatch}.", *found.notes, *_undefined_notes(case, bad.faults))
    return replace(found, launch=bad.launch, entry=bad.alone.launches[0].entry, notes=notes)


class _WrongLaunch(NamedTuple):
    launch: int
    alone: Case
    mismatch: Mismatch
    faults: Sequence[Finding]


def _first_wrong_launch(case: Case, device: Device, reference: Reference, is_off: bool) -> _WrongLaunch | None:
    """One that only misses the tolerance is taken if no launch deviates, and the case's result `is_off`."""
    found = None
    with closing(iter(Lockstep(case, device, DeviceOracle(reference)))) as launches:
        for each in (one for one in launches if one.ended):
            deviates = each.deviates and (is_off or each.grade is Grade.FORBIDDEN)
            if deviates or (is_off and found is None and not each.agrees):
                alone = each.alone()
                for mismatch in compare(each.got, alone.expected, alone.rtol, alone.atol, alone.images).mismatches[:1]:
                    found = _WrongLaunch(each.index, alone, mismatch, each.on_oracle.faults)
                    if deviates:
                        return found
    return found


def trace_launch(
    alone: Case, mismatch: Mismatch, device: Device, reference: Reference, faults: Sequence[Finding] = ()
) -> Trace:
    """Follows the first wrong element of a case of one launch, which expects what the reference executor gives."""
    if found := first_wrong_product(alone, device):
        return found
    element = Element(mismatch.buffer, int(mismatch.wrong.argmax()))
    return _Hunt(alone, device, reference, {each.position or 0 for each in faults}, element).trace()


def _agreement(case: Case, got: Outcome, device: Device) -> Trace:
    if (comparison := compare(got.buffers, case.expected, case.rtol, case.atol, case.images)).passed:
        return Trace("pass", "The device gives the same result as the reference executor.", device.info)
    summary = "The device agrees with the reference executor, but not with the expected values."
    advice = "Compare with a shader that works (--good), or follow a wrong element (--element)."
    return Trace("unknown", summary, device.info, notes=(f"{comparison}.", advice))


def _undefined_notes(case: Case, faults: Sequence[Finding]) -> Iterator[str]:
    for finding in [each for each in faults if each.kind != "never-written"][:1]:
        number, problem = case.number_of(finding.launch), finding.message.rstrip(".")
        yield f"Launch {number} has undefined behaviour, so a device may do anything: {problem}."


@dataclass(frozen=True)
class _Hunt:
    """The search within one launch, for the workgroup that leaves one element wrong."""

    case: Case
    device: Device
    reference: Reference
    undefined_at: set[int]
    element: Element

    def trace(self) -> Trace:
        name = self.element.name(self.case)
        found = Trace("unknown", f"No store writes {name}, and yet it differs.", self.device.info)
        for workgroup, store in self._writing_workgroups():
            found = replace(self._trace_group(workgroup, store), workgroup=workgroup)
            if found.result in ("differs", "rounding"):
                break
        return found

    def _writing_workgroups(self) -> Iterator[tuple[Triple, int | None]]:
        """Each with the position of its store."""
        tried = set()
        for side in (self.reference, self.device):  # a store that goes astray may come from another workgroup
            if (writer := find_writer(self.case, side, self.element)) and writer.workgroup not in tried:
                tried.add(writer.workgroup)
                yield writer.workgroup, writer.position
        if not tried and has_unseen_stores(self.case.launches[0].shader):
            yield (0, 0, 0), None

    def _trace_group(self, workgroup: Triple, store: int | None) -> Trace:
        launch, info = self.case.launches[0], self.device.info
        notes: tuple[str, ...] = ()
        for watched, sites in _levels(launch.shader, launch.entry):
            log.info("tracing %s", watched)
            try:
                if len(sites) > _LONG_SHADER and not notes and store is not None:
                    sites, seen = self._narrow(workgroup, sites, store)
                elif len(sites) > _LONG_SHADER and notes and watched != _LIGHTEST:
                    continue
                else:
                    seen = self._watch(workgroup, sites, exact=not notes)
            except SpvdbgError:
                if watched == _LIGHTEST:
                    raise
                notes += (f"The launch gives no result when {watched} are recorded.",)
                continue
            if seen is None:
                notes += (f"The fault vanishes when {watched} are recorded.",)
                continue
            return self._conclude(workgroup, sites, seen, notes)
        summary = "The fault vanishes under any instrumentation, which points at how the driver optimises the shader."
        return Trace(
            "vanished",
            summary,
            info,
            notes=(*notes, "`spvdbg bisect` and `spvdbg reduce` work without instrumentation."),
        )

    def _narrow(
        self, workgroup: Triple, sites: tuple[TraceSite, ...], store: int
    ) -> tuple[tuple[TraceSite, ...], Replayed | None]:
        """In rounds, from the store of the wrong element. Gives the last that showed something, with its sites."""
        narrowing, focus = Narrowing(self.case.launches[0].specialised, sites), [store]
        best: tuple[tuple[TraceSite, ...], Replayed | None] = sites, None
        for round_ in range(_MOST_ROUNDS):
            sample, is_all = narrowing.sample(focus)
            log.info("tracing %d values", len(sample))
            if (seen := self._watch(workgroup, sample, exact=True)) is None:
                break
            first = seen.first
            wrong = first if first and not first.permission else None
            if wrong and narrowing.is_closed(wrong, sample):
                return sample, seen
            if wrong or not round_:
                is_certain = bool(first and first.is_certain and is_all and not wrong)
                best = sample, seen._replace(first=first and first._replace(is_certain=is_certain))
            narrowing.clear(sample, wrong and wrong.step.position)
            if wrong:
                focus = narrowing.branches if wrong.kind == "path" else [wrong.step.position]
            elif is_all and (first or focus is narrowing.branches or not narrowing.branches):
                break
            elif is_all:  # Perhaps the two sides part where nothing is recorded.
                focus = narrowing.branches
        return best

    def _conclude(
        self, workgroup: Triple, sites: tuple[TraceSite, ...], seen: Replayed, setbacks: tuple[str, ...]
    ) -> Trace:
        notes = setbacks if seen.complete else (*setbacks, "The workgroup runs too long to be traced to its end.")
        if (first := seen.first) is None:
            summary = f"{self.element.name(self.case)} differs, though nothing that was recorded does."
            return Trace("unknown", summary, self.device.info, notes=notes)
        if setbacks and first.kind != "path" and not first.permission:
            first = self._refine(workgroup, sites, first)
            notes += ("With fewer values to go by, the fault may lie in what computes this one.",)
        return self._report(first, notes)

    def _report(self, first: TracedDifference, notes: tuple[str, ...]) -> Trace:
        result: Result = "rounding" if first.permission is Permission.ROUNDING else "differs"
        pointer = next(iter(self.case.launches[0].shader.instructions[first.step.position].ids), None)
        summary = _SUMMARIES[result if result == "rounding" else first.kind].format(id=first.step.id, pointer=pointer)
        if first.kind == "value" and first.step.instruction.startswith("Op"):
            summary = "This instruction's operand is the first value that differs from the reference executor's."
        if first.permission and result != "rounding":
            notes += (f"Vulkan permits that: it comes from {first.permission.value}.",)
        found = Trace(result, summary, self.device.info, steps=(first.step,), notes=notes)
        return replace(
            found, kind=first.kind, permission=first.permission, is_certain=first.is_certain, fork=first.fork
        )

    def _watch(self, workgroup: Triple, sites: tuple[TraceSite, ...], exact: bool = False) -> Replayed | None:
        """None if the fault doesn't show while these sites are recorded."""
        for alone in (True, False) if can_run_alone(self.case.launches[0]) else (False,):
            watch = Watch(self.case, self.device, TracePlan(sites), workgroup, alone)
            pages, again = watch.pages(), replaying(watch, self.reference)
            with ThreadPoolExecutor(1) as meanwhile:
                meanwhile.submit(again.page, 0, 1)  # so that both sides compile at once
                page = next(pages)
            if self._differs(page.buffers, self.case.expected):
                seen = replay(chain([page], pages), again, self.reference, self.undefined_at, exact)
                if seen.first and seen.first.permission and self._differs(page.buffers, seen.buffers):
                    return seen._replace(first=seen.first._replace(is_certain=False))  # they don't account for it
                return seen
        return None

    def _differs(self, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> bool:
        name, flat = self.element
        got, right = (each[name].reshape(-1)[flat : flat + 1] for each in (ours, theirs))
        return bool(wrong_elements(got, right, self.case.rtol, self.case.atol).any())

    def _refine(self, workgroup: Triple, sites: tuple[TraceSite, ...], first: TracedDifference) -> TracedDifference:
        """Records the operands of the first wrong value too, one at a time, for as long as the fault stays."""
        module = self.case.launches[0].shader
        waiting = _inputs(module, first.step.position)
        for _ in range(_MOST_REFINEMENTS):
            if not waiting:
                break
            more = tuple(sorted({*sites, *sites_at(module, waiting.pop())}))
            seen = self._watch(workgroup, more) if len(more) > len(sites) else None
            if seen and seen.first and not seen.first.permission:
                if seen.first.step.position != first.step.position:
                    waiting = _inputs(module, seen.first.step.position)
                sites, first = more, seen.first
        return first


def _levels(module: Module, entry: str) -> Iterator[tuple[str, tuple[TraceSite, ...]]]:
    """Ever lighter. Recording a value gives it another use, which can keep a driver from the faulty optimisation."""
    sites = all_sites(module, entry)
    yield "all values", tuple(each for each in sites if not _is_fixed_address(module, each))
    accesses = {site: pointer for site in sites if (pointer := accessed(module, module.instructions[site.position]))}
    shared = {site: pointer for site, pointer in accesses.items() if pointer.is_shared}
    yield "loads and stores", tuple(shared)
    written = (site for site, pointer in shared.items() if pointer.is_buffer)
    yield _LIGHTEST, tuple(site for site in written if is_write(module.instructions[site.position]))


def _is_fixed_address(module: Module, site: TraceSite) -> bool:
    """In the invocation's own memory. These are a good share of all sites, and can't differ."""
    pointer = accessed(module, module.instructions[site.position]) if site.kind == "address" else None
    return bool(
        pointer and not pointer.is_shared and all(module.constant(each.id) is not None for each in pointer.indices)
    )


def _inputs(module: Module, position: int) -> list[int]:
    """Where an instruction's operands are computed. For a pointer, its indices; for a variable, its stores."""

    def is_place(at: int) -> bool:
        return module.instructions[at].opcode in {"OpVariable", "OpFunctionParameter", *ACCESS_CHAINS}

    slicer = Slicer(module)
    found = (each for at in slicer.backward([position], through=is_place) for each in slicer.inputs(at))
    return [at for at in dict.fromkeys(found) if at > module.body_start and not is_place(at)]
