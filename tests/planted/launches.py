import numpy as np

from tests.planted.fault import N, after_a_copy, fault, floats, integers, kernel, mapping, rewritten
from tests.support import glsl

INVALID = "invalid-launch"
TRANSPOSE = """layout(local_size_x = 4, local_size_y = 4) in;
    layout(binding = 0) buffer X { float x[]; };
    layout(binding = 1) buffer Y { float y[]; };
    void main() { uvec3 p = gl_GlobalInvocationID; if (p.x < 16 && p.y < 8) y[p.x * 8 + p.y] = x[p.y * 16 + p.x]; }"""


@fault(INVALID)
def groups_rounded_down(faulty):
    return mapping(kernel("if (i < 70) y[i] = -x[i];"), floats(70), -floats(70), groups=2 if faulty else 3)


@fault(INVALID)
def no_groups(faulty):
    return mapping(kernel("y[i] = -x[i];"), floats(), -floats(), groups=0 if faulty else 2)


@fault(INVALID)
def axes_swapped(faulty):
    x = floats(128).reshape(8, 16)
    return mapping(glsl(TRANSPOSE), x, x.T.copy(), groups=(2, 4, 1) if faulty else (4, 2, 1))


@fault(INVALID)
def both_axes_short(faulty):
    x = floats(128).reshape(8, 16)
    return mapping(glsl(TRANSPOSE), x, x.T.copy(), groups=(3, 1, 1) if faulty else (4, 2, 1))


@fault(INVALID)
def too_few_groups_over_zeros(faulty):
    return mapping(kernel("y[i] = x[i] + 3;"), floats(256), floats(256) + 3, groups=3 if faulty else 8, start=0)


@fault(INVALID)
def too_few_groups_for_a_sum(faulty):
    shader = kernel("atomicAdd(y[0], x[i]);", x="int", y="int")
    return mapping(shader, integers(256), [integers(256).sum()], groups=5 if faulty else 8, start=0)


@fault(INVALID)
def too_few_groups_for_a_workspace(faulty):
    shader = kernel("float s = 0; for (int k = 0; k < 64; k++) s += x[k]; y[i] = s;", size=1)
    case = after_a_copy(mapping(shader, floats(), [floats().sum()], groups=1))
    return case.with_launch(0, groups=(1, 1, 1)) if faulty else case


@fault(INVALID, is_fixed=False, launch=1)
def no_push_constants(faulty):
    shader = kernel("if (i < n) y[i] = x[i];", "layout(push_constant) uniform P { int n; };")
    return after_a_copy(mapping(shader, floats(), floats(), push=b"" if faulty else np.int32(N).tobytes()))


@fault(INVALID)
def push_constants_in_wide_slots(faulty):
    shader = kernel("y[i] = a * x[i] + b;", "layout(push_constant) uniform P { int a; int b; };", "int", "int")
    push = np.array([3, 5], np.int64 if faulty else np.int32).tobytes()
    return mapping(shader, integers(), 3 * integers() + 5, push=push)


@fault(INVALID, is_fixed=False)
def binding_not_supplied(faulty):
    case = mapping(kernel("y[i] = x[i];"), floats(), floats())
    return case.with_launch(0, bindings=("x",)) if faulty else case


@fault(INVALID, is_fixed=False)
def entry_misnamed(faulty):
    case = mapping(kernel("y[i] = x[i];"), floats(), floats())
    return case.with_launch(0, entry="main_kernel") if faulty else case


@fault(INVALID, is_fixed=False)
def workgroup_too_large(faulty):
    size = 2048 if faulty else 128
    shader = rewritten(kernel("y[i] = x[i];", size=777), r"(?s)777(.*)777", rf"{size}\g<1>{size}")
    return mapping(shader, floats(2048), floats(2048), groups=2048 // size)


@fault(INVALID)
def too_many_groups_along_y(faulty):
    shader = kernel("uint r = gl_WorkGroupID.y; if (r < 64) y[r] = x[r];", size=1)
    return mapping(shader, floats(), floats(), groups=(1, 70001 if faulty else 64, 1))
