"""Opens an inquiry into a run of a test, and adds to its diagnosis what only TVM's side knows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.marks import NonFinite
from spvdbg.comparison.rerun import swaps_between
from spvdbg.comparison.run import Call
from spvdbg.comparison.survey import Survey
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.diagnose.accepted import project_acceptances
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Evidence, Note, OfTest
from spvdbg.diagnose.examine.reruns import search_by_rerunning
from spvdbg.diagnose.inquiry import Inquiry, Interrupted
from spvdbg.diagnose.watched import examine_test
from spvdbg.spirv.module import Module
from spvdbg.stages.from_spirv import statements_at
from spvdbg.stages.nodes import CannotRun
from spvdbg.tvm import registry
from spvdbg.tvm.ir.convert import IrConverter
from spvdbg.tvm.ir.history import script_of
from spvdbg.tvm.known_bugs import with_known_bug
from spvdbg.tvm.reproducing.stops import examine_stop, first_sight
from spvdbg.tvm.reproducing.wrong_values import USUAL, ReproOptions, reproducer
from spvdbg.tvm.testing.assertions import DeviceAssertions
from spvdbg.tvm.testing.by_layer import LayerComparison
from spvdbg.tvm.testing.expectation import failed_assertion
from spvdbg.tvm.testing.handover import Handover
from spvdbg.tvm.testing.judge import RerunnableTest, substitutes
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest, shared_reference
from spvdbg.tvm.testing.results import Explanation
from spvdbg.tvm.watching import hooks, host
from spvdbg.tvm.watching.recorder import Copying

_UNSEEN_DEVICE = DeviceInfo("the test's own device", "gpu", "unknown", 8)


class Explainer:
    """A run that has passed is checked all the same."""

    def __init__(
        self,
        test: RepeatableTest,
        first: Attempt,
        assertions: DeviceAssertions | None,
        repro_options: ReproOptions = USUAL,
    ) -> None:
        self._repro_options = repro_options
        self._test, self._first, self._recorded = test, first, first
        self._assertion = failed_assertion(first.error) if first.error else None
        self._judge, self._handover = RerunnableTest(test, first), first.handover
        self._seen = OfTest(None, self._assertion.difference if self._assertion else None)
        if first.error:
            self._seen.failure = "assertion" if isinstance(first.error, AssertionError) else "exception"
        self._seen.compile_error = first_sight(first.stopped_build) if first.stopped_build else None
        self._repro: str | None = None
        self._seen.remarks += map(Note, assertions.lines if assertions else ())
        self._blind_spots = hooks.blind_spots()
        self._seen.remarks += (Note(f"Some launches may have gone unseen: {each}.") for each in self._blind_spots)
        reference = shared_reference()  # Both workers start while the test runs again.
        device = test.device_of(first.log.launches[-1]) if first.log.launches else None
        evidence = Evidence(Case({}, ()), device.info if device else _UNSEEN_DEVICE, test=self._seen)
        evidence.accepted = project_acceptances(Path())
        self._inquiry = Inquiry(Survey(reference), evidence, device, reference, test.deadline, test.good_shader)

    def explain(self) -> Explanation:
        """Raises Interrupted for Ctrl-C."""
        found = self._inquiry.answer(self._search if self._went_unseen() else self._examine)
        proof = self._seen.search.proof if self._seen.search else self._seen.proof
        context = {"Proof": str(proof or "")}
        if proof and proof.is_proven and proof.disabled_pass:
            context["Workaround"] = f'with tvm.transform.PassContext(disabled_pass=["{proof.disabled_pass}"]):'
        elif self._first.error and found.mended and not swaps_between(found.case, found.mended) and not proof:
            context["Proof"] = "The fix is a change to the launch, which can't be swapped into the test."
        repro, program = self._repro, None
        if handover := self._handover:
            context = dict(self._context(found, handover)) | context
            found, repro = self._with_overview(found, handover), repro or self._reproducer(found, handover)
            program = self._test.replays.chained(self._recorded.log.with_contents)[0] if self._test.whole else None
        found = replace(
            found, overview=replace(found.overview, context={key: text for key, text in context.items() if text})
        )
        fixed = substitutes(proof.swaps) if proof and proof.is_proven else []
        return Explanation(with_known_bug(found), self._recorded.log, fixed, repro, program)

    def _went_unseen(self) -> bool:
        """A test that only reads a shader's text would also answer to edits, so it takes a sign of running one."""
        if self._seen.compile_error:
            return False
        log = self._first.log
        has_run = self._assertion or hooks.unwatched or not host.can_redirect()
        return bool(self._first.error and log.shaders and (self._judge.is_remote or (has_run and not log.launches)))

    def _search(self) -> None:
        self._test.may_reuse_builds = False  # Only a build can swap a shader in.
        self._inquiry.survey.is_cut_short = True
        shaders = list(map(Module.from_binary, self._first.log.shaders))
        self._seen.search = search_by_rerunning(self._judge, shaders, self._test.deadline)

    def _examine(self) -> None:
        first, test = self._first, self._test
        if first.stopped_build and self._seen.compile_error:
            self._repro = examine_stop(first.stopped_build, self._seen.compile_error, test.deadline)
        if not first.log.launches:
            self._inquiry.survey.is_cut_short = bool(self._blind_spots)
            if first.interrupt:
                raise first.interrupt
            return
        # Intermediate results can only be matched with launches that are handed over after them.
        is_too_soon = first.intermediates and first.handover and first.handover.origins
        if (first.cut_short or is_too_soon) and not first.interrupt and test.deadline.left > 0:
            self._record_again()
        recorded = self._recorded
        if recorded.handover is None or not recorded.handover.origins:
            stopped_by = recorded.handover.stopped_by if recorded.handover else None
            recorded.handover = test.new_handover(recorded.intermediates)
            recorded.handover.stopped_by = stopped_by
        handover = self._handover = recorded.handover
        handover.stopped_by, self._inquiry.survey = recorded.interrupt or handover.stopped_by, handover.survey
        handover.assertion = failed_assertion(recorded.error) if recorded.error else None
        handover.survey.is_cut_short |= bool(self._blind_spots)
        handover.finish(recorded.log, first.log.launch_count)
        self._seen.function = handover.last_function
        examine_test(self._inquiry, self._judge, handover)

    def _record_again(self) -> None:
        again, seen = self._test.control(Copying.ALL), self._seen
        if not again.interrupt and self._test.answer(again) == "can't tell":
            seen.remarks.append(Note(f"The test could not be run again to record all its buffers: {again.complaint}"))
            return
        self._recorded = again
        seen.passed_when_recorded = bool(self._first.error and not (again.error or again.interrupt))
        if again.error and not again.interrupt:
            seen.remarks.append(
                Note("The buffers were recorded in a second run of the test, which failed in the same way.")
            )
        elif seen.passed_when_recorded:
            seen.remarks.append(Note("The test passed when it was run again to record its buffers."))

    def _with_overview(self, found: Diagnosis, handover: Handover) -> Diagnosis:
        function = handover.origins[found.launch][0].prim_func if found.launch is not None else None
        overview = replace(
            found.overview,
            magnitudes=handover.measures.magnitudes(handover.survey),
            intermediates=tuple(handover.measures.matching.intermediates),
            tir=function and script_of(function),
        )
        if function and found.shader and found.positions:
            statements = statements_at(IrConverter()(function), found.shader, found.positions)
            overview = replace(overview, statements=statements)
        found = replace(found, overview=overview)
        if not self._inquiry.evidence.stopped:
            with suppress(CannotRun, *registry.UNKNOWN_LAYOUT):  # That costs only the layers.
                found = self._with_layers(found, handover)
        return found

    def _with_layers(self, found: Diagnosis, handover: Handover) -> Diagnosis:
        def layers_of(call: Call) -> LayerComparison:
            history = handover.origins[call.places[0].launch][0].history
            assert history
            return LayerComparison(call, history, self._inquiry.reference)

        examined = (call for call, part in self._inquiry.evidence.calls.items() if part and part.case is found.case)
        call, overview = next(examined, None), found.overview
        if call and call.stages.is_graph and found.source and found.source.index and not found.location:
            layers = layers_of(call)
            place = layers.place_of(found.source)
            source = layers.narrowed(found.source, place) if place else found.source
            return replace(found, source=source, overview=replace(overview, graph_place=place))
        call = handover.last_lossy_call
        is_of_rounding = found.verdict == "permitted-difference" and not overview.intermediates
        if is_of_rounding and call and call.stages.is_graph and call.stages.stages[1:]:
            return replace(found, overview=replace(overview, intermediates=layers_of(call).rounding_errors()))
        return found

    def _context(self, found: Diagnosis, handover: Handover) -> Iterator[tuple[str, str]]:
        survey, seen = handover.survey, self._seen
        if found.launch is not None and (site := handover.origins[found.launch][1]):
            yield "Launched by", f"{site}: {site.code}"
        if seen.asserted and found.case is seen.asserted.case:
            yield "Expected values", "from the test's failed assertion"
        if (device := self._test.good_device) and (case := found.case).expected:
            outcome = device.run(case, checks=False)
            result = compare(outcome.buffers, case.expected, case.rtol, case.atol) if outcome.ok else outcome.message
            yield "On the good device", f"{device.info}: {result}"
        if found.launch is not None and not seen.failure:
            yield "Not yet a failure", "Nothing raised an error, on this device and these inputs."
        elif found.latent and not (seen.proof and seen.proof.is_proven):
            yield (
                "Not the cause",
                "This fault changed no result that spvdbg saw.\nThe test may fail for another reason.",
            )
        if made := next((each for each in survey.of_kind(NonFinite) if each.case is found.case), None):
            yield "The infinity's way to the output", handover.measures.way_to_the_output(survey, made)
        if not made or made.made_by != "overflow":
            yield "First NaN or inf", handover.measures.first_non_finite
        if found.verdict == "definition-mismatch" and not self._recorded.intermediates and len(handover.shaders) > 1:
            yield "To learn where", "Give spvdbg.expect the reference's intermediate results."

    def _reproducer(self, found: Diagnosis, handover: Handover) -> str | None:
        parts = [*self._inquiry.evidence.calls.values(), self._seen.asserted]
        part = next((each for each in parts if each and each.case is found.case), None)
        history = handover.origins[part.places[0].launch][0].history if part else None
        if not (history and found.source and found.verdict in ("wrong-codegen", "undefined-behaviour")):
            return None
        if self._inquiry.evidence.stopped:
            return None
        try:
            deadline, reference = self._test.deadline, self._inquiry.reference
            return reproducer(history, found.source, found.case, deadline, reference, self._repro_options)
        except KeyboardInterrupt as interrupt:
            raise Interrupted(found) from interrupt
