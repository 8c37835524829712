"""Every kind of fault, in variants that the product was not written around."""

import re

import numpy as np
import pytest

import spvdbg
from tests.planted import FAULTS
from tests.support import glsl, one_launch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_named_and_fixed(name, lavapipe, reference):
    fault = FAULTS[name]
    found = spvdbg.bisect(fault.build(True), lavapipe, reference=reference)

    assert (found.verdict, found.launch) == (fault.verdict, fault.launch), (found.summary, found.evidence)
    if fault.culprit:
        named = [str(found.shader.definition(id_)) for id_ in found.ids]
        assert any(re.search(fault.culprit, each) for each in named), named
    assert (found.mended is not None) == fault.is_fixed, (found.summary, found.evidence, found.repair.edits)
    if found.mended:
        again = spvdbg.bisect(found.mended, lavapipe, reference=reference, repeats=1)
        assert again.verdict == "pass", again.summary


@pytest.mark.parametrize("name", FAULTS)
def test_its_clean_twin_is_not_accused(name, lavapipe, reference):
    found = spvdbg.bisect(FAULTS[name].build(False), lavapipe, reference=reference, repeats=2)
    assert (found.verdict, found.ids, found.mended) == ("pass", (), None), found.summary


@pytest.mark.parametrize(("largest", "verdict"), [(1e30, "overflow"), (1e10, "pass")])
def test_a_square_that_does_not_fit_its_type(largest, verdict, lavapipe):
    shader = glsl("""
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer X { float x[]; };
        void main() { uint i = gl_LocalInvocationID.x; x[i] = sqrt(x[i] * x[i]); }""")
    x = np.float32([1, 2, largest, 4])
    diagnosis = spvdbg.bisect(one_launch(shader, 1, {"x": x}, {"x": x}), lavapipe)
    assert diagnosis.verdict == verdict
    assert [shader.instructions[each].opcode for each in diagnosis.positions] == ["OpFMul"] * (verdict == "overflow")
