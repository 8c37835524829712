"""A model that comes from ONNX: its layers' names, and the precision that passes give up."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import spvdbg
from spvdbg.tvm.ir.importers import imported_as
from spvdbg.tvm.ir.layers import Layers
from spvdbg.tvm.testing import decorator
from tests.test_tvm_decorator import failure_of, in_an_empty_folder  # noqa: F401
from tests.tvm_support import onnx_model
from tests.tvm_support.lowering import history_of
from tests.tvm_support.onnx_model import (
    INPUT,
    LAYERS,
    in_float16,
    in_onnx,
    on_vulkan,
    quantising,
    with_any_rows,
    wrong_in_layer,
)

pytestmark = pytest.mark.slow

CANCELS_IN_LAYER_1 = {1: 30}


def matches_onnx(source, *passes, expected_of=None, rtol=1e-4, atol=1e-4, **options):
    np.testing.assert_allclose(on_vulkan(source, *passes, **options), in_onnx(expected_of or source), rtol, atol)


@pytest.mark.parametrize("binds_weights", [False, True])
def test_each_launch_lies_in_the_layer_that_onnx_names(binds_weights, monkeypatch):
    monkeypatch.setattr(decorator, "listeners", [(diagnoses := []).append])
    spvdbg.debug(check=True)(matches_onnx)(onnx_model.model(), binds_weights=binds_weights)
    (diagnosis,) = diagnoses
    assert diagnosis.verdict == "pass"
    layers = {each.place.layer: each.kernel for each in reversed(diagnosis.overview.timeline)}
    assert list(layers)[::-1] == [f"encoder.layer.{at}.{part}" for at in range(LAYERS) for part in ("norm", "dense")]
    assert "mean" in layers["encoder.layer.1.norm"]  # It reads no weight, and the last before it is layer 0's.


def test_with_no_scopes_a_binding_goes_by_the_next_named_weight():
    module = relax.frontend.detach_params(from_onnx(onnx_model.model(has_scopes=False), keep_params_in_input=True))[0]
    outline = Layers(history_of(in_float16()(module)), "main").outline(1)
    means = [outline.layer_of(each.variable) for each in outline.bindings if each.operator == "relax.mean"]
    assert means == [f"encoder.layer.{at}.norm" for at in range(LAYERS)]


@pytest.mark.parametrize(
    ("name", "scopes", "layer"),
    [
        ("/layer2/layer2.1/conv1/Conv", None, "layer2.1.conv1"),
        ("model/block1/conv/Conv2D", None, "model.block1.conv"),
        ("node_mean", "['', 'layer2', 'layer2.1', 'mean']", "layer2.1"),
    ],
)
def test_the_ways_in_which_exporters_name_a_node(name, scopes, layer):
    source = onnx_model.model()
    source.graph.node[0].name = name
    if scopes:
        source.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    outline = imported_as(from_onnx(source)["main"])
    assert outline.layer_of(outline.bindings[0].variable) == layer


def test_the_definition_is_the_graph_with_its_weights_bound():
    module, weights = relax.frontend.detach_params(from_onnx(onnx_model.model(), keep_params_in_input=True))
    bound = relax.transform.BindParams("main", dict(zip(module["main"].params[1:], weights["main"], strict=True)))
    history = history_of(bound(module))
    assert {len(each.functions["main"].params) for each in history.graph_versions("main")} == {1}


def test_a_fault_of_the_graph_lies_in_the_first_layer_whose_values_change():
    note, diagnosis = failure_of(matches_onnx, onnx_model.model(), wrong_in_layer(1))
    assert (diagnosis["verdict"], diagnosis["source"]["pass"]) == ("wrong-codegen", "Peephole")
    assert (diagnosis["launch"], diagnosis["place"]["launch"]) == (None, None)
    assert diagnosis["place"]["layer"] == "encoder.layer.1.dense"
    assert "R.abs(" in diagnosis["source"]["statement"]  # and not the harmless rewrite in layer 0
    assert "encoder.layer.1.dense, in " in note and "in call 0 (main)" in note


@pytest.mark.parametrize(("most_layers", "parts"), [(6, (".norm", ".dense")), (5, ("",))], ids=["layers", "blocks"])
def test_rounding_on_purpose_is_permitted_with_where_it_grows_and_a_tolerance(most_layers, parts, monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.testing.by_layer._MOST_LAYERS", most_layers)
    source = onnx_model.model(offsets=CANCELS_IN_LAYER_1)
    note, diagnosis = failure_of(matches_onnx, source, in_float16())
    assert diagnosis["verdict"] == "permitted-difference" and "ToMixedPrecision" in diagnosis["summary"]
    rows = {each["name"]: each for each in diagnosis["intermediates"]}
    assert list(rows) == [f"encoder.layer.{at}{part}" for at in range(LAYERS) for part in parts]
    assert rows[f"encoder.layer.1{parts[-1]}"]["error"] > 3 * rows[f"encoder.layer.0{parts[-1]}"]["error"] > 0
    assert f"the error grows most in encoder.layer.1{parts[-1]}:" in note
    tolerance = diagnosis["safe_tolerance"]
    matches_onnx(source, in_float16(), **tolerance)
    with pytest.raises(AssertionError):
        matches_onnx(source, in_float16(), atol=tolerance["atol"] / 10)


def test_so_is_the_rounding_of_an_input_that_the_pass_narrows():
    _, diagnosis = failure_of(lambda: matches_onnx(onnx_model.model(), in_float16("x"), x=INPUT.astype(np.float16)))
    assert (diagnosis["verdict"], diagnosis["coverage"]["unchecked"]) == ("permitted-difference", 0)


def test_so_is_fast_math():
    source, fast = onnx_model.model(activation="Tanh"), relax.transform.FastMathTransform()
    _, diagnosis = failure_of(lambda: matches_onnx(source, fast, rtol=1e-7, atol=1e-7))
    assert diagnosis["verdict"] == "permitted-difference" and "FastMathTransform" in diagnosis["summary"]
    errors = [each["error"] for each in diagnosis["intermediates"]]
    assert errors[0] == 0 < errors[1] < 1e-6  # The first tanh ends the second of them.
    matches_onnx(source, fast, **diagnosis["safe_tolerance"])


@pytest.mark.parametrize("part", ["weights", "activations"])
def test_so_is_quantisation(part):
    note, diagnosis = failure_of(matches_onnx, onnx_model.model(), quantising(part, coarse_layer=1))
    assert diagnosis["verdict"] == "permitted-difference" and f"Quantize{part.title()}" in diagnosis["summary"]
    assert "the error grows most in encoder.layer.1.dense:" in note
    matches_onnx(onnx_model.model(), quantising(part), **diagnosis["safe_tolerance"])


def test_quantisation_does_not_excuse_a_later_pass():
    _, diagnosis = failure_of(matches_onnx, onnx_model.model(), quantising("activations"), wrong_in_layer(2))
    assert (diagnosis["verdict"], diagnosis["source"]["pass"]) == ("wrong-codegen", "Peephole")
    assert diagnosis["place"]["layer"] == "encoder.layer.2.dense"


def test_a_model_of_dynamic_shape_is_checked_whole(monkeypatch):
    monkeypatch.setattr(decorator, "listeners", [(diagnoses := []).append])
    # Lavapipe 22.3 gets the comparisons of its 64-bit sizes wrong.
    spvdbg.debug(check=True, device="reference")(matches_onnx)(with_any_rows(onnx_model.model()))
    assert [(each.verdict, each.coverage.unchecked) for each in diagnoses] == [("pass", 0)]


def test_a_fault_in_it_is_placed():
    _, diagnosis = failure_of(matches_onnx, with_any_rows(onnx_model.model()), wrong_in_layer(1), device="reference")
    assert (diagnosis["source"]["pass"], diagnosis["place"]["layer"]) == ("Peephole", "encoder.layer.1.dense")


def test_rounding_does_not_excuse_another_model():
    def compared_with_another():
        other = onnx_model.model()
        other.graph.node[-1].op_type = "Abs"
        matches_onnx(onnx_model.model(), in_float16(), expected_of=other)

    note, diagnosis = failure_of(compared_with_another)
    assert diagnosis["verdict"] == "definition-mismatch" and diagnosis["safe_tolerance"] is None
    assert "In full precision" in note
