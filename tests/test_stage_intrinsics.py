"""The oracle runs TIR's rarer intrinsics, with NumPy's results."""

import numpy as np
import pytest
from tvm import tirx
from tvm.script import tirx as T

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.stages.saved import Stage, Stages, Tensor, decode, encode
from spvdbg.tvm.ir.convert import IrConverter
from tests.test_stage_oracle import random
from tests.tvm_support.lowering import history_of, saved

pytestmark = pytest.mark.slow

WARP = 8


def result_of(function, x, reference, offset=0):
    """Of a function of `x` and an output like it."""
    shape = (x.size - offset,)
    tensors = Tensor("x", "float32", shape, offset), Tensor("out", "float32", shape)
    stages = decode(encode(Stages("f", tensors, tensors[1:], (Stage(None, {"f": IrConverter()(function)}),))))
    run = StageOracle(stages, {"x": Buffer.of(x), "out": Buffer.of(np.zeros(shape, "float32"))}, reference).run(0)
    assert not run.faults
    return run.values["out"]


@pytest.mark.parametrize(
    ("shuffle", "sources"),
    [
        (T.tvm_warp_shuffle, [1, 1, 1, 1]),
        (T.tvm_warp_shuffle_up, [0, 0, 1, 2]),
        (T.tvm_warp_shuffle_down, [1, 2, 3, 3]),
        (T.tvm_warp_shuffle_xor, [1, 0, 3, 2]),
    ],
)
def test_a_warp_shuffle_stays_within_its_width(shuffle, sources, reference):
    @T.prim_func(s_tir=True)
    def function(x: T.Buffer((2 * WARP,), "float32"), out: T.Buffer((2 * WARP,), "float32")):
        for warp in T.thread_binding(2, thread="threadIdx.y"):
            for lane in T.thread_binding(WARP, thread="threadIdx.x"):
                if warp == 1:
                    out[warp * WARP + lane] = shuffle(T.tvm_warp_activemask(), x[warp * WARP + lane], 1, 4, WARP)

    x = random(2 * WARP)
    expected = np.concatenate([np.zeros(WARP), x[WARP:].reshape(-1, 4)[:, sources].ravel()])
    np.testing.assert_array_equal(result_of(function, x, reference), expected)


def test_a_predicate_keeps_a_vector_within_its_buffer(reference):
    x, out = (tirx.decl_buffer((6,), "float32", name) for name in ("x", "out"))
    start = tirx.Var("start", "int32")
    lanes, mask = [tirx.Ramp(4 * start, 1, 4)], tirx.get_active_lane_mask("boolx4", 4 * start, 6)
    body = tirx.BufferStore(out, tirx.BufferLoad(x, lanes, mask) * tirx.Broadcast(T.float32(2), 4), lanes, mask)
    function = tirx.PrimFunc([x, out], tirx.For(start, 0, 2, tirx.ForKind.SERIAL, body))
    np.testing.assert_array_equal(result_of(function, random(6), reference), 2 * random(6))


def test_a_view_starts_at_its_offset(reference):
    @T.prim_func(s_tir=True)
    def function(x_handle: T.handle, out: T.Buffer((4,), "float32")):
        x = T.match_buffer(x_handle, (4,), "float32", offset_factor=1)
        for at in range(4):
            out[at] = x[at]

    np.testing.assert_array_equal(result_of(function, random(7), reference, offset=3), random(7)[3:])


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
def test_a_product_on_tensor_cores_is_right_at_each_stage(layout, reference):
    @T.prim_func(s_tir=True)
    def main(a: T.Buffer((32, 32), "float16"), b: T.Buffer((32, 32), "float16"), out: T.Buffer((32, 32), "float32")):
        for i in T.thread_binding(2, thread="blockIdx.x"):
            for j in T.thread_binding(2, thread="threadIdx.y"):
                with T.sblock("warp"):
                    T.reads(a[0:32, 0:32], b[0:32, 0:32])
                    T.writes(out[0:32, 0:32])
                    left = T.sblock_alloc_buffer((16, 32), "float16", scope="wmma.matrix_a")
                    right = T.sblock_alloc_buffer((16, 16), "float16", scope="wmma.matrix_b")
                    total = T.sblock_alloc_buffer((16, 16), "float32", scope="wmma.accumulator")
                    T.tvm_fill_fragment(total.data, 16, 16, 16, 0, T.float32(1))
                    for k in range(2):
                        with T.sblock("step"):
                            T.reads(a[0:32, 0:32], b[0:32, 0:32], total[0:16, 0:16])
                            T.writes(left[0:16, 0:32], right[0:16, 0:16], total[0:16, 0:16])
                            row, column = T.int32(), T.int32()
                            tile = T.match_buffer(
                                a[16 * i : 16 * i + 16, 16 * k : 16 * k + 16],
                                (16, 16),
                                "float16",
                                strides=[row, column],
                                offset_factor=16,
                            )
                            T.tvm_load_matrix_sync(left.data, 16, 16, 16, k, tile.access_ptr("r"), row, "row_major")
                            start = T.meta_var(512 * k + 16 * j if layout == "row_major" else 512 * j + 16 * k)
                            T.tvm_load_matrix_sync(
                                right.data, 16, 16, 16, 0, b.access_ptr("r", offset=start), 32, layout
                            )
                            T.tvm_mma_sync(total.data, 0, left.data, k, right.data, 0, total.data, 0)
                    T.tvm_store_matrix_sync(
                        total.data, 16, 16, 16, 0, out.access_ptr("w", offset=512 * i + 16 * j), 32, "row_major"
                    )

    x, y = random(32, 32, dtype="float16"), random(32, 33, dtype="float16")[:, :32]
    product = x.astype("float32") @ (y if layout == "row_major" else y.T).astype("float32") + 1
    stages, buffers = saved(history_of(main), "main", [x, y], product)
    oracle = StageOracle(stages, buffers, reference)
    assert sum("tvm_mma_sync" in each.script for each in stages.stages) > 5
    for index, stage in enumerate(stages.stages):
        run = oracle.run(index)
        assert not run.faults and not oracle.difference_at(index), stage.name
        np.testing.assert_allclose(run.values["out"], product, 1e-4, 1e-4)
