"""The CPU time and the peak memory of a whole command, with every process that it starts."""

import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.02


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    """Resident, summed over the processes. Pages that they share count once for each."""
    seconds: float
    """By the clock."""
    output: str
    cpu_seconds_to_line: float | None
    """When the awaited text was first seen on stderr."""
    peak_own_bytes: int
    """Without the pages of mapped files, which the system drops when it needs room. Only Linux tells them apart."""


def spvdbg(*arguments: object, logged: bool = False) -> list[str]:
    """With `logged`, every line of progress goes to stderr, as it would to a terminal."""
    start = "import sys; from spvdbg.cli.main import main; sys.exit(main())"
    if logged:
        start = f"import logging; logging.getLogger('spvdbg').addHandler(logging.StreamHandler()); {start}"
    return [sys.executable, "-c", start, *map(str, arguments)]


def cost_of(command: Sequence[str], status: int | None = 0, awaited: str | None = None) -> Cost:
    """From one run. A `status` of None allows both of spvdbg's answers: 0 for a pass, and 1 for a fault."""
    environment = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true"}
    peak, own_peak, to_line = 0, 0, None
    used: dict[psutil.Process, float] = {}  # The system's count leaves out a worker that nobody waits for.
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        before, began = _of_children(), time.perf_counter()
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            process = psutil.Popen(command, stdout=stdout, stderr=stderr, env=environment)
        tree_seconds = 0.0
        while process.poll() is None:
            with suppress(psutil.Error, OSError):  # a process may end while it is looked at
                tree = [process, *process.children(recursive=True)]
                started = [each for each in tree if not _is_starting(each)]
                peak = max(peak, sum(each.memory_info().rss for each in started))
                own_peak = max(own_peak, sum(map(_own_bytes, started)))
                times = {each: each.cpu_times() for each in tree}
                used |= {each: own.user + own.system for each, own in times.items()}
                tree_seconds = max(tree_seconds, sum(used.values()), sum(sum(own[:4]) for own in times.values()))
            if awaited and to_line is None and awaited.encode() in errors.read_bytes():
                to_line = tree_seconds
            time.sleep(_SAMPLE_SECONDS)
        seconds, said = time.perf_counter() - began, output.read_text(errors="replace")
        if process.returncode not in ((0, 1) if status is None else (status,)):
            raise RuntimeError(f"{command} ended with status {process.returncode}:\n{said}{errors.read_text()}")
    return Cost(max(_of_children() - before, tree_seconds), peak, seconds, said, to_line, own_peak)


def _is_starting(process: psutil.Process) -> bool:
    """Until a new process has loaded its own program, it shows all of its parent's memory as its own."""
    parent = process.parent()
    return parent is not None and parent.cmdline() == process.cmdline()


def _own_bytes(process: psutil.Process) -> int:
    if sys.platform != "linux":
        return process.memory_info().rss
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(1024 * int(each.split()[1]) for each in lines if each.startswith(("RssAnon", "RssShmem")))


def _of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
