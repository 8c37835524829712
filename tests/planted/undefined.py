import numpy as np

from tests.planted.fault import N, after_a_copy, fault, floats, integers, kernel, mapping, rewritten

UNDEFINED = "undefined-behaviour"
POINTER = "AccessChain"
SHARED = "shared float s[32];"
ROWS = floats().reshape(2, 32).astype(float)
SHUFFLES = "#extension GL_KHR_shader_subgroup_shuffle_relative : enable"


def tree(barrier="barrier();", after=""):
    return f"for (int d = 16; d > 0; d >>= 1) {{ if (t < d) {{ s[t] += s[t + d]; {after} }} {barrier} }}"


@fault(UNDEFINED, POINTER)
def tail_not_guarded(faulty):
    return mapping(kernel(f"if ({'true' if faulty else 'i < 50'}) y[i] = x[i % 50];"), floats(50), floats(50))


@fault(UNDEFINED, POINTER)
def reads_before_the_start(faulty):
    shader = kernel(f"y[i] = x[i] - (i >= {0 if faulty else 1} ? x[i - 1] : 0);")
    return mapping(shader, floats(), np.diff(floats(), prepend=0))


@fault(UNDEFINED, POINTER)
def local_array_too_short(faulty):
    body = "for (int k = 0; k < 4; k++) a[k] = x[i] * k; float s = 0; for (int k = 0; k < 4; k++) s += a[k]; y[i] = s;"
    return mapping(kernel(f"float a[{3 if faulty else 4}]; {body}"), floats(), 6 * floats())


@fault(UNDEFINED, POINTER, launch=1)
def barrier_missing_after_staging(faulty):
    shader = kernel(f"s[t] = x[i]; {'' if faulty else 'barrier();'} y[i] = s[31 - t];", SHARED)
    return after_a_copy(mapping(shader, floats(), ROWS[:, ::-1].ravel()))


@fault(UNDEFINED, POINTER)
def only_a_memory_barrier(faulty):
    shader = kernel(f"s[t] = x[i]; {'memoryBarrierShared' if faulty else 'barrier'}(); y[i] = s[31 - t];", SHARED)
    return mapping(shader, floats(), ROWS[:, ::-1].ravel())


@fault(UNDEFINED, POINTER)
def scratch_reused_too_soon(faulty):
    body = f"""s[t] = x[i]; barrier(); {tree()} float sum = s[0]; {"" if faulty else "barrier();"}
        s[t] = x[i] * x[i]; barrier(); {tree()} y[i] = sum + s[0];"""
    return mapping(kernel(body, SHARED, optimise=True), floats(), np.repeat((ROWS + ROWS**2).sum(1), 32))


@fault(UNDEFINED, POINTER)
def scan_in_place(faulty):
    step = "if (t >= d) s[t] += s[t - d];" if faulty else "float v = t >= d ? s[t - d] : 0; barrier(); s[t] += v;"
    shader = kernel(
        f"s[t] = x[i]; barrier(); for (int d = 1; d < 32; d *= 2) {{ {step} barrier(); }} y[i] = s[t];", SHARED
    )
    return mapping(shader, floats(), ROWS.cumsum(1).ravel())


@fault(UNDEFINED, POINTER)
def maximum_not_atomic(faulty):
    shader = kernel("y[0] = max(y[0], x[i]);" if faulty else "atomicMax(y[0], x[i]);", x="int", y="int")
    return mapping(shader, integers(), [integers().max()], start=-100)


@fault(UNDEFINED, POINTER, is_fixed=False)
def neighbour_in_another_workgroup(faulty):
    shader = kernel(
        "y[i] = x[i]; barrier(); y[i + 64] = y[(i + 32) % 64];"
        if faulty
        else "y[i] = x[i]; y[i + 64] = x[(i + 32) % 64];"
    )
    return mapping(shader, floats(), np.concatenate([floats(), np.roll(floats(), 32)]))


@fault(UNDEFINED, "OpLabel")
def barrier_inside_the_if(faulty):
    steps = tree("", "barrier();") if faulty else tree()
    return mapping(kernel(f"s[t] = x[i]; barrier(); {steps} if (t == 0) y[g] = s[0];", SHARED), floats(), ROWS.sum(1))


@fault(UNDEFINED, "OpLabel", is_fixed=False)
def barrier_in_an_uneven_loop(faulty):
    bound = "k < 40" if faulty else "k - t < 40"
    body = f"float sum = 0; for (int k = t; {bound}; k += 32) {{ if (k < 40) sum += x[k]; barrier(); }} y[t] = sum;"
    return mapping(kernel(body), floats(40), np.pad(floats(40), (0, 24)).reshape(2, 32).sum(0), groups=1)


@fault(UNDEFINED, "OpVariable")
def maximum_starts_unset(faulty):
    body = f"float m{'' if faulty else ' = -1e30'}; for (int k = 0; k < 2; k++) m = max(m, x[2 * t + k]); y[t] = m;"
    return mapping(kernel(body), floats(), floats().reshape(32, 2).max(1), groups=1)


@fault(UNDEFINED, "OpUndef|OpPhi|OpFAdd", is_fixed=True)
def sum_starts_unset_after_optimising(faulty):
    body = f"float m{'' if faulty else ' = 0'}; for (int k = 0; k <= t; k++) m += x[k]; y[t] = m;"
    return mapping(kernel(body, optimise=True), floats(32), floats(32).cumsum())


@fault(UNDEFINED, "OpVariable")
def output_accumulated_unset(faulty):
    return mapping(kernel("y[i] += x[i];"), floats(), floats(), start=None if faulty else 0)


@fault(UNDEFINED, "OpVariable")
def shared_counter_not_cleared(faulty):
    body = f"{'' if faulty else 'if (t == 0) c = 0;'} barrier(); atomicAdd(c, x[i]); barrier(); if (t == 0) y[g] = c;"
    return mapping(kernel(body, "shared int c;", "int", "int"), integers(), integers().reshape(2, 32).sum(1))


@fault(UNDEFINED, "OpSMod")
def modulo_of_a_negative(faulty):
    return mapping(kernel(f"y[i] = x[(i - 5{'' if faulty else ' + 64'}) % 64];"), floats(), np.roll(floats(), 5))


@fault(UNDEFINED, "OpSRem")
def remainder_as_a_negative_index(faulty):
    shader = rewritten(kernel(f"y[i] = x[(i - 5{'' if faulty else ' + 64'}) % 64];"), "OpSMod", "OpSRem")
    return mapping(shader, floats(), np.roll(floats(), 5))


@fault(UNDEFINED, "OpSDiv")
def division_by_zero(faulty):
    counts = integers(N, 0, 4)
    shader = kernel("y[i] = 12 / x[i];" if faulty else "y[i] = x[i] == 0 ? 0 : 12 / x[i];", x="int", y="int")
    return mapping(shader, counts, np.where(counts, 12 // np.maximum(counts, 1), 0))


@fault(UNDEFINED, "OpShift")
def rotation_by_nothing(faulty):
    amount = "(32 - t)" if faulty else "((32 - t) & 31)"
    shader = kernel(f"y[i] = (x[i] << t) | (x[i] >> {amount});", x="uint", y="uint")
    x, t = integers(N, 0, 1000), np.arange(N) % 32
    return mapping(shader, x, (x.astype(np.int64) << t | x.astype(np.int64) >> (32 - t)) & 0xFFFFFFFF)


@fault(UNDEFINED, "Sqrt")
def root_of_a_negative(faulty):
    return mapping(
        kernel(f"y[i] = sqrt({'x[i]' if faulty else 'max(x[i], 0)'});"), floats(), np.maximum(floats(), 0) ** 0.5
    )


@fault(UNDEFINED, "OpConvertFToU")
def negative_to_unsigned(faulty):
    shader = kernel(f"y[i] = uint({'x[i]' if faulty else 'max(x[i], 0)'} * 9);", y="uint")
    return mapping(shader, floats(), (np.maximum(floats(), 0) * np.float32(9)).astype(int))


@fault(UNDEFINED, "ShuffleDown")
def shuffle_past_the_subgroup(faulty):
    fold = "float v = x[i]; for (int d = 16; d > 0; d >>= 1) v += subgroupShuffleDown(v, d); if (t == 0) y[g] = v;"
    body = fold if faulty else f"s[t] = x[i]; barrier(); {tree()} if (t == 0) y[g] = s[0];"
    return mapping(kernel(body, f"{SHUFFLES}\n{SHARED}"), floats(), ROWS.sum(1))


@fault(UNDEFINED, POINTER, is_fixed=False)
def a_slot_for_each_subgroup_of_32(faulty):
    top = f"#extension GL_KHR_shader_subgroup_arithmetic : enable\nshared float s[{2 if faulty else 64}];"
    count = "2" if faulty else "gl_NumSubgroups"
    body = f"""float v = subgroupAdd(x[i]); if (subgroupElect()) s[gl_SubgroupID] = v; barrier();
        if (t == 0) {{ float sum = 0; for (int k = 0; k < {count}; k++) sum += s[k]; y[0] = sum; }}"""
    return mapping(kernel(body, top, size=64), floats(), [floats().sum()], groups=1)


@fault("hang", "OpLabel", is_fixed=False)
def step_of_zero(faulty):
    body = f"float s = 0; for (int k = 0; k < 8; k += {'t / 32' if faulty else '1'}) s += x[k]; y[i] = s;"
    return mapping(kernel(body), floats(32), np.full(32, floats(32)[:8].sum()))


@fault("hang", "OpLabel", is_fixed=False, launch=1)
def search_that_stops_narrowing(faulty):
    body = f"""int low = 0, high = 32;
        while (low < high) {{
            int mid = (low + high) / 2;
            if (x[mid] < t) low = mid{"" if faulty else " + 1"}; else high = mid;
        }}
        y[i] = low;"""
    x = np.sort(integers(32, 0, 32))
    return after_a_copy(mapping(kernel(body, x="int", y="int"), x, np.searchsorted(x, np.arange(32))))


@fault("hang", "OpLabel", is_fixed=False)
def unsigned_countdown(faulty):
    body = f"float s = 0; for ({'uint' if faulty else 'int'} k = 7; k >= 0; k--) s += x[k & 7]; y[i] = s;"
    return mapping(kernel(body), floats(32), np.full(32, floats(32)[:8].sum()))


@fault("hang", "OpLabel", is_fixed=False)
def step_past_the_end(faulty):
    body = f"float s = 0; for (int k = 0; k {'!=' if faulty else '<'} 7; k += 2) s += x[k & 7]; y[i] = s;"
    return mapping(kernel(body), floats(32), np.full(32, floats(32)[:8:2].sum()))
