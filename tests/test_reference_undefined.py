"""An undefined value is a fault exactly if it can change what is stored."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.executor_support import both_tiers, counting, execute, kernel, kinds
from tests.support import unwritten

pytestmark = pytest.mark.slow

# Elements 24 and up of `s` and `f` are unwritten, as the rows of a tile are past the end of a matrix.
STAGING = "if (i < 24) { s[i] = i; f[i] = i; } barrier(); y[g] = 0; int u = s[i]; float v = f[i];"
ROWS = """
    float rows[2][2] = {{1, 2}, {3, 4}}, sums[2] = {1, v};
    for (int r = 0; r < 2; r++) if (sums[r] > 0) for (int d = 0; d < 2; d++) rows[r][d] *= 2;"""

# A main() in which @ marks a gap, what fills it in the faulty shader and the harmless one, and if that has a note.
TWINS = {
    "guarded reciprocal": (
        "float r; if (v == 0) r = 0; else r = 1 / v; if (i < @) y[g] = floatBitsToInt(r);",
        "25",
        "24",
        True,
    ),
    "way not taken": ("int t = 1; if (u == 42) t = 2; if (i < @) y[g] = t;", "25", "24", True),
    "nested ways": ("int t = 1; if (u == 42) { if (x[g] > 3) t = 2; } if (i < @) y[g] = t;", "25", "24", True),
    "switch": ("int t = 1; switch (u) { case 3: t = 2; break; case 4: t = 5; } if (i < @) y[g] = t;", "25", "24", True),
    "element not written": (
        "int a[2] = {1, 2}; int k = x[1]; if (u == 42) a[k] = 7; y[g] = a[@];",
        "x[1]",
        "x[0]",
        True,
    ),
    "store not made": ("if (u == 42 @) y[g] = 1;", "", "&& false", None),
    "loop's exit": ("int n = 0; for (int k = 0; k < (@ & 3); k++) n++; y[g] = i < 24 ? n : 0;", "u", "u * x[0]", False),
    "times zero": ("y[g] = u * x[@];", "1", "0", False),
    "float times zero": ("y[g] = floatBitsToInt(@ * float(x[0]));", "v", "float(i)", False),
    "masked": ("y[g] = (u << 8 | i) & @;", "0x1FF", "0xFF", False),
    "masked by data": ("y[g] = u & x[@];", "4", "0", False),
    "set": ("y[g] = (u & 6) | x[@];", "2", "7", False),
    "shifted out": ("y[g] = (u & 0xFF) >> @;", "7", "8", False),
    "carry": ("y[g] = ((u & 0x10) + x[g]) & @;", "0x20", "0xF", False),
    "packed in a loop": (
        "int w; for (int k = 0; k < @; k++) w = bitfieldInsert(w, i, 8 * k, 8); y[g] = w;",
        "3",
        "4",
        False,
    ),
    "packed in shared memory": (
        "barrier(); s[i] = u << 8 | i; barrier(); y[g] = s[31 - i] & @;",
        "0x100",
        "0xFF",
        False,
    ),
    "oversized shift": ("y[g] = (1 << x[g]) & -int(x[g] < @);", "33", "32", False),
    "table": ("const int table[4] = {5, 6, 7, 8}; int t = table[u & 3]; if (i < @) y[g] = t;", "25", "24", True),
    "table that is too short": (
        "int table[4] = {5, 6, 7, 8}; int t = table[u & @]; if (i < 24) y[g] = t;",
        "4",
        "3",
        True,
    ),
    "index of a write": ("int a[2] = {1, 2}; a[@ & 1] = 3; y[g] = a[0];", "u", "i", False),
    "written over": ("y[g] = u; memoryBarrierBuffer(); barrier(); if (i >= @) y[g] = 0;", "25", "24", True),
    "read back": ("y[g] = u; memoryBarrierBuffer(); barrier(); x[g] = @; y[g] = 0;", "y[g]", "0", True),
}


def staged(body, optimise=False):
    buffers = {"x": counting(64), "y": unwritten("int32", 64)}
    return kernel(
        STAGING + body, declare="shared int s[32]; shared float f[32];", groups=2, optimise=optimise, **buffers
    )


@pytest.mark.parametrize(
    ("name", "tier", "optimise"),
    [(name, "quick", optimise) for name in TWINS for optimise in (False, True)]
    + [(name, "optimised", False) for name in ("element not written", "packed in a loop", "written over")],
)
def test_an_undefined_value_is_a_fault_only_if_it_can_change_a_stored_bit(name, tier, optimise):
    body, faulty, harmless, has_note = TWINS[name]
    found, clean = (execute(staged(body.replace("@", gap), optimise), tier) for gap in (faulty, harmless))
    assert {each.kind for each in found.faults} & {"unwritten-read", "undefined-result"}
    assert (clean.status, clean.faults) == ("ok", [])
    if not optimise and has_note is not None:
        assert set(kinds(clean)) == ({"harmless-undefined"} if has_note else set())


@both_tiers
def test_a_branch_for_one_row_leaves_the_others_defined(tier):
    spoilt, spared = (staged(f"{ROWS} y[g] = floatBitsToInt(rows[x[{row}]][x[1]]);", optimise=True) for row in (1, 0))
    assert kinds(execute(spoilt, tier)) == ["unwritten-read"]
    assert kinds(execute(spared, tier)) == ["harmless-undefined"]


@both_tiers
def test_the_unwritten_half_of_a_word_may_be_masked_away(tier):
    def reading(mask):
        case = kernel(f"y[g] = x[g] & {mask};", size=1, x=counting(1), y=unwritten("int32", 1))
        half = replace(case.buffers["x"], unwritten=np.array([False, False, True, True]))
        return case.with_buffers({**case.buffers, "x": half})

    assert kinds(execute(reading(0x1FFFF), tier)) == ["unwritten-read"]
    assert kinds(execute(reading(0xFFFF), tier)) == []


def random_statements(rng):
    def value(depth):
        if not depth:
            return rng.choice(["a", "b", "t[x[1]]", "t[0]", "x[0]", "x[7]", "0xFF", "0xF0", "-16", "u", "u"])
        if rng.random() < 0.3:
            return f"({value(depth - 1)} {rng.choice(['<<', '>>'])} {rng.choice([4, 8, 28])})"
        return f"({value(depth - 1)} {rng.choice('&&&|*+-^')} {value(rng.randrange(depth))})"

    def statement(depth):
        if depth and rng.random() < 0.5:
            return f"if (({value(1)} & 3) == 1) {{ {statement(depth - 1)} }} else {{ {statement(depth - 1)} }}"
        return f"{rng.choice(['a', 'b', 't[0]', 't[x[1]]'])} = {value(rng.randint(0, 2))};"

    return f"int a = 1, b = 2, t[2] = {{3, 4}}; {statement(2)} {statement(1)} y[g] = {value(1)} & {value(1)};"


def test_where_no_fault_is_found_no_value_changes_the_result():
    """The twin takes 256 values for the undefined one from a buffer."""
    rng, excused = random.Random(20), 0
    tried = np.random.default_rng(0).integers(-(2**31), 2**31, 256).astype(np.int32)
    for _ in range(60):
        body, buffers = random_statements(rng), {"x": counting(8), "z": tried, "y": unwritten("int32", 256)}
        undefined = kernel(f"int u = s[i]; {body}", declare="shared int s[256];", size=256, **buffers)
        if not execute(undefined).faults:
            excused += "u" in body
            assert len(set(execute(kernel(f"int u = z[i]; {body}", size=256, **buffers)).buffers["y"])) == 1, body
    assert excused >= 15
