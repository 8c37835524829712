"""Finds out why a Vulkan compute kernel gives wrong numbers. docs/api.md describes the public names."""

import importlib
from typing import TYPE_CHECKING, Any

from spvdbg.display import Displayed

__version__ = "0.1.0"

if TYPE_CHECKING:
    from spvdbg.case.buffers import Buffer as Buffer
    from spvdbg.case.compare import compare as compare
    from spvdbg.case.model import Case as Case
    from spvdbg.case.reader import load_case as load_case
    from spvdbg.case.steps import Launch as Launch
    from spvdbg.case.writer import save_case as save_case
    from spvdbg.devices.driver import open_device as open_device
    from spvdbg.diagnose.bisect import bisect as bisect
    from spvdbg.diagnose.probe import probe as probe
    from spvdbg.errors import SpvdbgError as SpvdbgError
    from spvdbg.explore.arrays import launch_arrays as launch_arrays
    from spvdbg.explore.edited import ShaderFile as ShaderFile
    from spvdbg.explore.listing import list_launches as list_launches
    from spvdbg.explore.printing import values_at as values_at
    from spvdbg.explore.trial import try_shader as try_shader
    from spvdbg.record.applying import apply_shader as apply_shader
    from spvdbg.rules.lint import lint as lint
    from spvdbg.spirv.diff.changes import diff as diff
    from spvdbg.spirv.glsl.roundtrip import round_trip as round_trip
    from spvdbg.spirv.module import Module as Module
    from spvdbg.spirv.reader import load_module as load_module
    from spvdbg.spirv.reflect import reflect as reflect
    from spvdbg.tvm.shaders.capturing import capture as capture
    from spvdbg.tvm.testing.decorator import debug as debug
    from spvdbg.tvm.testing.intermediates import expect as expect

# Loaded on first use, so that `spvdbg --help` and the pytest plug-in don't pay for NumPy.
_HOME = {
    "Buffer": "case.buffers",
    "Case": "case.model",
    "Launch": "case.steps",
    "Module": "spirv.module",
    "ShaderFile": "explore.edited",
    "SpvdbgError": "errors",
    "apply_shader": "record.applying",
    "capture": "tvm.shaders.capturing",
    "debug": "tvm.testing.decorator",
    "expect": "tvm.testing.intermediates",
    "bisect": "diagnose.bisect",
    "compare": "case.compare",
    "diff": "spirv.diff.changes",
    "launch_arrays": "explore.arrays",
    "lint": "rules.lint",
    "list_launches": "explore.listing",
    "load_case": "case.reader",
    "load_module": "spirv.reader",
    "open_device": "devices.driver",
    "probe": "diagnose.probe",
    "reflect": "spirv.reflect",
    "round_trip": "spirv.glsl.roundtrip",
    "save_case": "case.writer",
    "try_shader": "explore.trial",
    "values_at": "explore.printing",
}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'spvdbg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"spvdbg.{_HOME[name]}"), name)


def _as_html(value: Any) -> str:
    from spvdbg.report.notebook import render

    return render(value)


Displayed.render = _as_html


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
