"""Loops that never end are named. Those that only take long are not."""

import numpy as np
import pytest

from spvdbg.case.model import Case
from tests.executor_support import both_tiers, counting, execute, kernel, kinds, opcode_at

pytestmark = pytest.mark.slow

REPEATING = {
    "no step": "for (int k = 0; k < 4; k += x[0]) y[g]++;",
    "counts on the side": "int n = 5, steps = 0; while (n > x[0]) { n = (n + 1) / 2; if (++steps % 3 == 0) y[g]++; }",
    "cycle": "int n = x[3]; while (n != 0) { n = n % 2 == 0 ? n / 2 : 3 * n + 1; y[g]++; }",
    "wraps early": "for (int k = 0; k < 300 + x[0]; k = (k + 1) & 255) y[g] += k;",
    "one invocation": "int low = 0; while (low < 8) low = (low + 8) / 2 + int(g != 37); y[g] = low;",
    "unsigned countdown": "for (uint k = 9u; k >= 0u; k--) y[g]++;",
    "state in a buffer": "while (y[g] < 100) y[g] ^= 1;",
    "barriers": "for (int n = 32; n > x[0]; n = (n + 1) / 2) { s[i] = n; barrier(); }",
    "state in shared memory": """
        s[i] = i; barrier();
        while (s[0] < 99) { int t = s[(i + 1) % 32]; barrier(); s[i] = t; barrier(); }""",
}
ENDING = {
    "local state": "int n = 0; while (n * n < 1000000 + x[0]) n++; y[g] = n;",
    "state in an array": "int a[2] = {0, 0}; while (a[x[1]] < 1000) a[x[1]]++; y[g] = a[1];",
    "hidden counter": "int n = 0; bool go = true; while (go) { if (++n == 1000 + x[0]) go = false; } y[g] = n;",
    "inner loop decides": "int n = 0, m = 0; while (m == 0) { n++; for (int k = 999; k < n; k++) m = 1; } y[g] = n;",
    "another invocation decides": """
        int n = 0; s[i] = 0; barrier();
        while (s[31] == 0) { barrier(); if (i == 31 && ++n == 1000) s[31] = n; barrier(); }
        y[g] = s[31];""",
}


def looping(body, optimise=False):
    return kernel(body, declare="shared int s[32];", groups=2, optimise=optimise, x=counting(4), y=counting(64))


@pytest.mark.parametrize(("tier", "optimise"), [("quick", False), ("quick", True), ("optimised", True)])
@pytest.mark.parametrize("name", REPEATING)
def test_a_loop_whose_state_repeats_is_endless(name, tier, optimise):
    case = looping(REPEATING[name] + "y[g]++;", optimise)
    outcome = execute(case, tier)
    (finding,) = outcome.findings
    assert (outcome.status, outcome.launch, finding.kind) == ("hang", 0, "endless-loop")
    assert opcode_at(case, finding.position) == "OpLoopMerge"
    assert "repeats" in finding.message


@pytest.mark.parametrize(("tier", "optimise"), [("quick", False), ("quick", True), ("optimised", True)])
@pytest.mark.parametrize("name", ENDING)
def test_a_long_loop_that_ends_is_left_alone(name, tier, optimise):
    outcome = execute(looping(ENDING[name], optimise), tier)
    assert (outcome.status, outcome.findings) == ("ok", ())
    np.testing.assert_array_equal(outcome.buffers["y"], 1000)


@both_tiers
def test_the_first_invocation_that_hangs_is_named(tier):
    (finding,) = execute(looping(REPEATING["one invocation"]), tier).findings
    assert (finding.workgroup, finding.invocation) == ((1, 0, 0), (5, 0, 0))


@pytest.mark.parametrize(("tier", "optimise"), [("quick", False), ("quick", True), ("optimised", False)])
@pytest.mark.parametrize(
    ("loop", "status"),
    [
        ("for (int k = 1; k != 8; k += 2) y[g]++;", "hang"),
        ("int k = 1002; do { y[g]++; k -= 4; } while (k != x[0]);", "hang"),
        ("int n = 1000 + int(g == 40); for (int k = 0; k != n; k += 2) y[g]++;", "hang"),
        ("for (int k = 0; k != 1000 + x[0]; k += 2) y[g]++;", "ok"),
        ("for (int k = 0; k != 1001; k += 2) { y[g]++; if (k == 500) k++; }", "ok"),
        ("for (int k = 0; k != 1001; k += 2) { if (k == 500 + x[0]) break; y[g]++; }", "ok"),
        ("for (int k = 0; k != 1001; k += 2) { if (k == 500 + x[0]) return; y[g]++; }", "ok"),
        ("int n = 1001; for (int k = 0; k != n; k += 2) { y[g]++; if (k == 500) n--; }", "ok"),
        ("y[g] = 1001; for (int k = 0; k != y[g]; k += 2) if (k == 500) y[g]--;", "ok"),
    ],
)
def test_a_loop_is_endless_if_it_must_step_over_its_exit(loop, status, tier, optimise):
    outcome = execute(looping(loop, optimise), tier)
    assert outcome.status == status
    assert ["steps over" in each.message for each in outcome.findings] == ([True] if status == "hang" else [])


def test_a_state_that_repeats_only_late_is_seen():
    """From 2**24, adding one changes no float."""
    outcome = execute(kernel("for (float t = 0; t < 1e9; t += 1) y[g]++;", size=1, y=counting(1)))
    assert (outcome.status, kinds(outcome)) == ("hang", ["endless-loop"])


def test_a_loop_that_is_only_long_ends_or_is_unchecked():
    case = kernel("for (double t = 0; t < 5e6lf; t += 1) y[g]++;", size=1, y=counting(1))
    assert execute(case).buffers["y"] == 5_000_000
    stopped = execute(case, timeout=4)
    assert (stopped.status, stopped.findings) == ("unsupported", ())
    assert "was stopped after 4,194,309 iterations" in stopped.message


@pytest.mark.parametrize("heading", ["int k = 0; k <= 20000000; k++", "int k = 20000000; k >= 0; k -= x[1]"])
def test_a_loop_that_heads_for_its_exit_has_no_budget(heading):
    outcome = execute(kernel(f"for ({heading}) y[g]++;", size=1, x=counting(2), y=counting(1)))
    assert (outcome.findings, outcome.buffers["y"]) == ((), 20_000_001)


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = 0; j < 2000000000; j++) for (int k = 0; k < 2000000000; k++) y[g] = y[g] * 3 + k;",
        "while (atomicOr(x[0], 0) == 0) {}",
    ],
)
def test_running_out_of_time_accuses_no_loop(body):
    outcome = execute(looping(body), timeout=0.3)
    assert (outcome.status, outcome.findings) == ("unsupported", ()) and "--timeout" in outcome.message


def test_launches_before_a_hang_report_what_they_changed(reference):
    first, second = looping("y[g] = 7;"), looping(REPEATING["no step"])
    ended, hung = reference.stream(Case(first.buffers, first.launches + second.launches))
    assert (hung.status, hung.launch) == ("hang", 1)
    np.testing.assert_array_equal(ended.changes[0].data.view(first.buffers["y"].numpy_dtype), 7)
