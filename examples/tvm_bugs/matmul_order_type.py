"""AdjustMatmulOrder drops the `out_dtype` of the matmuls that it reorders."""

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
    def main(a: R.Tensor((8, 2), "float16"), b: R.Tensor((2, 2), "float16"), c: R.Tensor((2, 1), "float16")):
        with R.dataflow():
            result = R.matmul(R.matmul(a, b), c, out_dtype="float32")
            R.output(result)
        return result


a, b, c = (np.full(shape, 32, "float16") for shape in ((8, 2), (2, 2), (2, 1)))
module = Model if WAY_ROUND else relax.transform.AdjustMatmulOrder()(Model)
machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = machine["main"](*map(tvm.runtime.tensor, (a, b, c))).numpy()
np.testing.assert_array_equal(got, (a @ b).astype("float32") @ c)
