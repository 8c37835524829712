"""ReorderTakeAfterMatmul drops the `mode` of the take, and the matmul's `out_dtype`."""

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
    def main(x: R.Tensor((2, 2), "int32"), table: R.Tensor((2, 3), "int32"), places: R.Tensor((2,), "int64")):
        with R.dataflow():
            result = R.matmul(x, R.take(table, places, axis=1, mode="clip"))
            R.output(result)
        return result


x, table, places = np.eye(2, dtype="int32"), np.arange(6, dtype="int32").reshape(2, 3), np.array([0, 3])
module = Model if WAY_ROUND else relax.transform.ReorderTakeAfterMatmul()(Model)
machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = machine["main"](*map(tvm.runtime.tensor, (x, table, places))).numpy()
np.testing.assert_array_equal(got, x @ np.take(table, places, axis=1, mode="clip"))
