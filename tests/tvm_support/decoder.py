"""A Llama-style decoder in Relax and in NumPy. It has no cache: each token reads the whole text again.

With a TVM that has Vulkan, `python -m tests.tvm_support.decoder` records the small one's shaders again.
"""

from dataclasses import dataclass, replace

import numpy as np
import tvm
from tvm import relax, te
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op

from shaders.sources import kernels as samples
from shaders.sources.references import softmax
from tests.tvm_support.kernels import on_device, recording_models

TARGET = samples.TARGET | {"max_num_threads": 256}
PROMPT = [3, 14, 15, 9]
EPSILON = 1e-5


@dataclass(frozen=True)
class Config:
    dtype: str = "float32"
    layers: int = 3
    hidden: int = 32
    heads: int = 2
    vocabulary: int = 64
    tokens: int = 2
    is_windowed: bool = True
    """It reads only the last four tokens. Its indices then fit 32 bits, which keeps lavapipe 22.3's bug out."""
    norms_narrowly: bool = False
    """The mean square is taken in the model's own type."""
    shift: int = 0
    """A mistake in the TIR of the gate."""


def masked(scores):
    def element(head, query, key):
        return te.if_then_else(
            key.astype("int32") <= query.astype("int32"), scores[head, query, key], te.const(-np.inf, scores.dtype)
        )

    return te.compute(scores.shape, element)


def last_row(x):
    return te.compute((1, x.shape[1]), lambda _, column: x[x.shape[0] - 1, column])


class Norm(nn.Module):
    def __init__(self, config):
        self.config, self.weight = config, nn.Parameter((config.hidden,))

    def forward(self, x):
        if not self.config.norms_narrowly:
            return op.rms_norm(x, self.weight, -1, EPSILON)
        return x / op.sqrt(op.sum(x * x, -1, keepdims=True) / self.config.hidden + EPSILON) * self.weight


class Layer(nn.Module):
    def __init__(self, config):
        self.config, width = config, config.hidden
        self.attention_norm, self.qkv = Norm(config), nn.Linear(width, 3 * width, bias=False)
        self.mlp_norm, self.up = Norm(config), nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def gate(self, x):
        half, shift = 2 * self.config.hidden, self.config.shift
        return te.compute((x.shape[0], half), lambda t, i: x[t, i] * te.sigmoid(x[t, i]) * x[t, half + i - shift])

    def forward(self, x):
        tokens, heads, size = x.shape[0], self.config.heads, self.config.hidden // self.config.heads
        qkv = op.permute_dims(op.reshape(self.qkv(self.attention_norm(x)), (tokens, 3 * heads, size)), [1, 0, 2])
        query, key, value = op.split(qkv, 3)
        scores = op.tensor_expr_op(masked, "mask", [op.matmul(query, op.permute_dims(key, [0, 2, 1])) * size**-0.5])
        x = x + op.reshape(op.permute_dims(op.matmul(op.softmax(scores), value), [1, 0, 2]), x.shape)
        return x + self.down(op.tensor_expr_op(self.gate, "gate", [self.up(self.mlp_norm(x))]))


class Decoder(nn.Module):
    def __init__(self, config):
        self.embedding = nn.Embedding(config.vocabulary, config.hidden)
        self.layers = nn.ModuleList([Layer(config) for _ in range(config.layers)])
        self.norm = Norm(config)

    def forward(self, ids):
        x = self.embedding(ids)
        for layer in self.layers:
            x = layer(x)
        last = self.norm(op.tensor_expr_op(last_row, "last_row", [x]))
        return op.matmul(last, op.permute_dims(self.embedding.weight))


def compiled(config):
    model, target = Decoder(config), tvm.target.Target(TARGET, host="llvm")
    model.to(config.dtype)
    ids = nn.spec.Tensor([len(PROMPT) if config.is_windowed else "tokens"], "int32")
    module, _ = model.export_tvm({"forward": {"ids": ids, "$": {"param_mode": "packed", "effect_mode": "none"}}})
    pipeline = relax.backend.gpu_generic.get_default_pipeline(target)
    if config.is_windowed:
        pipeline = tvm.transform.Sequential([pipeline, tvm.tirx.transform.ForceNarrowIndexToInt32()])
    return tvm.compile(relax.transform.FuseTransposeMatmul()(module), target, relax_pipeline=pipeline)


def random_weights(config, gains=()):
    """`gains` multiplies some of them, by name."""
    rng, weights = np.random.default_rng(0), {}
    for name, parameter in Decoder(config).named_parameters():
        shape = tuple(map(int, parameter.shape))
        values = (
            rng.standard_normal(shape, "float32") * shape[-1] ** -0.5 if shape[1:] else rng.uniform(0.8, 1.2, shape)
        )
        weights[name] = (values * dict(gains).get(name, 1)).astype(config.dtype)
    return weights


def generated(config, logits_of):
    """The logits of each new token."""
    text, steps = list(PROMPT), []
    for _ in range(config.tokens):
        steps.append(logits_of(np.array(text[-len(PROMPT) :] if config.is_windowed else text, "int32")))
        text.append(int(steps[-1].argmax()))
    return np.stack(steps)


def on_vulkan(config, weights):
    machine, parameters = relax.VirtualMachine(compiled(config), tvm.vulkan()), list(map(on_device, weights.values()))
    return generated(config, lambda ids: machine["forward"](on_device(ids), parameters).numpy()[0].astype("float32"))


def in_numpy(config, weights, watch=lambda name, values: None):
    """In float32. `watch` sees what each layer gives for the first token."""
    wide, calls = {name: each.astype("float32", copy=False) for name, each in weights.items()}, []

    def normed(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * wide[f"{name}.weight"]

    def logits_of(ids):
        x = wide["embedding.weight"][ids]
        for layer in (f"layers.{each}" for each in range(config.layers)):
            qkv = normed(x, f"{layer}.attention_norm") @ wide[f"{layer}.qkv.weight"].T
            query, key, value = np.split(qkv.reshape(len(x), 3 * config.heads, -1).transpose(1, 0, 2), 3)
            scores = query @ key.transpose(0, 2, 1) * query.shape[-1] ** -0.5
            x = x + (softmax(np.where(np.tri(len(x)), scores, -np.inf)) @ value).transpose(1, 0, 2).reshape(x.shape)
            gate, up = np.split(normed(x, f"{layer}.mlp_norm") @ wide[f"{layer}.up.weight"].T, 2, -1)
            x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ wide[f"{layer}.down.weight"].T
            if not calls:
                watch(layer, x)
        calls.append(ids)
        return wide["embedding.weight"] @ normed(x[-1], "norm")

    return generated(config, logits_of)


def adding_for_multiplying(shader, _target=None):
    """A postproc callback that stands in for a bug in the generator: the gate's last OpFMul becomes an OpFAdd."""
    words = np.frombuffer(bytes(shader), "<u4").copy()
    if b"gate_kernel" in bytes(shader):
        words[np.flatnonzero(words == (5 << 16 | 133))[-1]] = 5 << 16 | 129
    return bytearray(words.tobytes())


if __name__ == "__main__":
    half = Config("float16")
    with recording_models():
        for each in (Config(), Config(shift=1), half, replace(half, norms_narrowly=True)):
            compiled(each)
