"""Each kernel here has an entry name of its own, and its SPIR-V in recorded/.

With a TVM that has Vulkan, `python -m tests.tvm_support.kernels` records them again.
"""

import hashlib
import re
from functools import partial
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.script import tirx as T

import spvdbg
from shaders.sources import kernels as samples
from spvdbg.tvm import registry
from spvdbg.tvm.ir.history import script_of

RECORDED = Path(__file__).with_name("recorded")
WIDTH = 32
MANY_SCALARS = 17


def recorded_file(function):
    """For a model, whose kernels' names repeat between its variants."""
    # By its buffers and their indices: only the Vulkan back end has the rules that lower exp to a GLSL instruction.
    parts = sorted(set(re.findall(r"def .*|\w+\[.*?\]", script_of(function))))
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:8]
    return RECORDED / "models" / f"{function.attrs['global_symbol']}-{digest}.spv"


def recording_models():
    """Within it, a TVM that has Vulkan saves each kernel for the stand-in."""
    build = registry.get("target.build.vulkan")

    def record(functions, target):
        for function in functions.functions.values():
            file = recorded_file(function)
            file.parent.mkdir(exist_ok=True)
            with registry.replaced(
                "tvm_callback_vulkan_postproc", lambda code, _, to=file: to.write_bytes(code) and code
            ):
                build(tvm.IRModule({str(function.attrs["global_symbol"]): function}), target)
        return build(functions, target)

    return registry.replaced("target.build.vulkan", record)


def build(module):
    return tvm.compile(module, target=tvm.target.Target(samples.TARGET))


def on_device(array):
    return tvm.runtime.tensor(array, tvm.vulkan())


def relax_function(module):
    """Compiles a Relax module. The function that comes back takes and gives NumPy arrays."""
    machine = relax.VirtualMachine(build(module), tvm.vulkan())
    return partial(run_relax, machine)


def run_relax(machine, *arrays):
    return machine["main"](*map(on_device, arrays)).numpy()


def tiled_bias():
    """TVM 0.26 simplifies its index `t % 16 % 5` to `t % 5`."""
    x, period = (
        relax.Var(name, relax.TensorType(shape, "float32")) for name, shape in [("x", (16, 16)), ("period", (5,))]
    )
    builder = relax.BlockBuilder()
    with builder.function("main", [x, period]):
        with builder.dataflow():
            out = builder.emit_output(x + relax.op.strided_slice(relax.op.tile(period, 4), [0], [0], [16]))
        builder.emit_func_output(out)
    return builder.get()


def scale():
    @T.prim_func(s_tir=True)
    def scale(x_handle: T.handle, out_handle: T.handle, factor: T.float32):
        rows = T.int32()
        x = T.match_buffer(x_handle, (rows, WIDTH), "float32")
        out = T.match_buffer(out_handle, (rows, WIDTH), "float32")
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] * factor

    return scale


def half_launched():
    @T.prim_func(s_tir=True)
    def half(x: T.Buffer((8, WIDTH), "float32"), out: T.Buffer((8, WIDTH), "float32")):
        for row in T.thread_binding(4, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] + T.float32(1)

    return half


def overrun():
    @T.prim_func(s_tir=True)
    def overrun(x: T.Buffer((WIDTH,), "float32"), out: T.Buffer((WIDTH,), "float32")):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[lane] = x[lane + 1]

    return overrun


def masked():
    """Keeps the first 4 of x. Lavapipe 22.3 gets its one 64-bit comparison wrong, and it compiles quickly."""

    @T.prim_func(s_tir=True)
    def masked(x: T.Buffer((WIDTH,), "float32"), out: T.Buffer((WIDTH,), "float32")):
        for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
            wide = T.alloc_buffer((1,), "int64", scope="local")
            wide[0] = T.Cast("int64", lane)
            out[lane] = T.Select(wide[0] < T.int64(4), x[lane], T.float32(0))

    return masked


def check_masked(compiled=None):
    x, out = np.random.rand(WIDTH).astype(np.float32), on_device(np.zeros(WIDTH, np.float32))
    (compiled or build(masked()))(on_device(x), out)
    np.testing.assert_allclose(out.numpy(), x * (np.arange(WIDTH) < 4))


def looped():
    """Adds 1 to x, `steps` times over, in a host loop and by way of a workspace."""

    @T.prim_func(s_tir=True)
    def looped(x: T.Buffer((WIDTH,), "float32"), steps: T.int32):
        work = T.alloc_buffer((WIDTH,), "float32")
        for _ in range(steps):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                work[lane] = x[lane] + T.float32(1)
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                x[lane] = work[lane]

    return looped


def from_view():
    @T.prim_func(s_tir=True)
    def view(x_handle: T.handle, out: T.Buffer((WIDTH,), "float32")):
        x = T.match_buffer(x_handle, (WIDTH,), "float32", offset_factor=1)
        for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
            out[lane] = x[lane]

    return view


def from_second_row():
    @T.prim_func(s_tir=True)
    def second_row(x_handle: T.handle, out: T.Buffer((WIDTH,), "float32")):
        x = T.match_buffer(x_handle, (WIDTH,), "float32", elem_offset=WIDTH)
        for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
            out[lane] = x[lane]

    return second_row


def many_scalars():
    """More scalars than push constants hold. Each element of `out` is their sum, weighted by position."""
    scalars = [tvm.tirx.Var(f"s{index:02}", "int32") for index in range(MANY_SCALARS)]
    out = tvm.te.compute((WIDTH,), lambda _: sum(each * (at + 1) for at, each in enumerate(scalars)), name="out")
    schedule = tvm.s_tir.Schedule(samples.named(tvm.te.create_prim_func([out, *scalars]), "many"))
    schedule.bind(schedule.get_loops(schedule.get_sblock("out", "many"))[0], "threadIdx.x")
    return schedule.mod["many"]


def softmax():
    return samples.softmax_dynamic(WIDTH)


def gemm():
    return samples.gemm(128)["gemm"]


def model():
    """Three kernels, with the softmax that lavapipe 22.3 gets wrong in the middle."""
    x = relax.Var("x", relax.TensorType([tvm.tirx.Var("rows", "int64"), WIDTH], "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        weights = builder.emit(relax.op.nn.softmax(builder.emit(relax.op.tanh(x))))
        builder.emit_func_output(builder.emit(relax.op.sqrt(weights)))
    return builder.get()


def model_reference(x):
    powers = np.exp(np.tanh(x))
    return np.sqrt(powers / powers.sum(axis=-1, keepdims=True))


def record_saved_module():
    """The bytes that a library holds for its Vulkan module."""
    packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(build(scale()).mod).numpy().tobytes()
    (RECORDED / "scale.vulkan").write_bytes(packed.partition(b"vulkan")[2][8:])


if __name__ == "__main__":
    record_saved_module()
    with spvdbg.capture() as captured:
        views = from_view, from_second_row
        for source in (scale, half_launched, overrun, masked, looped, *views, many_scalars, gemm, model):
            build(source())
    for entry, shader in captured.shaders.items():
        (RECORDED / f"{entry}.spv").write_bytes(shader.binary)
