"""Takes one small kernel through TVM, stage by stage. It runs in a process of its own, which may die."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.postproc import rewriting_shaders

PASSED_FILE = "passed.jsonl"
_NAME = "add_one"
_SIZE = 256


def run_self_test(folder: Path) -> None:
    """Writes a line for each stage that passes, and leaves what it compiled in the folder."""
    with (folder / PASSED_FILE).open("w", buffering=1, encoding="utf-8") as passed:
        try:
            for detail in _stages(folder):
                print(json.dumps(detail), file=passed)
        except SpvdbgError as error:
            raise SystemExit(str(error)) from None


def _stages(folder: Path) -> Iterator[str]:
    tvm = registry.import_tvm()
    yield f"{tvm.__version__} in {Path(tvm.__file__).parent}"
    device = _vulkan_device(tvm)
    yield str(device.device_name)
    module, shader = _compile(tvm, folder)
    yield f"{len(shader):,} bytes of SPIR-V"
    if shutil.which("g++") or shutil.which("clang++"):
        module.export_library(library := str(folder / f"{_NAME}.so"))
        module = tvm.runtime.load_module(library)
        yield "exported as a library, and loaded"
    else:
        yield "in memory, as there is no C++ compiler to export a library with"
    function = module[_NAME]
    module.get_function(entry := str(binary.entry_name(shader)), query_imports=True)
    yield entry
    given = np.arange(_SIZE, dtype=np.float32)
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    function(tensor(given, device), result := tensor(np.zeros_like(given), device))
    device.sync()
    yield "ran to its end"
    np.testing.assert_allclose(result.numpy(), given + 1)
    yield f"all {_SIZE} elements are right"


def _vulkan_device(tvm: Any) -> Any:
    if registry.get("target.build.vulkan") is None:
        raise SpvdbgError("target.build.vulkan is not enabled")
    if registry.get("device_api.vulkan") is None:
        raise SpvdbgError("Device API vulkan is not enabled")
    if not tvm.vulkan().exist:
        raise SpvdbgError("TVM has Vulkan, but finds no device that can compute")
    return tvm.vulkan()


def _compile(tvm: Any, folder: Path) -> tuple[Any, bytes]:
    given = tvm.te.placeholder((_SIZE,), name="x")
    result = tvm.te.compute((_SIZE,), lambda index: given[index] + 1, name="out")
    function = tvm.te.create_prim_func([given, result]).with_attr("global_symbol", _NAME)
    schedule = (getattr(tvm, "s_tir", None) or tvm.tir).Schedule(function)
    block = (getattr(schedule, "get_sblock", None) or schedule.get_block)("out")
    group, thread = schedule.split(schedule.get_loops(block)[0], [None, 64])
    schedule.bind(group, "blockIdx.x")
    schedule.bind(thread, "threadIdx.x")
    (folder / f"{_NAME}.tir.txt").write_text(schedule.mod.script(), encoding="utf-8")
    saved = folder / f"{_NAME}.spv"

    def keep(shader: bytes) -> bytes:
        saved.write_bytes(shader)
        return shader

    with rewriting_shaders(keep):
        module = (getattr(tvm, "tirx", None) or tvm).build(schedule.mod["main"], target="vulkan")
    return module, saved.read_bytes()
