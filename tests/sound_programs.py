"""Programs of several launches that break no rule. Each kernel has an entry name of its own."""

import struct

import numpy as np

from spvdbg import Buffer, Case, Launch, load_module
from tests.support import ROOT, SHADERS, glsl, replaced

_EXTENSIONS = ("EXT_shader_explicit_arithmetic_types", "KHR_shader_subgroup_arithmetic")
ROWS = 6


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def _launch(entry, groups, bindings, body, top=""):
    """Of 32 invocations a workgroup. `bindings` has each buffer's GLSL type. `t`, `row` and `i` say who is running."""
    lines = [f"#extension GL_{each} : require" for each in _EXTENSIONS] + ["layout(local_size_x = 32) in;", top]
    for at, (name, type_) in enumerate(bindings.items()):
        lines.append(f"layout(binding = {at}) buffer B{at} {{ {type_} {name}[]; }};")
    names = "uint t = gl_LocalInvocationID.x, row = gl_WorkGroupID.x, i = gl_GlobalInvocationID.x;"
    shader = glsl("\n".join([*lines, f"void main() {{ {names} {body} }}"]))
    return Launch(replaced(shader, '"main"', f'"{entry}"'), entry, (groups, 1, 1), tuple(bindings))


def _rmsnorm(kind):
    shader = load_module(SHADERS / f"rmsnorm-2d-{kind}" / "rmsnorm_kernel.spv")
    return Launch(shader, "rmsnorm_kernel", (8, 1, 1), ("normed", "gain", "x"), struct.pack("<f4x", 1e-5))


def _case(inputs, made, launches, **tolerance):
    buffers = {name: Buffer.of(each) for name, each in inputs.items()}
    return Case(buffers | {name: Buffer(*each) for name, each in made.items()}, tuple(launches), **tolerance)


def attention():
    """A norm, a product in shared tiles, a masked softmax across subgroups, and a gated mix."""
    product = """
        float sum = 0;
        for (uint first = 0; first < 160; first += 32) {
            tile[t] = normed[row * 160 + first + t];
            barrier();
            for (uint k = 0; k < 32; k += 2)
                sum = sum + tile[k] * keys[(first + k) * 32 + t] + tile[k + 1] * keys[(first + k + 1) * 32 + t];
            barrier();
        }
        scores[i] = t <= row * 4 ? sum * 0.125 : -1e9;"""
    softmax = """
        float most = -1e30, total = 0;
        for (uint k = 0; k < 32; k++) most = max(most, scores[row * 32 + k]);
        float power = exp(scores[i] - most), part = subgroupAdd(power);
        if (subgroupElect()) parts[gl_SubgroupID] = part;
        barrier();
        for (uint k = 0; k < gl_NumSubgroups; k++) total += parts[k];
        shares[i] = power / total;"""
    mix = """
        vec4 sum = vec4(0);
        for (uint k = 0; k < 32; k++) sum += shares[row * 32 + k] * values[k * 32 + t];
        result[i] = sum / (1 + exp(-1.702 * sum));"""
    return _case(
        {"x": normal(8, 160), "gain": normal(160), "keys": normal(160, 32), "values": normal(32, 128)},
        {
            "normed": ("float32", (8, 160)),
            **dict.fromkeys(("scores", "shares"), ("float32", (8, 32))),
            "result": ("float32", (8, 128)),
        },
        [
            _rmsnorm("f32"),
            _launch(
                "product", 8, dict.fromkeys(("normed", "keys", "scores"), "float"), product, "shared float tile[32];"
            ),
            _launch("softmax", 8, {"scores": "float", "shares": "float"}, softmax, "shared float parts[32];"),
            _launch("mix", 8, {"shares": "float", "values": "vec4", "result": "vec4"}, mix),
        ],
        rtol=1e-4,
        atol=1e-5,
    )


def halves():
    """A norm, a product with 4-bit weights and a gate, all in float16. The gate's results reach the denormals."""
    product = """
        float16_t sum = float16_t(0);
        for (uint k = 0; k < 160; k++) {
            int code = int(codes[t * 20 + k / 8] >> 4 * (k & 7) & 15) - 8;
            sum += normed[row * 160 + k] * (float16_t(code) * scales[t]);
        }
        hidden[i] = sum;"""
    gate = """
        float16_t h = hidden[i], small = h * float16_t(0.005);
        result[i] = h / (float16_t(1) + exp(-h)) + small * small;"""
    codes = np.random.default_rng(0).integers(0, 1 << 32, (32, 20), "uint32")
    types = {"normed": "float16_t", "codes": "uint", "scales": "float16_t", "hidden": "float16_t"}
    return _case(
        {"x": normal(8, 160, dtype="f2"), "gain": normal(160), "codes": codes, "scales": normal(32, dtype="f2") / 64},
        {"normed": ("float16", (8, 160)), **dict.fromkeys(("hidden", "result"), ("float16", (8, 32)))},
        [
            _rmsnorm("f16"),
            _launch("product", 8, types, product),
            _launch("gate", 8, dict.fromkeys(("hidden", "result"), "float16_t"), gate),
        ],
        rtol=2e-2,
        atol=2e-2,
    )


def histogram():
    """Integers: a hash, counts made with atomics, their running totals, and a search in those."""
    hashing = """
        uint h = (seeds[i] ^ i) * 2654435761u;
        h = (h ^ h >> 15) * 2246822519u + 7;
        bins[i] = h >> 13 & 31;"""
    scan = """
        uint sum = counts[t];
        for (uint step = 1; step < 32; step *= 2) {
            sums[t] = sum;
            barrier();
            if (t >= step) sum += sums[t - step];
            barrier();
        }
        totals[t] = sum;"""
    search = """
        uint found = 0;
        for (uint k = 0; k < 32; k++) found += totals[k] <= i ? 1 : 0;
        result[i] = (int(found) - 16) / 3 * 5 - int(bins[i]);"""
    return _case(
        {"seeds": np.random.default_rng(0).integers(0, 1 << 32, 128, "uint32"), "counts": np.zeros(32, "uint32")},
        {"bins": ("uint32", (128,)), "totals": ("uint32", (32,)), "result": ("int32", (128,))},
        [
            _launch("hash", 4, {"seeds": "uint", "bins": "uint"}, hashing),
            _launch("count", 4, {"bins": "uint", "counts": "uint"}, "atomicAdd(counts[bins[i]], 1);"),
            _launch("scan", 1, {"counts": "uint", "totals": "uint"}, scan, "shared uint sums[32];"),
            _launch("search", 4, {"totals": "uint", "bins": "uint", "result": "int"}, search),
        ],
    )


def relax_model():
    """The launches that TVM makes for `tests.tvm_support.kernels.model`."""

    def launch(entry, groups, bindings, *scalars):
        shader = load_module(ROOT / "tests" / "tvm_support" / "recorded" / f"{entry}.spv")
        return Launch(shader, entry, (groups, 1, 1), bindings, struct.pack(f"<{len(scalars)}q", *scalars))

    return _case(
        {"x": normal(ROWS, 32)},
        dict.fromkeys(("squashed", "shares", "result"), ("float32", (ROWS, 32))),
        [
            launch("tir_tanh_kernel", 1, ("squashed", "x"), ROWS * 32, ROWS),
            launch("softmax_kernel", ROWS, ("shares", "squashed"), ROWS),
            launch("tir_sqrt_kernel", 1, ("result", "shares"), ROWS * 32, ROWS),
        ],
        rtol=1e-4,
        atol=1e-6,
    )


PROGRAMS = {each.__name__: each for each in (attention, halves, histogram, relax_model)}
