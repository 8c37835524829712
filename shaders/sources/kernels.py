"""The example kernels, as TVM modules. Importing this needs TVM; compiling needs its Vulkan."""

import math
from collections.abc import Callable
from functools import partial

import tvm
from tvm import relax
from tvm.script import tirx as T

from shaders.sources.references import LEAKY_SLOPE

TARGET = {
    "kind": "vulkan",
    "supports_float16": True,
    "supports_float64": True,
    "supports_int16": True,
    "supports_int64": True,
    "supports_16bit_buffer": True,
    "supports_storage_buffer_storage_class": True,
    "max_shared_memory_per_block": 16384,
}
ROW_THREADS = 64
# Vulkan has no portable bfloat16, so those values travel as their 16 bits.
RMSNORM_STORAGE = {"f16": "float16", "bf16": "uint16", "f32": "float32", "f64": "float64"}


def named(function: tvm.tirx.PrimFunc, name: str) -> tvm.IRModule:
    """A module of one function, whose shader TVM will call `NAME_kernel`."""
    return tvm.IRModule({name: function.with_attr("global_symbol", name)})


def softmax_dynamic(columns: int) -> tvm.IRModule:
    """Relax's own softmax over any number of rows, with TVM's default GPU schedule."""
    x = relax.Var("x", relax.TensorType([tvm.tirx.Var("rows", "int64"), columns], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.nn.softmax(x)))
    return builder.get()


def dlight_matmul(size: int) -> tvm.IRModule:
    """Relax's own product of square matrices. The default GPU schedule, dlight's, tiles and unrolls it."""
    return _of_operator(relax.op.matmul, a=(size, size), b=(size, size))


def dlight_conv2d(image: tuple[int, ...], weight: tuple[int, ...]) -> tvm.IRModule:
    """Relax's own convolution, padded by 1, which dlight schedules as a product."""
    return _of_operator(partial(relax.op.nn.conv2d, padding=1), image=image, weight=weight)


def _of_operator(operator: Callable[..., relax.Expr], **shapes: tuple[int, ...]) -> tvm.IRModule:
    parameters = [relax.Var(name, relax.TensorType(shape, "float32")) for name, shape in shapes.items()]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(operator(*parameters)))
    return builder.get()


def softmax_static(rows: int, columns: int) -> tvm.IRModule:
    """Softmax with a workgroup for each row and 32-bit indices."""
    steps = columns // ROW_THREADS

    @T.prim_func(s_tir=True)
    def softmax(x: T.Buffer((rows, columns), "float32"), out: T.Buffer((rows, columns), "float32")):
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(ROW_THREADS, thread="threadIdx.x"):
                peaks = T.alloc_buffer((ROW_THREADS,), "float32", scope="shared")
                sums = T.alloc_buffer((ROW_THREADS,), "float32", scope="shared")
                peak = T.alloc_buffer((1,), "float32", scope="local")
                total = T.alloc_buffer((1,), "float32", scope="local")
                peak[0] = x[row, lane]
                for step in range(steps):
                    peak[0] = T.max(peak[0], x[row, step * ROW_THREADS + lane])
                peaks[lane] = peak[0]
                for other in range(ROW_THREADS):
                    peak[0] = T.max(peak[0], peaks[other])
                total[0] = T.float32(0)
                for step in range(steps):
                    total[0] += T.exp(x[row, step * ROW_THREADS + lane] - peak[0])
                sums[lane] = total[0]
                total[0] = T.float32(0)
                for other in range(ROW_THREADS):
                    total[0] += sums[other]
                for step in range(steps):
                    column = T.meta_var(step * ROW_THREADS + lane)
                    out[row, column] = T.exp(x[row, column] - peak[0]) / total[0]

    return named(softmax, "softmax")


def gemm(size: int) -> tvm.IRModule:
    """`C = A @ B.T` in 64 x 64 blocks, with a double-buffered shared tile for each of A and B."""
    square = (size, size)

    @T.prim_func(s_tir=True)
    def gemm(
        A: T.Buffer(square, "float32"),
        B: T.Buffer(square, "float32"),
        C: T.Buffer(square, "float32"),
    ):
        for by in T.thread_binding(size // 64, thread="blockIdx.y"):
            for bx in T.thread_binding(size // 64, thread="blockIdx.x"):
                for ty in T.thread_binding(8, thread="threadIdx.y"):
                    for tx in T.thread_binding(8, thread="threadIdx.x"):
                        sums = T.alloc_buffer((8, 8), "float32", scope="local")
                        A_tile = T.alloc_buffer((2, 64), "float32", scope="shared")
                        B_tile = T.alloc_buffer((2, 64), "float32", scope="shared")
                        lane = T.meta_var(ty * 8 + tx)
                        for i, j in T.grid(8, 8):
                            sums[i, j] = T.float32(0)
                        A_tile[0, lane] = A[by * 64 + lane, 0]
                        B_tile[0, lane] = B[bx * 64 + lane, 0]
                        for k in range(size - 1):
                            A_tile[(k + 1) % 2, lane] = A[by * 64 + lane, k + 1]
                            B_tile[(k + 1) % 2, lane] = B[bx * 64 + lane, k + 1]
                            for i, j in T.grid(8, 8):
                                sums[i, j] += A_tile[k % 2, ty * 8 + i] * B_tile[k % 2, tx * 8 + j]
                        for i, j in T.grid(8, 8):
                            sums[i, j] += A_tile[1, ty * 8 + i] * B_tile[1, tx * 8 + j]
                        for i, j in T.grid(8, 8):
                            C[by * 64 + ty * 8 + i, bx * 64 + tx * 8 + j] = sums[i, j]

    return named(gemm, "gemm")


def forward_difference(rows: int) -> tvm.IRModule:
    """In place, and so a race: an invocation reads the element that its neighbour overwrites."""

    @T.prim_func(s_tir=True)
    def difference(x: T.Buffer((rows, ROW_THREADS + 1), "float32")):
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(ROW_THREADS, thread="threadIdx.x"):
                x[row, lane] = x[row, lane + 1] - x[row, lane]

    return named(difference, "difference")


def from_bfloat16_bits(bits: tvm.ir.Expr) -> tvm.ir.Expr:
    return T.reinterpret("float32", T.Cast("uint32", bits) << T.uint32(16))


def to_bfloat16_bits(value: tvm.ir.Expr) -> tvm.ir.Expr:
    """Round a finite float32 to the nearest bfloat16, ties to even."""
    bits = T.reinterpret("uint32", value)
    half = T.uint32(0x7FFF) + ((bits >> T.uint32(16)) & T.uint32(1))
    return T.Cast("uint16", (bits + half) >> T.uint32(16))


def rmsnorm(shape: tuple[int, ...], kind: str) -> tvm.IRModule:
    """RMSNorm over the last axis, a workgroup for each row. `kind` is f16, bf16, f32 or f64."""
    stored = RMSNORM_STORAGE[kind]
    wide = "float64" if kind == "f64" else "float32"
    rows, width = math.prod(shape[:-1]), shape[-1]
    steps = math.ceil(width / ROW_THREADS)
    widen = from_bfloat16_bits if kind == "bf16" else lambda value: T.Cast(wide, value)
    narrow = to_bfloat16_bits if kind == "bf16" else lambda value: T.Cast(stored, value)

    def at(row: tvm.ir.Expr, column: tvm.ir.Expr) -> tuple[tvm.ir.Expr, ...]:
        return (row, column) if len(shape) == 2 else (row // shape[1], row % shape[1], column)

    @T.prim_func(s_tir=True)
    def rmsnorm(
        x: T.Buffer(shape, stored),
        weight: T.Buffer((width,), "float32"),
        out: T.Buffer(shape, stored),
        epsilon: T.float32,
    ):
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(ROW_THREADS, thread="threadIdx.x"):
                sums = T.alloc_buffer((ROW_THREADS,), wide, scope="shared")
                total = T.alloc_buffer((1,), wide, scope="local")
                total[0] = T.Cast(wide, 0)
                for step in range(steps):
                    column = T.meta_var(step * ROW_THREADS + lane)
                    if column < width:
                        total[0] += widen(x[at(row, column)]) * widen(x[at(row, column)])
                sums[lane] = total[0]
                total[0] = T.Cast(wide, 0)
                for other in range(ROW_THREADS):
                    total[0] += sums[other]
                total[0] = T.sqrt(total[0] / T.Cast(wide, width) + T.Cast(wide, epsilon))
                for step in range(steps):
                    column = T.meta_var(step * ROW_THREADS + lane)
                    if column < width:
                        out[at(row, column)] = narrow(
                            widen(x[at(row, column)]) / total[0] * T.Cast(wide, weight[column])
                        )

    return named(rmsnorm, "rmsnorm")


def matmul_leaky_relu(m: int, n: int, k: int) -> tvm.IRModule:
    """`leaky_relu(a @ b + bias)` in 32 x 32 blocks, through shared tiles 8 deep."""
    if m % 32 or n % 32 or k % 8:
        raise ValueError(f"M and N must be multiples of 32 and K of 8, not {m}, {n} and {k}")

    @T.prim_func(s_tir=True)
    def matmul(
        a: T.Buffer((m, k), "float16"),
        b: T.Buffer((k, n), "float16"),
        bias: T.Buffer((n,), "float32"),
        out: T.Buffer((m, n), "float32"),
    ):
        for by in T.thread_binding(m // 32, thread="blockIdx.y"):
            for bx in T.thread_binding(n // 32, thread="blockIdx.x"):
                for ty in T.thread_binding(8, thread="threadIdx.y"):
                    for tx in T.thread_binding(8, thread="threadIdx.x"):
                        sums = T.alloc_buffer((4, 4), "float32", scope="local")
                        a_tile = T.alloc_buffer((32, 8), "float32", scope="shared")
                        b_tile = T.alloc_buffer((8, 32), "float32", scope="shared")
                        for i, j in T.grid(4, 4):
                            sums[i, j] = bias[bx * 32 + tx * 4 + j]
                        for step in range(k // 8):
                            for i in range(4):
                                a_tile[ty * 4 + i, tx] = T.Cast("float32", a[by * 32 + ty * 4 + i, step * 8 + tx])
                                b_tile[ty, tx * 4 + i] = T.Cast("float32", b[step * 8 + ty, bx * 32 + tx * 4 + i])
                            for depth, i, j in T.grid(8, 4, 4):
                                sums[i, j] += a_tile[ty * 4 + i, depth] * b_tile[depth, tx * 4 + j]
                        for i, j in T.grid(4, 4):
                            out[by * 32 + ty * 4 + i, bx * 32 + tx * 4 + j] = T.max(
                                sums[i, j], sums[i, j] * T.float32(LEAKY_SLOPE)
                            )

    return named(matmul, "matmul")
