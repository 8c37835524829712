"""`max(a, b) - a` is simplified to `max(0, b - a)`, whose subtraction may overflow though the first one doesn't."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(a: T.Buffer((2,), "int32"), b: T.Buffer((2,), "int32"), out: T.Buffer((2,), "int32")):
    for i in range(2):
        if WAY_ROUND:
            out[i] = T.if_then_else(a[i] < b[i], b[i] - a[i], 0)
        else:
            out[i] = T.max(a[i], b[i]) - a[i]


a, b, out = np.array([1, 2**31 - 2], "int32"), np.array([3, -6], "int32"), tvm.runtime.tensor(np.zeros(2, "int32"))
tvm.compile(main, "llvm")(tvm.runtime.tensor(a), tvm.runtime.tensor(b), out)
np.testing.assert_array_equal(out.numpy(), np.maximum(a, b) - a)
