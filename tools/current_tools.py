"""Installs current SPIRV-Tools, shaderc and lavapipe from conda-forge into this Python environment."""

import asyncio
import sys
from pathlib import Path

import rattler

PREFIX = Path(sys.prefix, "current")
PROGRAMS = ("spirv-as", "spirv-dis", "spirv-opt", "spirv-val", "glslc")


async def install() -> None:
    wanted = ["spirv-tools>=2026.4", "shaderc>=2026.3", *["mesa-lavapipe>=26"] * (sys.platform == "linux")]
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, PREFIX, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install())
    except Exception as error:
        sys.exit(str(error))
    for name in PROGRAMS:  # spvdbg looks beside its own command first
        Path(sys.prefix, "bin", name).unlink(missing_ok=True)
        Path(sys.prefix, "bin", name).symlink_to(PREFIX / "bin" / name)
