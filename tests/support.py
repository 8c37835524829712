"""Builds shaders and cases for tests, and runs the command line."""

import json
import os
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import read_module
from spvdbg.toolchain.programs import call

ROOT = Path(__file__).parent.parent
SHADERS = ROOT / "shaders"


def current_manifest():
    """Of the lavapipe that tools/test installs."""
    (manifest,) = Path(sys.prefix, "current", "share", "vulkan", "icd.d").glob("lvp_icd*.json")
    return str(manifest)


@cache
def glsl(source, target="vulkan1.1", optimise=False):
    """Compiles a compute shader. The #version line is supplied."""
    flags = ["-fshader-stage=compute", f"--target-env={target}", "-O" if optimise else "-O0"]
    return Module.from_binary(call("glslc", *flags, "-", "-o", "-", stdin=f"#version 450\n{source}".encode()))


def replaced(module, old, new):
    """The module with a piece of its assembly replaced."""
    assert old in module.text, module.text
    return read_module(module.text.replace(old, new, 1).encode())


def unwritten(dtype, *shape):
    return Buffer(dtype, shape)


def one_launch(shader, groups, buffers, expected=None, push=b"", **tolerance):
    """A case whose buffers (arrays, or `unwritten(...)`) are bound in the order given."""
    made = {name: each if isinstance(each, Buffer) else Buffer.of(np.asarray(each)) for name, each in buffers.items()}
    groups = (groups, 1, 1) if isinstance(groups, int) else groups
    launch = Launch(shader, next(iter(shader.entry_points)), groups, tuple(buffers), push)
    return Case(made, (launch,), expected or {}, **tolerance)


def spvdbg_command(*arguments):
    return [sys.executable, str(Path(sysconfig.get_path("scripts"), "spvdbg")), *map(str, arguments)]


def spvdbg(*arguments, cwd=None, **environment):
    """Runs the real command in a process of its own. No test may see a traceback."""
    done = subprocess.run(
        spvdbg_command(*arguments), capture_output=True, encoding="utf-8", cwd=cwd, env=os.environ | environment
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def without_own_tools(*arguments, **environment):
    """The command, in a Python environment that has no SPIR-V programs of its own."""
    start = "import sys, spvdbg.toolchain.programs as p, spvdbg.cli.main as m; p.OWN_FOLDER = ''; sys.exit(m.main())"
    command = [sys.executable, "-c", start, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def spvdbg_json(*arguments, **options):
    done = spvdbg(*arguments, "--json", **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)
