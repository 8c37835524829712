"""Each check: a shader with the fault, and its twin without."""

import numpy as np
import pytest

from spvdbg.case.model import Case
from spvdbg.devices.reference import tiers
from tests.executor_support import both_tiers, counting, execute, kernel, kinds, opcode_at
from tests.support import replaced, unwritten

pytestmark = pytest.mark.slow

SUBGROUPS = [f"GL_KHR_shader_subgroup_{each}" for each in ("basic", "shuffle")]
SHARED = "shared int s[32];"
BULK_READ = "y[g] = 0; for (int j = 0; j < 16; j++) y[g] += s[j];"
DOUBLE_BUFFER = """
    s[i] = 0; y[g] = 0;
    for (int k = 0; k < 4; k++) {
        barrier();
        if (i < 16) s[k % 2 * 16 + i] = k + 1;
        for (int j = 0; j < 16; j++) y[g] += s[(16 - k % 2 * 16 + j + @) % 32];
    }"""

# The kinds of finding, a main() in which @ marks a gap, and what fills it in the faulty shader and in the right one.
TWINS = {
    "buffer read": (["out-of-bounds"], "y[g] = x[g @];", "+ 1", "^ 1"),
    "buffer write": (["out-of-bounds"], "y[g] = 1; if (g == 0) y[g - @] = 1;", "1", "0"),
    "discarded read": (["out-of-bounds"], "y[g] = mix(x[@], 0, g == 63);", "g + 1", "min(g + 1, 63)"),
    "shared array": (["out-of-bounds"], "s[i] = i; barrier(); y[g] = s[@];", "i + 1", "31 - i"),
    "local array": (["out-of-bounds"], "int a[3] = int[3](1, 2, 3); y[g] = a[i % @];", "4", "3"),
    "inner array": (["out-of-bounds"], "int a[2][2] = {{1, 2}, {3, 4}}; y[g] = a[0][i % @];", "3", "2"),
    "read after write": (["race"], "s[i] = 0; barrier(); s[i] = i; @ y[g] = s[31 - i];", "", "barrier();"),
    "write after read": (["race"], "s[i] = i; barrier(); y[g] = s[31 - i]; @ s[i] = -1;", "", "barrier();"),
    "several readers": (["race"], "s[i] = 1; barrier(); y[g] = s[0]; @ if (i == 31) s[0] = 2;", "", "barrier();"),
    "two readers in step": (
        ["race"],
        "s[i] = 1; barrier(); y[g] = s[i / 2]; @ if (i == 5) s[2] = 2;",
        "",
        "barrier();",
    ),
    "double buffer": (["race"], DOUBLE_BUFFER, "1", "0"),
    "bulk read, then write": (["race"], f"s[i] = 1; barrier(); {BULK_READ} if (i == 31) s[@] = 2;", "15", "16"),
    "two writes": (["race"], "s[@] = i; y[g] = 0;", "i / 2", "i"),
    "round a loop": (
        ["race"],
        "for (int k = 0; k < 3; k++) { s[i] = k; barrier(); y[g] = s[i ^ 1]; @ }",
        "",
        "barrier();",
    ),
    "workgroups": (["race"], "y[g] = 0; x[@] = g;", "i", "g"),
    "workgroups, read": (["race"], "y[g] = x[g @]; memoryBarrierBuffer(); barrier(); x[g] = -1;", "^ 32", "^ 1"),
    "buffer and barrier": (["race"], "x[g] = -g; @ barrier(); y[g] = x[g ^ 1];", "", "memoryBarrierBuffer();"),
    "atomic and plain": (["race"], "atomicAdd(x[0], 1); y[g] = 0; if (g == 63) y[g] = @;", "x[0]", "atomicOr(x[0], 0)"),
    "subgroup barrier": (["race"], "s[i] = 0; barrier(); s[i] = i; subgroupBarrier(); y[g] = s[i ^ @];", "8", "7"),
    "same value": (["same-value-race"], "if (@) s[0] = 7; barrier(); y[g] = s[0];", "true", "i == 0"),
    "shared unwritten": (["unwritten-read"], "if (i < @) s[i] = -1; barrier(); y[g] = s[31 - i];", "31", "32"),
    "local unwritten": (["unwritten-read"], "float t; if (x[g] != @) t = 1.0; y[g] = floatBitsToInt(t);", "40", "64"),
    "buffer unwritten": (["unwritten-read"], "@ y[g] += 1;", "", "y[g] = 0;"),
    "unused read": (["unwritten-read"], "int t = s[i]; y[g] = mix(1, t, x[g] > @);", "62", "63"),
    "settled and": (["unwritten-read"], "bool t = s[i] > 0, u = x[g] > @; y[g] = int(u && t);", "62", "63"),
    "through shared": (["undefined-result"], "s[i] = 9 << 32 - i; barrier(); y[g] = s[@];", "0", "1"),
    "to an address": (["undefined-result"], "y[g] = 0; s[i] = x[(9 / (x[g] + @)) & 1];", "0", "1"),
    "to a branch": (["undefined-result"], "y[g] = 0; if (1 << x[g] / @ == 4) y[g] = 1;", "1", "2"),
    "missing lane": (["undefined-result"], "y[g] = subgroupShuffleXor(i, @u);", "8", "4"),
    "inactive lane": (["undefined-result"], "y[g] = 0; if (i % 8 < 4) y[g] = subgroupShuffleXor(i, @u);", "4", "2"),
    "barrier in a branch": (["divergent-barrier"], "if (g < @) barrier(); y[g] = 0;", "40", "32"),
    "barrier after return": (["divergent-barrier"], "y[g] = 0; if (g >= @) return; barrier();", "63", "32"),
    "barrier in turns": (
        ["divergent-barrier"],
        "for (int k = 0; k < 2; k++) if (k == @) barrier(); y[g] = 0;",
        "i % 2",
        "1",
    ),
    "output": (["never-written"], "if (g != @) y[g] = 0;", "17", "64"),
}


def twin(body, gap):
    buffers = {"x": counting(64), "y": unwritten("int32", 64)}
    return kernel(body.replace("@", gap), declare=SHARED, groups=2, extensions=SUBGROUPS, **buffers)


@both_tiers
@pytest.mark.parametrize("name", TWINS)
def test_a_fault_is_found_and_its_twin_is_clean(name, tier):
    expected, body, faulty, right = TWINS[name]
    found, clean = execute(twin(body, faulty), tier), execute(twin(body, right), tier)
    assert (found.status, sorted(set(kinds(found)))) == ("ok", expected)
    assert (clean.status, clean.findings) == ("ok", ())


@both_tiers
def test_an_overrun_is_described_and_counted(tier):
    case = kernel("y[g] = x[g + 3];", groups=2, x=counting(64), y=unwritten("int32", 64))
    (finding,) = execute(case, tier).findings
    assert (finding.buffer, finding.index, finding.count) == ("x", 64, 3)
    assert (finding.workgroup, finding.invocation) == ((1, 0, 0), (29, 0, 0))
    assert opcode_at(case, finding.position) == "OpLoad"
    assert "index 64 of buffer x" in finding.message


@both_tiers
def test_without_checks_nothing_outside_is_touched(tier):
    body = "int a[2] = {1, 2}; a[x[g]] = 5; s[x[g]] = 5; y[x[g]] = 5; y[g] = a[0] + a[1] + a[x[g]] + s[x[g]] + x[x[g]];"
    far = np.tile(np.int32([-1, 64, 2**31 - 1, -(2**31)]), 8)
    outcome = execute(kernel(body, declare=SHARED, x=far, y=unwritten("int32", 32)), tier, checks=False)
    assert outcome.findings == ()
    np.testing.assert_array_equal(outcome.buffers["y"], 3)


@both_tiers
def test_a_race_names_both_accesses(tier):
    case = kernel("if (g == 3) x[9] = -5; if (g == 40) y[0] = x[9];", groups=2, x=counting(64), y=counting(1))
    (finding,) = execute(case, tier).findings
    assert [opcode_at(case, each) for each in (finding.position, finding.other)] == ["OpLoad", "OpStore"]
    assert (finding.workgroup, finding.invocation, finding.index) == ((1, 0, 0), (8, 0, 0), 9)
    assert (finding.other_workgroup, finding.other_invocation) == ((0, 0, 0), (3, 0, 0))


@both_tiers
def test_an_unwritten_read_is_the_one_that_reached_the_buffer(tier):
    case = kernel("int t = s[31 - i]; y[g] = mix(0, t, i == 5);", declare=SHARED, y=counting(32))
    (finding,) = execute(case, tier).findings
    assert (finding.index, finding.invocation, finding.count) == (26, (5, 0, 0), 1)
    assert case.launches[0].shader.names[finding.variable] == "s"
    assert [opcode_at(case, each) for each in (finding.position, finding.other)] == ["OpLoad", "OpStore"]


def test_an_undefined_result_gives_its_operands():
    case = kernel("y[g] = pow(x[g] - 1.5, 3.0) + 1.0;", x=counting(32, "float32"), y=unwritten("float32", 32))
    (finding,) = execute(case).findings
    assert (opcode_at(case, finding.position), finding.values, finding.count) == ("Pow", ("-1.5", "3.0"), 2)


def test_an_undef_is_a_fault_only_where_it_is_used():
    def case(limit):
        return kernel(f"int t; if (x[g] < {limit}) t = x[0]; y[g] = t;", optimise=True, x=counting(32), y=counting(32))

    assert kinds(execute(case(31))) == ["undefined-result"]
    assert kinds(execute(case(32))) == []


def test_writers_that_agree_may_read_their_value_back():
    outcome = execute(kernel("s[0] = 7; y[g] = s[0];", declare=SHARED, y=counting(32)))
    assert outcome.findings
    assert outcome.faults == []


@pytest.mark.parametrize(("memory_scope", "semantics", "races"), [(2, 272, False), (2, 0, True), (3, 264, True)])
def test_a_barrier_orders_only_what_it_names(memory_scope, semantics, races):
    constants = f"y[g] = {memory_scope}u + y[g] * {semantics + 1000}u;"
    body = f"s[i] = 0; barrier(); s[i] = i; {constants} barrier(); y[g] = s[31 - i];"
    case = kernel(body, declare=SHARED, y=counting(32, "uint32"))
    shader = case.launches[0].shader
    ids = {shader.constant(each.result): each.result for _, each in shader.find("OpConstant")}
    barrier = str(next(shader.find("OpControlBarrier"))[1])
    head, _, tail = shader.text.rpartition(barrier)
    other = f"OpControlBarrier %{ids[2]} %{ids[memory_scope]} %{ids[semantics + 1000]}"
    changed = replaced(shader, shader.text, (head + other + tail).replace(f" {semantics + 1000}\n", f" {semantics}\n"))
    assert ("race" in kinds(execute(case.with_shader(shader, changed)))) == races


@pytest.mark.parametrize(("fence", "expected"), [("memoryBarrierBuffer();", []), ("", ["race"])])
def test_the_last_workgroup_may_read_what_the_others_released(fence, expected):
    body = f"x[g] = 5; {fence} if (atomicAdd(done[0], 1) == 3) {{ {fence} y[0] = x[0] + x[1] + x[2]; }}"
    outcome = execute(kernel(body, size=1, groups=4, x=counting(4), done=counting(1), y=counting(1)))
    assert sorted(set(kinds(outcome))) == expected
    assert outcome.buffers["y"] == 15


@both_tiers
def test_what_is_unwritten_carries_across_launches(tier):
    fill = kernel("if (g != 20) t[g] = g;", t=unwritten("int32", 32))
    use = kernel("y[g] = t[g];", t=unwritten("int32", 32), y=unwritten("int32", 32))
    outcome = execute(Case(use.buffers, fill.launches + use.launches), tier)
    assert [(each.kind, each.launch, each.buffer, each.index) for each in outcome.findings] == [
        ("unwritten-read", 1, "t", 20)
    ]
    assert np.flatnonzero(outcome.unwritten["t"]).tolist() == [20]


@pytest.mark.parametrize(("passed", "expected"), [(4, ["unwritten-read"]), (8, [])])
def test_push_constants_that_the_host_leaves_out_are_unwritten(passed, expected):
    declare = "layout(push_constant) uniform P { int a, b; };"
    assert kinds(execute(kernel("y[g] = a + b;", declare=declare, push=bytes(passed), y=counting(32)))) == expected


def test_a_buffer_that_is_bound_twice_races_with_itself():
    case = kernel("y[g] = x[g ^ 1] + 2;", x=counting(32), y=counting(32))
    assert kinds(execute(case)) == []
    assert kinds(execute(case.with_launch(0, bindings=("x", "x")))) == ["race"]


@pytest.mark.parametrize("checks", [True, False])
def test_workgroups_that_race_give_the_result_of_running_in_order(checks):
    case = kernel("if (i == 0) y[0] = y[0] * 3 + g;", groups=3000, y=counting(1))
    expected = 0
    for group in range(3000):
        expected = (expected * 3 + group * 32) % 2**32
    first, second = (execute(case, "optimised", checks=checks) for _ in range(2))
    assert first.buffers["y"].view(np.uint32) == second.buffers["y"].view(np.uint32) == expected
    assert first.findings == second.findings and kinds(first) == kinds(execute(case, checks=checks))


def test_threads_report_as_one_would():
    case = kernel("y[g] = x[g % 1000] / (g % 700);", groups=500, x=counting(990), y=unwritten("int32", 16000))
    findings = execute(case, "optimised").findings
    assert [each.kind for each in findings] == ["undefined-result", "out-of-bounds"]
    assert findings == execute(case).findings


def test_a_heavy_launch_stops_counting_races_but_goes_on_checking():
    body = "s[i] = 0; barrier(); for (int k = 0; k < 4000; k++) s[0] = s[1] + k + i; y[g + 1] = 0;"
    outcome = execute(kernel(body, declare=SHARED, groups=40, y=counting(40 * 32)), "optimised")
    assert kinds(outcome) == ["race", "out-of-bounds"]
    assert outcome.findings[0].count < 3 * 4000 * 32


def test_screening_is_enough_for_a_double_buffer():
    tiers.kernel_for.cache_clear()
    assert execute(twin(DOUBLE_BUFFER, "0"), "optimised").findings == ()
    assert tiers.kernel_for.cache_info().currsize == 2  # the quick kernel, which gives the estimate, and the screened
