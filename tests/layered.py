"""Small programs of layers, in which every entry point is `main`, with harmless and real changes to choose from."""

import struct
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Launch
from tests.recordings import recording_of
from tests.support import glsl

SIZE, GROUPS = 48, 3
# For each kernel: as it was, tidied, and broken, with an operation that the last has in the wrong place.
KERNELS = {
    "scale": ("v = x[i] * s + w[i];", "v = fma(s, x[i], w[i]);", "v = x[i] * s - w[i];", "OpFSub"),
    "shift": (
        "v = x[(i + 1) % n] + w[i] * s;",
        "v = s * w[i] + x[i + 1 == n ? 0 : i + 1];",
        "v = x[(i + 2) % n] + w[i] * s;",
        "OpIAdd",
    ),
    "window": (
        "for (uint k = 0; k < 6; k++) v += x[(i + k) % n] * w[k]; v *= s;",
        "for (int k = 5; k >= 0; k--) v += s * x[(i + k) % n] * w[k];",
        "for (uint k = 0; k < 5; k++) v += x[(i + k) % n] * w[k]; v *= s;",
        "OpULessThan",
    ),
}
PLAIN, TIDIED, BROKEN = range(3)


def kernel(body, head="", bindings=(0, 1, 2)):
    x, w, y = bindings
    return glsl(f"""{head}
    layout(local_size_x = 16) in;
    layout(binding = {x}) readonly buffer X {{ float x[]; }};
    layout(binding = {w}) readonly buffer W {{ float w[]; }};
    layout(binding = {y}) buffer Y {{ float y[]; }};
    layout(push_constant) uniform Shape {{ uint n; float s; }};
    void main() {{ uint i = gl_GlobalInvocationID.x; float v = 0; if (i >= n) return; {body} y[i] = v; }}""")


def unary(expression):
    return glsl(f"""layout(local_size_x = 16) in;
    layout(binding = 0) readonly buffer From {{ float source[]; }};
    layout(binding = 1) writeonly buffer To {{ float target[]; }};
    void main() {{ float v = source[gl_GlobalInvocationID.x]; target[gl_GlobalInvocationID.x] = {expression}; }}""")


def scalars(scale):
    return struct.pack("<If", SIZE, scale)


@dataclass(frozen=True)
class Layer:
    """A kernel, and then an activation."""

    name: str
    version: int = PLAIN
    scale: float = 0.75
    groups: int = GROUPS
    is_fused: bool = False
    is_copied: bool = False
    """Its result goes to the next layer through one more buffer."""
    weights: int | None = None
    """Another layer's."""
    reads_the_input: bool = False


def program(layers, reuses_buffers=False, seed=0):
    """The case, and the index of each layer's first launch."""
    generator = np.random.default_rng(seed)
    names = ["input", *(f"weights{index}" for index in range(len(layers)))]
    buffers = {name: Buffer.of(generator.uniform(-1, 1, SIZE).astype("f4")) for name in names}
    launches, firsts, current = [], [], "input"

    def launch(shader, inputs, groups=GROUPS, push=b""):
        target = f"values{len(launches) % 3 if reuses_buffers else len(launches)}"
        buffers[target] = Buffer.of(np.zeros(SIZE, "f4"))
        launches.append(Launch(shader, "main", (groups, 1, 1), (*inputs, target), push))
        return target

    for index, layer in enumerate(layers):
        firsts.append(len(launches))
        body = KERNELS[layer.name][layer.version] + ("v = v / (1 + abs(v));" if layer.is_fused else "")
        weights = f"weights{index if layer.weights is None else layer.weights}"
        source = "input" if layer.reads_the_input else current
        current = launch(kernel(body), (source, weights), layer.groups, scalars(layer.scale))
        if not layer.is_fused:
            current = launch(unary("v / (1 + abs(v))"), (current,))
        if layer.is_copied and index + 1 < len(layers):
            current = launch(unary("v"), (current,))
    if reuses_buffers:  # The host looks for the result where it always has.
        current = f"values{len(launches) - 1}"
        buffers[current] = Buffer.of(np.zeros(SIZE, "f4"))
        launches[-1] = replace(launches[-1], bindings=(*launches[-1].bindings[:-1], current))
    return Case(buffers, tuple(launches)), firsts


def recorded(case, device, **fields):
    return recording_of(case.with_steps(each for step in case.steps for each in (step, Barrier())), device, **fields)


def changed(layers, index, **changes):
    return [replace(each, **changes) if at == index else each for at, each in enumerate(layers)]


def history(seed):
    """A good program, a later one with harmless changes and perhaps a real one, the answer, and their layers."""
    random = Random(seed)
    names = random.choices(list(KERNELS), k=random.randint(2, 5))
    layers = [Layer(name, scale=random.choice([0.5, 0.75])) for name in names]
    at = random.randrange(len(layers))
    faults = [
        ("pass", {}),
        ("wrong-codegen", {"version": BROKEN}),
        ("invalid-launch", {"scale": 3.0}),
        ("invalid-launch", {"groups": GROUPS - 1}),
        ("invalid-launch", {"weights": (at + 1) % len(layers)}),
        ("invalid-launch", {"reads_the_input": True}) if at else ("pass", {}),
    ]
    verdict, fault = faults[seed % len(faults)]

    def edited():
        versions = {name: random.choice([PLAIN, TIDIED]) for name in KERNELS}
        return [
            replace(each, version=versions[each.name], is_fused=random.random() < 0.3, is_copied=random.random() < 0.3)
            for each in layers
        ]

    before = edited()
    # Only a kernel that has a partner can be told to be launched wrongly.
    after = changed(edited(), at, is_fused=before[at].is_fused, **fault)
    (good, _), (bad, firsts) = (program(each, reuses_buffers=random.random() < 0.5) for each in (before, after))
    return good, bad, (verdict, firsts[at] if fault else None), (before, after)
