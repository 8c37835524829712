import numpy as np

from tests.planted.fault import after_a_copy, fault, floats, integers, kernel, mapping

WRONG, PERMITTED = "wrong-codegen", "permitted-difference"
X = floats().astype(float)


@fault(WRONG, is_fixed=False)
def epsilon_too_large(faulty):
    shader = kernel(f"y[i] = x[i] * inversesqrt(x[i] * x[i] + {'1e-3' if faulty else '1e-5'});")
    return mapping(shader, floats(), X / np.sqrt(X**2 + 1e-5))


@fault(WRONG, is_fixed=False)
def frequency_slightly_off(faulty):
    return mapping(
        kernel(f"y[i] = sin(x[i] * {3.12 if faulty else 3.14159});"), floats(), np.sin(X * 3.14159), atol=1e-3
    )


@fault(WRONG, is_fixed=False, launch=1)
def last_term_dropped(faulty):
    shader = kernel(f"float s = 0; for (int k = 0; k < {63 if faulty else 64}; k++) s += x[k] * x[i]; y[i] = s;")
    return after_a_copy(mapping(shader, floats(), X * X.sum()), vouch=True)


@fault(WRONG, is_fixed=False)
def stores_skip_every_other(faulty):
    return mapping(kernel(f"if ({'i % 2 == 0' if faulty else 'true'}) y[i] = x[i];"), floats(), X)


@fault(WRONG, is_fixed=False)
def stores_with_too_short_a_stride(faulty):
    shader = kernel(f"if (t < 4) y[t * {2 if faulty else 3} + g] = x[i];")
    return mapping(shader, floats(96), floats(96).reshape(3, 32)[:, :4].T, groups=2 if faulty else 3)


@fault(WRONG, is_fixed=False)
def logical_shift_of_a_signed(faulty):
    shader = kernel(f"y[i] = {'int(uint(x[i]) >> 1)' if faulty else 'x[i] >> 1'};", x="int", y="int")
    return mapping(shader, integers(), integers() >> 1)


@fault(WRONG, is_fixed=False)
def rounds_down_in_place_of_to_nearest(faulty):
    shader = kernel(f"y[i] = int(floor(x[i] * 7{'' if faulty else ' + 0.5'}));", y="int")
    return mapping(shader, floats(), np.floor(X * 7 + 0.5).astype(int))


@fault(PERMITTED, "OpFAdd")
def long_sum_to_the_last_bit(faulty):
    x = floats(4096, 0, 1)
    shader = kernel("float s = 0; for (int k = 0; k < 4096; k++) s += x[k] * (t + 1); y[t] = s;")
    right = x.astype(float).sum() * np.arange(1, 33)
    return mapping(shader, x, right, groups=1, rtol=1e-7 if faulty else 1e-3, atol=0)


@fault(PERMITTED, "OpF")
def cancellation_with_no_atol(faulty):
    x = floats(64, 999, 1001)
    right = x.astype(float) ** 2 - 1e6
    return mapping(kernel("y[i] = x[i] * x[i] - 1e6;"), x, right, rtol=1e-6, atol=0 if faulty else 1)


@fault(PERMITTED, "OpF", launch=1)
def halves_held_to_single_precision(faulty):
    top = "#extension GL_EXT_shader_explicit_arithmetic_types : enable"
    shader = kernel("float16_t h = float16_t(x[i]); y[i] = float(h * h + h);", top)
    return after_a_copy(mapping(shader, floats(), X * X + X, rtol=1e-5, atol=1e-6 if faulty else 2e-2))


@fault(PERMITTED, "Log|Pow")
def logarithm_to_the_last_bit(faulty):
    x = floats(64, 0.9, 1.1)
    right = np.log(x.astype(float)) + x.astype(float) ** 2.5 - 1
    return mapping(kernel("y[i] = log(x[i]) + pow(x[i], 2.5) - 1;"), x, right, rtol=1e-8, atol=0 if faulty else 1e-4)
