"""With the simplifier's options for booleans, `a or b` of two loaded booleans becomes `a`."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv
OPTIONS = {"convert_boolean_to_and_of_ors": True, "apply_constraints_to_boolean_branches": True}


@T.prim_func(s_tir=True)
def main(a: T.Buffer((2,), "bool"), b: T.Buffer((2,), "bool"), out: T.Buffer((2,), "int32")):
    for i in range(2):
        out[i] = T.Select(a[i] or b[i], 1, 0)


a, b = np.array([True, False]), np.array([False, True])
out = tvm.runtime.tensor(np.zeros(2, "int32"))
with tvm.transform.PassContext(config={} if WAY_ROUND else {"tirx.StmtSimplify": OPTIONS}):
    compiled = tvm.compile(main, "llvm")
compiled(tvm.runtime.tensor(a), tvm.runtime.tensor(b), out)
np.testing.assert_array_equal(out.numpy(), a | b)
