"""Compiles kernels with each kind of debug information."""

import subprocess
import sys
import tempfile
from pathlib import Path

from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import call
from spvdbg.toolchain.spirv_tools import optimise

BUILDS = ("glslc -g", "glslang -gVS", "glslang -gVS, optimised")
GLSLANG = Path(sys.prefix, "current", "bin", "glslang")


def compiled(source, build, target="vulkan1.1", included=None):
    """The source becomes kernel.comp. No file is left for spvdbg to read."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in {"kernel.comp": source, **(included or {})}.items():
            (folder / name).write_bytes(text.encode())
        if build == "glslc -g":
            call("glslc", "-g", f"--target-env={target}", "kernel.comp", "-o", "kernel.spv", cwd=folder)
        else:
            command = [GLSLANG, "--quiet", "-gVS", "--target-env", target, "kernel.comp", "-o", "kernel.spv"]
            subprocess.run(command, cwd=folder, check=True)
        module = Module.from_binary((folder / "kernel.spv").read_bytes())
    return Module.from_binary(optimise(module.binary, module.version, "-O")) if "optimised" in build else module


def plant_with(build, monkeypatch):
    """Has tests.planted compile its kernels in this way."""

    def glsl(source, target="vulkan1.1", optimise=False):
        return compiled(f"#version 450\n{source}", BUILDS[-1] if optimise else build, target)

    monkeypatch.setattr(sys.modules["tests.planted.fault"], "glsl", glsl)
