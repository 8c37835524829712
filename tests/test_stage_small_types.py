"""Types under a byte. TVM lowers none for Vulkan, so they last until a pass of the user's takes them out."""

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.script import tirx as T

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.devices.device import Reference
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stage, Stages, Tensor
from spvdbg.tvm.ir.convert import IrConverter, contents_of

COUNT = 32
BYTES = np.random.default_rng(0).integers(0, 256, COUNT // 2, np.uint8)
NIBBLES = np.stack([BYTES >> 4, BYTES & 15], 1).ravel()


@pytest.fixture(scope="module")
def reference():
    with Reference() as device:
        yield device


def oracle_of(reference, formula, given, source, target, count=COUNT):
    """Each thread works out one element. `given` are the bytes of the input."""

    @T.prim_func(s_tir=True)
    def function(x: T.Buffer((count,), source), out: T.Buffer((count,), target)):
        for lane in T.thread_binding(count, thread="threadIdx.x"):
            out[lane] = formula(x[lane])

    tensors = Tensor("x", source, (count,)), Tensor("out", target, (count,))
    stages = Stages("f", tensors, tensors[1:], (Stage(None, {"f": IrConverter()(function)}),))
    return StageOracle(stages, {"x": Buffer.of(given), "out": Buffer.of(np.full(8 * count, 255, np.uint8))}, reference)


def result_of(*arguments, **keywords):
    run = oracle_of(*arguments, **keywords).run(0)
    assert not run.faults
    return run.values["out"]


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_a_cast_rounds_and_wraps_as_ml_dtypes_has_it(dtype, reference):
    x = np.arange(-256, 256, dtype=np.float32) / 8 if "float" in dtype else np.arange(-256, 256, dtype=np.int32)
    got = result_of(reference, lambda each: each.astype(dtype).astype("float32"), x, x.dtype.name, "float32", x.size)
    np.testing.assert_array_equal(got, x.astype(getattr(ml_dtypes, dtype)).astype(np.float32))


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_arithmetic_wraps_and_threads_share_bytes_with_no_race(dtype, reference):
    oracle = oracle_of(reference, lambda x: tirx.max(x * x + tirx.const(3, dtype), x), BYTES, dtype, dtype)
    got = oracle.run(0).values["out"]
    assert not oracle.run(0).faults and oracle.standard().difference({"out": got[::-1].copy()})
    x = NIBBLES.view(getattr(ml_dtypes, dtype)).astype(int)
    right = np.maximum((x * x + 3).astype(getattr(ml_dtypes, dtype)).astype(int), x) & 15
    np.testing.assert_array_equal(got, right[::2] << 4 | right[1::2])


def test_a_tensor_is_read_as_tvm_packs_it(reference):
    values = NIBBLES.view(ml_dtypes.float4_e2m1fn)
    packed = contents_of(tensor := tvm.runtime.tensor(values))
    got = result_of(reference, lambda x: x.astype("float32"), packed, "float4_e2m1fn", "float32")
    np.testing.assert_array_equal(got, values.astype(np.float32))
    assert IrConverter()(relax.Constant(tensor)).data == BYTES.tobytes()


def test_a_byte_is_reinterpreted_as_two_floats_from_its_low_bits_up(reference):
    def both(byte):
        return tirx.reinterpret("float4_e2m1fnx2", byte).astype("float32x2")

    got = result_of(reference, both, BYTES, "uint8", "float32x2", BYTES.size)
    np.testing.assert_array_equal(got[:, ::-1].ravel(), NIBBLES.view(ml_dtypes.float4_e2m1fn).astype(np.float32))


def test_the_other_order_within_a_byte_is_neither_right_nor_accused(reference):
    standard = oracle_of(reference, lambda x: x.astype("int32"), BYTES, "int4", "int32").standard()
    right = NIBBLES.view(ml_dtypes.int4).astype(np.int32)
    assert standard.difference({"out": right}) is None
    assert standard.difference({"out": NIBBLES.astype(np.int32)})  # with the sign forgotten
    with pytest.raises(CannotRun, match="other order"):
        standard.difference({"out": right.reshape(-1, 2)[:, ::-1].ravel()})
