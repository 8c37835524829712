"""In words, what a recorded program got wrong in making its images, views and samplers."""

from collections.abc import Iterator
from typing import NamedTuple

from spvdbg.case.recording import Misuse, MisuseKind, Recorded
from spvdbg.case.steps import Launch
from spvdbg.rules.violation import Violation


class _MisuseRule(NamedTuple):
    name: str
    problem: str
    """It follows the name of the shader's variable."""
    remedy: str


_RULES: dict[MisuseKind, _MisuseRule] = {
    "descriptor-type": _MisuseRule(
        "VUID-VkComputePipelineCreateInfo-layout-07990",
        "is given another type of descriptor than the shader declares",
        "Correct the descriptorType in the set's layout and in its write.",
    ),
    "usage": _MisuseRule(
        "spvdbg-view-usage",
        "is given an image or a buffer that lacks the usage flag for its descriptor",
        "Create it, and its view, with the SAMPLED, STORAGE or TEXEL_BUFFER usage that the descriptor needs.",
    ),
    "format": _MisuseRule(
        "spvdbg-format-features",
        "is given a format that the device doesn't offer for that kind of descriptor",
        "Choose one that vkGetPhysicalDeviceFormatProperties allows.",
    ),
    "atomics": _MisuseRule(
        "spvdbg-format-atomics",
        "is given a format for which the device doesn't offer atomics",
        "Choose one that vkGetPhysicalDeviceFormatProperties allows.",
    ),
    "other-format": _MisuseRule(
        "spvdbg-view-format",
        "is given a view of another format than its image allows",
        "Create the image with MUTABLE_FORMAT, and put the view's format in its list of formats if it has one.",
    ),
    "cube": _MisuseRule(
        "VUID-VkImageViewCreateInfo-image-01003",
        "is given a cube view of an image that was not created for that",
        "Create the image with CUBE_COMPATIBLE.",
    ),
    "slice": _MisuseRule(
        "spvdbg-view-of-slice",
        "is given a 2D view of a 3D image, which the image or the device was not created for",
        "Create the image with 2D_VIEW_COMPATIBLE, and enable image2DViewOf3D or sampler2DViewOf3D.",
    ),
    "texel-count": _MisuseRule(
        "VUID-VkBufferViewCreateInfo-range-00930",
        "is given more texels than the device's maxTexelBufferElements",
        "Split the buffer, or use a storage buffer.",
    ),
    "unnormalized-levels": _MisuseRule(
        "spvdbg-unnormalized-levels",
        "has a sampler with unnormalized coordinates, and a linear mipmapMode, a minLod or a maxLod",
        "Give it a nearest mipmapMode, and 0 for minLod and maxLod.",
    ),
    "mirror-clamp": _MisuseRule(
        "VUID-VkSamplerCreateInfo-addressModeU-01079",
        "has a sampler with MIRROR_CLAMP_TO_EDGE, and the device was created without samplerMirrorClampToEdge",
        "Enable it in vkCreateDevice.",
    ),
}
# Each is a fault only if the launch really comes to it, or on some devices. So it accuses neither host nor driver.
_DOUBTS: dict[MisuseKind, str] = {
    "linear-filter": "a linear filter on {}, which the device doesn't promise for its format",
    "border-type": "a border colour of another type than {} has, which leaves a texel undefined",
    "texel-alignment": "a view for {} whose offset or range may be misaligned",
}


def broken_by_misuse(launch: Launch, recorded: Recorded) -> Iterator[Violation]:
    for each in (each for each in recorded.misuses if each.kind in _RULES):
        rule, variable = _RULES[each.kind], _variable(launch, each)
        yield Violation(
            rule.name,
            f"{_name(launch, each)} {rule.problem}.",
            rule.remedy,
            "invalid-launch",
            position=launch.shader.positions[variable] if variable else None,
            ids=(variable,) if variable else (),
        )


def doubtful_misuses(launch: Launch, recorded: Recorded) -> list[str]:
    return [_DOUBTS[each.kind].format(_name(launch, each)) for each in recorded.misuses if each.kind in _DOUBTS]


def _variable(launch: Launch, misuse: Misuse) -> int | None:
    bindings, place = launch.interface.bindings, (misuse.set, misuse.binding)
    return next((each.variable for each in bindings if (each.set or 0, each.binding or 0) == place), None)


def _name(launch: Launch, misuse: Misuse) -> str:
    variable = _variable(launch, misuse)
    return launch.shader.label(variable) if variable else f"binding {misuse.binding}"
