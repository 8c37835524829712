"""The reference executor beside the current lavapipe: `python -m benchmarks.executor [WORKLOAD ...]`.

A launch's time is the best of five in a warm worker. Start-up is what the first run of a new worker takes beyond a
later one, with no cache on disk and then with it.
"""

import os
import sys
import tempfile
import time

import spvdbg
from benchmarks.workloads import WORKLOADS, flash_attention
from tests.support import current_manifest

_REPEATS = 5


def timed(case, name, checks, cache, is_sound=True):
    """The seconds of a launch, and of start-up."""
    os.environ |= {"XDG_CACHE_HOME": cache, "MESA_SHADER_CACHE_DIR": cache}
    began, walls, launches = time.perf_counter(), [], []
    with spvdbg.open_device(name) as device:
        for _ in range(_REPEATS):
            outcome = device.run(case, checks=checks)
            walls.append(-began + (began := time.perf_counter()))
            launches.append(outcome.seconds[0])
    is_right = spvdbg.compare(outcome.buffers, case.expected, case.rtol, case.atol).passed
    assert is_right and not outcome.faults if is_sound else outcome.faults
    return min(launches[1:]), walls[0] - min(walls[1:]), min(walls[1:])


def row(name):
    case, results = WORKLOADS[name](), []
    for device, checks in (current_manifest(), False), ("reference", False), ("reference", True):
        with tempfile.TemporaryDirectory() as cache:
            results.append([timed(case, device, checks, cache) for _ in ("cold", "warm")])
    launches = [min(cold[0], warm[0]) for cold, warm in results]
    times = [f"{launches[0]:.3f} s", *(f"{each / launches[0]:.2f}×" for each in launches[1:])]
    starts = [f"{cold[1]:.1f} s, {warm[1]:.1f} s" for cold, warm in results[::2]]
    return " | ".join(["", name, *times, *starts, ""]).strip()


def race():
    places = None, "shared memory", "a buffer"
    with tempfile.TemporaryDirectory() as cache:
        sound, *racy = (timed(flash_attention(race=each), "reference", True, cache, not each)[2] for each in places)
    return "\n".join(f"A race in {place}: {each / sound:.1f}×" for place, each in zip(places[1:], racy, strict=True))


if __name__ == "__main__":
    print(
        "| Workload | lavapipe | `--no-checks` | Every check | lavapipe's start-up | The executor's |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name in sys.argv[1:] or [*WORKLOADS, "race"]:
        print(race() if name == "race" else row(name), flush=True)
