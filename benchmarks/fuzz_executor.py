"""Fuzzes the reference executor with damaged modules: `python -m benchmarks.fuzz_executor COUNT [FIRST_SEED]`."""

import argparse
import faulthandler
import sys
import time
import traceback
from collections import Counter

from spvdbg.devices.device import Reference
from tests.mutants import status_of_mutant


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    faulthandler.enable()
    statuses: Counter[str] = Counter()
    slowest = 0.0
    with Reference() as reference:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
            start = time.monotonic()
            try:
                status = status_of_mutant(seed, reference)
            except Exception:
                status = "traceback"
                traceback.print_exc()
            if status in ("crash", "traceback"):
                print(f"seed {seed}: {status}", file=sys.stderr)
            statuses[status] += 1
            slowest = max(slowest, time.monotonic() - start)
    print("| Outcome | Mutants |\n|---|---|")
    for status, count in statuses.most_common():
        print(f"| {status} | {count:,} |")
    print(f"\nThe slowest took {slowest:.1f} s.")
    return int(bool(statuses["crash"] or statuses["traceback"]))


if __name__ == "__main__":
    sys.exit(main())
