import numpy as np
import pytest

import spvdbg
from spvdbg.diagnose.inputs import data_inputs
from tests.planted.fault import floats, integers, kernel
from tests.support import SHADERS, one_launch, spvdbg_json, unwritten
from tests.unsteady import Unsteady

W = "layout(binding = 2) buffer W { float w[]; };"
RIGHT = "y[i] = x[i] * w[i] + x[i];"


def case_of(body):
    buffers = {"x": floats().reshape(8, 8), "y": unwritten("float32", 8, 8), "w": floats(64, 1, 2).reshape(8, 8)}
    return one_launch(kernel(body, W), 2, buffers)


@pytest.mark.parametrize(
    ("body", "conclusion"),
    [
        ("y[i] = w[i] * w[i] + w[i] + 0 * float(isnan(x[i]));", "w is read in place of x."),
        ("y[i] = x[i] * 1.25 + x[i] + 0 * float(isnan(w[i]));", "w has no effect, though it should."),
        (f"if (i < 40) {RIGHT}", "In y, rows 5 on are never written."),
        (f"if (i % 8 > 1) {RIGHT}", "In y, columns 0 to 1 are never written."),
        (f"{RIGHT} y[i] *= 2;", "In y, all elements are twice the right value."),
        (f"{RIGHT} y[i] += 3;", "In y, all elements are off by 3."),
        (RIGHT, "No probe is wrong."),
    ],
)
def test_conclusions(body, conclusion, lavapipe):
    probing = spvdbg.probe(case_of(body), lavapipe, lambda x, w: x * w + x)
    assert conclusion in probing.conclusions
    assert sum("in place of" in each or "no effect" in each for each in probing.conclusions) == ("w " in conclusion)


def test_every_pattern_is_tried_on_every_input_against_a_good_shader(lavapipe):
    probing = spvdbg.probe(case_of("y[i] = abs(x[i]) * w[i] + x[i];"), lavapipe, kernel(RIGHT, W))
    results = {each.inputs: each.result for each in probing.probes}
    patterns = ["0", "1", "0.5", "ramp", "one-hot", "-1", "large", "denormal", "inf", "NaN"]
    assert {f"{name}={each}" for name in "xw" for each in patterns} < results.keys()
    assert (results["x=1"], results["x=-1"]) == ("right", "wrong")


def test_a_difference_on_nan_alone_is_not_called_wrong(lavapipe):
    probing = spvdbg.probe(case_of("y[i] = isnan(x[i]) ? 0 : x[i] * w[i] + x[i];"), lavapipe, kernel(RIGHT, W))
    assert {each.inputs: each.result for each in probing.probes if each.result != "right"} == {"x=NaN": "undecided"}


def test_a_result_that_varies_is_noticed(lavapipe):
    device = Unsteady(lavapipe, "OpFAdd", "OpFSub", every=2)
    assert "The result differs from run to run." in spvdbg.probe(case_of(RIGHT), device, lavapipe).conclusions


@pytest.mark.parametrize(
    ("body", "is_data"),
    [
        ("y[i] = x[n[i]];", False),
        ("if (i < n[0]) y[i] = x[i];", False),
        ("float s = 0; for (int k = 0; k < n[0]; k++) s += x[k]; y[i] = s;", False),
        ("y[i] = x[i] * n[i];", True),
    ],
)
def test_index_and_shape_buffers_keep_their_values(body, is_data):
    buffers = {"x": floats(), "y": unwritten("float32", 64), "n": integers(64, 0, 64)}
    case = one_launch(kernel(body, "layout(binding = 2) buffer N { int n[]; };"), 2, buffers)
    assert data_inputs(case) == ["x", "n"][: 1 + is_data]


def test_the_command_takes_a_function(tmp_path):
    spvdbg.save_case(case_of(f"{RIGHT} y[i] /= 2;"), tmp_path / "case")
    (tmp_path / "right.py").write_text("def fma(x, w):\n    return x * w + x\n")
    probing = spvdbg_json("probe", tmp_path / "case", "--function", f"{tmp_path / 'right.py'}:fma")
    assert probing["trusted"] == "fma" and "In y, all elements are half the right value." in probing["conclusions"]


def test_the_stray_block(reference):
    case = spvdbg.load_case(SHADERS / "gemm-stray-block-small")
    probing = spvdbg.probe(case, reference.with_quirks(["alias-blocks"]), reference)
    got = {each.inputs: (each.result, np.float32(each.got)) for each in probing.probes}
    assert [got["A=0, B=1"], got["A=0, B=0.5"], got["A=1, B=0"]] == [("wrong", 128), ("wrong", 32), ("right", 0)]
    assert probing.conclusions == ("B is read in place of A.",)
