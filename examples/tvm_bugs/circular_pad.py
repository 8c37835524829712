"""Where loops are fused, an index such as `(i % 4 + 1) % 2` loses its offset. A circular pad on a GPU has one."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((4, 7, 2), "int32"), out: T.Buffer((224,), "int32")):
    for i in range(224):
        if WAY_ROUND:
            out[i] = x[(i // 28 + 2) % 4, i % 28 // 4, (i % 4 + 1) & 1]
        else:
            out[i] = x[(i // 28 + 2) % 4, i % 28 // 4, (i % 4 + 1) % 2]


x, out = np.arange(56, dtype="int32").reshape(4, 7, 2), tvm.runtime.tensor(np.zeros(224, "int32"))
tvm.compile(main, "llvm")(tvm.runtime.tensor(x), out)
np.testing.assert_array_equal(out.numpy(), np.pad(x, [(2, 2), (0, 0), (1, 1)], "wrap").ravel())
