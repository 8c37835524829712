"""Asks spvdbg about one program on one mock driver, by every route that a user has."""

import json
import os
import random
import subprocess
import sys
from functools import cache
from typing import NamedTuple

import spvdbg
from tests import support
from tests.mock_driver.driver import mock_driver
from tests.mock_driver.liberties import LIBERTIES
from tests.mock_driver.mistakes import MISTAKES, miscompiles
from tests.sound_programs import PROGRAMS

INNOCENT = ("pass", "permitted-difference")


class RouteAnswer(NamedTuple):
    verdict: str
    launch: int | None


@cache
def sound_case(program):
    """It expects what the current lavapipe leaves in `result`."""
    case = PROGRAMS[program]()
    with spvdbg.open_device(support.current_manifest()) as lavapipe:
        return case.with_expected({"result": lavapipe.run(case).buffers["result"]})


def compiled_by(compiler, case):
    for shader in case.first_launches:
        case = case.with_shader(shader, compiler(shader))
    return case


def liberties_in(program):
    """The names of those that change some shader of it."""
    shaders = sound_case(program).first_launches
    return [name for name, take in LIBERTIES.items() if any(take(e).instructions != e.instructions for e in shaders)]


def random_miscompile(program, seed, lavapipe, reference):
    """One that fails the case's own tolerance, with the launch that it spoils."""
    case, chance = sound_case(program), random.Random(f"{program} {seed}")
    while True:
        index, mistake = chance.randrange(len(case.launches)), chance.choice(list(MISTAKES))
        if not (choices := miscompiles(case.launches[index].shader, case.launches[index].entry, mistake)):
            continue
        wrong = compiled_by(miscompile := chance.choice(choices), case)
        checked = reference.run(wrong)
        # After an overrun or a race, what lavapipe does need not repeat.
        is_steady = checked.ok and all(each.kind in ("unwritten-read", "never-written") for each in checked.faults)
        if is_steady and not spvdbg.compare(lavapipe.run(wrong).buffers, case.expected, case.rtol, case.atol).passed:
            return miscompile, index


def answers(program, compiler, folder, reference):
    """By route. `folder` keeps the case and the recording."""
    case = sound_case(program)
    spvdbg.save_case(case, folder / "case")
    spvdbg.save_case(bare := case.with_expected({}), folder / "bare")
    with mock_driver(compiler) as mock, spvdbg.open_device(mock.manifest) as device:
        running = support.spvdbg_command("run", folder / "bare")
        done = support.spvdbg("record", "--out", folder / "recording", "--", *running, **mock.environment)
        assert "Recorded" in done.stderr + done.stdout, done.stderr
        recording = spvdbg.load_case(folder / "recording")
        routes = {
            "with expected values": (case, device),
            "without": (bare, device),
            "recorded": (recording, device),
            "recorded, judged elsewhere": (recording, reference),
        }
        found = {route: spvdbg.bisect(*asked, reference=reference) for route, asked in routes.items()}
        given = {route: RouteAnswer(each.verdict, each.launch) for route, each in found.items()}
        if program == "relax_model":
            given["the decorator"] = _of_decorator(folder, mock)
    return given


def _of_decorator(folder, mock):
    """In a process of its own, since TVM keeps the driver that it first found."""
    command = [sys.executable, "-m", "tests.tvm_support.decorated_model", folder / "decorated"]
    done = subprocess.run(command, cwd=support.ROOT, env=os.environ | mock.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return RouteAnswer(*json.loads(done.stdout.splitlines()[-1]))
