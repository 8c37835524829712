"""Regenerate the example cases: `python -m shaders.sources [NAME ...]`, with a TVM with Vulkan."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from shaders.sources import kernels
from shaders.sources.samples import SAMPLES, Sample
from shaders.sources.stray_block import with_stray_block


def compile_shader(sample: Sample) -> bytes:
    shaders = []

    @tvm.register_global_func("tvm_callback_vulkan_postproc", override=True)
    def keep(shader: bytes, target: object) -> bytes:
        shaders.append(shader)
        return shader

    module = getattr(kernels, sample.kernel)(*sample.arguments)
    tvm.compile(module, target=tvm.target.Target(kernels.TARGET))
    (shader,) = shaders
    return with_stray_block(shader) if sample.stray_block else shader


def describe(sample: Sample, entry: str) -> dict[str, Any]:
    buffers: dict[str, dict[str, Any]] = {}
    for name, (dtype, shape) in sample.buffers.items():
        buffers[name] = {"dtype": dtype, "shape": shape}
        if name in sample.input_names and name not in sample.inputs:
            buffers[name]["fill"] = "random"
    launch = {
        "shader": f"{entry}.spv",
        "entry": entry,
        "groups": sample.groups,
        "bindings": sample.bindings,
    }
    if sample.push_constants:
        launch["push_constants"] = sample.push_constants.hex()
    return {
        "format": 1,
        "buffers": buffers,
        "launches": [launch],
        "rtol": sample.rtol,
        "atol": sample.atol,
    }


def write_case(sample: Sample, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    entry = {"forward": "difference"}.get(
        sample.kernel.split("_")[0], sample.kernel.split("_")[0]
    ) + "_kernel"
    (folder / f"{entry}.spv").write_bytes(compile_shader(sample))
    (folder / "case.json").write_text(json.dumps(describe(sample, entry), indent=2) + "\n")
    if sample.inputs:
        np.savez_compressed(folder / "inputs.npz", **sample.inputs)
    if sample.stores_expected:
        np.savez_compressed(folder / "expected.npz", **sample.expected(sample.inputs))


if __name__ == "__main__":
    for name in sys.argv[1:] or SAMPLES:
        write_case(SAMPLES[name], Path(__file__).parent.parent / name)
