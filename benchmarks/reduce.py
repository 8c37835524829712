"""`spvdbg reduce` against spirv-reduce: `python -m benchmarks.reduce [CASE] [--device D]`.

spirv-reduce changes one shader and nothing else, so it is handed the failing launch by itself, with its outputs zeroed.
Its test asks what spvdbg's does, through `spvdbg run`: nothing undefined on the reference executor, and another result
on the device. It validates each try by itself.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import spvdbg

ROOT = Path(__file__).parent.parent


class Result(NamedTuple):
    seconds: float
    tries: int
    instructions: int


def is_interesting(folder: Path, device: str, candidate: Path) -> bool:
    """Both runs share one interpreter, and the second is spared when the first says no."""
    from spvdbg.cli.main import main

    def run(*arguments: str) -> dict:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["run", str(folder), "--json", "--timeout", "2", *arguments])
        return json.loads(printed.getvalue() or "{}")

    with (folder / "tries").open("a") as tally:
        tally.write(".")
    next(folder.glob("*.spv")).write_bytes(candidate.read_bytes())
    (folder / "expected.npz").unlink(missing_ok=True)
    if not run("--device", "reference", "--save", str(folder.parent / "right.npz")).get("passed"):
        return False
    (folder.parent / "right.npz").replace(folder / "expected.npz")
    comparison = run("--device", device, "--no-checks").get("comparison")
    return bool(comparison and not comparison["passed"])


def with_spvdbg(case: Path, device: str, scratch: Path) -> tuple[Result, int]:
    started = time.perf_counter()
    done = subprocess.run(
        spvdbg("reduce", case, "--device", device, "--out", scratch / "reduced", "--json"),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    return Result(time.perf_counter() - started, report["tries"], report["after"]["instructions"]), report["launch"]


def with_spirv_reduce(case: Path, launch: int, device: str, scratch: Path) -> Result:
    from spvdbg.case.reader import load_case
    from spvdbg.case.writer import write_case
    from spvdbg.comparison.lockstep import launch_alone
    from spvdbg.devices.driver import open_device
    from spvdbg.reduce.case_passes import fill_unwritten
    from spvdbg.reduce.edits import applied
    from spvdbg.spirv.reader import load_module
    from spvdbg.toolchain.programs import find

    whole, folder = load_case(case), scratch / "case"
    with open_device(device) as opened:
        alone = launch_alone(whole, launch, opened)
    write_case(applied(alone, list(fill_unwritten(alone)), sweep=False), folder)
    (scratch / "in.spv").write_bytes(alone.launches[0].shader.binary)
    files = [scratch / "in.spv", "-o", scratch / "out.spv", f"--temp-file-prefix={scratch / 'try'}"]
    test = [sys.executable, "-m", "benchmarks.reduce", "--device", device, folder, "--candidate"]
    started = time.perf_counter()
    subprocess.run([find("spirv-reduce"), *files, "--", *test], cwd=ROOT, check=True, capture_output=True)
    seconds, reduced = time.perf_counter() - started, load_module(scratch / "out.spv")
    return Result(seconds, (folder / "tries").stat().st_size, len(reduced.instructions) - reduced.body_start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", type=Path, default=ROOT / "shaders" / "softmax-dynamic")
    parser.add_argument("--device", default="llvmpipe", help="one that gets the case wrong (default: %(default)s)")
    parser.add_argument("--candidate", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.candidate:
        sys.exit(not is_interesting(arguments.case, arguments.device, arguments.candidate))
    with tempfile.TemporaryDirectory() as scratch:
        # Mesa would otherwise remember the tries of an earlier run.
        os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
        ours, launch = with_spvdbg(arguments.case, arguments.device, Path(scratch))
        peer = with_spirv_reduce(arguments.case, launch or 0, arguments.device, Path(scratch))
    print(f"| {arguments.case.name} | Time | Ratio | Tries | Instructions left |\n|---|---:|---:|---:|---:|")
    for name, each in (("spvdbg reduce", ours), ("spirv-reduce", peer)):
        ratio = each.seconds / peer.seconds
        print(f"| {name} | {each.seconds:.1f} s | {ratio:.3f} | {each.tries} | {each.instructions} |")


if __name__ == "__main__":
    main()
