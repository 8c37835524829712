"""Programs with images are recorded as they run, and their barriers and layouts are judged."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from spvdbg import bisect, load_case
from spvdbg.case.images.model import Sampler
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.recorded.playback import Playback, as_recorded
from spvdbg.diagnose.run import run_case
from tests.hosts.running import CURRENT, host, numbers, plain_output, record, recorded
from tests.hosts.with_images import FAULTY
from tests.mock_driver.driver import CompilerCrash, mock_driver
from tests.support import spvdbg_json

pytestmark = pytest.mark.slow
BOTH_DRIVERS = pytest.mark.parametrize("environment", [{}, CURRENT], ids=["system", "current"])


def unharmed(name, folder, **environment):
    """Its recording, once the program has printed the same with the layer as without it."""
    assert record(folder, host(name), **environment).stdout == plain_output(host(name), **environment) != ""
    return load_case(folder)


def found_changed(case):
    """The memories whose bytes changed with no step to explain it."""
    steps = zip(case.steps, case.recording.commands, strict=True)
    return {step.target for step, command in steps if isinstance(step, HostWrite) and not command}


@BOTH_DRIVERS
def test_healthy_barriers_and_layouts_are_accused_of_nothing(environment, tmp_path, reference):
    found = bisect(unharmed("without_their_faults", tmp_path, **environment), reference)
    assert found.verdict == "pass" and found.coverage.right == 20


def test_descriptors_are_followed_by_every_route(tmp_path, reference, current_lavapipe):
    case = unharmed("texels_by_every_route", tmp_path, **CURRENT)
    linear = Sampler("linear", "linear", address_modes=("clamp-to-edge", "repeat", "repeat"), max_lod=0)
    assert [each.sampler for each in case.launches[1].samplers] == [linear]
    assert case.launches[1].views[0].texels.swizzle == "RRBA"
    assert numbers(case) == [0, 1, 2, 3, 4] and bisect(case, reference).verdict == "pass"
    assert run_case(as_recorded(case), current_lavapipe).passed


@BOTH_DRIVERS
def test_what_transfers_write_is_worked_out(environment, tmp_path, reference):
    done = record(tmp_path, host("texels_by_every_transfer"), **environment)
    case = load_case(tmp_path)
    y = case.launches[-1].views[0].buffer
    assert f"{Playback(case).advance_to(len(case.steps)).view(y).sum():.9g}\n" == done.stdout
    assert found_changed(case).isdisjoint(case.span(name).memory for name in ("layers", "volume"))
    assert bisect(case, reference).verdict == "pass"


def test_an_image_may_be_larger_than_the_staging(tmp_path, reference):
    case = unharmed("images_past_the_staging", tmp_path)
    wide = Playback(case).advance_to(len(case.steps)).view("wide")
    assert wide[:4, :4].ravel().tolist() == list(range(1, 17)) and np.count_nonzero(wide) == 16
    assert bisect(case, reference).verdict == "pass"


@BOTH_DRIVERS
def test_a_launch_has_its_real_texels_however_they_came_about(environment, tmp_path, reference):
    case = unharmed("texels_that_change_unseen", tmp_path, **environment)
    assert bisect(case, reference).coverage.right == len(case.launches) == 9
    assert "vkCmdBlitImage" in " ".join(case.recording.remarks)


def test_what_stays_out_is_named(tmp_path, reference):
    done = record(tmp_path, host("images_that_stay_out"), **CURRENT)
    case = load_case(tmp_path)
    gaps = {"depth and stencil formats": (0,), "compressed formats": (1,), "multisampling": (2,)}
    assert case.recording.gaps == gaps | {"what graphics drew": (4,)} and done.stdout == "160\n"
    assert all(f"can't follow {each}" in done.stderr for each in case.recording.gaps)
    found = bisect(case, reference)
    assert (found.verdict, found.coverage.right, found.coverage.unchecked) == ("unknown", 2, 4)


def test_a_part_of_a_program_is_not_accused_of_what_it_lacks(tmp_path, reference):
    case = recorded(tmp_path, "without_their_faults", options=["--launches", "2:"])
    found = bisect(case, reference)
    assert found.verdict == "unknown" and found.coverage.right == 18


def test_a_shader_with_images_that_crashes_the_compiler_is_kept(tmp_path):
    def compiler(module):
        if any(module.find("OpImageFetch")):
            raise CompilerCrash
        return module

    with mock_driver(compiler) as mock:
        recorded(tmp_path / "bug", "image_pipelines", status=128 + signal.SIGABRT, **mock.environment)
        found = spvdbg_json("bisect", tmp_path / "bug", "--out", tmp_path / "out", **mock.environment)
    assert (found["verdict"], found["launch"]) == ("driver-bug", 0)


def test_a_wrong_layout_that_shows_is_not_blamed_on_the_driver(tmp_path, reference):
    case = recorded(tmp_path, "layout_left_for_transfers")
    assert bisect(case, reference).latent
    (launch,) = case.recording.launches
    garbled = replace(launch, results=tuple(replace(each, data=each.data ^ 0x10) for each in launch.results))
    found = bisect(case.with_recording(replace(case.recording, launches=(garbled,))), reference)
    assert (found.verdict, found.latent) == ("invalid-launch", False)


_FAULTS = {
    "barrier_for_another_image": (2, "texels of second that launch 1", "for first."),
    "barrier_for_another_level": (2, "texels of levels that launch 0", "for layer 0 of level 0 of levels to layer 1."),
    "barrier_for_storage_reads_only": (1, "too narrow a barrier", "(SHADER_STORAGE_READ), for picture."),
    "upload_with_no_barrier": (0, "that vkCmdCopyBufferToImage writes", "texel (1, 0) of picture"),
    "layout_that_was_never_changed": (1, "GENERAL for second, which is in UNDEFINED", "since it was created"),
    "layout_left_for_transfers": (0, "which is in TRANSFER_DST_OPTIMAL", "to SHADER_READ_ONLY_OPTIMAL before it"),
    "wrong_old_layout": (1, "TRANSFER_DST_OPTIMAL for picture, which is in GENERAL", "Give GENERAL as"),
    "discarded_contents": (2, "UNDEFINED discarded", "Launch 1 (vkCmdDispatch) writes them"),
    "change_of_layout_that_nothing_waits_for": (0, "may change the layout of picture", "Add COMPUTE_SHADER"),
    "region_past_the_image": (0, "a region that doesn't lie within picture", "offset and extent"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_at_its_launch_and_again_in_the_part_that_shows_it(name, tmp_path, reference):
    launch, *words = _FAULTS[name]
    found = bisect(recorded(tmp_path, name), reference)
    assert (found.verdict, found.launch) == ("invalid-launch", launch)
    said = " ".join([found.summary, *map(str, found.evidence)])
    assert all(each in said for each in words), said
    assert bisect(found.case, reference).summary == found.summary
