"""The ways in which a device may lawfully have divided a launch's workgroups into subgroups."""

from spvdbg.case.steps import Launch
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.devices.quirks import SUBGROUP_SIZES, subgroup_size_of
from spvdbg.spirv.module import Module

_LEAST_USUAL_SIZE = 4
_SIZE_VARIES_FROM = (1, 6)


def other_subgroupings(launch: Launch, device: DeviceInfo, reference: Reference) -> list[Reference]:
    """An executor for each size and layout but the usual one: runs of the size that is required, or else reported.

    A result that one of them gives is no fault of the driver's. None are given for a shader that can't tell.
    """
    if not any(each.startswith(("GroupNonUniform", "Subgroup")) for each in launch.shader.capabilities):
        return []
    usual = launch.subgroup_size or device.subgroup_size
    width, height, depth = launch.interface.workgroup_size
    quirks = {each for each in reference.info.quirks if each != "row-subgroups" and not subgroup_size_of([each])}
    found = []
    for size in sorted(_lawful_sizes(launch, device), key=lambda each: each != usual):
        if size != usual:
            found.append(reference.with_quirks({*quirks, f"subgroup-{size}"}))
        if height * depth > 1 and width % size and not launch.full_subgroups:
            found.append(reference.with_quirks({*quirks, f"subgroup-{size}", "row-subgroups"}))
    return found


def _lawful_sizes(launch: Launch, device: DeviceInfo) -> list[int]:
    if launch.subgroup_size:
        return [launch.subgroup_size]
    reported = device.subgroup_size
    if device.simulated:
        return [reported]
    # A device's range is known only if pipelines can choose from it.
    known = device.limits.subgroup_sizes if device.limits else ()
    sizes = [
        each for each in SUBGROUP_SIZES if each == reported or (each in known if known else each >= _LEAST_USUAL_SIZE)
    ]
    if launch.varying_subgroups or launch.shader.version >= _SIZE_VARIES_FROM:
        return sizes
    if launch.full_subgroups or _reads_subgroup_size(launch.shader):
        return [reported]
    # Subgroups that needn't be full may be as small as the hardware's narrowest, with the other lanes inactive.
    return [each for each in sizes if each <= reported]


def _reads_subgroup_size(shader: Module) -> bool:
    return any(each.operands[1:] == ("BuiltIn", "SubgroupSize") for _, each in shader.find("OpDecorate"))
