"""Hazards in recordings that are made up, to reach every ordering. test_record.py has real programs."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from spvdbg import Buffer, Case, Launch, bisect
from spvdbg.case.buffers import linked
from spvdbg.case.recording import HOST, HostAccess, InvalidTransfer, Recorded, Recording
from spvdbg.case.steps import Barrier, Copy, Fill
from spvdbg.comparison.recorded import hazards as finding
from spvdbg.comparison.recorded.footprints import footprints
from spvdbg.comparison.recorded.hazard_wording import described
from spvdbg.comparison.recorded.hazards import hazards
from spvdbg.comparison.recorded.playback import cut
from spvdbg.rules.ordering.accesses import possible_accesses
from spvdbg.rules.ordering.conflicts import conflicts, contested_steps
from spvdbg.spirv.analysis.steering import is_steered_by_data
from tests.recordings import recording_of
from tests.support import glsl

HEAD = """layout(local_size_x = 32) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint from, to; };
void main() { uint i = gl_LocalInvocationIndex; """
WORDS = 32 * 400


def launch(body, source=0, target=0):
    return Launch(glsl(f"{HEAD}{body} }}"), "main", (1, 1, 1), ("x",), np.uint32([source, target]).tobytes())


def move(source, target):
    """From one row of 32 words to another."""
    return launch("x[32 * to + i] = x[32 * from + i] + 1;", source, target)


def recording(steps, device, queues=(), **more):
    """Its launches have the results that the device gives them."""
    buffers = {"x": Buffer.of(np.zeros(WORDS, "u4")), "other": Buffer.of(np.zeros(WORDS, "u4"))}
    case = Case(buffers, ()).with_steps(steps)
    outcomes = (each for each in device.stream(case, checks=False) if each.launch is not None)
    launches = tuple(Recorded(each.launch, each.changes) for each in outcomes)
    commands = tuple(f"vk{type(each).__name__}" for each in steps)
    return case.with_recording(Recording({}, launches, commands, queues=tuple(queues), **more))


def found_in(case, reference):
    """Each as its launch and its words. What is cut out for it must show it too."""
    found = list(hazards(case, reference))
    for each in found:
        assert list(hazards(cut(case, each.first, each.last), reference))
    return [(each.launch, " ".join([(words := described(each, case))[0], *words[1]])) for each in found]


def signal(name="SIGNAL_1"):
    return Barrier(("ALL_COMMANDS",), (), (name,), ())


def wait(stage="ALL_COMMANDS", name="SIGNAL_1"):
    return Barrier((name,), ("MEMORY_WRITE",), (stage,))


def test_launches_in_rows_of_their_own_take_one_run_however_many(reference):
    case = recording([move(row, row) for row in range(400)], reference)
    before = reference.worker.runs
    assert not found_in(case, reference) and reference.worker.runs == before + 1


def test_one_row_among_many_is_found_with_its_writer(reference):
    case = recording([*(move(row, row) for row in range(300)), move(123, 399)], reference)
    ((index, words),) = found_in(case, reference)
    assert index == 300 and "that launch 123 (vkLaunch) writes" in words and f"x[{123 * 32}]" in words


def test_a_hazard_far_back(reference):
    between = [Fill("other", 4, 1, 4 * at) for at in range(5000)]
    assert [each[0] for each in found_in(recording([move(0, 1), *between, move(1, 2)], reference), reference)] == [1]


def test_one_that_shows_only_on_a_later_repeat(reference):
    """The same two launches each time. The row that the second reads comes from memory."""
    pair = [move(0, 3), launch("x[32 * 9 + i] = x[32 * x[320] + i];")]
    steps = [step for row in (1, 2, 3) for step in (Fill("x", 4, row, 4 * 320), Barrier(), *pair, Barrier())]
    assert [each[0] for each in found_in(recording(steps, reference), reference)] == [5]


@pytest.mark.parametrize(
    ("body", "is_steered"),
    [
        ("x[32 * to + i] = x[i] * 3;", False),
        ("uint sum = 0; for (uint k = 0; k < from; k++) sum += x[k]; x[i] = min(sum, 9);", False),
        ("x[x[0]] = 1;", True),
        ("if (x[0] > 0) x[i] = 1;", True),
        ("uint own[2] = {0, 32}; x[own[x[0]] + i] = 1;", True),
        ("uint own[2]; own[i % 2] = x[0]; x[own[0]] = 1;", True),
        ("x[atomicAdd(x[0], 1)] = 1;", True),
    ],
)
def test_whether_data_steers_a_shader(body, is_steered):
    assert is_steered_by_data(launch(body).shader) == is_steered


def test_a_repeat_that_no_data_steers_is_not_run_again_and_still_has_its_hazard(reference, monkeypatch):
    asked = []
    monkeypatch.setattr(finding, "footprints", lambda *given: asked.append(given[1]) or footprints(*given))
    steps = [*[move(0, 1), move(2, 3), Barrier()] * 5, move(0, 1), move(1, 2)]
    assert [each.launch for each in hazards(recording(steps, reference), reference)] == [11]
    assert asked == [{0, 1, 16}]


def test_a_launch_whose_bytes_could_not_be_found_is_unchecked(reference, monkeypatch):
    steps = [move(0, 1), move(2, 3), Barrier(), move(4, 5)]
    case = recording_of(recording(steps, reference), reference)
    assert bisect(case, reference).verdict == "pass"
    monkeypatch.setattr(finding, "footprints", lambda *_: {})
    found = bisect(case, reference)
    assert (found.verdict, found.coverage.unchecked) == ("unknown", 2)


def test_a_store_counts_though_it_changes_nothing_and_a_load_only_if_it_is_used(reference):
    clear = launch("x[i] = 0;")
    assert found_in(recording([clear, launch("atomicAdd(x[0], 1);")], reference), reference)
    discarding = launch("uint loaded = x[i]; x[32 * to + i] = from > 0 ? loaded : 7;", 0, 1)
    assert not found_in(recording([clear, discarding], reference), reference)
    using = replace(discarding, push_constants=np.uint32([1, 2]).tobytes())
    assert [each[0] for each in found_in(recording([clear, discarding, using], reference), reference)] == [2]


def test_atomics_need_no_barrier_beside_plain_stores_to_other_bytes(reference):
    counting = [launch("atomicAdd(x[0], 1); x[32 * to + i] = i;", 0, row) for row in (1, 2)]
    assert not found_in(recording(counting, reference), reference)


@pytest.mark.parametrize(
    ("between", "queues", "words"),
    [
        ([Barrier()], [0], "on another queue"),
        ([Barrier()], [1], "on another queue"),
        ([signal(), wait("TRANSFER")], [0, 1], "orders its signal before TRANSFER"),
        ([signal(), wait()], [2, 1], "on another queue"),
        ([signal(), wait()], [2, HOST], "waits for other work"),
        ([signal(), wait("COMPUTE_SHADER")], [0, 1], None),
        ([signal(), wait(), signal("SIGNAL_2"), wait(name="SIGNAL_2")], [0, 2, 2, 1], None),
        ([signal(), wait()], [0, HOST], None),
        ([Barrier()], [HOST], None),
    ],
)
def test_between_two_queues(between, queues, words, reference):
    found = found_in(recording([move(0, 1), *between, move(1, 2)], reference, [0, *queues, 1]), reference)
    assert [words in each[1] for each in found] == ([True] if words else [])


def test_a_wait_on_an_older_fence(reference):
    case = recording([signal(), move(0, 1), wait(), move(1, 2)], reference, [0, 0, HOST, 0])
    ((_, words),) = found_in(case, reference)
    assert "no barrier between them" in words and "is given before launch 0" in words


@pytest.mark.parametrize(
    ("step", "rows", "writes", "words"),
    [
        (1, (0, 1), True, "The host writes bytes of x that launch 0 (vkLaunch) reads"),
        (1, (1, 2), True, "that launch 0 (vkLaunch) writes"),
        (1, (1, 2), False, "The host reads"),
        (1, (2, 3), True, None),
        (1, (0, 1), False, None),
        (1, (0, 400), False, None),
        (2, (0, 2), True, None),
    ],
)
def test_between_the_host_and_work_in_flight(step, rows, writes, words, reference):
    access = HostAccess(step, "x", 128 * rows[0], 128 * rows[1], writes, "vkUnmapMemory")
    case = recording([move(0, 1), Barrier()], reference, [0, HOST], host_accesses=(access,))
    assert [words in each[1] for each in found_in(case, reference)] == ([True] if words else [])


def test_a_copy_past_its_buffer_goes_by_the_next_launch(reference):
    transfer = InvalidTransfer(2, "vkCmdCopyBuffer", "target-overrun", 0, 256, 128)
    case = recording([move(0, 1), Barrier(), move(1, 2)], reference, invalid_transfers=(transfer,))
    ((index, words),) = found_in(case, reference)
    assert index == 1 and "writes 256 bytes from offset 0 of its target, which has only 128" in words


CELLS = 4


def random_step(random):
    """With its queue."""
    at, queue = random.randrange(CELLS), int(random.random() < 0.03)
    match random.choices(["fill", "copy", "barrier", "wait"], [4, 8, 12, 1])[0]:
        case "fill":
            return Fill("m", 4 * random.randint(1, CELLS - at), 0, 4 * at), queue
        case "copy":
            return Copy("m", "m", 4, 4 * at, 4 * ((at + random.randrange(1, CELLS)) % CELLS)), queue
        case "wait":
            return Barrier(), HOST
    source, target = random.choices([("TRANSFER",), ("COMPUTE_SHADER",)], [3, 1], k=2)
    flushed, seen = (random.choice([(each,), ()]) for each in ("TRANSFER_WRITE", "TRANSFER_READ"))
    return Barrier(source, flushed, target, seen, random.choice([(), ("low",), ("high",)])), queue


def is_ordered(earlier, later, cell, case):
    """By following the barriers between this one pair."""
    queue = earlier.use.queue
    waiting, is_available, is_visible = set(), False, False
    for step, on in list(zip(case.steps, case.recording.queues, strict=True))[earlier.step : later.step]:
        if on == HOST:
            return True
        if isinstance(step, Barrier) and on == queue and step.source_stages[0] in {"TRANSFER", *waiting}:
            waiting.add(step.target_stages[0])
            if step.buffers in ((), ("low" if cell < CELLS // 2 else "high",)):
                is_available |= step.source_stages == ("TRANSFER",) and bool(step.source_access)
                is_visible |= is_available and step.target_stages == ("TRANSFER",) and bool(step.target_access)
    if later.use.queue != queue:
        return False
    if earlier.use.writes and not later.use.writes:
        return is_visible
    return "TRANSFER" in waiting and (is_available or not earlier.use.writes)


@pytest.mark.parametrize("seed", range(40))
def test_one_pass_finds_what_comparing_every_pair_does(seed):
    """A step that makes a hazard is taken out again, so that the programs get long."""
    random, program, answers = Random(seed), [], set()
    for _ in range(60):
        program.append(random_step(random))
        answers.add(has_hazard := compare_with_pairs(program))
        if has_hazard:
            program.pop()
    assert answers == {True, False}


def compare_with_pairs(program):
    halves = {name: Buffer("uint32", (2,), memory="m", offset=at) for name, at in (("low", 0), ("high", 8))}
    case = Case(linked({"m": Buffer.of(np.zeros(CELLS, "u4")), **halves}), ()).with_steps(each for each, _ in program)
    case = case.with_recording(Recording({}, (), ("vk",) * len(program), queues=tuple(each for _, each in program)))
    accesses = possible_accesses(case)
    pairs = {
        (earlier.step, later.step)
        for earlier in accesses
        for later in accesses
        if earlier.step < later.step and (earlier.use.writes or later.use.writes)
        for cell in range(max(earlier.span.start, later.span.start) // 4, min(earlier.span.stop, later.span.stop) // 4)
        if not is_ordered(earlier, later, cell, case)
    }
    found = {(each.earlier.step, each.later.step) for each in conflicts(case, accesses)}
    assert found <= pairs and bool(found) == bool(pairs)
    assert {step for pair in pairs for step in pair} <= contested_steps(case, accesses)
    return bool(pairs)
