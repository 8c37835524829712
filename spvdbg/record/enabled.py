"""The features that a launch really had: its own device's, with its pipeline's robustness."""

from dataclasses import replace

from spvdbg.case.model import Enabled
from spvdbg.devices.vulkan.features import feature_names
from spvdbg.record.journal import Event
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, reflect
from spvdbg.spirv.types import Type

_ROBUSTNESS = frozenset({"robustBufferAccess", "robustBufferAccess2"})
_IMAGE_ROBUSTNESS = frozenset({"robustImageAccess", "robustImageAccess2"})
# By VkPipelineRobustnessBufferBehavior, and by its like for images. Any other value leaves it to the device.
_BEHAVIOURS = {1: frozenset[str](), 2: frozenset({"robustBufferAccess"}), 3: _ROBUSTNESS}
_IMAGE_BEHAVIOURS = {1: frozenset[str](), 2: frozenset({"robustImageAccess"}), 3: _IMAGE_ROBUSTNESS}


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
        indexed = (each for each in reflect(shader, entry).bindings if _can_be_left(each, shader))
        levels = {storage if each.kind.startswith("storage") else uniform for each in indexed} or levels
    if len(levels) > 1:
        return None
    images = _IMAGE_BEHAVIOURS.get(pipeline.image_robustness, device.features & _IMAGE_ROBUSTNESS)
    return replace(device, features=device.features - _ROBUSTNESS - _IMAGE_ROBUSTNESS | levels.pop() | images)


def _can_be_left(binding: Binding, shader: Module) -> bool:
    """Whether it is a buffer that the shader indexes. Any other is checked against its range before it runs."""
    if binding.kind == "uniform":
        return _has_array(shader.pointee(binding.variable))
    return binding.kind in ("storage", "storage-texel-buffer", "uniform-texel-buffer")


def _has_array(type_: Type) -> bool:
    return type_.kind != "address" and ("array" in type_.kind or any(map(_has_array, type_.parts)))
