"""`reverse_compute_inline` into a reduction of length 1 loses its sum. dlight does that after such a matmul."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((4, 1), "int32"), bias: T.Buffer((4,), "int32"), out: T.Buffer((4,), "int32")):
    total = T.sblock_alloc_buffer((4,), "int32")
    for i, k in T.grid(4, 1):
        with T.sblock("sum"):
            row, column = T.axis.remap("SR", [i, k])
            with T.init():
                total[row] = 0
            total[row] = total[row] + x[row, column]
    for i in range(4):
        with T.sblock("add"):
            row = T.axis.spatial(4, i)
            out[row] = total[row] + bias[row]


schedule = tvm.s_tir.Schedule(main)
if not WAY_ROUND:
    schedule.transform_block_layout("sum", lambda row, column: (row,))
    schedule.reverse_compute_inline("add")
x, bias = np.arange(1, 5, dtype="int32").reshape(4, 1), np.full(4, 10, "int32")
out = tvm.runtime.tensor(np.zeros(4, "int32"))
tvm.compile(schedule.mod, "llvm")(tvm.runtime.tensor(x), tvm.runtime.tensor(bias), out)
np.testing.assert_array_equal(out.numpy(), x.sum(1) + bias)
