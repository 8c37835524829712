"""Tracing a device against the reference executor. Faults are planted, by a quirk or by a simulated miscompiler."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from spvdbg.report.commands.trace import trace_page
from spvdbg.trace import paging
from spvdbg.trace.difference import first_difference
from spvdbg.trace.recorder import TracePlan, recording_shader
from spvdbg.trace.sites import all_sites
from tests.miscompiler import Miscompiler, swapping
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, spvdbg_json, unwritten
from tests.test_assertions import EVERYTHING

pytestmark = pytest.mark.slow


def kernel(body, x, kind="int", size=4, optimise=True, **tolerance):
    """A case in which `body` works out `y[i]` from `x[i]`."""
    shader = glsl(
        f"""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(local_size_x = {size}) in;
        layout(binding = 0) buffer X {{ {kind} x[]; }};
        layout(binding = 1) buffer Y {{ {kind} y[]; }};
        shared {kind} s[{size}];
        void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}""",
        optimise=optimise,
    )
    return one_launch(shader, len(x) // size, {"x": x, "y": unwritten(x.dtype.name, *x.shape)}, **tolerance)


def only(case, opcode):
    ((_, instruction),) = case.launches[-1].shader.find(opcode)
    return instruction


XOR_AS_OR = swapping("OpBitwiseXor", "OpBitwiseOr")


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize(("target", "optimise"), [("vulkan1.0", False), ("vulkan1.2", True), ("vulkan1.3", False)])
def test_recording_shader_is_valid(target, optimise, replay):
    module = glsl(EVERYTHING, target, optimise)
    buffers = frozenset(each.result for _, each in module.find("OpVariable"))
    assert (
        recording_shader(module, "main", 4, TracePlan(all_sites(module, "main"), buffers, replay)).module.complaint
        is None
    )


def test_first_wrong_instruction_is_given_with_operands_and_invocation(lavapipe, reference):
    case = kernel("y[i] = (x[i] ^ 4) * 3;", np.int32([0, 1, 2, 3, 8, 9, 7, 6]))
    trace = first_difference(case, Miscompiler(lavapipe, XOR_AS_OR), reference)
    (step,) = trace.steps
    assert (trace.result, step.id) == ("differs", only(case, "OpBitwiseXor").result)
    assert (trace.workgroup, step.invocation) == ((1, 0, 0), (2, 0, 0))
    assert (list(step.operands.values()), step.value, step.other) == (["7", "4"], "7", "3")


@pytest.mark.parametrize(
    ("kind", "x", "wrong", "right"),
    [
        ("int8_t", np.int8([-9]), "-6", "-12"),
        ("uint16_t", np.uint16([60000]), "60003", "59997"),
        ("int64_t", np.int64([-(1 << 40)]), str(3 - (1 << 40)), str(-3 - (1 << 40))),
        ("f16vec2", np.float16([[0.5, 8]]), "(3.5, 11.0)", "(-2.5, 5.0)"),
        ("dvec2", np.float64([[0.5, 1e10]]), "(3.5, 10000000003.0)", "(-2.5, 9999999997.0)"),
    ],
)
def test_values_of_every_width_come_back_whole(reference, kind, x, wrong, right):
    case = kernel(f"y[i] = x[i] - {kind}(3);", x, kind, size=1)
    made = only(case, "OpFSub" if x.dtype.kind == "f" else "OpISub")
    fault = swapping(made.opcode, made.opcode.replace("Sub", "Add"), lambda _, each: each.result == made.result)
    (step,) = first_difference(case, Miscompiler(reference, fault), reference).steps
    assert (step.id, step.value, step.other) == (made.result, wrong, right)


def test_fault_is_traced_to_the_invocation_that_makes_it_and_not_one_that_reads_it(reference):
    case = kernel("if (i == 3) s[0] = x[3] ^ 1; barrier(); y[i] = s[0];", np.int32([0, 0, 0, 1]), optimise=False)
    (step,) = first_difference(case, Miscompiler(reference, XOR_AS_OR), reference).steps
    assert (step.id, step.invocation) == (only(case, "OpBitwiseXor").result, (3, 0, 0))


def test_first_wrong_launch_is_found(reference):
    x = np.int32([1, 2, 3, 4])
    right, wrong = (kernel(body, x).launches[0] for body in ("y[i] = x[i] + 1;", "y[i] = x[i] ^ 1;"))
    case = replace(kernel("", x), launches=(right, replace(wrong, bindings=("y", "x")), right))
    trace = first_difference(case, Miscompiler(reference, XOR_AS_OR), reference)
    assert (trace.launch, trace.steps[0].invocation, trace.steps[0].value) == (1, (1, 0, 0), "3")


def test_rounding_that_cancellation_magnifies_is_not_blamed(reference):
    body = "precise float ninth = x[i] / 9, tiny = ninth - 5.555555; y[i] = tiny + (x[i] - 40);"
    case = kernel(body, np.float32([50] * 4), "float", optimise=False)
    last = [each for _, each in case.launches[0].shader.find("OpFSub")][-1]
    fault = swapping("OpFSub", "OpFAdd", lambda _, each: each.result == last.result)
    (step,) = first_difference(case, Miscompiler(reference.with_quirks(["round-to-zero"]), fault), reference).steps
    assert (step.id, step.value, step.other) == (last.result, "90.0", "10.0")


def test_difference_within_rounding_is_called_that(reference):
    case = kernel("y[i] = x[i] / 3;", np.float32([1, 2, 4, 5]), "float", optimise=False, rtol=0, atol=0)
    trace = first_difference(case, reference.with_quirks(["round-to-zero"]), reference)
    assert (trace.result, trace.steps[0].id) == ("rounding", only(case, "OpFDiv").result)


def test_discarded_undefined_value_is_not_blamed(reference):
    case = kernel("int q = 7 << x[i] + 40; y[i] = (x[i] == 0 ? 5 : q) ^ 1;", np.int32([0, 0, 0, 0]))

    def fault(module, each):
        return swapping("OpShiftLeftLogical", "OpISub")(module, each) or XOR_AS_OR(module, each)

    (step,) = first_difference(case, Miscompiler(reference, fault), reference).steps
    assert step.id == only(case, "OpBitwiseXor").result


def test_undefined_behaviour_is_named_beside_the_difference(reference):
    case = kernel("y[i] = x[i] % 3;", np.int32([4, -4, 5, 6]))
    case = case.with_launch(0, shader=replaced(case.launches[0].shader, "OpSMod", "OpSRem"))
    trace = first_difference(case, reference.with_quirks(["unsigned-srem"]), reference)
    assert trace.steps[0].id == only(case, "OpSRem").result
    assert any("undefined behaviour" in note for note in trace.notes)


def test_branch_that_goes_the_wrong_way_is_found(reference):
    case = kernel("y[i] = 0; if (x[i] > 2) y[i] = 1;", np.int32([1, 2, 3, 4]))
    branch = only(case, "OpBranchConditional")
    backwards = branch._replace(operands=(branch.operands[0], *branch.operands[:0:-1]))
    device = Miscompiler(reference, lambda _, each: backwards if each == branch else None)
    (step,) = first_difference(case, device, reference).steps
    assert (step.instruction, step.other) == (str(branch), "ends")


def test_lighter_instrumentation_is_tried_when_the_fault_vanishes(reference):
    case = kernel("y[i] = ((x[i] * 3) ^ 1) - 5;", np.int32([1, 1, 1, 1]))
    # As an optimiser does, it merges an instruction only with a value that nothing else uses.
    fault = swapping("OpBitwiseXor", "OpBitwiseOr", lambda module, each: len(module.uses[each.id_at(0)]) == 1)
    trace = first_difference(case, Miscompiler(reference, fault), reference)
    assert trace.steps[0].id == only(case, "OpBitwiseXor").result
    assert "The fault vanishes when all values are recorded." in trace.notes


def test_fault_that_any_instrumentation_hides_is_said_to_vanish(reference):
    case = kernel("y[i] = x[i] ^ 1;", np.int32([1, 1, 1, 1]))
    fault = swapping("OpBitwiseXor", "OpBitwiseOr", lambda module, each: len(module.uses[each.result]) == 1)
    trace = first_difference(case, Miscompiler(reference, fault), reference)
    assert (trace.result, trace.steps) == ("vanished", ())


@pytest.mark.parametrize("barrier", ["", "barrier();"])
def test_long_run_is_traced_in_pages(reference, monkeypatch, barrier):
    monkeypatch.setattr(paging, "FIRST_PAGE_EVENTS", 64)
    monkeypatch.setattr(paging, "PAGE_EVENTS", 256)
    body = f"int a = x[i], sum = 0; for (int k = 0; k < 100; k++) {{ sum += k * a; {barrier} }} y[i] = sum ^ a;"
    case = kernel(body, np.int32([0, 0, 3, 0]))
    (step,) = first_difference(case, Miscompiler(reference, XOR_AS_OR), reference).steps
    assert (step.id, list(step.operands.values())) == (only(case, "OpBitwiseXor").result, ["14850", "3"])


def test_overlapping_tiles_show_at_the_first_load_from_one(reference):
    case = load_case(SHADERS / "gemm-stray-block-small")
    trace = first_difference(case, reference.with_quirks(["alias-blocks"]), reference)
    text = str(trace_page(trace))
    assert "OpLoad" in trace.steps[0].instruction and "A_tile[0]" in text and "(simulated)" in text
    assert max(map(len, text.splitlines())) <= 80


def test_tvm_softmax_on_lavapipe(system_lavapipe):
    """Lavapipe 22.3 gets a signed 64-bit comparison wrong. Later ones don't."""
    case = load_case(SHADERS / "softmax-dynamic")
    is_right = compare(system_lavapipe.run(case).buffers, case.expected, case.rtol, case.atol).passed
    found = spvdbg_json("trace", SHADERS / "softmax-dynamic", "--device", "llvmpipe")
    assert found["result"] == ("pass" if is_right else "differs")
    assert all("OpSLessThan" in step["instruction"] for step in found["steps"])


def test_wrong_expectation_is_not_put_on_the_device(lavapipe, reference):
    case = kernel("y[i] = x[i];", np.int32([1, 2, 3, 4]))
    assert first_difference(case, lavapipe, reference).result == "pass"
    trace = first_difference(case.with_expected({"y": np.int32([0] * 4)}), lavapipe, reference)
    assert (trace.result, trace.steps) == ("unknown", ())


def test_questions_are_asked_one_at_a_time():
    done = spvdbg("trace", SHADERS / "softmax-dynamic", "--nan", "--element", "out[0,0]")
    assert done.returncode == 2 and "not allowed with" in done.stderr
