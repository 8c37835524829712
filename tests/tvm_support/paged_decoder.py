"""Two layers of attention on TVM's own paged KV cache, in Relax and in NumPy.

Only the cache's kernels that a prefill and then decoding launch are compiled, since all of them take half a minute.
With a TVM that has Vulkan, `python -m tests.tvm_support.paged_decoder` records their shaders again.
"""

from functools import cache

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend.nn.llm import kv_cache
from tvm.s_tir import dlight
from tvm_ffi import Shape

from shaders.sources import kernels as samples
from shaders.sources.references import softmax
from tests.tvm_support.kernels import on_device, recording_models

TARGET = samples.TARGET | {"max_num_threads": 128, "max_shared_memory_per_block": 32768}
LAYERS, HEADS, SIZE, THETA = 2, 1, 16, 10000.0
PAGE = 16
STEPS = {"prompt": PAGE, "next_token": 1}
"""The graph's functions, with the tokens that each takes. The last token starts a second page."""
ATTENTION = "vm.builtin.attention_kv_cache_attention_with_fused_qkv"


def attention_graph(activation=relax.op.tanh):
    builder = relax.BlockBuilder()
    for name, tokens in STEPS.items():
        rows = relax.TensorType((tokens, HEADS, SIZE), "float32")
        x, store = relax.Var("x", rows), relax.Var("cache", relax.AnyType())
        gains = relax.Var("gains", relax.TensorType((3 * HEADS, SIZE), "float32"))
        with builder.function(name, [x, store, gains]):
            with builder.dataflow():
                for layer in range(LAYERS):
                    qkv = builder.emit(activation(x * gains))
                    operands = [store, relax.prim_value(layer), relax.prim_value(SIZE**-0.5), qkv]
                    x = builder.emit(relax.call_dps_packed(ATTENTION, operands, rows))
                out = builder.emit_output(x)
            builder.emit_func_output(relax.Tuple([out, store]))
    return builder.get()


def compiled(module):
    """Indices of 32 bits keep lavapipe 22.3's bug out. TVM 0.26's CSE fails on the prefill of so small a head."""
    target = tvm.target.Target(TARGET, host="llvm")
    narrow = tvm.tirx.transform.ForceNarrowIndexToInt32()
    pipeline = tvm.transform.Sequential([relax.backend.gpu_generic.get_default_pipeline(target), narrow])
    with tvm.transform.PassContext(disabled_pass=["tirx.CommonSubexprElim"]):
        return tvm.compile(module if "prompt" in module else narrow(module), target, relax_pipeline=pipeline)


def cache_kernel(name):
    target = tvm.target.Target(TARGET)
    makers = {
        "append": lambda: kv_cache._kv_cache_transpose_append(HEADS, SIZE, "float32"),
        "rope": lambda: kv_cache.llama_rope_with_position_map(THETA, 1, SIZE, HEADS, HEADS, "float32", {}, SIZE),
        "prefill": lambda: kv_cache._attention_prefill_ragged(HEADS, HEADS, SIZE, SIZE, "float32", {}, target),
        "decode": lambda: kv_cache._attention_decode(HEADS, HEADS, SIZE, "float32", False, {}, target),
    }
    module = tvm.IRModule({name: makers[name]().with_attr("global_symbol", name)})
    with target:
        module = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(module)
    return compiled(module).jit()[name]


sound_kernel = cache(cache_kernel)


def new_cache(**replaced):
    append, rope, prefill, decode = (
        replaced.get(name) or sound_kernel(name) for name in ("append", "rope", "prefill", "decode")
    )
    unused = tvm.get_global_func("vm.builtin.null_value")
    sizes = (Shape([1, 2 * PAGE, PAGE, PAGE, 0]), Shape([0, LAYERS]), HEADS, HEADS, SIZE, SIZE, Shape([0] * LAYERS))
    rotation = (False, int(kv_cache.RopeMode.NORMAL), 1.0, THETA, None)
    attention = (["tirx", prefill], ["tirx", unused], ["tirx", decode], [], [], [], [], [])
    functions = (append, None, *attention, [unused], rope, unused, unused, unused)
    create = tvm.get_global_func("vm.builtin.paged_attention_kv_cache_create")
    return create(*sizes, *rotation, on_device(np.zeros((), "float32")), *functions)


def random_inputs():
    rng = np.random.default_rng(0)
    return rng.standard_normal((sum(STEPS.values()), HEADS, SIZE), "float32"), rng.standard_normal((3, SIZE), "float32")


def on_vulkan(graph, store):
    def change(name, *arguments):
        tvm.get_global_func(f"vm.builtin.kv_state_{name}")(store, *arguments)

    machine, (x, gains), results = relax.VirtualMachine(graph, tvm.vulkan()), random_inputs(), []
    change("add_sequence", 0)
    for name, piece in zip(STEPS, np.split(x, [PAGE]), strict=True):
        change("begin_forward", Shape([0]), Shape([len(piece)]))
        results.append(machine[name](on_device(piece), store, on_device(gains))[0].numpy())
        change("end_forward")
    return np.concatenate(results)


def in_numpy():
    def rotated(x):
        angle = np.arange(len(x))[:, None] / THETA ** (np.arange(SIZE) * 2 % SIZE / SIZE)
        return x * np.cos(angle) + np.hstack([-x[:, SIZE // 2 :], x[:, : SIZE // 2]]) * np.sin(angle)

    x, gains = random_inputs()
    for _ in range(LAYERS):
        query, key, value = np.tanh(x * gains).transpose(1, 0, 2)
        scores = rotated(query) @ rotated(key).T * SIZE**-0.5
        x = (softmax(np.where(np.tri(len(x)), scores, -np.inf)) @ value)[:, None]
    return x


if __name__ == "__main__":
    with recording_models():
        new_cache()
        for each in (relax.op.tanh, relax.op.sin):
            compiled(attention_graph(activation=each))
