"""Lavapipe 22.3 gets signed 64-bit comparisons wrong. On a lavapipe that doesn't, tests that need it simulate it."""

from contextlib import nullcontext
from functools import cache
from unittest.mock import patch

import spvdbg
from spvdbg.devices.driver import Driver
from tests.miscompiler import miscompiled
from tests.support import SHADERS


@cache
def lavapipe_has_the_bug():
    case = spvdbg.load_case(SHADERS / "softmax-dynamic")
    with spvdbg.open_device("llvmpipe") as device:
        return not spvdbg.compare(device.run(case).buffers, case.expected, case.rtol, case.atol).passed


def _always_false(module, instruction):
    if instruction.opcode == "OpSLessThan" and module.type_of(instruction.ids[0]).width == 64:
        extended, limit = instruction.ids
        if module.definition(extended).opcode in ("OpSConvert", "OpLoad") and module.constant(limit) is not None:
            return instruction.with_operand(1, extended)
    return None


def with_the_bug():
    """For drivers that this process opens."""
    if lavapipe_has_the_bug():
        return nullcontext()
    handed = Driver._handed
    return patch.object(
        Driver, "_handed", lambda self, case, options: handed(self, miscompiled(case, _always_false), options)
    )
