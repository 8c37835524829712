"""ExpandMatmulOfSum drops the matmul's `out_dtype`."""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

WAY_ROUND = "--way-round" in sys.argv


@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((1, 2), "int8"), a: R.Tensor((2, 1), "int8"), b: R.Tensor((2, 1), "int8")):
        with R.dataflow():
            result = R.matmul(x, R.add(a, b), out_dtype="int32")
            R.output(result)
        return result


x, a, b = np.full((1, 2), 20, "int8"), np.full((2, 1), 9, "int8"), np.full((2, 1), 1, "int8")
module = Model if WAY_ROUND else relax.transform.ExpandMatmulOfSum()(Model)
machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = machine["main"](*map(tvm.runtime.tensor, (x, a, b))).numpy()
np.testing.assert_array_equal(got, x.astype("int32") @ (a + b))
