"""Finds the instruction at which a flagged launch makes its infinity or NaN."""

import numpy as np

from spvdbg.case.arrays import bits, is_float, is_poison
from spvdbg.case.compare import compare
from spvdbg.comparison.marks import NonFinite
from spvdbg.devices.device import Reference
from spvdbg.diagnose.evidence import Origin
from spvdbg.precision.permission import SATURATION
from spvdbg.trace.element import Element
from spvdbg.trace.non_finite import first_non_finite
from spvdbg.trace.overflow import overflow_behind


def origin_in(flagged: NonFinite, reference: Reference) -> Origin:
    if flagged.made_by == "liberty":
        return Origin(None)
    case, writes = flagged.plain_case, flagged.launch.writes
    made = reference.run(case, checks=False, kept=writes).buffers
    if flagged.made_by == "overflow":
        clamped = reference.perturbed(SATURATION).run(case, checks=False, kept=writes).buffers
        overflow = overflow_behind(case, compare(made, clamped, case.rtol, case.atol), reference)
        return Origin(overflow.step, overflow.dtype) if overflow else Origin(None)
    for test in (np.isnan, np.isinf):
        for name, values in ((name, each) for name, each in made.items() if is_float(each.dtype)):
            with np.errstate(invalid="ignore"):
                is_new = test(values) & ~is_poison(values) & (bits(values) != bits(case.buffers[name].contents()))
            element = Element(name, int(is_new.argmax()))
            if is_new.any() and (found := first_non_finite(case, reference, element, is_nan=test is np.isnan)):
                return Origin(found[1])
    return Origin(None)
