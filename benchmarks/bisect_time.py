"""`bisect` beside one `run` of the same case on lavapipe: `python -m benchmarks.bisect_time [CASE[@DEVICE] ...]`."""

import json
import sys
import tempfile

from benchmarks.measure import cost_of, spvdbg

_OWN_CASES = (
    "shaders/softmax-dynamic",
    "shaders/forgiven-race",
    "shaders/matmul-half-launched",
    "shaders/gemm-stray-block@reference:alias-blocks",
)


def main(cases: list[str]) -> None:
    print("| Case | Verdict | `run` | `bisect` |\n|---|---|---|---|")
    for case, _, device in (each.partition("@") for each in cases or _OWN_CASES):
        run = min(cost_of(spvdbg("run", case, "--device", "llvmpipe"), status=None).cpu_seconds for _ in range(2))
        with tempfile.TemporaryDirectory() as out:
            bisect = cost_of(spvdbg("bisect", case, "--device", device or "llvmpipe", "--out", out, "--json"), None)
        verdict = json.loads(bisect.output)["verdict"]
        print(f"| {case} | `{verdict}` | {run:.2f} s | {bisect.cpu_seconds / run:.1f}× |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
