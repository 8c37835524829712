"""`spvdbg run` on the reference executor, beside the same on lavapipe: `python -m benchmarks.executor`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import measure, spvdbg
from shaders.sources import references
from spvdbg.case.model import Case
from spvdbg.case.reader import load_case
from spvdbg.case.writer import save_case

SHADERS = Path(__file__).parent.parent / "shaders"
BASE_BYTES = 200_000_000


def _rmsnorm(case: Case) -> dict:
    epsilon = float(np.frombuffer(case.launches[0].push_constants, np.float32)[0])
    return {"out": references.rmsnorm(case.buffers["x"].data, case.buffers["weight"].data, epsilon)}


WORKLOADS = {
    "gemm-stray-block": lambda case: {"C": references.gemm(case.buffers["A"].data, case.buffers["B"].data)},
    "rmsnorm-4096": _rmsnorm,
    "softmax-4096": lambda case: {"out": references.softmax(case.buffers["x"].data)},
}


def row(name: str, folder: Path) -> str:
    case = load_case(SHADERS / name)
    save_case(case.with_expected(WORKLOADS[name](case)), folder)
    buffer_bytes = sum(each.nbytes for each in case.buffers.values())
    del case
    peer = measure(spvdbg("run", folder, "--device", "lavapipe"))
    unchecked = measure(spvdbg("run", folder, "--device", "reference", "--no-checks"))
    checked = measure(spvdbg("run", folder, "--device", "reference"))
    times = [f"{each.seconds:.2f} s ({each.seconds / peer.seconds:.2f}×)" for each in (unchecked, checked)]
    share = max(checked.peak_bytes - BASE_BYTES, 0) / buffer_bytes
    memory = f"{checked.peak_bytes / 1e6:.0f} MB (200 MB + {share:.1f}× the buffers)"
    return f"| {name} | {peer.seconds:.2f} s | {times[0]} | {times[1]} | {memory} |"


def main() -> None:
    print("| Workload | lavapipe | `--no-checks` | Every check | Peak memory with checks |\n|---|---|---|---|---|")
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as work:
            print(row(name, Path(work, name)), flush=True)


if __name__ == "__main__":
    main()
