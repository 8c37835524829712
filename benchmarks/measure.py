"""Times a whole command, and takes the peak memory of its process tree."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.01


class Measurement(NamedTuple):
    seconds: float
    """The median of the timed runs."""
    peak_bytes: int
    """Resident, summed over the processes. Pages that they share count once for each."""


class Cost(NamedTuple):
    cpu_seconds: float
    """Of the command and all its children."""
    peak_bytes: int


def cost_of(command: Sequence[str], status: int = 0) -> Cost:
    """From one run, for commands that take minutes."""
    before = os.times()
    peak_bytes, after = _run(command, status, watch=True), os.times()
    return Cost(after.children_user + after.children_system - before.children_user - before.children_system, peak_bytes)


def spvdbg(*arguments: object) -> list[str]:
    start = "import sys; from spvdbg.cli.main import main; sys.exit(main())"
    return [sys.executable, "-c", start, *map(str, arguments)]


def measure(command: Sequence[str], *, repeats: int = 5, status: int = 0) -> Measurement:
    """Watching memory takes time from the command, so that has a run of its own, which also warms the file cache."""
    peak_bytes = _run(command, status, watch=True)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        _run(command, status, watch=False)
        times.append(time.perf_counter() - start)
    return Measurement(statistics.median(times), peak_bytes)


def _run(command: Sequence[str], status: int, watch: bool) -> int:
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    peak = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        while watch and process.poll() is None:
            with suppress(psutil.Error):  # a process may end while it is looked at
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(_SAMPLE_SECONDS)
        if process.wait() != status:
            output.seek(0)
            raise RuntimeError(f"{command} ended with status {process.returncode}:\n{output.read().decode()}")
    return peak
