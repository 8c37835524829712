"""How the memory of `bisect` grows with a recording: `python -m benchmarks.record_scale [LAYERSxMEGABYTESxTOKENS ...]`.

The peer is the same program, not recorded.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import cost_of, spvdbg
from tests.hosts.host import Host

_SHAPES = ("16x4x1", "16x4x16", "256x4x1", "16x64x1")
_COLUMNS = 1024
_LAYER = f"""
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X {{ float x[]; }};
layout(binding = 1) writeonly buffer Y {{ float y[]; }};
layout(binding = 2) readonly buffer W {{ float w[]; }};
void main() {{
    float sum = 0;
    for (uint k = 0; k < {_COLUMNS}; k++) sum += w[gl_GlobalInvocationID.x * {_COLUMNS} + k] * x[k];
    y[gl_GlobalInvocationID.x] = clamp(sum, -1, 1);
}}"""


def model(layers: int, megabytes: int, tokens: int) -> None:
    """Each layer is one launch with weights of its own. Every token is a submission."""
    host, rows = Host(), (megabytes << 20) // (4 * _COLUMNS)
    values = np.random.default_rng(0).standard_normal(rows * _COLUMNS, "f4") / 16
    state = [host.buffer(np.ones(max(rows, _COLUMNS), "f4")) for _ in range(2)]
    pipeline, token = host.pipeline(_LAYER, 3), host.begin()
    for index in range(layers):
        weights = host.buffer(np.roll(values, index))
        token.launch(
            pipeline, [state[index % 2].part(), state[1 - index % 2].part(), weights.part()], groups=rows // 64
        )
        token.barrier()
    for _ in range(tokens):
        host.submit(token)


def main(shapes: list[str]) -> None:
    print("| Launches | Largest | Weights | Plain | Recorded | On disk | `bisect` |\n" + "|---" * 7 + "|")
    for shape in shapes:
        layers, megabytes, tokens = map(int, shape.split("x"))
        program = [sys.executable, "-m", "benchmarks.record_scale", "--model", shape]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "recording")
            plain, recorded = cost_of(program), cost_of(spvdbg("record", "--out", folder, "--", *program))
            stored = sum(each.stat().st_size for each in folder.rglob("*"))
            bisect = cost_of(spvdbg("bisect", folder, "--out", Path(scratch, "out"), "--json"))
        assert json.loads(bisect.output)["coverage"]["launches"] == layers * tokens, bisect.output
        sizes = [f"{each / 1e6:,.0f} MB" for each in (megabytes << 20, layers * megabytes << 20, stored)]
        costs = [
            f"{each.cpu_seconds / plain.cpu_seconds:.1f}×, {each.peak_own_bytes / 1e6:,.0f} MB"
            for each in (recorded, bisect)
        ]
        peer = f"{plain.cpu_seconds:.1f} s, {plain.peak_own_bytes / 1e6:,.0f} MB"
        print(
            "|", " | ".join([f"{layers * tokens:,}", *sizes[:2], peer, costs[0], sizes[2], costs[1]]), "|", flush=True
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--model"]:
        model(*map(int, sys.argv[2].split("x")))
    else:
        main(sys.argv[1:] or list(_SHAPES))
