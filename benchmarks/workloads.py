"""The launches that a language model spends its time in, each with NumPy's result."""

from pathlib import Path

import numpy as np

from shaders.sources import references
from spvdbg.case.reader import load_case
from spvdbg.rewrite.edit import apply_to_case
from spvdbg.rules.lint import lint
from tests.support import glsl, one_launch, unwritten

_HEADER = "".join(
    f"#extension GL_{each} : require\n"
    for each in (
        *("EXT_shader_explicit_arithmetic_types", "KHR_shader_subgroup_arithmetic"),
        *("KHR_cooperative_matrix", "KHR_memory_scope_semantics"),
    )
)


def _random(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape, "float32").astype(dtype)


def gemm():
    """TVM's, of 1024³, without the stray Block, which the current lavapipe doesn't forgive."""
    case = load_case(Path(__file__).parent.parent / "shaders" / "gemm-stray-block")
    case = apply_to_case(case, 0, [edit for each in lint(case) for edit in each.fix])
    return case.with_expected({"C": references.gemm(case.buffers["A"].data, case.buffers["B"].data)})


def quantised_matvec(rows=32768, columns=4096):
    """Four bits a weight, and a scale for each 32."""
    shader = glsl(
        f"""{_HEADER} layout(local_size_x = 32) in;
        layout(binding = 0) readonly buffer Codes {{ uint codes[]; }};
        layout(binding = 1) readonly buffer Scales {{ float16_t scales[]; }};
        layout(binding = 2) readonly buffer X {{ float x[]; }};
        layout(binding = 3) writeonly buffer Y {{ float y[]; }};
        shared float parts[32];
        void main() {{
            uint row = gl_WorkGroupID.x, t = gl_LocalInvocationID.x;
            float sum = 0;
            for (uint word = t; word < {columns // 8}; word += 32) {{
                uint eight = codes[row * {columns // 8} + word];
                float part = 0;
                for (uint k = 0; k < 8; k++) part += (float(eight >> 4 * k & 15) - 8) * x[word * 8 + k];
                sum += part * float(scales[row * {columns // 32} + word / 4]);
            }}
            sum = subgroupAdd(sum);
            if (subgroupElect()) parts[gl_SubgroupID] = sum;
            barrier();
            if (t == 0) {{
                for (uint k = 1; k < gl_NumSubgroups; k++) sum += parts[k];
                y[row] = sum;
            }}
        }}""",
        optimise=True,
    )
    codes = np.random.default_rng(0).integers(0, 1 << 32, (rows, columns // 8), "uint32")
    scales, x = _random(rows, columns // 32, dtype="float16"), _random(columns)
    parts = sum(((codes >> 4 * k & 15).astype("float32") - 8) * x[k::8] for k in range(8))
    buffers = {"codes": codes, "scales": scales, "x": x, "y": unwritten("float32", rows)}
    return one_launch(shader, rows, buffers, {"y": (parts * scales.repeat(4, 1)).sum(1)}, rtol=1e-3, atol=1e-2)


def cooperative_matmul(size=1024):
    """Each subgroup of 8 makes two by two tiles of 8×8."""
    shader = glsl(
        f"""{_HEADER} layout(local_size_x = 32) in;
        layout(binding = 0) readonly buffer A {{ float16_t a[]; }};
        layout(binding = 1) readonly buffer B {{ float16_t b[]; }};
        layout(binding = 2) writeonly buffer C {{ float c[]; }};
        #define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, 8, 8, gl_MatrixUse##use>
        #define ROWS {size}, gl_CooperativeMatrixLayoutRowMajor
        void main() {{
            uint top = gl_WorkGroupID.y * 32 + gl_SubgroupID / 2 * 16;
            uint left = gl_WorkGroupID.x * 32 + gl_SubgroupID % 2 * 16;
            MATRIX(float, Accumulator) sums[4];
            for (uint i = 0; i < 4; i++) sums[i] = MATRIX(float, Accumulator)(0);
            for (uint k = 0; k < {size}; k += 8)
                for (uint i = 0; i < 2; i++) {{
                    MATRIX(float16_t, A) rows;
                    coopMatLoad(rows, a, (top + 8 * i) * {size} + k, ROWS);
                    for (uint j = 0; j < 2; j++) {{
                        MATRIX(float16_t, B) columns;
                        coopMatLoad(columns, b, k * {size} + left + 8 * j, ROWS);
                        sums[2 * i + j] = coopMatMulAdd(rows, columns, sums[2 * i + j]);
                    }}
                }}
            for (uint i = 0; i < 4; i++) coopMatStore(sums[i], c, (top + i / 2 * 8) * {size} + left + i % 2 * 8, ROWS);
        }}""",
        "vulkan1.3",
    )
    a, b = _random(2, size, size, dtype="float16")
    buffers, expected = {"a": a, "b": b, "c": unwritten("float32", size, size)}, a.astype("f4") @ b.astype("f4")
    return one_launch(shader, (size // 32, size // 32, 1), buffers, {"c": expected}, rtol=1e-2, atol=0.1)


def flash_attention(heads=8, tokens=1024, race=None):
    """An invocation to each query, with tiles of keys and values in shared memory."""
    shader = glsl(
        f"""{_HEADER} layout(local_size_x = 64) in;
        layout(binding = 0) readonly buffer Q {{ float q[]; }};
        layout(binding = 1) readonly buffer K {{ float k[]; }};
        layout(binding = 2) readonly buffer V {{ float v[]; }};
        layout(binding = 3) writeonly buffer O {{ float o[]; }};
        shared float keys[16][64], values[16][64];
        void main() {{
            uint t = gl_LocalInvocationID.x, head = gl_WorkGroupID.y * {tokens}, row = head + gl_GlobalInvocationID.x;
            float query[64], sum[64], most = -1e30, weight = 0;
            for (uint d = 0; d < 64; d++) {{ query[d] = q[row * 64 + d] / 8; sum[d] = 0; }}
            for (uint first = 0; first < {tokens}; first += 16) {{
                for (uint j = 0; j < 16; j++) {{
                    keys[j][t] = k[(head + first + j) * 64 + t];
                    values[j][t] = v[(head + first + j) * 64 + t];
                }}
                barrier();
                for (uint j = 0; j < 16; j++) {{
                    float score = 0;
                    for (uint d = 0; d < 64; d++) score += query[d] * keys[j][d];
                    float higher = max(most, score), fading = exp(most - higher), share = exp(score - higher);
                    for (uint d = 0; d < 64; d++) sum[d] = sum[d] * fading + share * values[j][d];
                    weight = weight * fading + share;
                    most = higher;
                }}
                {"" if race == "shared memory" else "barrier();"}
            }}
            for (uint d = 0; d < 64; d++) o[row * {63 if race == "a buffer" else 64} + d] = sum[d] / weight;
        }}""",
        optimise=True,
    )
    q, k, v = _random(3, heads, tokens, 64)
    expected = references.softmax(q @ k.transpose(0, 2, 1) / 8) @ v
    buffers = {"q": q, "k": k, "v": v, "o": unwritten("float32", *q.shape)}
    return one_launch(shader, (tokens // 64, heads, 1), buffers, {"o": expected.astype("f4")}, rtol=1e-3, atol=1e-4)


WORKLOADS = {each.__name__: each for each in (gemm, quantised_matvec, cooperative_matmul, flash_attention)}
