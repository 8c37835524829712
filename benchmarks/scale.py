"""What `bisect` costs on large cases, beside one `run`: `python -m benchmarks.scale [SHAPE ...]`."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measure import cost_of, spvdbg
from spvdbg import Buffer, Case, Launch, Module, save_case
from tests.planted.fault import kernel

_SIZE = 32


def _chain(shaders: list[Module], total: int) -> Case:
    """Each launch reads what the one before it wrote."""
    names = [("even", "odd")[index % 2] for index in range(len(shaders))] + ["result"]
    buffers = {name: Buffer("float32", (_SIZE,)) for name in names} | {"even": Buffer.of(np.zeros(_SIZE, np.float32))}
    chain = tuple(Launch(each, "main", (1, 1, 1), (names[at], names[at + 1])) for at, each in enumerate(shaders))
    return Case(buffers, chain, {"result": np.full(_SIZE, total, np.float32)})


def launches() -> Case:
    """10,000 launches, the last with a wrong sign"""
    return _chain([kernel("y[i] = x[i] + 1;")] * 9_999 + [kernel("y[i] = -x[i] - 1;")], 10_000)


def rounding() -> Case:
    """10,000 launches, whose rounding adds up to more than the tolerance"""
    return replace(_chain([kernel("y[i] = x[i] + 0.1;")] * 10_000, 1_000), rtol=1e-7)


def overrun() -> Case:
    """2,000 launches, the last with an overrun"""
    return _chain([kernel("y[i] = x[i] + 1;")] * 1_999 + [kernel("y[i] = x[i + 1] + 1;")], 2_000)


def shaders() -> Case:
    """300 different shaders"""
    steps = [kernel(f"y[i] = x[i] + {step};") for step in range(299)]
    return _chain([*steps, kernel("y[i] = x[i] - 299;")], sum(range(300)))


def weights() -> Case:
    """1 GB of weights"""
    adding, wrong = kernel("y[i] += x[i];"), kernel("y[i] -= x[i];")
    layers = {f"layer{at}": Buffer.of(np.random.default_rng(at).random(25_000_000, np.float32)) for at in range(10)}
    chain = tuple(Launch(wrong if name == "layer9" else adding, "main", (1, 1, 1), (name, "sum")) for name in layers)
    total = sum(each.contents()[:_SIZE] for each in layers.values())
    return Case(layers | {"sum": Buffer.of(np.zeros(_SIZE, np.float32))}, chain, {"sum": total})


def cache() -> Case:
    """500 small writes to one 4 MB buffer"""
    top = "layout(push_constant) uniform Token { int position; };"
    append, overrunning = (kernel(f"y[position * 32 + i] = x[i + {past}];", top) for past in (0, 1))
    keys, expected = np.ones(_SIZE, np.float32), np.zeros(1 << 20, np.float32)
    buffers = {"keys": Buffer.of(keys), "cache": Buffer.of(expected.copy())}
    expected[: 500 * _SIZE] = 1
    chain = tuple(
        Launch(overrunning if at == 499 else append, "main", (1, 1, 1), ("keys", "cache"), at.to_bytes(4, "little"))
        for at in range(500)
    )
    return Case(buffers, chain, {"cache": expected})


def length() -> Case:
    """A shader of 5,000 additions"""
    return _chain([kernel("float v = x[i] - 99;" + "v += 1;" * 5_000 + "y[i] = v;")], 5_099)


VERDICTS = {
    launches: "wrong-codegen",
    rounding: "permitted-difference",
    overrun: "undefined-behaviour",
    shaders: "wrong-codegen",
    weights: "wrong-codegen",
    cache: "undefined-behaviour",
    length: "wrong-codegen",
}


def main(names: list[str]) -> None:
    print("| Case | `run` | `bisect` | Memory of `run` | Of `bisect` |\n" + "|---" * 5 + "|")
    for shape, verdict in VERDICTS.items():
        if names and shape.__name__ not in names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            save_case(shape(), case := Path(folder, "case"))
            run, bisect = (
                cost_of(spvdbg(*command, case, "--device", "llvmpipe", "--json"), status=None)
                for command in (["run"], ["bisect", "--out", Path(folder, "out")])
            )
        answer = json.loads(bisect.output)
        assert answer["verdict"] == verdict, answer["summary"]
        times = f"{run.cpu_seconds:.1f} s | {bisect.cpu_seconds / run.cpu_seconds:.1f}×"
        memory = f"{run.peak_bytes / 1e6:,.0f} MB | {bisect.peak_bytes / 1e6:,.0f} MB"
        print(f"| {shape.__doc__} | {times} | {memory} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
