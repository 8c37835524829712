"""The streaming search: what it keeps of a run must be what the run had."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case
from spvdbg.case.steps import Copy, Fill, Launch
from spvdbg.comparison.lockstep import Lockstep, from_launch, launch_alone
from spvdbg.comparison.oracle import DeviceOracle
from tests.miscompiler import Miscompiler, swapping
from tests.planted.fault import integers, kernel

ADD = kernel("y[i] = x[i] + 1;", x="int", y="int")
SIGN = kernel("y[i] = x[i] < 0 ? x[i] : 3;", x="int", y="int")
NAMES = ["a", "b", "c", "d"]


def program(steps):
    """Over four ranges of one memory."""
    ranges = {name: Buffer("int32", (64,), memory="all", offset=256 * at) for at, name in enumerate(NAMES)}
    return Case(linked({"all": Buffer.of(integers(256)), **ranges}), ()).with_steps(steps)


def launch(shader, source, target, groups=2):
    return Launch(shader, "main", (groups, 1, 1), (source, target))


pairs = st.permutations(NAMES).map(lambda names: names[:2])
steps = st.one_of(
    pairs.map(lambda pair: launch(ADD, *pair)),
    pairs.map(lambda pair: launch(SIGN, *pair, groups=1)),
    pairs.map(lambda pair: Copy(*pair, 64, 8, 16)),
    pairs.map(lambda pair: Fill(pair[0], 32, 7, 4)),
)


@settings(max_examples=25)
@given(st.lists(steps, max_size=8))
def test_each_launch_alone_and_each_remainder_give_what_the_whole_run_gave(lavapipe, reference, drawn):
    case = program([*drawn, launch(ADD, "a", "b")])
    final = lavapipe.run(case).buffers
    case = case.with_expected({name: final[name] for name in NAMES})
    lockstep = Lockstep(case, lavapipe, DeviceOracle(reference))
    kept = [(each.is_identical, each.alone(), each.index) for each in lockstep]

    assert np.array_equal(lockstep.state.view("all"), final["all"])
    for is_identical, alone, index in kept:
        again, resumed = lavapipe.run(alone).buffers, lavapipe.run(from_launch(case, index, lavapipe)).buffers
        assert is_identical and all(np.array_equal(again[name], each) for name, each in alone.expected.items())
        assert all(np.array_equal(resumed[name], final[name]) for name in NAMES)


@settings(max_examples=25)
@given(st.lists(steps, min_size=1, max_size=20), st.sets(st.integers(0, 20), max_size=3))
def test_a_pass_that_watches_few_launches_finds_them_as_one_that_watches_all(reference, drawn, watched):
    case = program([*drawn, launch(ADD, "a", "b")])
    case = replace(case, buffers=linked({**case.buffers, "all": Buffer("int32", (256,))}))

    def seen(lockstep):
        def now():
            return lockstep.state.view("all").tobytes(), [*map(bytes, lockstep.state.unwritten(["all"]).values())]

        return [(each.index, now(), each.got[each.launch.writes[0]].tobytes()) for each in lockstep], now()

    (every, end), oracle = seen(Lockstep(case, reference, DeviceOracle(reference))), DeviceOracle(reference)
    few = seen(Lockstep(case, reference, oracle, watched=watched.__contains__))
    assert few == ([each for each in every if each[0] in watched], end)


def test_a_launch_that_is_not_watched_is_still_placed_when_it_fails(reference):
    endless = kernel("while (x[0] != 12345) y[i] = 1;", x="int", y="int")
    case = program([*[launch(ADD, "a", "b")] * 6, launch(endless, "a", "b"), launch(ADD, "a", "b")])
    runs = Lockstep(case, reference, watched=lambda _: False)
    assert [(each.index, each.on_device.status) for each in runs] == [(6, "hang")]


def test_only_the_launch_that_goes_wrong_disagrees_and_not_those_that_pass_its_error_on(lavapipe, reference):
    case = program([launch(ADD, "a", "b"), launch(SIGN, "b", "c"), launch(ADD, "c", "d")])
    device = Miscompiler(lavapipe, swapping("OpSLessThan", "OpULessThan"))
    assert [each.agrees for each in Lockstep(case, device, DeviceOracle(reference))] == [True, False, True]


def test_a_launch_alone_still_knows_which_bytes_nothing_has_written(reference):
    case = program([launch(ADD, "a", "half", groups=1), launch(ADD, "half", "b")])
    case = replace(case, buffers={**case.buffers, "half": Buffer("int32", (64,))})
    (finding,) = reference.run(launch_alone(case, 1, reference)).faults
    assert (finding.kind, finding.count) == ("unwritten-read", 32)
