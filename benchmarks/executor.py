"""The reference executor beside the current lavapipe: `python -m benchmarks.executor [WORKLOAD ...]`.

Times are the worker's CPU seconds for one run of the case, the best of four once it is warm. Start-up is what the first
run of a new worker takes beyond that, with no cache on disk and then with it.
"""

import os
import sys
import tempfile
from itertools import pairwise

import psutil

import spvdbg
from benchmarks.workloads import WORKLOADS, flash_attention
from tests.support import current_manifest

_REPEATS = 5


def timed(case, name, checks, cache, is_sound=True, with_errors=False):
    """The seconds of a run, and of start-up."""
    os.environ |= {"XDG_CACHE_HOME": cache, "MESA_SHADER_CACHE_DIR": cache}
    used = [0.0]
    with spvdbg.open_device(name) as opened:
        device = opened.carrying("errors") if with_errors else opened
        for _ in range(_REPEATS):
            outcome = device.run(case, checks=checks)
            used.append(sum(sum(each.cpu_times()[:4]) for each in psutil.Process().children(recursive=True)))
    first, *later = (stop - start for start, stop in pairwise(used))
    is_right = spvdbg.compare(outcome.buffers, case.expected, case.rtol, case.atol).passed
    assert is_right and not outcome.faults if is_sound else outcome.faults
    return min(later), first - min(later)


def row(name):
    """A result that differs takes a second run, with `fuse` or with errors carried, so those times are sums."""
    case = WORKLOADS[name]()

    def cold_and_warm(device, checks, **options):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (timed(case, device, checks, cache, **options) for _ in range(2))
        return min(cold[0], warm[0]), f"{cold[1]:.1f} s, {warm[1]:.1f} s"

    peer, peer_start = cold_and_warm(current_manifest(), False)
    plain, _ = cold_and_warm("reference", False)
    checked, start = cold_and_warm("reference", True)
    errors, _ = cold_and_warm("reference", False, with_errors=True)
    fused, _ = cold_and_warm("reference:fuse", False)
    ratios = (f"{each / peer:.2f}×" for each in (plain, checked, checked + fused, checked + errors))
    return " | ".join(["", name, f"{peer:.2f} s", *ratios, peer_start, start, ""]).strip()


def race():
    places = None, "shared memory", "a buffer"
    with tempfile.TemporaryDirectory() as cache:
        sound, *racy = (timed(flash_attention(race=each), "reference", True, cache, not each)[0] for each in places)
    return "\n".join(f"A race in {place}: {each / sound:.1f}×" for place, each in zip(places[1:], racy, strict=True))


if __name__ == "__main__":
    print(
        "| Workload | lavapipe | `--no-checks` | Every check | And `fuse` | And errors "
        "| lavapipe's start-up | The executor's |",
        "|---" * 8 + "|",
        sep="\n",
    )
    for name in sys.argv[1:] or [*WORKLOADS, "race"]:
        print(race() if name == "race" else row(name), flush=True)
