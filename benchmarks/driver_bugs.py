"""What it costs to find a driver's bug: `python -m benchmarks.driver_bugs [matmul | conv2d | buffer]...`.

The mock driver gets one instruction wrong. The peer is one `spvdbg run` of the case on that driver. Every answer has to
be `driver-bug`, in the right launch.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.measure import cost_of, spvdbg
from shaders.sources.samples import SAMPLES
from spvdbg import load_case, save_case
from tests.mock_driver.driver import mock_driver
from tests.mock_driver.mistakes import miscompiles
from tests.planted.fault import kernel
from tests.support import SHADERS, one_launch

_VERDICT_LINE = "driver-bug in launch"
_MISTAKES = {"other_operation": "a division for a product", "small_error": "a product 0.05% too large"}
_LARGE_BYTES = 30 << 20


def _in_the_middle(case, mistake, operation):
    (launch,) = case.launches
    found = [each for each in miscompiles(launch.shader, launch.entry, mistake) if each.operation == operation]
    return found[len(found) // 2]


def _bisected(case, mock, out):
    command = spvdbg("bisect", case, "--device", mock.manifest, "--out", out, "--json", logged=True)
    cost = cost_of(command, 1, _VERDICT_LINE)
    answer = json.loads(cost.output)
    assert (answer["verdict"], answer["launch"]) == ("driver-bug", 0), answer["summary"]
    return cost, answer


def unrolled(name):
    case = load_case(SHADERS / f"dlight-{name}")
    case = case.with_expected(
        SAMPLES[f"dlight-{name}"].expected({key: each.data for key, each in case.buffers.items()})
    )
    for mistake, words in _MISTAKES.items():
        miscompile = _in_the_middle(case, mistake, "OpFMul")
        with tempfile.TemporaryDirectory() as folder, mock_driver(miscompile) as mock:
            save_case(case, saved := Path(folder, "case"))
            runs = (cost_of(spvdbg("run", saved, "--device", mock.manifest), None) for _ in range(2))
            run = min(each.cpu_seconds for each in runs)
            cost, answer = _bisected(saved, mock, Path(folder, "out"))
        verdict = (cost.cpu_seconds_to_line or cost.cpu_seconds) / run
        named = "yes" if miscompile.result in answer["ids"] else "no"
        whole = f"{cost.cpu_seconds:.0f} s, {cost.cpu_seconds / run:.0f}×"
        print(f"| {name}: {words} | {run:.1f} s | {verdict:.1f}× | {whole} | {named} |", flush=True)


def beside_a_large_buffer():
    """The launch writes 128 bytes of it."""
    large = np.random.default_rng(0).random(_LARGE_BYTES // 4, np.float32)
    case = one_launch(kernel("if (i < 50) y[i] = x[i] + 1;"), 1, {"x": np.ones(32, np.float32), "y": large})
    miscompile = _in_the_middle(case, "other_comparison", "OpSLessThan")
    with tempfile.TemporaryDirectory() as folder, mock_driver(miscompile) as mock:
        plain, recording = Path(folder, "case"), Path(folder, "recording")
        save_case(case, plain)
        with patch.dict(os.environ, mock.environment):
            run = cost_of(running := spvdbg("run", plain), None)
            cost_of(spvdbg("record", "--out", recording, "--", *running), None)
        for name, given in {"A case": plain, "A recording": recording}.items():
            cost, _ = _bisected(given, mock, Path(folder, "out"))
            times = f"{run.cpu_seconds:.1f} s | {cost.cpu_seconds / run.cpu_seconds:.1f}×"
            print(
                f"| {name} | {times} | {run.peak_bytes / 1e6:,.0f} MB | {cost.peak_bytes / 1e6:,.0f} MB |", flush=True
            )


def main(names):
    if kernels := [each for each in names if each != "buffer"]:
        print("| Bug | `run` | To the verdict and launch | The whole `bisect` | Names the instruction |")
        print("|---" * 5 + "|")
    for name in kernels:
        unrolled(name)
    if "buffer" in names:
        print("\n| Input | `run` | `bisect` | Memory of `run` | Of `bisect` |\n" + "|---" * 5 + "|")
        beside_a_large_buffer()


if __name__ == "__main__":
    main(sys.argv[1:] or ["matmul", "conv2d", "buffer"])
