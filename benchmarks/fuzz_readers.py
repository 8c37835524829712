"""Feeds spoilt files to every reader: `python -m benchmarks.fuzz_readers [COUNT]`."""

import logging
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz_readers import READERS, is_read


def main(count: int) -> int:
    logging.disable(logging.WARNING)
    failures = 0
    print("| Reader | Inputs | Read | Refused | Other errors | Slowest |\n|---|---|---|---|---|---|")
    for reader in READERS:
        read, failed, slowest, seeds = 0, 0, 0.0, range(-(-count // len(READERS)))
        with tempfile.TemporaryDirectory() as scratch:
            for seed in seeds:
                began = time.monotonic()
                try:
                    read += is_read(reader, seed, Path(scratch))
                except Exception:
                    failed += 1
                    print(f"{reader.__name__}, seed {seed}: {traceback.format_exc(limit=-3)}", file=sys.stderr)
                slowest = max(slowest, time.monotonic() - began)
        refused = len(seeds) - read - failed
        print(
            f"| {reader.__name__} | {len(seeds):,} | {read:,} | {refused:,} | {failed} | {slowest:.2f} s |", flush=True
        )
        failures += failed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
