"""How time and memory grow when a case is ten times as large: `python -m benchmarks.scale [SHAPE ...]`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import measure, spvdbg
from spvdbg import Buffer, Case, Launch, save_case
from tests.planted.fault import floats, integers, kernel, mapping

_SHARED = "shared float s[32];"
_RACING = "s[t] = x[i]; y[i] = s[31 - t];"
_LOADING = "import sys, spvdbg; spvdbg.load_case(sys.argv[1])"


def _mirrored(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, 32)[:, ::-1].ravel()


def instructions(scale: int) -> Case:
    """An unrolled hash of 2,000 instructions for each unit of scale, with a barrier missing.

    It has few loads, because lavapipe 22.3's own compile time grows with the square of their number.
    """
    rounds, x = 500 * scale, integers(64, 0)
    body = "uint u = x[i], v = u;" + "v = (v * 31 ^ v >> 7) + u;" * rounds + "s[t] = v; y[i] = s[31 - t];"
    hashed = start = x.astype(np.uint32)
    for _ in range(rounds):
        hashed = (hashed * np.uint32(31) ^ hashed >> 7) + start
    return mapping(kernel(body, "shared uint s[32];", "uint", "uint", optimise=True), x, _mirrored(hashed))


def launches(scale: int) -> Case:
    """A chain of 100 launches for each unit of scale, with a barrier missing in the middle one."""
    count, step = 100 * scale, kernel("y[i] = x[i] + 1;")
    shaders = [kernel(_RACING, _SHARED) if index == count // 2 else step for index in range(count)]
    x = np.arange(1024, dtype=np.float32)
    buffers = {"b0": Buffer.of(x)} | {f"b{index + 1}": Buffer("float32", x.shape) for index in range(count)}
    chain = tuple(Launch(each, "main", (32, 1, 1), (f"b{at}", f"b{at + 1}")) for at, each in enumerate(shaders))
    return Case(buffers, chain, {f"b{count}": _mirrored(x) + count - 1})


def buffers(scale: int) -> Case:
    """Ten buffers of 10 MB for each unit of scale, with a barrier missing in the last of five launches."""
    size = 512 * 5000 * scale
    copy = kernel("y[i] = x[i];", size=512)
    racing = kernel("s[t] = x[i]; y[i] = s[t ^ 31];", "shared float s[512];", size=512)
    x = floats(size)
    pairs = {
        name: each for k in range(5) for name, each in ((f"x{k}", Buffer.of(x)), (f"y{k}", Buffer("float32", x.shape)))
    }
    chain = tuple(Launch(racing if k == 4 else copy, "main", (size // 512, 1, 1), (f"x{k}", f"y{k}")) for k in range(5))
    return Case(pairs, chain, {"y4": _mirrored(x)})


def _commands(folder: Path, case: Case) -> Iterator[tuple[str, list[str], int]]:
    save_case(case, folder / "case")
    yield "load", [sys.executable, "-c", _LOADING, str(folder / "case")], 0
    yield "lint", spvdbg("lint", folder / "case", "--device", "llvmpipe"), 0
    yield "run", spvdbg("run", folder / "case", "--device", "llvmpipe", "--timeout", 600), 1
    yield (
        "bisect",
        spvdbg("bisect", folder / "case", "--device", "llvmpipe", "--timeout", 600, "--out", folder / "out"),
        1,
    )
    if len(case.launches) == 1:
        yield "diff", spvdbg("diff", folder / "case" / "main.spv", folder / "out" / "fixed" / "main.spv"), 1


def main(names: list[str]) -> None:
    print(f"`spvdbg --help` takes {measure(spvdbg('--help'), repeats=11).seconds:.3f} s.\n")
    print("| Grown | Command | Time | At ten times | Ratio | Memory | At ten times | Ratio |\n" + "|---" * 8 + "|")
    for shape in (each for each in (instructions, launches, buffers) if each.__name__ in names or not names):
        found = {}
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                for name, command, status in _commands(Path(folder), shape(scale)):
                    found.setdefault(name, []).append(measure(command, repeats=1, status=status))
        for name, (small, large) in found.items():
            times = f"{small.seconds:.2f} s | {large.seconds:.2f} s | {large.seconds / small.seconds:.1f}×"
            sizes = f"{small.peak_bytes / 1e6:,.0f} MB | {large.peak_bytes / 1e6:,.0f} MB"
            print(
                f"| {shape.__name__} | {name} | {times} | {sizes} | {large.peak_bytes / small.peak_bytes:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
