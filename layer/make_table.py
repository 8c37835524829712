"""Writes base/registry_table.h from Vulkan's registry: python layer/make_table.py PATH/TO/vk.xml

The registry says what kind of task each command does. The lists here say what it can't: which of them leave a buffer
and a dispatch alone. A command that is on no list is taken to do all that its tasks allow.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

BASE = Path(__file__).resolve().parent / "base"

# They write nothing that the layer looks at, and set no state that the next command buffer would miss.
_NO_EFFECT = re.compile(
    r"vkCmd(ClearDepthStencilImage|ResetQueryPool|WriteTimestamp2?|ResetEvent2?|SetCheckpointNV|SetDeviceMask"
    r"|InsertDebugUtilsLabelEXT|DebugMarker(Begin|End|Insert)EXT)"
)
# A queue for compute work takes them, but their state means nothing to a dispatch's results.
_ONLY_STATE = re.compile(
    r"vkCmd((Begin|End)Query(IndexedEXT)?|SetPerformance\w+INTEL|SetComputeOccupancyPriorityNV"
    r"|SetRayTracingPipelineStackSizeKHR|BindInvocationMaskHUAWEI)"
)
_LAUNCHES = re.compile(r"Dispatch|LaunchKernel|ExecuteGenerated")

# The layer reads the pNext chains of these.
_EXTENDED = {
    *("VkShaderModuleCreateInfo", "VkComputePipelineCreateInfo", "VkPipelineShaderStageCreateInfo"),
    *("VkPipelineLayoutCreateInfo", "VkDescriptorSetLayoutCreateInfo", "VkDescriptorSetAllocateInfo"),
    *("VkWriteDescriptorSet", "VkCopyDescriptorSet", "VkDescriptorUpdateTemplateCreateInfo"),
    *("VkMemoryAllocateInfo", "VkBufferCreateInfo", "VkBindBufferMemoryInfo", "VkCommandBufferBeginInfo"),
    *("VkBindDescriptorSetsInfo", "VkPushDescriptorSetInfo", "VkPushDescriptorSetWithTemplateInfo"),
    *("VkPushConstantsInfo", "VkCopyBufferInfo2", "VkBufferCopy2", "VkDependencyInfo"),
    *("VkMemoryBarrier", "VkMemoryBarrier2", "VkBufferMemoryBarrier", "VkBufferMemoryBarrier2"),
    *("VkSubmitInfo", "VkSubmitInfo2", "VkSemaphoreSubmitInfo", "VkCommandBufferSubmitInfo"),
    *("VkImageCreateInfo", "VkImageViewCreateInfo", "VkSamplerCreateInfo"),
    *("VkImageMemoryBarrier", "VkImageMemoryBarrier2", "VkCopyImageInfo2", "VkImageCopy2"),
    *("VkCopyBufferToImageInfo2", "VkCopyImageToBufferInfo2", "VkBufferImageCopy2"),
}
# Of what extends them, these are followed, or change neither the bytes that a dispatch is given nor what it does.
_HARMLESS_STRUCTURES = re.compile(
    r"Vk((Import|Export|External|DedicatedAllocation|Memory|Buffer|BindMemory|BindBufferMemory|OpaqueCapture)\w+"
    r"|ShaderModule\w+|ValidationFeaturesEXT|DebugUtilsObjectNameInfoEXT|VideoProfileListInfoKHR"
    r"|Pipeline(CreateFlags2|CreationFeedback|CompilerControl|Robustness|ShaderStageRequiredSubgroupSize)\w+"
    r"|ComputePipelineIndirectBufferInfoNV|WriteDescriptorSet\w+|DescriptorSet\w+|MutableDescriptorType\w+"
    r"|Tensor(MemoryBarrier|DependencyInfo)ARM|TimelineSemaphoreSubmitInfo|DeviceGroup\w+"
    r"|Image(FormatList|StencilUsage|ViewUsage|AlignmentControl)\w+|SampleLocationsInfoEXT"
    r"|Sampler(ReductionMode|CustomBorderColor)\w+"
    r"|FrameBoundary\w+|LatencySubmissionPresentIdNV|AmigoProfilingSubmitInfoSEC)"
)
_UNFOLLOWED_FLAGS = re.compile(r"DESCRIPTOR_(BUFFER|HEAP)|64_BIT_INDEXING|EXECUTION_GRAPH|PROTECTED_ACCESS_ONLY")
_FIRST_EXTENSION_VALUE, _VALUES_PER_EXTENSION = 1_000_000_000, 1000


def hooked_names() -> set[str]:
    return set(re.findall(r"X\((\w+),", (BASE / "calls.h").read_text().partition("#define OTHER_CALLS")[0]))


def _is_for_vulkan(element: Element) -> bool:
    return "vulkan" in element.get("api", "vulkan").split(",")


def _effects(name: str, command: Element) -> str:
    if _NO_EFFECT.fullmatch(name):
        return "NO_EFFECT"
    if _ONLY_STATE.fullmatch(name):
        return "SETS_STATE"
    tasks, is_for_compute = command.get("tasks", "").split(","), "COMPUTE" in command.get("queues", "").upper()
    effects = {
        "SETS_STATE": "state" in tasks,
        "WRITES": "action" in tasks,
        "ORDERS": "synchronization" in tasks,
        "LAUNCHES": bool(_LAUNCHES.search(name)),
        "ALTERS": "state" in tasks and is_for_compute,
        "ATTACHES": name.startswith("vkCmdBeginRender"),
        "DRAWS": name.startswith(("vkCmdDraw", "vkCmdExecuteGenerated")),
    }
    return " | ".join(each for each, holds in effects.items() if holds) or "ANY_EFFECT"


def _command_rows(registry: Element) -> Iterator[str]:
    listed = [each for each in registry.iterfind("commands/command") if _is_for_vulkan(each)]
    defined = {each.findtext("proto/name", ""): each for each in listed if not each.get("alias")}
    meant = {name: name for name in defined} | {e.attrib["name"]: e.attrib["alias"] for e in listed if e.get("alias")}
    hooked = hooked_names()
    for name, original in sorted(meant.items()):
        if (plain := re.sub(r"^vk|(KHR|EXT)$", "", original)) in hooked:
            yield f'{{"{name}", "{plain}", NO_EFFECT}}'
        elif name.startswith("vkCmd"):
            yield f'{{"{name}", NULL, {_effects(original, defined[original])}}}'
    yield "{NULL, NULL, NO_EFFECT}"


def _values(registry: Element, enum: str) -> dict[str, int]:
    """Those of the enum itself, and those that versions and extensions add."""
    found = [(each, "") for each in registry.iterfind(f"enums[@name='{enum}']/enum")]
    for owner in (*registry.iterfind("feature"), *registry.iterfind("extensions/extension")):
        if owner.get("supported") != "disabled":
            found += [(each, owner.get("number", "")) for each in owner.iterfind(f"require/enum[@extends='{enum}']")]
    values = {}
    for each, number in found:
        if "bitpos" in each.attrib:
            values[each.attrib["name"]] = 1 << int(each.attrib["bitpos"])
        elif "offset" in each.attrib:
            first = _FIRST_EXTENSION_VALUE + (int(each.get("extnumber", number)) - 1) * _VALUES_PER_EXTENSION
            values[each.attrib["name"]] = first + int(each.attrib["offset"])
        elif "value" in each.attrib:
            values[each.attrib["name"]] = int(each.attrib["value"], 0)
    return values


def _row(value: str, name: str, is_harmless: bool) -> str:
    return f"{{{value}, NULL /* {name} */}}" if is_harmless else f'{{{value}, "{name}"}}'


def _structure_rows(registry: Element) -> Iterator[str]:
    values = _values(registry, "VkStructureType")
    for each in registry.iterfind("types/type[@structextends]"):
        name, type_ = each.attrib["name"], each.findall("member")[0].get("values")
        if type_ in values and not _EXTENDED.isdisjoint(each.attrib["structextends"].split(",")):
            yield _row(str(values[type_]), name, bool(_HARMLESS_STRUCTURES.fullmatch(name)))


def _flag_rows(registry: Element, enum: str) -> Iterator[str]:
    for name, value in _values(registry, enum).items():
        yield _row(hex(value), name, not _UNFOLLOWED_FLAGS.search(name))


def _why_unchecked(format_: Element) -> str | None:
    channels, size = {each.get("name") for each in format_.iterfind("component")}, int(format_.attrib["blockSize"])
    if "compressed" in format_.attrib:
        return "compressed formats"
    if channels & {"D", "S"}:
        return "depth and stencil formats"
    if "chroma" in format_.attrib:
        return "YCbCr formats"
    # A place in the staging is a multiple of 16 bytes from its start, and must be one of a texel's size.
    return f"images with {size} bytes in a texel" if 16 % size else None


def _format_rows(registry: Element) -> Iterator[str]:
    values = _values(registry, "VkFormat")
    for each in (each for each in registry.iterfind("formats/format") if each.get("name") in values):
        name, why = each.attrib["name"], _why_unchecked(each)
        gap = f'"{why}"' if why else "NULL"
        yield f"{{{values[name]} /* {name.removeprefix('VK_FORMAT_')} */, {each.get('blockSize')}, {gap}}}"


def table(registry: Element) -> str:
    newest = max(each.attrib["number"] for each in registry.iterfind("feature[@number]"))
    defines = registry.iterfind("types/type[name='VK_HEADER_VERSION']")
    patch = next(each[0].tail or "" for each in defines if _is_for_vulkan(each))
    arrays = {
        "const Command COMMANDS": _command_rows(registry),
        "static const Known STRUCTURES": _structure_rows(registry),
        "static const Format FORMATS": _format_rows(registry),
        "static const Known PIPELINE_FLAGS": _flag_rows(registry, "VkPipelineCreateFlagBits2"),
        "static const Known STAGE_FLAGS": _flag_rows(registry, "VkPipelineShaderStageCreateFlagBits"),
    }
    lines = ["/* Written by layer/make_table.py from vk.xml. Change that file, not this one. */"]
    lines.append(f'#define REGISTRY_VERSION "{newest}.{patch.strip()}"')
    for declaration, rows in arrays.items():
        lines += ["", f"{declaration}[] = {{", *(f"    {row}," for row in rows), "};"]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    (BASE / "registry_table.h").write_text(table(ElementTree.parse(sys.argv[1]).getroot()), newline="\n")
