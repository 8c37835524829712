"""Keeps a case's memories for the reference executor, and runs its launches."""

import gc
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spvdbg import limits
from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Launch, View
from spvdbg.devices.addresses import Addresses
from spvdbg.devices.changes import Start, joined
from spvdbg.devices.disputes import Dispute
from spvdbg.devices.outcome import Carried, DeviceInfo, RunOptions
from spvdbg.devices.reference.arena import Stop
from spvdbg.devices.reference.buffers import Bytes, CaseMemory
from spvdbg.devices.reference.errors import planes
from spvdbg.devices.reference.errors.contractions import Contractions
from spvdbg.devices.reference.errors.grader import LaunchGrader
from spvdbg.devices.reference.findings import Describer
from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.kernel import shared_runtime
from spvdbg.devices.reference.lowering.perturber import perturbation_fields
from spvdbg.devices.reference.plan import (
    ADDRESSED,
    MEANINGFUL_FEATURES,
    NOWHERE,
    PUSH_CONSTANTS,
    ErrorPlan,
    Placement,
    Plan,
    Shape,
    TexelPlan,
    geometry_of,
    window_middle,
)
from spvdbg.devices.reference.tiers import Runner, kernel_for, optimising_work
from spvdbg.devices.stepper import Machine, Report
from spvdbg.errors import SpvdbgError
from spvdbg.precision.judgement import Judgement
from spvdbg.precision.stored import StoredErrors, first_places
from spvdbg.spirv.module import Module

_MOST_ADDRESSED = 64
_HEAVY = 4  # times the work of optimising a shader


class ReferenceBackend:
    def __init__(self) -> None:
        # Compiling makes many small objects that stay, and at the usual rate a third of its time goes on scanning them.
        gc.set_threshold(100_000, 2, 2)
        shared_runtime()  # while the parent is still reading the case

    def describe(self) -> list[DeviceInfo]:
        return []

    def open(self, case: Case, options: RunOptions) -> Machine:
        return _Executor(case, options)


class _Executor(Machine):
    def __init__(self, case: Case, options: RunOptions) -> None:
        self._case, self._options, self._start = case, options, Start(case)
        self._memories: dict[str, CaseMemory] = {}
        self._spans = {name: case.span(name) for name in case.buffers}
        self._shapes: dict[Module, set[Shape]] = defaultdict(set)
        self._repeats = Counter(each.shader for each in case.launches)
        self._perturbed = {
            shader: perturbation_fields(options.perturbation, shader) if options.perturbation else {}
            for shader in self._repeats
        }
        self._first_places = first_places(case.first_launches)
        self._not_carried: dict[str, None] = {}
        self._heavy: set[Module] = set()
        self._contractions = Contractions()
        self._layouts: dict[tuple[object, ...], tuple[tuple[Placement, ...], dict[int, Span]]] = {}
        self._windows: dict[str, int] = {}
        self.addresses = Addresses(self._address)
        for launch in case.launches:
            self._shapes[launch.shader].add(self._shape(launch))

    def _memory(self, name: str) -> CaseMemory:
        if name not in self._memories:
            written = self._start.written(name) if self._options.checks else None
            buffer, contents = self._case.buffers[name], self._start.contents(name)
            if buffer.addresses:
                contents = self.addresses.filled_in(contents, buffer.addresses, name)
            self._memories[name] = CaseMemory(contents, written, buffer.data is None)
        return self._memories[name]

    def _address(self, buffer: str) -> int:
        """It is as aligned as the buffer's place in its memory."""
        return window_middle(self._windows.setdefault(buffer, len(self._windows))) + self._spans[buffer].start

    def raw(self, span: Span) -> Array:
        return self._memory(span.memory).data[span.start : span.stop]

    def put(self, memory: str, offset: int, data: Array) -> None:
        self._memory(memory).write(offset, data)
        if errors := self._memory(memory).errors:
            for plane in errors.part(offset, offset + data.size).planes.values():
                plane[:] = 0

    def copy(self, source: Span, target: Span) -> None:
        errors = self._memory(source.memory).errors
        copied = [each.copy() for each in errors.part(source.start, source.stop).planes.values()] if errors else []
        super().copy(source, target)
        for plane, contents in zip(self._errors_of(target).planes.values(), copied, strict=True) if copied else ():
            plane[:] = contents
        self._memory(target.memory).doubt_from(target.start)

    def written(self, memory: str) -> Array | None:
        return self._memory(memory).written

    def errors(self, memory: str) -> StoredErrors | None:
        return self._memories[memory].errors if memory in self._memories else None

    def not_carried(self) -> str:
        return ", ".join(self._not_carried)

    def _errors_of(self, span: Span) -> StoredErrors:
        memory = self._memory(span.memory)
        memory.errors = memory.errors or planes.exact(memory.data.size, self._options.carried == "errors and origins")
        return memory.errors.part(span.start, span.stop)

    def free(self, memory: str) -> None:
        self._memories.pop(memory, None)

    def close(self) -> None:
        del self.addresses  # It refers back to this, which would keep the memories until the collector's rare visit.

    def changed(self) -> dict[str, Array]:
        return {name: self.read(self._spans[name]) for name, each in self._memories.items() if each.is_changed}

    def judge(self, index: int, launch: Launch, disputed: Sequence[Dispute]) -> Judgement | None:
        if self._options.perturbation or self._options.footprints:
            return None

        def run(quirks: frozenset[str], carried: Carried = "errors") -> Report:
            self._forget_errors(launch)
            # Three such runs must end before the parent loses patience, and the first is by far the shortest.
            timeout = self._options.timeout / (8 if carried == "nothing" else 2)
            options = replace(self._options, checks=False, timeout=timeout, quirks=quirks, carried=carried)
            return self._launch(index, launch, options)

        grader, shader = LaunchGrader(self, self._case, launch, disputed), launch.shader
        # Carrying errors takes ten times as long as a plain run, and a lawful way to the very same bits needs none.
        if shader in self._heavy and (quirk := self._contractions.worth_trying(shader)):
            judgement = grader.if_reproduced(lambda: run(self._options.quirks | {quirk}, "nothing"))
            self._contractions.note(shader, quirk, judgement is not None)
            if judgement:
                return judgement
        judgement = grader.judgement(run, self._options.quirks)
        self._forget_errors(launch)
        return judgement

    def _forget_errors(self, launch: Launch) -> None:
        self._not_carried.clear()
        for view in self._views(launch):
            self._memory(self._spans[view.buffer].memory).errors = None

    def launch(self, index: int, launch: Launch) -> Report:
        return self._launch(index, launch, self._options)

    def _launch(self, index: int, launch: Launch, options: RunOptions) -> Report:
        try:
            plan, buffers = self._prepare(launch, options)
            strays = {slot: planes.no_strays() for slot, each in buffers.items() if each.errors}
            shape = self._shape(launch)
            fields = {f"size{view}": size for view, size in enumerate(shape.sizes)}
            for view, geometry in enumerate(shape.geometries):
                fields |= {f"geometry{view}_{at}": each for at, each in enumerate(geometry)}
            views = self._views(launch)
            fields |= {
                f"base{at}": self._address(each.buffer) for at, each in enumerate(views) if each.set == ADDRESSED
            }
            fields |= {f"first_group_{axis}": at for axis, at in zip("xyz", launch.first_group, strict=True)}
            fields |= self._perturbed[launch.shader]
            fields |= {f"strays{slot}": each.ctypes.data for slot, each in strays.items()}
            fields["first_place"] = self._first_places[launch.shader]
            runner = Runner(plan, launch.groups, buffers, fields, options.timeout)
            dispatch, names = runner.run(self._repeats[launch.shader]), [each.buffer for each in views]
            found = (Describer(each, launch, index, names).findings() for each in (runner.sample, dispatch) if each)
            findings = tuple({(e.kind, e.position, e.other): e for each in found for e in each}.values())
        except (Unsupported, SpvdbgError) as error:
            return Report("unsupported", str(error))
        if dispatch.stop == Stop.CLOCK_OVERFLOW:
            return Report("unsupported", "a workgroup passes too many barriers for the race check to count", findings)
        if why := next((each.message for each in findings if each.kind == "endless-loop"), None):
            return Report("hang", why, findings)
        if dispatch.stop != Stop.DONE:
            return Report("unsupported", Describer(dispatch, launch, index, names).why_unfinished(), findings)
        dispatch.settle_written()
        if options.checks and dispatch.kernel.plan.optimised:
            work = dispatch.work * self._repeats[launch.shader]
            if work > _HEAVY * optimising_work(dispatch.kernel):
                self._heavy.add(launch.shader)
        for slot, each in strays.items():
            if errors := buffers[slot].errors:
                planes.open_to_strays(errors, each, plan.errors is not None and slot in plan.errors.inexact_slots)
        self._not_carried |= dict.fromkeys(
            launch.shader.instructions[at].operation for at in dispatch.kernel.not_carried
        )
        touched = tuple(dispatch.footprints(self._slots(launch)[1])) if plan.footprints else ()
        return Report("ok", "", findings, dispatch.seconds, may_overflow=dispatch.overflowed, footprints=touched)

    def _views(self, launch: Launch) -> tuple[View, ...]:
        """The launch's own, and one for each buffer that it may have the address of."""
        if "PhysicalStorageBufferAddresses" not in launch.shader.capabilities:
            return launch.views
        names = dict.fromkeys([*(each.buffer for each in launch.addresses), *self._case.held_addresses])
        return *launch.views, *(View(name, 0, ADDRESSED) for name in names)

    def _shape(self, launch: Launch) -> Shape:
        spans = (self._spans[each.buffer] for each in self._views(launch))
        geometries = tuple(geometry_of(each.texels) for each in launch.views)
        return Shape(launch.groups, tuple(stop - start for _, start, stop in spans), geometries)

    def _slots(self, launch: Launch) -> tuple[tuple[Placement, ...], dict[int, Span]]:
        if (key := (launch.shader, launch.entry, launch.specialization, self._views(launch))) not in self._layouts:
            self._layouts[key] = self._laid_out(launch)
        return self._layouts[key]

    def _laid_out(self, launch: Launch) -> tuple[tuple[Placement, ...], dict[int, Span]]:
        """Where each view lies, and what each slot covers.

        Views share a slot if they are the same bytes, or if they overlap and one of them is written.
        """
        views = self._views(launch)
        spans, addressed = [self._spans[each.buffer] for each in views], [e.buffer for e in views[len(launch.views) :]]
        covers = spans
        if len({each.memory for each in spans}) < len(set(spans)):
            used, written = (
                {self._spans[name] for name in (*names, *addressed)}
                for names in ([name for _, name in launch.bound], launch.writes)
            )
            shared = [each for each in joined(list(used)) if any(map(each.overlaps, written))]
            covers = [next((each for each in shared if span in used and each.overlaps(span)), span) for span in spans]
        placements = tuple(
            Placement(
                view.set,
                view.binding,
                covers.index(cover),
                span.start - cover.start,
                view.element,
                TexelPlan.of(view.texels),
            )
            for view, span, cover in zip(views, spans, covers, strict=True)
        )
        return placements, {each.slot: covers[each.slot] for each in placements}

    def _prepare(self, launch: Launch, options: RunOptions) -> tuple[Plan, dict[int, Bytes]]:
        views = self._views(launch)
        if len(views) - len(launch.views) > _MOST_ADDRESSED:
            raise Unsupported(f"the launch may reach over {_MOST_ADDRESSED} buffers by their addresses")
        for view in views:
            if view.texels and view.texels.image.nbytes > self._case.buffers[view.buffer].nbytes:
                raise Unsupported(f"{view.buffer} is smaller than the image that it is bound as")
        pushed = ((each.at, View(each.buffer, 0, ADDRESSED)) for each in launch.addresses)
        placements, covers = self._slots(launch)
        records = {slot: self._memory(memory).record(start, stop) for slot, (memory, start, stop) in covers.items()}
        constants = self._push_constants(launch)
        records[PUSH_CONSTANTS] = constants.written
        inexact = frozenset(slot for slot, span in covers.items() if self.errors(span.memory))
        errors = ErrorPlan(inexact, self._options.carried != "nothing", options.carried == "errors and origins")
        if options.tracing:  # Its code serves buffers of any size, since the pages of a log differ.
            log = self._spans[options.tracing.log]
            slot = next(slot for slot, span in covers.items() if span == log)
            errors = ErrorPlan(log_slot=slot, exchanged=options.tracing.exchanged)
        plan = Plan(
            launch.specialised,
            launch.entry,
            options.checks,
            options.quirks,
            launch.subgroup_size or self._options.subgroup_size,
            placements,
            frozenset(slot for slot, each in records.items() if each is not None and options.checks),
            self._shape(launch) if len(self._shapes[launch.shader]) == 1 and not options.tracing else None,
            features=MEANINGFUL_FEATURES & (self._case.enabled_for(launch) or Enabled()).features,
            perturbed=options.perturbation is not None,
            errors=None if options.carried == "nothing" else errors,
            pushed_addresses=tuple((at, views.index(view)) for at, view in pushed if view in views),
            footprints=self._options.footprints,
            has_first_group=any(launch.first_group),
            samplers=launch.samplers,
        )
        written = {slot for slot, region in kernel_for(plan).buffers.items() if region.written and slot in covers}
        for slot in written:
            self._memory(covers[slot].memory).for_writing()
        with_errors = written | inexact if errors.log_slot is None else {errors.log_slot}
        carried = {slot: self._errors_of(covers[slot]) for slot in with_errors if plan.errors}
        buffers = {slot: Bytes(self.raw(span), records[slot], carried.get(slot)) for slot, span in covers.items()}
        return plan, buffers | {PUSH_CONSTANTS: constants, NOWHERE: Bytes(np.empty(0, np.uint8))}

    def _push_constants(self, launch: Launch) -> Bytes:
        """Those that the host doesn't pass are unwritten, and all ones."""
        needed, passed = launch.interface.push_constant_bytes, self.push_constants(launch)
        limits.PUSH_CONSTANT_BYTES.check(needed, "The shader")
        data = np.frombuffer(bytearray(passed.ljust(needed, b"\xff")), np.uint8)
        if needed <= len(passed) or not self._options.checks:
            return Bytes(data)
        return Bytes(data, np.frombuffer(bytearray(b"\xff" * len(passed)).ljust(needed, b"\0"), np.uint8))
