"""What recording costs: `python -m benchmarks.record [model | cache]`. The peer is the same program, not recorded."""

import os
import statistics
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.measure import cost_of, spvdbg

_HOST = [sys.executable, "-m", "tests.hosts"]
_PROGRAM = [*_HOST, "large_model"]
_BUFFER_BYTES = 27 * (4 << 20) + 2 * 4096  # the weights of 26 layers, the staging buffer, and the state
_REPEATS = 3


def cache():
    print("| Launches | Plain memory | Recorded, with `record` itself | On disk |\n|---|---|---|---|")
    for launches in (100, 1000):
        program = [*_HOST, "cache", str(launches)]
        with tempfile.TemporaryDirectory() as folder:
            plain, recorded = cost_of(program), cost_of(spvdbg("record", "--out", folder, "--", *program))
            stored = sum(each.stat().st_size for each in Path(folder).rglob("*"))
        ratio = recorded.peak_bytes / plain.peak_bytes
        print(f"| {launches:,} | {plain.peak_bytes / 1e6:.0f} MB | {ratio:.2f}× | {stored / 1e6:.2f} MB |")


def model():
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(_REPEATS)]
        pairs = [(cost_of(_PROGRAM), cost_of(spvdbg("record", "--out", each, "--", *_PROGRAM))) for each in folders]
        stored = sum(each.stat().st_size for each in folders[0].rglob("*"))
        diagnosis = cost_of(spvdbg("bisect", folders[0], "--out", Path(scratch, "out")))
    plain, recorded = (statistics.median(each.cpu_seconds for each in side) for side in zip(*pairs, strict=True))
    print("| Plain CPU | Recorded | On disk | `bisect` | Its memory |\n|---|---|---|---|---|")
    print(
        f"| {plain:.1f} s | {recorded / plain:.2f}× | {stored / _BUFFER_BYTES:.2f}× the buffers "
        f"| {diagnosis.cpu_seconds / plain:.1f}× | {diagnosis.peak_bytes / _BUFFER_BYTES:.1f}× the buffers |"
    )


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for name in sys.argv[1:] or ("model", "cache"):
        {"model": model, "cache": cache}[name]()
