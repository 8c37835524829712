"""Where an element comes from, where the first NaN is, and where two shaders part."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.reader import load_case
from spvdbg.errors import SpvdbgError
from spvdbg.trace import paging
from spvdbg.trace.against_good import first_mismatch, trace_mismatch
from spvdbg.trace.element import Element
from spvdbg.trace.nan import first_nan
from spvdbg.trace.origin import origin_of
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, unwritten
from tests.test_trace import kernel, only

pytestmark = pytest.mark.slow


def sources(case, device, element):
    trace = origin_of(case, device, Element.parse(element, case))
    return [(each.count, each.first, each.last) for each in trace.sources]


@pytest.mark.parametrize("first_page", [1 << 18, 64])
def test_gemm_element_comes_from_its_two_rows(reference, monkeypatch, first_page):
    monkeypatch.setattr(paging, "FIRST_PAGE_EVENTS", first_page)
    case = load_case(SHADERS / "gemm-stray-block-small")
    assert sources(case, reference, "C[70, 3]") == [(128, "A[70, 0]", "A[70, 127]"), (128, "B[3, 0]", "B[3, 127]")]


@pytest.mark.parametrize("optimise", [False, True])
def test_origin_goes_through_calls_loops_and_shared_memory(lavapipe, optimise):
    shader = glsl(
        """
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer X { int x[]; };
        layout(binding = 1) buffer Y { int y[]; };
        shared int s[4];
        int sum(uint from, int count) { int t = 0; for (int k = 0; k < count; k++) t += x[from + k]; return t; }
        void main() {
            uint i = gl_LocalInvocationID.x;
            s[i] = x[0];
            barrier();
            s[3 - i] = sum(gl_GlobalInvocationID.x, x[15]);
            barrier();
            y[gl_GlobalInvocationID.x] = s[i];
        }""",
        optimise=optimise,
    )
    case = one_launch(shader, 2, {"x": np.int32([*range(15), 3]), "y": unwritten("int32", 8)})
    assert sources(case, lavapipe, "y[4]") == [(3, "x[7]", "x[9]")]


def test_origin_says_when_the_trace_is_too_short(reference, monkeypatch):
    monkeypatch.setattr(paging, "FIRST_PAGE_EVENTS", 16)
    monkeypatch.setattr(paging, "PAGE_EVENTS", 32)
    case = kernel("int t = 0; for (int k = 0; k < 40; k++) t += x[k]; y[i] = t;", np.arange(40, dtype=np.int32))
    trace = origin_of(case, reference, Element("y", 0))
    assert trace.sources[0].last == "x[39]" and trace.sources[0].count < 40
    assert "earlier steps and their inputs are missing" in trace.notes[0]


def test_origin_is_in_the_last_launch_that_writes_the_element(reference):
    case = kernel("y[i] = x[i] + 1;", np.int32([1, 2, 3, 4]))
    copy, first_only = case.launches[0], kernel("if (i == 0) y[i] = x[i];", np.int32([0] * 4)).launches[0]
    case = replace(case, launches=(copy, replace(copy, bindings=("y", "x")), replace(first_only, bindings=("y", "x"))))
    trace = origin_of(case, reference, Element("x", 2))
    assert (trace.launch, trace.steps[0].value, trace.sources[0].written_by) == (1, "5", 0)


def test_element_that_nothing_writes(reference):
    case = kernel("if (i > 0) y[i] = 1;", np.int32([0] * 4))
    assert "y[0] is never written" in origin_of(case, reference, Element("y", 0)).summary


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("out", "names no element"),
        ("out[-1]", "names no element"),
        ("oot[0]", "Did you mean 'out'"),
        ("out[6,0]", "shape"),
    ],
)
def test_bad_element_is_refused(text, complaint):
    with pytest.raises(SpvdbgError, match=complaint):
        Element.parse(text, load_case(SHADERS / "softmax-dynamic"))


def test_element_on_the_command_line():
    done = spvdbg("trace", SHADERS / "softmax-dynamic", "--element", "out[2,3]", "--device", "reference")
    assert done.returncode == 0
    assert "From 32 elements, x[2, 0] to x[2, 31]." in done.stdout


def test_first_nan_is_where_it_is_made_and_not_where_it_is_stored(reference):
    body = "s[gl_LocalInvocationID.x] = x[i] / x[i]; barrier(); y[i] = s[(i + 1) % 4] + 1;"
    case = kernel(body, np.float32([1, 2, 3, 4, 5, 6, 0, 8]), "float", optimise=False)
    trace = first_nan(case, reference)
    (step,) = trace.steps
    assert (step.id, trace.workgroup, step.invocation) == (only(case, "OpFDiv").result, (1, 0, 0), (2, 0, 0))
    assert list(step.operands.values()) == ["0.0", "0.0"]


def test_nan_from_an_input_or_from_nowhere(lavapipe):
    x = np.float32([1, 2, np.nan, 4])
    assert first_nan(kernel("y[i] = x[i] * 2;", x, "float"), lavapipe).summary == "The first NaN is read from x[2]."
    assert first_nan(kernel("if (i < 2) y[i] = x[i];", x, "float"), lavapipe).result == "pass"


def test_shaders_part_at_the_wrong_constant_whatever_their_ids(reference):
    x = np.float32([1, 2, 3, 4])
    case = kernel("float a = x[i] + 1; y[i] = exp(a * 0.5) - a;", x, "float", optimise=False)
    good = kernel("float unused = 7; float a = x[i] + 1; y[i] = exp(a * 0.25) - a;", x, "float", optimise=False)
    shader = case.launches[0].shader
    found = [shader.instructions[each] for each in first_mismatch(case, 0, good.launches[0].shader, reference)]
    assert found[0] == only(case, "OpFMul")
    assert shader.constant(found[1].result) == 0.5


def test_other_steps_to_the_same_value_are_no_parting(reference):
    x = np.int32([1, 2, 3, 4])
    case = kernel("y[i] = ((x[i] + 2) + 5) * 3;", x, optimise=False)
    good = kernel("y[i] = ((x[i] + 5) + 2) * 4;", x, optimise=False).launches[0].shader
    (step,) = trace_mismatch(case, good, reference).steps
    assert (step.id, step.value, step.other) == (only(case, "OpIMul").result, "24", "32")


def test_wrong_index_in_a_tvm_kernel(reference):
    case = load_case(SHADERS / "softmax-dynamic")
    good = case.launches[0].shader
    bad = replaced(good, "%249 = OpIAdd %16 %248 %51", "%249 = OpIAdd %16 %248 %148")
    assert first_mismatch(case.with_shader(good, bad), 0, good, reference)[0] == bad.positions[249]
    assert first_mismatch(case, 0, good, reference) == ()


def test_good_shader_of_another_workgroup_size_is_refused(reference):
    case, other = (kernel(f"y[i] = {size};", np.int32([0] * 4), size=size) for size in (2, 4))
    with pytest.raises(SpvdbgError, match="differ in workgroup size"):
        trace_mismatch(case, other.launches[0].shader, reference)
