"""The index `(23 - i) // 4` is simplified to `i // -4 + 5`, which is one too low for most i."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(table: T.Buffer((8,), "int32"), out: T.Buffer((24,), "int32")):
    for i in range(24):
        out[i] = table[1 + (5 - i // 4 if WAY_ROUND else (23 - i) // 4)]


out = tvm.runtime.tensor(np.zeros(24, "int32"))
tvm.compile(main, "llvm")(tvm.runtime.tensor(np.arange(8, dtype="int32")), out)
np.testing.assert_array_equal(out.numpy(), 1 + (23 - np.arange(24)) // 4)
