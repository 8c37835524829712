"""The features that a launch really had: its own device's, with its pipeline's robustness."""

from dataclasses import replace

from spvdbg.case.model import Enabled
from spvdbg.devices.vulkan.features import feature_names
from spvdbg.record.journal import Event
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.types import Type

_ROBUSTNESS = frozenset({"robustBufferAccess", "robustBufferAccess2"})
# By VkPipelineRobustnessBufferBehavior. Any other value leaves it to the device.
_BEHAVIOURS = {1: frozenset[str](), 2: frozenset({"robustBufferAccess"}), 3: _ROBUSTNESS}


def of_device(device: Event) -> Enabled:
    names = feature_names()
    features = (
        name
        for type_, flags in device.features.items()
        for name, flag in zip(names.get(type_, ()), flags, strict=False)
        if flag == "1"
    )
    extensions = (name for name in device.extensions if name.startswith("VK_") and name.replace("_", "").isalnum())
    return Enabled(frozenset(features), frozenset(extensions))


def of_pipeline(pipeline: Event, device: Enabled, shader: Module, entry: str) -> Enabled | None:
    """None if the shader can leave both kinds of buffer, and the pipeline is more robust for one than the other."""
    storage, uniform = (
        _BEHAVIOURS.get(each, device.features & _ROBUSTNESS)
        for each in (pipeline.storage_robustness, pipeline.uniform_robustness)
    )
    levels = {storage}
    if storage != uniform:
        bindings = reflect(shader, entry).bindings
        # A uniform block with no array in it is checked against its range before it runs.
        indexed = (each for each in bindings if each.kind == "storage" or _has_array(shader.pointee(each.variable)))
        levels = {storage if each.kind == "storage" else uniform for each in indexed} or levels
    return replace(device, features=device.features - _ROBUSTNESS | levels.pop()) if len(levels) == 1 else None


def _has_array(type_: Type) -> bool:
    return type_.kind != "address" and ("array" in type_.kind or any(map(_has_array, type_.parts)))
