"""One bug gets one answer by every route, and a lawful driver is accused by none."""

import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import spvdbg
from spvdbg.reduce.reduction import reductions
from spvdbg.trace.difference import first_difference
from tests.mock_driver.driver import mock_driver
from tests.mock_driver.liberties import LIBERTIES
from tests.mock_driver.mistakes import miscompiles
from tests.planted.fault import kernel
from tests.routes import INNOCENT, answers, liberties_in, random_miscompile
from tests.sound_programs import PROGRAMS, normal
from tests.support import one_launch, unwritten

pytestmark = pytest.mark.slow
SEED = 1


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_random_miscompile_gets_the_same_verdict_and_launch(program, tmp_path, current_lavapipe, reference):
    miscompile, launch = random_miscompile(program, SEED, current_lavapipe, reference)
    given = answers(program, miscompile, tmp_path, reference)
    assert given == dict.fromkeys(given, ("driver-bug", launch)), miscompile


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_random_liberty_is_never_accused(program, tmp_path, reference):
    liberty = random.Random(f"{program} {SEED}").choice(liberties_in(program))
    given = answers(program, LIBERTIES[liberty], tmp_path, reference)
    assert {each.verdict for each in given.values()} <= set(INNOCENT), (liberty, given)


def test_trace_and_reduce_see_a_miscompile_that_the_tolerance_forgives(reference):
    buffers = {"x": np.abs(normal(32)) + np.float32(1), "y": unwritten("float32", 32)}
    case = replace(one_launch(kernel("y[i] = x[i] * x[i];"), 1, buffers), rtol=0.01)
    (miscompile,) = miscompiles(case.launches[0].shader, "main", "small_error")
    with mock_driver(miscompile) as mock, spvdbg.open_device(mock.manifest) as device:
        found = spvdbg.bisect(case, device, reference=reference)
        assert (found.verdict, found.ids[0]) == ("driver-bug", miscompile.result)
        assert first_difference(case, device, reference).result == "differs"
        with closing(reductions(case, device, reference, jobs=1)) as steps:
            kept = next(steps).case
        assert not spvdbg.compare(device.run(kept).buffers, kept.expected, kept.rtol, kept.atol).passed
