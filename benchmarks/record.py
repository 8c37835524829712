"""What recording costs: `python -m benchmarks.record`. The peer is the same program, not recorded."""

import os
import statistics
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.measure import cost_of, spvdbg

_PROGRAM = [sys.executable, "-m", "tests.hosts", "large_model"]
_BUFFER_BYTES = 27 * (4 << 20) + 2 * 4096  # the weights of 26 layers, the staging buffer, and the state
_REPEATS = 3


def main():
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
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
    main()
