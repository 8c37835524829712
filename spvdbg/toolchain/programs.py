"""Finds and runs the external programs."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

from spvdbg.errors import NotInstalled, SpvdbgError

DEBIAN_PACKAGE = {
    "spirv-as": "spirv-tools",
    "spirv-dis": "spirv-tools",
    "spirv-opt": "spirv-tools",
    "spirv-val": "spirv-tools",
    "spirv-cross": "spirv-cross",
    "glslc": "glslc",
}
OWN_FOLDER = sysconfig.get_path("scripts")
_TIMEOUT_SECONDS = 120


class ToolFailed(SpvdbgError):
    """A program refused its input."""

    def __init__(self, program: str, complaint: str) -> None:
        super().__init__(program, complaint)
        self.program = program
        self.complaint = complaint

    def __str__(self) -> str:
        return f"{self.program}: {self.complaint}"


class Completed(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


@cache
def find(program: str) -> str:
    """The program's path: from this Python environment, else PATH, else the Vulkan SDK."""
    folders = [OWN_FOLDER, os.environ.get("PATH", os.defpath)]
    if sdk := os.environ.get("VULKAN_SDK"):
        folders += [str(Path(sdk, "bin")), str(Path(sdk, "Bin"))]
    search = os.pathsep.join(filter(None, folders))
    if path := shutil.which(program, path=search) or shutil.which(f"{program}.exe", path=search):
        return path
    raise NotInstalled(
        f"{program} is not installed, or not on PATH",
        f"On Debian or Ubuntu: sudo apt install {DEBIAN_PACKAGE.get(program, program)}. "
        "Elsewhere, install the Vulkan SDK and set VULKAN_SDK.",
    )


def attempt(program: str, *arguments: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> Completed:
    """Runs a program, and leaves it to the caller to judge the exit status."""
    try:
        done = subprocess.run(
            [find(program), *arguments], input=stdin, capture_output=True, timeout=_TIMEOUT_SECONDS, cwd=cwd
        )
    except subprocess.TimeoutExpired:
        raise ToolFailed(program, f"did not finish in {_TIMEOUT_SECONDS} s") from None
    return Completed(done.returncode, done.stdout, done.stderr.decode(errors="replace").strip())


def call(program: str, *arguments: str | Path, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    """What the program prints, or ToolFailed."""
    done = attempt(program, *arguments, stdin=stdin, cwd=cwd)
    if done.status != 0:
        raise ToolFailed(program, done.stderr or f"stopped with status {done.status}")
    return done.stdout


@cache
def version(program: str) -> str:
    done = attempt(program, "--revision" if program == "spirv-cross" else "--version")
    return (done.stdout.decode(errors="replace") + done.stderr).strip().partition("\n")[0].strip()
