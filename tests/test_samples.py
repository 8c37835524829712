import ml_dtypes
import numpy as np
import pytest

import spvdbg
from shaders.sources import references
from shaders.sources.samples import SAMPLES
from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from tests.support import SHADERS

pytestmark = pytest.mark.slow

LARGE = {"gemm-stray-block", "rmsnorm-4096", "softmax-4096", "matmul-2048x2048x2048", "matmul-4096x1024x4096"}
WRONG_ON_SOME_LAVAPIPE = {"softmax-dynamic", "gemm-stray-block-small", "matmul-half-launched"}
SMALL = [name for name in SAMPLES if SAMPLES[name].stores_expected]
ONES = np.ones((2, 4), np.float32)
HALVES = ONES.astype(np.float16)


def load(name):
    """The case, with expected values fresh from NumPy."""
    case = load_case(SHADERS / name)
    return case.with_expected(SAMPLES[name].expected({key: each.data for key, each in case.buffers.items()}))


def comparison_on(device, case):
    return compare(device.run(case).buffers, case.expected, case.rtol, case.atol)


def test_every_folder_is_a_sample():
    assert {file.parent.name for file in SHADERS.glob("*/case.json")} == set(SAMPLES)


@pytest.mark.parametrize("name", SMALL)
def test_stored_results_are_numpys(name):
    stored = load_case(SHADERS / name)
    assert compare(stored.expected, load(name).expected, stored.rtol / 10, 0).passed


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - LARGE - WRONG_ON_SOME_LAVAPIPE))
def test_right_on_lavapipe(name, lavapipe):
    assert comparison_on(lavapipe, load(name)).passed


@pytest.mark.parametrize("name", [name for name in SMALL if name.startswith(("rmsnorm", "matmul-512", "softmax"))])
def test_right_and_defined_on_the_reference_executor(name, reference):
    assert spvdbg.bisect(load(name), reference).verdict == "pass"


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("forgiven-race", "undefined-behaviour"),
        ("gemm-stray-block-small", "invalid-module"),
    ],
)
def test_the_faulty_ones_have_their_faults(name, verdict, lavapipe):
    assert spvdbg.bisect(load(name), lavapipe).verdict == verdict


def test_a_half_launched_matmul_is_told_its_share_and_the_count_it_needs(lavapipe):
    diagnosis = spvdbg.bisect(load("matmul-half-launched"), lavapipe)
    assert diagnosis.verdict == "invalid-launch"
    assert 2 * diagnosis.grounds.comparison.wrong == diagnosis.grounds.comparison.elements
    assert diagnosis.mended.launches[0].groups == (4, 16, 1)


def test_both_sides_of_the_leaky_relu_are_exercised():
    for name in ("matmul-512x128x512", "matmul-1024x512x1024"):
        assert 0.3 < np.mean(load(name).expected["out"] < 0) < 0.7


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_rmsnorm_reference_on_known_values(dtype):
    x, weight = np.array([[1, -1, 1, -1]], dtype), np.array([1, 2, 4, 8], np.float32)
    np.testing.assert_array_equal(references.rmsnorm(x, weight, 3), np.array([[0.5, -1, 2, -4]], dtype), strict=True)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "complaint"),
    [
        (references.rmsnorm, (ONES[0], ONES[0], 1e-5), ValueError, "2-D or 3-D"),
        (references.rmsnorm, (ONES[:0], ONES[0], 1e-5), ValueError, "not empty"),
        (references.rmsnorm, (ONES.astype(int), ONES[0], 1e-5), TypeError, "not int64"),
        (references.rmsnorm, (ONES, ONES[0, :3], 1e-5), ValueError, "the last axis of x"),
        (references.rmsnorm, (ONES, HALVES[0], 1e-5), TypeError, "weight must be float32"),
        (references.rmsnorm, (ONES, ONES[0], 0), ValueError, "epsilon must be positive"),
        (references.matmul_leaky_relu, (HALVES, HALVES, ONES[0]), ValueError, "M x K and K x N"),
        (references.matmul_leaky_relu, (HALVES, HALVES.T, ONES[0]), ValueError, "a row of b"),
        (references.matmul_leaky_relu, (ONES.T, HALVES, ONES[0]), TypeError, "must be float16"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(function, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        function(*arguments)
