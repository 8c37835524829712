"""Puts the Vulkan layer in a wheel. SPVDBG_TARGET, one of layer/build.py's, makes a wheel for another system."""

import os
import runpy
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LayerHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        builder = runpy.run_path(str(Path(self.root, "layer", "build.py")))
        self._scratch = tempfile.TemporaryDirectory()
        folder = builder["BUILT"] if version == "editable" else Path(self._scratch.name)
        try:
            target = os.environ.get("SPVDBG_TARGET") or builder["own_target"]()
            library = builder["build"](target, folder)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The Vulkan layer was not built, so only `spvdbg record` won't work: {error}")
            return
        if version != "editable":
            files = library, library.with_suffix(".json")
            build_data["force_include"] |= {str(each): f"spvdbg/record/built/{each.name}" for each in files}
            build_data |= {"pure_python": False, "tag": f"py3-none-{builder['TARGETS'][target]}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
