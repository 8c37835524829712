import struct

import pytest

from spvdbg.tvm.shaders import archive
from tests.support import spvdbg
from tests.tvm_support.kernels import RECORDED

SCALE, GEMM = ((RECORDED / f"{name}_kernel.spv").read_bytes() for name in ("scale", "gemm"))
SAVED = (RECORDED / "scale.vulkan").read_bytes()


def embedded(shader):
    return b"\x7fELF." + struct.pack("<Q", len(shader) // 4) + shader


def test_writes_each_shader_by_entry_name(tmp_path):
    other_scale = SCALE[:8] + b"\1" + SCALE[9:]
    magic_by_chance = struct.pack("<Q", 2**60) + SCALE[:4] + embedded(SCALE[:40])
    (library := tmp_path / "lib.so").write_bytes(magic_by_chance + SAVED + embedded(GEMM) * 2 + embedded(other_scale))
    done = spvdbg("extract", library, "-o", tmp_path / "out")
    found = {file.name: file.read_bytes() for file in (tmp_path / "out").glob("*.spv")}
    assert found == {"scale_kernel.spv": SCALE, "gemm_kernel.spv": GEMM, "scale_kernel-2.spv": other_scale}
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 3)


def test_an_entry_name_cannot_leave_the_folder(tmp_path):
    (library := tmp_path / "lib.so").write_bytes(embedded(SCALE.replace(b"scale_kernel", b"../../kernel")))
    spvdbg("extract", library, "-o", tmp_path / "out")
    assert [file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*.spv")] == ["out/______kernel.spv"]


@pytest.mark.parametrize("contents", [b"", b"just text", embedded(SCALE)[:-4], None])
def test_refuses_a_file_with_no_whole_shader(contents, tmp_path):
    if contents is not None:
        (tmp_path / "lib.so").write_bytes(contents)
    done = spvdbg("extract", tmp_path / "lib.so", "-o", tmp_path / "out")
    assert done.returncode == 2
    assert ("No such file" if contents is None else "holds no SPIR-V") in done.stderr
    assert not (tmp_path / "out").exists()


def test_keeps_a_file_that_it_did_not_write(tmp_path):
    (tmp_path / "lib.so").write_bytes(SAVED)
    (mine := tmp_path / "scale_kernel.spv").write_text("mine")
    assert spvdbg("extract", tmp_path / "lib.so", "-o", tmp_path).returncode == 2
    assert mine.read_text() == "mine"


def test_reads_and_edits_a_module_that_tvm_saved():
    (kernel,) = archive.read_kernels(SAVED)
    assert (kernel.name, kernel.buffer_count, kernel.shader) == ("scale_kernel", 2, SCALE)
    assert (kernel.scalar_types, kernel.launch_tags) == (("float32", "int32"), ("blockIdx.x", "threadIdx.x"))
    assert archive.with_shader(SAVED, kernel, SCALE) == SAVED
    assert archive.read_kernels(archive.with_shader(SAVED, kernel, GEMM))[0].shader == GEMM
