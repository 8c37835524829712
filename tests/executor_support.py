"""Runs the reference executor in this process, where a test can choose its tier."""

from unittest import mock

import numpy as np
import pytest

from spvdbg.devices.device import Reference
from spvdbg.devices.reference import tiers
from spvdbg.devices.reference.backend import ReferenceBackend
from tests.support import glsl, one_launch

both_tiers = pytest.mark.parametrize("tier", ["quick", "optimised"])


class _InProcess:
    runs = 0

    def ask(self, method, case, options, timeout):
        copied = {name: each.contents().copy() for name, each in case.buffers.items() if each.data is not None}
        return ReferenceBackend().run(case.with_inputs(copied), options, lambda launch: None)


def execute(case, tier="quick", *quirks, **options):
    """In the optimised tier, a small case runs as a heavy one would: as vectors, on several threads."""
    device = Reference(quirks, worker=_InProcess())
    if tier == "quick":
        return device.run(case, **options)
    with mock.patch.multiple(tiers, QUICK_WORK=-1, QUICK_WORK_PER_OPERATION=0):
        return device.run(case, **options)


def kernel(body, *, size=32, declare="", groups=1, extensions=(), optimise=False, push=b"", **buffers):
    """A case for a GLSL main(), in which `i` is the local index and `g` the global one. Buffers go by their names."""
    names = {"float32": "float", "int32": "int", "uint32": "uint"}
    lines = [f"#extension {each} : require" for each in extensions]
    lines.append(f"layout(local_size_x = {size}) in;")
    for binding, (name, buffer) in enumerate(buffers.items()):
        element = names.get(str(buffer.dtype), f"{buffer.dtype}_t")
        lines.append(f"layout(binding = {binding}) buffer Of_{name} {{ {element} {name}[]; }};")
    start = "int i = int(gl_LocalInvocationIndex), g = int(gl_GlobalInvocationID.x);"
    source = "\n".join([*lines, declare, f"void main() {{ {start}\n{body} }}"])
    return one_launch(glsl(source, optimise=optimise), groups, buffers, push=push)


def counting(count, dtype=np.int32):
    return np.arange(count).astype(dtype)


def kinds(outcome):
    return [each.kind for each in outcome.findings]


def opcode_at(case, position):
    instruction = case.launches[0].shader.instructions[position]
    return instruction.operands[1] if instruction.opcode == "OpExtInst" else instruction.opcode
