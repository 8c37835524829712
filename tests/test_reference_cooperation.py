"""Atomics and subgroup operations."""

import numpy as np
import pytest

from tests.executor_support import both_tiers, counting, execute, kernel

SUBGROUPS = [
    f"GL_KHR_shader_subgroup_{each}"
    for each in ("vote", "ballot", "shuffle", "shuffle_relative", "arithmetic", "clustered", "quad")
]
ATOMICS = {
    "atomicAdd(@, x[i])": lambda x: 5 + sum(x.tolist()),
    "atomicMin(@, x[i])": lambda x: min(x.min(), 5),
    "atomicMax(@, x[i])": lambda x: max(x.max(), 5),
    "atomicAnd(@, x[i] | 4)": lambda x: 5 & np.bitwise_and.reduce(x | 4),
    "atomicOr(@, x[i] & 90)": lambda x: 5 | np.bitwise_or.reduce(x & 90),
    "atomicXor(@, x[i])": lambda x: 5 ^ np.bitwise_xor.reduce(x),
    "atomicExchange(@, x[i])": lambda x: x[-1],
    "atomicCompSwap(@, i, 2 * i)": lambda x: 40,
}


@both_tiers
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_atomics_on_buffers_and_shared_memory(tier, dtype):
    x = np.random.default_rng(1).integers(-99, 99, 32).astype(dtype)
    updates = "".join(f"{each.replace('@', f'{name}[{at}]')};" for at, each in enumerate(ATOMICS) for name in "sy")
    body = f"s[i] = 5; barrier(); {updates} barrier(); if (i < 8) z[i] = s[i];"
    start = np.full(len(ATOMICS), 5, dtype)
    outcome = execute(kernel(body, declare=f"shared {dtype[:-2]} s[32];", x=x, y=start, z=start), tier)
    expected = np.array([int(each(x)) for each in ATOMICS.values()]).astype(dtype)
    assert outcome.findings == ()
    np.testing.assert_array_equal([outcome.buffers["y"], outcome.buffers["z"]], [expected, expected])


# From the values of the active lanes, by lane, and this invocation's lane.
COLLECTIVES = {
    "int(subgroupElect())": lambda x, lane: lane == min(x),
    "int(subgroupAll(v > 1))": lambda x, lane: min(x.values()) > 1,
    "int(subgroupAny(v > 7))": lambda x, lane: max(x.values()) > 7,
    "int(subgroupAllEqual(v / 9))": lambda x, lane: len({each // 9 for each in x.values()}) == 1,
    "subgroupBroadcast(v, 2u)": lambda x, lane: x[2],
    "subgroupBroadcastFirst(v)": lambda x, lane: x[min(x)],
    "subgroupShuffle(v, 3u)": lambda x, lane: x[3],
    "subgroupShuffleXor(v, 1u)": lambda x, lane: x[lane ^ 1],
    "mix(subgroupShuffleUp(v, 1u), 0, i % 4 == 2)": lambda x, lane: x.get(lane - 1, 0),
    "mix(subgroupShuffleDown(v, 1u), 0, i % 4 == 3)": lambda x, lane: x.get(lane + 1, 0),
    "subgroupQuadBroadcast(v, 2u)": lambda x, lane: x[lane // 4 * 4 + 2],
    "subgroupQuadSwapHorizontal(v)": lambda x, lane: x[lane ^ 1],
    "int(subgroupBallot(v > 4).x)": lambda x, lane: sum(1 << at for at in x if x[at] > 4),
    "int(subgroupBallotExclusiveBitCount(subgroupBallot(true)))": lambda x, lane: sum(at < lane for at in x),
    "int(subgroupBallotFindMSB(subgroupBallot(true)))": lambda x, lane: max(x),
    "int(subgroupBallotFindLSB(gl_SubgroupGeMask))": lambda x, lane: lane,
    "int(subgroupBallotBitExtract(gl_SubgroupLtMask, 2u))": lambda x, lane: lane > 2,
    "int(subgroupInverseBallot(uvec4(8u)))": lambda x, lane: lane == 3,
    "subgroupAdd(ivec2(1, v)).y": lambda x, lane: sum(x.values()),
    "subgroupInclusiveMul(v)": lambda x, lane: np.prod([x[at] for at in x if at <= lane]),
    "int(subgroupExclusiveAdd(float(v)))": lambda x, lane: sum(x[at] for at in x if at < lane),
    "subgroupClusteredMax(v, 4u)": lambda x, lane: max(x[at] for at in x if at // 4 == lane // 4),
    "int(subgroupMin(float(v)) + subgroupMin(uint(v)))": lambda x, lane: 2 * min(x.values()),
    "subgroupXor(v)": lambda x, lane: np.bitwise_xor.reduce(list(x.values())),
    "int(subgroupOr(v == 3))": lambda x, lane: 3 in x.values(),
}


@both_tiers
def test_subgroup_operations_see_only_the_active_lanes(tier):
    x = np.random.default_rng(2).integers(1, 10, 20, np.int32)
    lines = "".join(f"y[{at} * 20 + i] = {each};" for at, each in enumerate(COLLECTIVES))
    expected = np.zeros((len(COLLECTIVES), 20), np.int32)
    case = kernel(f"int v = x[i]; if (i % 4 >= 2) {{ {lines} }}", size=20, extensions=SUBGROUPS, x=x, y=expected.copy())
    for index in (each for each in range(20) if each % 4 >= 2):
        active = {at % 8: int(x[at]) for at in range(20) if at // 8 == index // 8 and at % 4 >= 2}
        expected[:, index] = [each(active, index % 8) for each in COLLECTIVES.values()]
    outcome = execute(case, tier)
    assert outcome.findings == ()
    np.testing.assert_array_equal(outcome.buffers["y"], expected)


@both_tiers
def test_lanes_meet_again_in_each_iteration_and_after_the_loop(tier):
    body = """int t = 0;
        for (int k = 0; k <= i % 4; k++) { if ((i + k) % 2 == 0) t += subgroupAdd(1); t += 10 * subgroupAdd(1); }
        y[i] = t + 1000 * subgroupAdd(1);"""
    outcome = execute(kernel(body, size=8, extensions=SUBGROUPS, y=counting(8)), tier)
    assert outcome.buffers["y"].tolist() == [8084, 8144, 8186, 8206] * 2
