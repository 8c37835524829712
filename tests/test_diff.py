import random
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spvdbg.rewrite.edit import apply_edits
from spvdbg.rewrite.from_diff import edits_from_diff
from spvdbg.spirv.diff.changes import diff
from spvdbg.spirv.diff.sequence import line_up
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.glsl.roundtrip import round_trip
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import load_module
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, spvdbg_json, unwritten

pytestmark = pytest.mark.slow

BUFFERS = (
    "layout(local_size_x = 8) in; layout(binding = 0) buffer X { int x[]; }; layout(binding = 1) buffer Y { int y[]; };"
)
STATEMENTS = (
    "v += x[i] * 3;",
    "v ^= x[7 - i];",
    "if (v > 4) v -= 2; else v += 9;",
    "for (int k = 0; k < 3; k++) v += k;",
    "tile[i] = v; barrier(); v = tile[7 - i]; barrier();",
    "v = twice(v);",
    "v += int(float(v) * 0.5);",
    "{ int row[4] = int[](1, v, 3, 4); v += row[i & 3]; }",
)


def program(statements, optimise=False, tile=8, target="vulkan1.1"):
    helpers = f"shared int tile[{tile}]; int twice(int a) {{ int b = a; return a + b; }}"
    main = f"void main() {{ int i = int(gl_LocalInvocationID.x), v = i; {' '.join(statements)} y[i] = v; }}"
    return glsl(f"{BUFFERS} {helpers} {main}", target, optimise)


@cache
def sample(name):
    return program(STATEMENTS) if name == "calls" else load_module(next((SHADERS / name).glob("*.spv")))


def scrambled(module, seed):
    """Other ids, and declarations, decorations and functions in another order that SPIR-V allows."""
    rng, ids = random.Random(seed), list(module.positions)
    lines = list(module.instructions)
    first = next(position for position, each in enumerate(lines) if each.opcode.startswith("OpType"))
    rank = {}
    for each in lines[first : module.body_start]:
        rank[each.result] = max(rank.get(id_, 0) for id_ in (each.type_id, *each.ids)) + rng.uniform(0.01, 1)
    lines[first : module.body_start] = sorted(lines[first : module.body_start], key=lambda each: rank[each.result])
    decorations = [position for position, _ in module.find("OpDecorate", "OpMemberDecorate")]
    for position, other in zip(decorations, rng.sample(decorations, len(decorations)), strict=True):
        lines[position] = module.instructions[other]
    starts = [position for position, _ in module.find("OpFunction")]
    functions = [lines[start:end] for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)]
    lines[starts[0] :] = [each for function in rng.sample(functions, len(functions)) for each in function]
    numbers = dict(zip(ids, rng.sample(range(1, 2 * len(ids)), len(ids)), strict=True))
    return Module((each.renumbered(numbers) for each in lines), module.version)


def with_change(module, kind, choice):
    """One small change, and the position that it concerns."""
    editor = Editor(module)
    opcodes = {
        "constant": ["OpIMul"],
        "index": ["OpIAdd"],
        "decoration": ["OpDecorate"],
        "barrier": ["OpControlBarrier"],
    }
    candidates = list(module.find(*opcodes[kind]))
    position, each = candidates[choice % len(candidates)]
    if kind == "constant":
        editor.replace(position, each.with_operand(1, editor.constant(each.type_id, 12345)))
    elif kind == "index":
        editor.replace(position, each._replace(opcode="OpISub"))
    else:
        editor.instead(position)
    return editor.build(), position


def unrolled(statements):
    return program(f"v += x[i + {index % 50}] * 3;" for index in range(statements))


def y_of(device, shader):
    case = one_launch(shader, 1, {"x": np.arange(3, 11, dtype=np.int32), "y": unwritten("int32", 8)})
    return device.run(case).buffers["y"].tolist()


NAMES = st.sampled_from(["gemm-stray-block-small", "softmax-dynamic", "matmul-512x128x512", "calls"])


@settings(max_examples=30)
@given(NAMES, st.integers(0, 999))
def test_ids_and_order_make_no_difference(name, seed):
    other = scrambled(sample(name), seed)
    difference = diff(sample(name), other)
    assert not difference
    assert sorted(difference.ids) == sorted(other.positions)
    assert edits_from_diff(sample(name), other) == []


def test_scrambling_keeps_a_module_valid():
    assert scrambled(sample("calls"), 1).complaint is None


@settings(max_examples=60)
@given(NAMES, st.sampled_from(["constant", "index", "decoration", "barrier"]), st.integers(0, 999), st.booleans())
def test_one_change_is_one_edit(name, kind, seed, backwards):
    changed, position = with_change(sample(name), kind, seed)
    ours, theirs = (changed, sample(name)) if backwards else (sample(name), changed)
    (edit,) = edits_from_diff(ours, scrambled(theirs, seed))
    if kind in ("constant", "index") and not backwards:
        assert edit.positions[0] == position
    left = diff(apply_edits(ours, [edit]), theirs).changes
    assert [row for row in left if row.section != "constants"] == []


def test_constant_with_many_uses_is_one_edit():
    ours, theirs = (program([f"v *= {factor};", "v += x[i];"] * 5) for factor in (11, 13))
    (edit,) = edits_from_diff(ours, theirs)
    assert edit.description.endswith(" 13")
    assert not diff(apply_edits(ours, [edit]), theirs)


def test_longer_array_is_one_valid_edit():
    ours, theirs = (program([STATEMENTS[4]], tile=length) for length in (8, 32))
    (edit,) = edits_from_diff(ours, theirs)
    assert apply_edits(ours, [edit]).complaint is None
    assert not diff(apply_edits(ours, [edit]), theirs)


def test_lookalike_variables_are_told_apart_by_use():
    ours = sample("gemm-stray-block-small")
    tiles = {name: id_ for id_, name in ours.names.items() if name.endswith("_tile")}
    line = next(each for each in reversed(ours.instructions) if tiles["A_tile"] in each.ids)
    theirs = replaced(ours, str(line), str(line.with_operand(0, tiles["B_tile"])))
    (change,) = diff(ours, scrambled(theirs, 3)).changes
    assert (change.old, change.new.operands[0]) == (line, tiles["B_tile"])


@settings(max_examples=25)
@given(
    *[st.lists(st.sampled_from(STATEMENTS), max_size=4)] * 2, st.booleans(), st.sampled_from(["vulkan1.1", "vulkan1.2"])
)
@example(
    first=["for (int k = 0; k < 3; k++) v += k;"],
    second=["if (v > 4) v -= 2; else v += 9;", "{ int row[4] = int[](1, v, 3, 4); v += row[i & 3]; }"],
    optimise=False,
    target="vulkan1.1",
)
def test_all_edits_give_the_others_meaning(lavapipe, first, second, optimise, target):
    ours, theirs = program(first, optimise), program(second, optimise, target=target)
    edited = apply_edits(ours, edits_from_diff(ours, scrambled(theirs, 0)))
    assert edited.complaint is None
    assert y_of(lavapipe, edited) == y_of(lavapipe, theirs)


def test_separate_changes_can_be_tried_alone(lavapipe):
    ours = program(["v += x[i];", STATEMENTS[3], "v += x[7 - i];"])
    theirs = program(["v -= x[i];", STATEMENTS[3], "v += x[7 - i] * 100;"])
    first, second = edits_from_diff(ours, theirs)
    assert y_of(lavapipe, apply_edits(ours, [first])) == y_of(
        lavapipe, program(["v -= x[i];", STATEMENTS[3], "v += x[7 - i];"])
    )
    assert apply_edits(ours, [second]).complaint is None


@pytest.mark.parametrize("name", ["gemm-stray-block-small", "softmax-dynamic"])
def test_edits_from_diff_the_round_trip_reach_it(name):
    trip = round_trip(sample(name)).module
    edited = apply_edits(sample(name), edits_from_diff(sample(name), trip))
    assert edited.complaint is None
    assert {row.section for row in diff(edited, trip).changes} <= {"names", "types", "constants", "decorations"}


def test_scattered_changes_in_an_unrolled_kernel():
    ours = unrolled(2500)
    assert len(ours.instructions) > 20_000
    editor, chosen = Editor(ours), random.Random(0).sample(list(ours.find("OpIMul")), 40)
    for position, each in chosen:
        editor.replace(position, each._replace(opcode="OpISub"))
    changes = diff(ours, scrambled(editor.build(), 0)).changes
    assert [row.old_position for row in changes] == sorted(position for position, _ in chosen)


@given(*[st.lists(st.integers(0, 5), max_size=8).map(lambda items: items * 30)] * 2)
@settings(max_examples=40)
def test_pairs_rise_and_agree(first, second):
    pairs = line_up([(first, second)], (first, second))
    assert all(first[left] == second[right] for left, right in pairs)
    for side in zip(*pairs, strict=True):
        assert list(side) == sorted(set(side))
    assert bool(pairs) == bool(set(first) & set(second))


def test_command(tmp_path):
    gemm = sample("gemm-stray-block-small")
    stray = next(each for _, each in gemm.find("OpDecorate") if each.operands[1] == "Block")
    changed = replaced(with_change(gemm, "barrier", 0)[0], f"{stray}\n", "")
    a, same, b = (tmp_path / name for name in ("a.spv", "same.spvasm", "b.spv"))
    a.write_bytes(gemm.binary)
    same.write_text(scrambled(gemm, 0).text)
    b.write_bytes(replaced(changed, "OpCapability Shader", "OpCapability Shader\nOpCapability Int64").binary)

    assert spvdbg("diff", a, same).returncode == 0
    assert spvdbg_json("diff", a, same) == {"same": True, "changes": []}
    done = spvdbg("diff", a, b, "--html", tmp_path / "diff.html")
    assert (done.returncode, f"- {stray}" in done.stdout) == (1, True)
    assert "OpControlBarrier" in (tmp_path / "diff.html").read_text(encoding="utf-8")
    changes = spvdbg_json("diff", a, b)["changes"]
    assert [each["section"] for each in changes] == ["capabilities", "decorations", "code"]
    assert changes[1] == {"section": "decorations", "a": str(stray), "b": None}
    assert spvdbg("diff", a, b, "--html", a).returncode == 2
    assert a.read_bytes() == gemm.binary
