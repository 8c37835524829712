import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from spvdbg.case.steps import Launch
from spvdbg.spirv.reader import read_module
from tests.support import glsl, one_launch, unwritten

FAULTS, NEWER_FAULTS = {}, {}
N = 64


@dataclass(frozen=True)
class Fault:
    build: Callable
    """Takes True for the faulty case, False for its clean twin."""
    verdict: str
    culprit: str | None
    """A pattern that the definition of one of the named ids must match."""
    is_fixed: bool
    launch: int
    needs: str = ""
    """The fixture of the one device that can run it, if not every lavapipe can."""


def fault(verdict, culprit=None, is_fixed=True, launch=0, needs=""):
    def register(build):
        (NEWER_FAULTS if needs else FAULTS)[build.__name__] = Fault(build, verdict, culprit, is_fixed, launch, needs)
        return build

    return register


def kernel(body, top="", x="float", y="float", size=32, **options):
    """A shader from x to y, with `i` as the global and `t` as the local index."""
    return glsl(
        f"""{top}
        layout(local_size_x = {size}) in;
        layout(binding = 0) buffer X {{ {x} x[]; }};
        layout(binding = 1) buffer Y {{ {y} y[]; }};
        void main() {{
            int i = int(gl_GlobalInvocationID.x), t = int(gl_LocalInvocationID.x), g = int(gl_WorkGroupID.x);
            {body}
        }}""",
        **options,
    )


def floats(count=N, low=-2, high=2):
    return np.random.default_rng(count).uniform(low, high, count).astype(np.float32)


def integers(count=N, low=-50, high=50):
    return np.random.default_rng(count).integers(low, high, count, dtype=np.int32)


def mapping(shader, x, y, groups=None, start=None, **options):
    """A case from x to y, whose expected float64 or int64 values are narrowed to 32 bits."""
    y = np.asarray(y)
    y = y.astype(np.float32 if y.dtype.kind == "f" else np.int32)
    buffers = {"x": x, "y": unwritten(y.dtype.name, *y.shape) if start is None else np.full_like(y, start)}
    options = {"rtol": 1e-4, "atol": 1e-5} | options
    return one_launch(shader, -(-x.size // 32) if groups is None else groups, buffers, {"y": y}, **options)


def after_a_copy(case, vouch=False):
    """The same case as the second launch, with x filled by the first."""
    source = case.buffers["x"]
    copy = kernel("if (i < x.length()) y[i] = x[i];", x="uint", y="uint")
    first = Launch(copy, "main", (-(-source.size // 32), 1, 1), ("source", "x"))
    buffers = {"source": source, **case.buffers, "x": unwritten(source.dtype, *source.shape)}
    expected = case.expected | ({"x": source.data} if vouch else {})
    return replace(case, buffers=buffers, launches=(first, *case.launches), expected=expected)


def rewritten(module, pattern, replacement, faulty=True):
    if not faulty:
        return module
    text, count = re.subn(pattern, replacement, module.text, count=1)
    assert count == 1, module.text
    return read_module(text.encode())
