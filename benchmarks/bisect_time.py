"""`bisect` beside one `run` of the same case on lavapipe: `python -m benchmarks.bisect_time [CASE[@DEVICE] ...]`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.measure import spvdbg

_OWN_CASES = (
    "shaders/softmax-dynamic",
    "shaders/forgiven-race",
    "shaders/matmul-half-launched",
    "shaders/gemm-stray-block@reference:alias-blocks",
)


def _timed(*arguments: object) -> tuple[float, dict]:
    began = time.perf_counter()
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    done = subprocess.run(spvdbg(*arguments, "--json"), capture_output=True, text=True, env=environment)
    return time.perf_counter() - began, json.loads(done.stdout)


def main(cases: list[str]) -> None:
    print("| Case | Verdict | `run` | `bisect` | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for case, _, device in (each.partition("@") for each in cases or _OWN_CASES):
        run = min(_timed("run", case, "--device", "llvmpipe")[0] for _ in range(2))
        with tempfile.TemporaryDirectory() as out:
            seconds, found = _timed("bisect", case, "--device", device or "llvmpipe", "--out", out)
        ratios.append(seconds / run)
        print(f"| {case} | {found['verdict']} | {run:.2f} s | {seconds:.2f} s | {ratios[-1]:.1f}× |", flush=True)
    print(f"\nMedian {statistics.median(ratios):.1f}×, worst {max(ratios):.1f}×.")


if __name__ == "__main__":
    main(sys.argv[1:])
