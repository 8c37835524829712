"""Where a back end keeps a case's buffers."""

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case


def own_arrays(case: Case) -> dict[str, Array]:
    """Starting contents that may be written to. In a worker the case is a copy already, so most need no other."""
    arrays: dict[str, Array] = {}
    taken: set[int] = set()
    for name, buffer in case.buffers.items():
        array = np.require(buffer.contents(), requirements=["C", "A", "W"])
        arrays[name] = array.copy() if id(array) in taken else array
        taken.add(id(array))
    return arrays
