import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import spvdbg
from spvdbg.case.arrays import DTYPES, numpy_dtype
from spvdbg.case.compare import wrong_elements
from spvdbg.case.recording import Recorded, Recording
from spvdbg.case.steps import View
from tests.planted.fault import floats, kernel, mapping
from tests.support import SHADERS, one_launch, spvdbg_json
from tests.support import spvdbg as command

X = floats().reshape(4, 16)


@pytest.fixture
def folder(tmp_path):
    spvdbg.save_case(mapping(kernel("y[i] = 2 * x[i];"), X, 2 * X), tmp_path / "case")
    return tmp_path / "case"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "case.json").read_text())
    change(manifest)
    (folder / "case.json").write_text(json.dumps(manifest))


def assert_is_the_case(case):
    assert case.launches[0].shader == kernel("y[i] = 2 * x[i];")
    assert case.buffers["x"].data.tobytes() == X.tobytes() and case.buffers["x"].data.flags.c_contiguous
    assert case.buffers["y"].data is None and case.expected["y"].tobytes() == (2 * X).tobytes()


def test_every_dtype_survives_saving(tmp_path):
    values = {name: np.arange(6).reshape(2, 3).astype(numpy_dtype(name)) for name in DTYPES} | {"file": np.float32(3)}
    spvdbg.save_case(one_launch(kernel(""), 1, values, push=b"\1\2\3\4", rtol=0.5, atol=0), tmp_path)
    case = spvdbg.load_case(tmp_path)
    assert (case.rtol, case.atol, case.launches[0].push_constants) == (0.5, 0, b"\1\2\3\4")
    for name, array in values.items():
        assert case.buffers[name].data.dtype == array.dtype and np.array_equal(case.buffers[name].data, array)


def test_a_random_fill_is_seeded_by_position_and_saved_as_a_fill(folder, tmp_path):
    edit_manifest(
        folder, lambda each: each["buffers"].update(z={"dtype": "float32", "shape": [300, 300], "fill": "random"})
    )
    case = spvdbg.load_case(folder)
    assert np.array_equal(case.buffers["z"].data, np.random.default_rng(2).random((300, 300)).astype(np.float32))
    spvdbg.save_case(case, tmp_path / "copy")
    assert "z" not in np.load(tmp_path / "copy" / "inputs.npz")
    spvdbg.save_case(spvdbg.Case(dict(reversed(case.buffers.items())), case.launches), tmp_path / "reordered")
    assert np.array_equal(spvdbg.load_case(tmp_path / "reordered").buffers["z"].data, case.buffers["z"].data)


def as_saved_on_windows(folder):
    (folder / "main.spvasm").write_text(spvdbg.load_module(folder / "main.spv").text)
    edit_manifest(folder, lambda each: each["launches"][0].update(shader="main.spvasm"))
    for file in (folder / "case.json", folder / "main.spvasm"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    return folder


def in_fortran_order_and_big_endian(folder):
    np.savez(folder / "inputs.npz", x=np.asfortranarray(X))
    np.savez_compressed(folder / "expected.npz", y=(2 * X).astype(">f4"))
    return folder


def zipped_with_its_twin(folder):
    shutil.copytree(folder, folder / "fixed")
    (folder / "fixed" / "inputs.npz").unlink()
    return shutil.make_archive(str(folder), "zip", folder.parent, folder.name)


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: folder / "case.json",
        lambda folder: folder.rename(folder.with_name("mon cas é 例")),
        lambda folder: shutil.make_archive(str(folder), "zip", folder),
        zipped_with_its_twin,
        as_saved_on_windows,
        in_fortran_order_and_big_endian,
    ],
)
def test_a_case_as_people_save_it_reads_like_the_clean_one(folder, save):
    assert_is_the_case(spvdbg.load_case(save(folder)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda each: each.update(rtoll=1), "Did you mean 'rtol'"),
        (lambda each: each["launches"][0].update(push_constant=""), "Did you mean 'push_constants'"),
        (lambda each: each["buffers"]["x"].update(shap=each["buffers"]["x"].pop("shape")), "Did you mean 'shape'"),
        (lambda each: each["buffers"]["x"].update(dtype="float"), "Did you mean 'float"),
        (lambda each: each["buffers"]["x"].update(dtype="float64"), "is float32, but case.json says float64"),
        (lambda each: each["buffers"]["x"].update(shape=[64]), r"shape \[4, 16\], but case.json says \[64\]"),
        (lambda each: each["buffers"].update(z={"dtype": "int8", "shape": [1], "fill": 300}), "can't hold"),
        (lambda each: each["launches"][0].update(bindings=["x", "yy"]), "Did you mean 'y'"),
        (lambda each: each["launches"][0].update(shader="gone.spv"), "does not exist"),
        (lambda each: each["launches"][0].update(push_constants="0x05"), "in hex"),
        (lambda each: each["launches"][0].update(groups=[1]), "length 3"),
        (lambda each: each.update(format=4, novelty=1), "Upgrade"),
        (lambda each: each["buffers"]["y"].update(shape=[2**20, 2**20]), "limit is 8,589,934,592"),
        (lambda each: each["launches"][0].update(groups=[2**16] * 3), "workgroups, and the limit"),
        (lambda each: each.update(launches=each["launches"] * 250_001), "250,001 launches"),
        (lambda each: each["launches"][0].update(shader="../case/main.spv"), "outside"),
        (lambda each: each["launches"][0].update(shader="/main.spv"), "outside"),
        (lambda each: each["launches"][0].update(shader="C:\\main.spv"), "outside"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(folder, change, message):
    edit_manifest(folder, change)
    with pytest.raises(spvdbg.SpvdbgError, match=message):
        spvdbg.load_case(folder)


def test_broken_json_names_its_line(folder):
    (folder / "case.json").write_text('{\n"format": 1,\n}')
    with pytest.raises(spvdbg.SpvdbgError, match="line 3"):
        spvdbg.load_case(folder)


@pytest.mark.parametrize("name", ["main.spv", "inputs.npz", "case.json"])
def test_a_link_out_of_the_folder_is_refused(folder, name):
    (folder / name).symlink_to((folder / name).rename(folder.parent / name))
    with pytest.raises(spvdbg.SpvdbgError, match="outside"):
        spvdbg.load_case(folder)


@pytest.mark.parametrize(("name", "mode"), [("../escaped", 0o100644), ("/escaped", 0o100644), ("link", 0o120777)])
def test_a_zip_entry_that_leads_out_is_refused(folder, name, mode):
    with zipfile.ZipFile(file := shutil.make_archive(str(folder), "zip", folder), "a") as archive:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        archive.writestr(entry, "..")
    with pytest.raises(spvdbg.SpvdbgError, match="outside"):
        spvdbg.load_case(file)


def test_a_pickle_is_never_loaded(folder):
    np.savez(folder / "inputs.npz", x=np.full((4, 16), None))
    with pytest.raises(spvdbg.SpvdbgError, match="never loaded"):
        spvdbg.load_case(folder)


def test_python_files_in_a_case_are_not_run(folder):
    for name in ("numpy.py", "pickle.py", "spvdbg.py"):
        (folder / name).write_text("open('ran', 'w')")
    assert command("run", ".", cwd=folder).returncode == 0
    assert not (folder / "ran").exists()


def test_a_bare_shader_is_pointed_to_init_which_makes_a_case_that_runs(folder, tmp_path):
    refused = command("run", folder / "main.spv")
    assert refused.returncode == 2 and "spvdbg init" in refused.stderr
    assert command("init", folder / "main.spv", cwd=tmp_path).returncode == 0
    assert spvdbg_json("run", tmp_path / "main-case")["comparison"]["elements"] == 32


@given(*[arrays(np.float32, 8)] * 2, st.sampled_from([0, 1e-3, 1]), st.sampled_from([0, 1e-3]))
def test_the_comparison_is_the_documented_rule(got, expected, rtol, atol):
    def passes(ours, right):
        if np.isfinite(ours) and np.isfinite(right):
            return abs(ours - right) <= atol + rtol * abs(right)
        return ours == right or (np.isnan(ours) and np.isnan(right))

    assert wrong_elements(got, expected, rtol, atol).tolist() == [
        not passes(*pair) for pair in zip(got.tolist(), expected.tolist(), strict=True)
    ]


def test_integers_must_be_equal_however_large():
    assert wrong_elements(np.int64([2**62, 5]), np.int64([2**62 + 1, 5]), 1, 1).tolist() == [True, False]


@pytest.mark.parametrize("name", ["Expected.npz", "expected (1).npz", "expected.npz.npz", "expceted.npz"])
def test_a_near_miss_of_a_name_is_not_passed_over(name, tmp_path):
    shutil.copytree(SHADERS / "forgiven-race", tmp_path / "case")
    (tmp_path / "case" / "expected.npz").rename(tmp_path / "case" / name)
    with pytest.raises(spvdbg.SpvdbgError, match="only that exact name"):
        spvdbg.load_case(tmp_path / "case")


def test_a_zip_with_backslashes(tmp_path):
    with zipfile.ZipFile(tmp_path / "case.zip", "w") as archive:
        for file in (SHADERS / "forgiven-race").iterdir():
            archive.writestr(f"case\\{file.name}", file.read_bytes())
    assert spvdbg.load_case(tmp_path / "case.zip").expected


def test_only_a_change_to_what_was_recorded_drops_the_recording():
    recording = Recording({}, (Recorded(0),), ("vkCmdDispatch",))
    case = mapping(kernel("y[i] = x[i];"), X, X).with_recording(recording)
    shader = case.launches[0].shader
    assert replace(case, rtol=0.5).recording is recording
    changed = [
        case.with_inputs({}),
        case.with_buffers(case.buffers),
        case.with_expected({}),
        case.with_shader(shader, shader),
        case.with_launch(0, groups=(2, 1, 1)),
        case.with_steps(case.steps),
    ]
    assert [each.recording for each in changed] == [None] * len(changed)


def test_names_and_views_are_one_list_of_bindings(tmp_path):
    case = mapping(kernel("y[i] = x[i];"), X, X).with_launch(
        0, bindings=("x", "y", View("x", 3, 1)), varying_subgroups=True
    )
    launch = case.launches[0]
    assert launch.views == (View("x", 0), View("y", 1), View("x", 3, 1))
    assert launch.with_view("y", 2).bindings == ("x", "y", "y", View("x", 3, 1))
    spvdbg.save_case(case, tmp_path)
    assert spvdbg.load_case(tmp_path).launches == case.launches
