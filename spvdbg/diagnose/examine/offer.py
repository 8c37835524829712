"""Turns the edits that prove a driver bug into a workaround that is fit to use.

The fewest edits that put one result right show where the bug is. They leave it wherever these inputs don't meet it.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spvdbg.case.arrays import Array, is_float, largest_of
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.comparison.deadline import Deadline, OutOfTime
from spvdbg.comparison.fix import Fix, is_acceptable
from spvdbg.comparison.judge import compare_with_expected
from spvdbg.comparison.marks import Deviating
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.run import run_on
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.evidence import Offer
from spvdbg.diagnose.inputs import data_inputs
from spvdbg.errors import SpvdbgError
from spvdbg.rewrite.workarounds.alike import rewritten_by, same_rewrites
from spvdbg.rewrite.workarounds.catalogue import WORKAROUNDS, Finder

_SECONDS_FOR_TRIALS = 20
_LARGE_BYTES = 16 << 20  # A larger case is tried on one other set of inputs, and not two.
_LARGER_BY = 16  # Such values show a fault that a later step would cancel, as in a softmax's maximum.

log = logging.getLogger(__name__)


def offer_of(found: Fix, program: Case, device: Device, reference: Reference, deadline: Deadline) -> Offer:
    """`program` is the user's whole case, of which the fix may have only one launch."""
    log.info("trying the workaround on other inputs")
    rewritten = rewritten_by((found.original.launches[index].shader, edit) for index, edit in found.edits)
    firsts = (program.launches[index] for index in program.first_launches.values())
    elsewhere = (each for each in firsts if each.shader not in found.original.first_launches)
    left = [kernel_name(each) for each in elsewhere if same_rewrites(rewritten, each.shader, each.entry)]
    limit = deadline.within(_SECONDS_FOR_TRIALS)
    for candidate in _candidates(found, partial(same_rewrites, rewritten)):
        if candidate is not found and not _still_passes(candidate, found, device):
            continue
        answers = list(_trials(candidate, device, reference, limit))
        if "fails" not in answers:
            return Offer(candidate, answers.count("passes"), tuple(left))
    return Offer(None)


def _candidates(found: Fix, alike: Finder) -> Iterator[Fix]:
    """With every instruction like those that it rewrites. Then with every edit of its kinds. Then as it is."""
    wider = _extended(found, alike)
    yield wider
    widest = Fix.of(found.original)
    kinds = dict.fromkeys(edit.kind for _, edit in found.edits)
    if kinds.keys() <= WORKAROUNDS.keys():
        for kind in kinds:
            widest = _extended(widest, WORKAROUNDS[kind])
        if len(widest.edits) > len(wider.edits):
            yield widest
    if wider is not found:
        yield found


def _extended(fix: Fix, finder: Finder) -> Fix:
    """In every shader."""
    wider = fix
    for shader, index in fix.fixed.first_launches.items():
        try:
            edits = list(finder(shader, fix.fixed.launches[index].entry))
        except SpvdbgError:  # as when spirv-cross can't write the shader
            continue
        if edits and is_acceptable(shader, edits):
            wider = wider.then(index, edits)
    if wider is fix:
        return fix
    first = wider.edits[0][0]  # The launch at fault stays in front.
    ordered = sorted(wider.edits, key=lambda each: (each[0] != first, each[0], each[1].positions))
    return replace(wider, edits=tuple(ordered))


def _still_passes(candidate: Fix, found: Fix, device: Device) -> bool:
    """It meets the expected values, or else gives just what was passed within its permitted error."""
    names = list(candidate.fixed.expected)
    outcome = device.run(candidate.fixed, checks=False, kept=names)
    if not outcome.ok or compare_with_expected(candidate.fixed, outcome).passed:
        return outcome.ok
    passed = device.run(found.fixed, checks=False, kept=names)
    return passed.ok and compare(outcome.buffers, {name: passed.buffers[name] for name in names}, 0, 0).passed


def _trials(fix: Fix, device: Device, reference: Reference, limit: Deadline) -> Iterator[Answer]:
    """Each edited launch is judged on the inputs that it then has. Nothing is told where those make it undefined."""
    pairs = enumerate(zip(fix.original.launches, fix.fixed.launches, strict=True))
    edited = {index for index, (old, new) in pairs if old.shader != new.shader}
    for case in _with_other_inputs(fix.fixed):
        survey = Survey(reference, limit)
        try:
            survey.add(run_on(device, case))
        except OutOfTime:
            return
        wrong = (each for each in survey.of_kind(Deviating) if each.is_forbidden or each.status == "crash")
        if any(each.place.launch in edited for each in wrong):
            yield "fails"
            return
        marks = survey.marks({})
        yield "passes" if all(marks.get(each) in ("right", "permitted") for each in edited) else "can't tell"


def _with_other_inputs(case: Case) -> Iterator[Case]:
    names, chance = data_inputs(case), np.random.default_rng(0)
    is_large = sum(each.nbytes for each in case.memories.values()) > _LARGE_BYTES
    for make in (_larger_of_either_sign, _positive)[: 1 if is_large else 2] if names else ():
        yield case.with_inputs({name: make(case.buffers[name].contents(), chance) for name in names})


def _typical(values: Array) -> float:
    """The size of some of them."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values.reshape(-1)[:: max(values.size // 1024, 1)].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 1.0


def _larger_of_either_sign(values: Array, chance: np.random.Generator) -> Array:
    if is_float(values.dtype):
        size = min(_LARGER_BY * _typical(values), largest_of(values.dtype) ** 0.25)
        return ((2 * chance.random(values.shape, np.float32) - 1) * size).astype(values.dtype)
    shuffled = chance.permuted(values)
    return np.where(chance.integers(0, 2, values.shape, np.bool_), ~shuffled, shuffled)


def _positive(values: Array, chance: np.random.Generator) -> Array:
    """For a kernel that takes a root or a logarithm."""
    if is_float(values.dtype):
        return ((chance.random(values.shape, np.float32) + 0.5) * _typical(values)).astype(values.dtype)
    return chance.integers(0, 2 if values.dtype == np.bool_ else 100, values.shape, values.dtype)
