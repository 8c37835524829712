"""Does a test fail from the precision that passes have given up on purpose? Its function is run without them."""

from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.compare import compare
from spvdbg.comparison.permitted_error import round_up
from spvdbg.comparison.run import Call
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.devices.device import Reference
from spvdbg.diagnose.evidence import Rounding
from spvdbg.stages.nodes import CannotRun

MARGIN = 3  # times the error that was seen, since another driver rounds in other places


class AssertedResult(NamedTuple):
    """The part of a call's result that a failed assertion looked at."""

    call: Call
    buffer: str
    start: int
    wanted: Array
    rtol: float
    atol: float

    def within(self, result: Array) -> Array:
        return result.reshape(-1)[self.start :][: self.wanted.size].reshape(self.wanted.shape).astype(float)


def deliberate_rounding(asserted: AssertedResult, reference: Reference) -> Rounding | None:
    """None if the definition can't be run, or its result has another shape."""
    call, wanted = asserted.call, asserted.wanted.astype(float)
    try:
        result = StageOracle(call.stages, call.case.buffers, reference).run(0, checks=False).values[asserted.buffer]
    except CannotRun:
        return None
    if result.shape != call.got[asserted.buffer].shape:
        return None
    defined, got = asserted.within(result), asserted.within(call.got[asserted.buffer])
    is_finite = np.isfinite(wanted)
    error, sizes = np.abs(got[is_finite] - wanted[is_finite]), np.abs(wanted[is_finite])
    atol = float(np.max(MARGIN * error - asserted.rtol * sizes, initial=asserted.atol))
    return Rounding(
        call.stages.entry,
        definition_passes=compare({"result": defined}, {"result": wanted}, asserted.rtol, asserted.atol).passed,
        defined_error=float(np.max(np.abs(defined[is_finite] - wanted[is_finite]), initial=0)),
        error=float(np.max(error, initial=0)),
        typical=float(np.mean(sizes)) if sizes.size else 0.0,
        tolerance=(asserted.rtol, round_up(atol)) if np.isfinite(atol) else None,
    )
