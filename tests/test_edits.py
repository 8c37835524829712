"""An edit that changes what a well-defined shader computes would be no fix."""

import pickle

import numpy as np
import pytest

from spvdbg.case.buffers import Buffer
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.fix import find_fixes
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.oracle import expecting
from spvdbg.rewrite.edit import REASSEMBLE, Edit, apply_edits, apply_to_case, remove
from spvdbg.rewrite.workarounds.catalogue import WORKAROUNDS, workarounds_at
from spvdbg.rewrite.workarounds.structure import barrier_before
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.layout import variables_in
from spvdbg.spirv.module import Module
from tests.planted.fault import integers, kernel, mapping, rewritten
from tests.random_shaders import random_case

pytestmark = pytest.mark.slow

# Has what random shaders lack: stray decorations, hints, and the shape of TVM's shared arrays and 64-bit indices.
_SOURCE = """s.v[t] = x[i] / 3 + int(int16_t(x[i]) * int16_t(7)); barrier();
    [[unroll]] for (int k = 0; k < 2; k++)
        y[2 * i + k] = int64_t(x[i]) < 5 ? max(s.v[31 - t], int(ldexp(2.0, k))) : min(k, x[i]) / -7;"""
_TOP = """#extension GL_EXT_shader_explicit_arithmetic_types : enable
    #extension GL_EXT_control_flow_attributes : enable
    struct S { int v[32]; }; shared S s;"""


def like_tvm():
    shader = rewritten(
        kernel(_SOURCE, _TOP, "int", "int"), r"OpDecorate (%\d+) Binding 0", r"\g<0>\nOpDecorate \1 Restrict"
    )
    return mapping(shader, integers(), np.zeros(128, int))


@pytest.mark.parametrize("kind", WORKAROUNDS)
def test_every_kind_of_edit_keeps_the_result(kind, reference):
    generator, tried = np.random.default_rng(0), 0
    for case in [like_tvm(), *map(random_case, range(4))]:
        case, launch = expecting(case, reference.run(case)), case.launches[0]
        if edits := list(WORKAROUNDS[kind](launch.shader, launch.entry)):
            # Hunks of a diff depend on one another, so only all of them together mean the same.
            some = [] if kind == "round-trip" else [[each for each in edits if generator.random() < 0.5]]
            for chosen in (edits, *some):
                edited = apply_to_case(case, 0, chosen)
                assert edited.launches[0].shader.complaint is None
                outcome = reference.run(edited)
                assert outcome.ok and not outcome.faults, (outcome.message, outcome.faults)
                assert compare(outcome.buffers, case.expected, case.rtol, case.atol).passed
                tried += edited.launches[0].shader != launch.shader
    assert tried


def test_any_judge_leads_to_the_shader_and_then_the_edits_and_is_never_asked_twice():
    guilty, innocent, seen = like_tvm().launches[0].shader, kernel("y[i] = x[i] / 3;", x="int", y="int"), []

    class NoDivision(Judge):
        def once(self, case):
            seen.append(tuple(each.shader for each in case.launches))
            return "fails" if any(case.launches[1].shader.find("OpSDiv")) else "passes"

    case = Case({}, tuple(Launch(each, "main", (1, 1, 1), ()) for each in (innocent, guilty)))
    fix = next(find_fixes(NoDivision(case)))
    assert fix.positions(1) == tuple(at for at, _ in guilty.find("OpSDiv")) and not fix.positions(0)
    assert len(seen) == len(set(seen))


@pytest.mark.parametrize("kind", WORKAROUNDS)
def test_edits_are_plain_data(kind):
    launch = like_tvm().launches[0]
    edits = list(WORKAROUNDS[kind](launch.shader, launch.entry))
    assert pickle.loads(pickle.dumps(edits)) == edits
    assert set(WORKAROUNDS[kind](Module.from_binary(launch.shader.binary), launch.entry)) == set(edits)
    assert not any(callable(each) for edit in edits for call in edit.calls for each in call.arguments)


def test_equal_instructions_keep_their_own_origins_through_edits_and_pickling():
    shader = kernel("barrier(); y[i] = x[i]; barrier(); y[i] += 1.0; barrier();")
    first, *others = (position for position, _ in shader.find("OpControlBarrier"))
    once = apply_edits(shader, [Edit.at(first, "drop", "", remove)])
    twice = pickle.loads(pickle.dumps(apply_edits(once, [barrier_before(once, first, first)])))
    assert [twice.position_in(shader, position) for position, _ in twice.find("OpControlBarrier")] == [None, *others]


def test_the_header_tells_modules_apart_and_the_control_is_never_the_original():
    shader = kernel("y[i] = x[i];")

    def with_word(index, value):
        return Module.from_binary(
            shader.binary[: 4 * index] + value.to_bytes(4, "little") + shader.binary[4 * index + 4 :]
        )

    assert with_word(2, 99) == shader
    assert len({shader, with_word(3, shader.stated_bound + 1), with_word(4, 1)}) == 3
    control = apply_edits(with_word(4, 1), [REASSEMBLE])
    assert control.text == shader.text and control.binary[16:20] == bytes(4)
    assert control not in (shader, with_word(4, 1)) and pickle.loads(pickle.dumps(control)) == control


@pytest.mark.parametrize(
    ("scalar", "dtype"), [("float16_t", np.float16), ("float", np.float32), ("double", np.float64)]
)
def test_ldexp_as_a_product_is_exact_where_the_driver_crashes(scalar, dtype, lavapipe):
    vector = {"float16_t": "f16vec2", "float": "vec2", "double": "dvec2"}[scalar]
    top = "#extension GL_EXT_shader_explicit_arithmetic_types : enable\nlayout(binding = 2) buffer E { int e[]; };"
    body = f"""y[i] = ldexp(x[i], e[i]);
        {vector} pair = ldexp({vector}(x[i], -x[i]), ivec2(e[i])); y[32 + i] = pair.x; y[64 + i] = pair.y;"""
    shader, limits, generator = kernel(body, top, scalar, scalar), np.finfo(dtype), np.random.default_rng(0)
    before, after = generator.integers(limits.minexp, limits.maxexp, (2, 32), dtype=np.int32)
    x, e = np.ldexp(generator.uniform(1, 1.9, 32), before).astype(dtype), after - before
    edited = apply_edits(shader, WORKAROUNDS["ldexp-as-product"](shader, "main"))
    assert edited.complaint is None and "Ldexp" not in edited.text
    buffers = {"x": Buffer.of(x), "y": Buffer.of(np.zeros(96, dtype)), "e": Buffer.of(e)}
    outcome = lavapipe.run(Case(buffers, (Launch(edited, "main", (1, 1, 1), ("x", "y", "e")),)))
    assert outcome.buffers["y"].tolist() == np.ldexp([x, x, -x], e).ravel().tolist()


def test_workarounds_can_be_asked_for_at_some_instructions_only():
    shader = like_tvm().launches[0].shader
    first, _ = (position for position, _ in shader.find("OpSDiv"))
    (edit,) = workarounds_at(shader, "main", [first])["unsigned-division"]
    assert edit.positions == (first,)
    assert list(workarounds_at(shader, "main", [first])) == ["unsigned-division"]
    (shared,) = variables_in(shader, "Workgroup")
    assert {"initialise", "separate-variable"} <= workarounds_at(shader, "main", accesses(shader, shared)).keys()
