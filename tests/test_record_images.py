"""Programs with images are recorded as they run, and their barriers and layouts are judged."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from spvdbg import bisect, load_case
from spvdbg.case.images.model import Sampler
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.recorded.playback import Playback, as_recorded, cut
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


def _said(found):
    return " ".join([found.summary, *map(str, found.evidence)])


def with_wrong_results(case):
    launches = tuple(
        replace(launch, results=tuple(replace(each, data=each.data ^ 0x10) for each in launch.results))
        for launch in case.recording.launches
    )
    return case.with_recording(replace(case.recording, launches=launches))


def found_changed(case):
    """The memories whose bytes changed with no step to explain it."""
    steps = zip(case.steps, case.recording.commands, strict=True)
    return {step.target for step, command in steps if isinstance(step, HostWrite) and not command}


@BOTH_DRIVERS
def test_healthy_barriers_and_layouts_are_accused_of_nothing(environment, tmp_path, reference):
    found = bisect(unharmed("without_their_faults", tmp_path, **environment), reference)
    assert found.verdict == "pass" and found.coverage.right == 20
    assert "not checked" not in _said(found)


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
    found = bisect(case, reference)
    assert found.coverage.right == len(case.launches) == 9
    left_out = (
        "vkCmdBlitImage",
        "Layouts are not checked for the images first and second",
        "not checked between the images mapped, first and second and what shares the same memory",
        "not checked between the host and the image mapped",
        "nothing wrote are not looked for",
    )
    assert all(each in _said(found) for each in left_out), _said(found)


def test_a_wait_that_is_taken_to_cover_all_work_is_named(tmp_path, reference):
    found = bisect(recorded(tmp_path, "wait_for_either_fence"), reference)
    assert found.verdict == "pass" and "a wait for any one of several fences covers is not checked" in _said(found)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("unwritten_texels_in_a_result", "them, y gets"),
        ("unwritten_texels_in_a_later_result", "launch 1 (vkCmdDispatch) gives y"),
        ("unwritten_texels_in_a_readback", "vkCmdCopyImageToBuffer copies out"),
    ],
)
def test_an_unwritten_texel_that_changes_a_result_is_found_at_its_first_use(name, change, tmp_path, reference):
    found = bisect(recorded(tmp_path, name), reference)
    assert (found.verdict, found.launch) == ("undefined-behaviour", 0)
    assert "texel (2, 0)" in _said(found) and change in _said(found), _said(found)
    assert bisect(found.case, reference).summary == found.summary


def test_unwritten_texels_may_be_carried_along_as_padding(tmp_path, reference):
    found = bisect(recorded(tmp_path, "unwritten_texels_as_padding"), reference)
    assert found.verdict == "pass" and "nothing wrote are looked for in images, and not in buffers" in _said(found)


def test_a_misused_image_or_sampler_is_never_blamed_on_the_driver(tmp_path, reference):
    case = recorded(tmp_path, "misused_images")
    kinds = [[misuse.kind for misuse in each.misuses] for each in case.recording.launches]
    assert kinds == [["border-type"], ["usage"], ["other-format"], ["cube"], ["unnormalized-levels"], ["mirror-clamp"]]
    garbled = with_wrong_results(case)
    found = [bisect(cut(garbled, step, step), reference) for step in case.launch_steps]
    assert [each.verdict for each in found] == ["unknown", *["invalid-launch"] * 5]
    assert "a border colour of another type" in _said(found[0])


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
    found = bisect(with_wrong_results(case), reference)
    assert (found.verdict, found.latent) == ("invalid-launch", False)


_FAULTS = {
    "barrier_for_another_image": (2, "texels of second that launch 1", "for first."),
    "barrier_for_another_level": (2, "texels of levels that launch 0", "for layer 0 of level 0 of levels to layer 1."),
    "barrier_for_storage_reads_only": (
        1,
        "too narrow a barrier",
        "(SHADER_STORAGE_READ), for picture.",
        "(SHADER_SAMPLED_READ or SHADER_READ) that covers those texels",
    ),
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
    assert all(each in _said(found) for each in words), _said(found)
    assert bisect(found.case, reference).summary == found.summary
