"""AdjustMatmulOrder takes any `permute_dims` between two matmuls for a transpose."""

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
    def main(a: R.Tensor((4, 4, 4), "float32"), b: R.Tensor((4, 4), "float32"), c: R.Tensor((4, 1), "float32")):
        with R.dataflow():
            result = R.matmul(R.permute_dims(R.matmul(a, b), [1, 0, 2]), c)
            R.output(result)
        return result


random = np.random.default_rng(0)
a, b, c = (random.integers(-3, 4, each).astype("float32") for each in ((4, 4, 4), (4, 4), (4, 1)))
module = Model if WAY_ROUND else relax.transform.AdjustMatmulOrder()(Model)
machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = machine["main"](*map(tvm.runtime.tensor, (a, b, c))).numpy()
np.testing.assert_array_equal(got, (a @ b).transpose(1, 0, 2) @ c)
