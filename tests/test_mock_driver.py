"""The mock driver does as it is told, so that tests which count on it can fail."""

import numpy as np
import pytest

import spvdbg
from tests.mock_driver.driver import mock_driver
from tests.mock_driver.liberties import LIBERTIES
from tests.mock_driver.mistakes import miscompiles
from tests.planted.fault import kernel
from tests.sound_programs import normal
from tests.support import one_launch, unwritten

X = np.abs(normal(32)) + np.float32(1)
WIDE = X.astype("float64")


def computed(expression, compiler, x=X):
    case = one_launch(kernel(f"float v = x[i]; y[i] = {expression};"), 1, {"x": x, "y": unwritten("float32", 32)})
    with mock_driver(compiler) as mock, spvdbg.open_device(mock.manifest) as device:
        assert device.info.name.startswith("Mock of llvmpipe")
        return device.run(case).buffers["y"]


def test_a_miscompile_reaches_the_result():
    def compiler(module):
        (miscompile,) = miscompiles(module, "main", "small_error")
        return miscompile(module)

    np.testing.assert_allclose(computed("v * v", compiler), X * X * 1.0005, rtol=1e-6)


def test_rounding_goes_to_the_neighbour_that_is_asked_for():
    nearest, exact = X * X, WIDE * WIDE
    other = np.nextafter(nearest, np.where(exact > nearest, np.inf, 0).astype("float32"))
    np.testing.assert_array_equal(computed("v * v", LIBERTIES["to_the_other_neighbour"]), other)
    np.testing.assert_array_equal(computed("v * v", LIBERTIES["toward_zero"]), np.minimum(nearest, other))


def test_a_fused_product_is_rounded_once():
    np.testing.assert_array_equal(computed("v * v + -1", LIBERTIES["fused"]), (WIDE * WIDE - 1).astype("float32"))


def test_a_bug_in_the_compiler_is_not_taken_for_a_driver_s_crash():
    with pytest.raises(ZeroDivisionError):
        computed("v", lambda module: 1 / 0)
