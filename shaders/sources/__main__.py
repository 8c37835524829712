"""Regenerates the example cases: `python -m shaders.sources [NAME ...]`, with a TVM that has Vulkan."""

import sys
from pathlib import Path

import numpy as np
import tvm

import spvdbg
from shaders.sources import kernels
from shaders.sources.samples import SAMPLES, Sample
from shaders.sources.stray_block import with_stray_block
from spvdbg.case.manifest import BufferEntry2, LaunchStep, Manifest, format_manifest


def compile_shader(sample: Sample) -> tuple[str, bytes]:
    module = getattr(kernels, sample.kernel)(*sample.arguments)
    with spvdbg.capture() as captured:
        tvm.compile(module, target=tvm.target.Target(kernels.TARGET))
    ((entry, shader),) = captured.shaders.items()
    return entry, with_stray_block(shader.binary) if sample.stray_block else shader.binary


def manifest(sample: Sample, entry: str) -> Manifest:
    random = set(sample.input_names) - set(sample.inputs)
    buffers = {name: BufferEntry2(*each, "random" if name in random else None) for name, each in sample.buffers.items()}
    launch = LaunchStep(f"{entry}.spv", entry, sample.groups, sample.bindings, sample.push_constants.hex())
    return Manifest(2, buffers, [launch], rtol=sample.rtol, atol=sample.atol)


def write_sample(sample: Sample, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    entry, shader = compile_shader(sample)
    (folder / f"{entry}.spv").write_bytes(shader)
    (folder / "case.json").write_bytes(format_manifest(manifest(sample, entry)))
    if sample.inputs:
        np.savez_compressed(folder / "inputs.npz", **sample.inputs)
    if sample.stores_expected:
        np.savez_compressed(folder / "expected.npz", **sample.expected(sample.inputs))


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SAMPLES):
        sys.exit(f"There is no sample {min(unknown)}. The samples are: {', '.join(SAMPLES)}.")
    for name in sys.argv[1:] or SAMPLES:
        write_sample(SAMPLES[name], Path(__file__).parent.parent / name)
