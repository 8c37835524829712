"""Mock drivers, asked about by every route: `python -m benchmarks.fuzz_routes [SEEDS [PROGRAM ...]]`.

Each program gets every liberty, and a miscompile for each seed. SEEDS is a count, or a range such as 20:40, which
leaves the liberties out.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import spvdbg
from tests.mock_driver.liberties import LIBERTIES
from tests.routes import INNOCENT, answers, liberties_in, random_miscompile
from tests.sound_programs import PROGRAMS
from tests.support import current_manifest


def drivers(program, seeds, lavapipe, reference):
    """Each with its name, and the launch that it spoils."""
    first, _, stop = seeds.rpartition(":")
    for seed in range(int(first or 0), int(stop)):
        miscompile, launch = random_miscompile(program, seed, lavapipe, reference)
        yield f"seed {seed}, {miscompile}", miscompile, launch
    for name in () if first else liberties_in(program):
        yield name, LIBERTIES[name], None


def main(seeds="25", *programs):
    tried, right = Counter(), Counter()
    with spvdbg.open_device(current_manifest()) as lavapipe, spvdbg.open_device("reference") as reference:
        for program in programs or PROGRAMS:
            for name, compiler, launch in drivers(program, seeds, lavapipe, reference):
                with tempfile.TemporaryDirectory() as folder:
                    given = answers(program, compiler, Path(folder), reference)
                misses = {
                    route: tuple(answer)
                    for route, answer in given.items()
                    if (answer.verdict not in INNOCENT if launch is None else answer != ("driver-bug", launch))
                }
                kind = "lawful" if launch is None else "faulty"
                tried[kind] += 1
                right[kind] += not misses
                print(f"MISS {program}, {name}: {misses}" if misses else f"ok   {program}, {name}", flush=True)
    print("Right by every route:", ", ".join(f"{right[kind]} of {tried[kind]} {kind} drivers" for kind in tried))
    return int(right != tried)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
