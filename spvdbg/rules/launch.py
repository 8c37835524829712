"""Rules for a launch: it must fit its shader and the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Launch
from spvdbg.devices.fit import unsupported
from spvdbg.devices.needs import Need, needs
from spvdbg.devices.outcome import DeviceInfo, DeviceLimits
from spvdbg.rewrite.fixes.launch import enable, fold_groups, pack_push_constants
from spvdbg.rules.images import mismatched_images, mismatched_samplers
from spvdbg.rules.misuses import broken_by_misuse
from spvdbg.rules.validator import first_use
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.reflect import block_members
from spvdbg.spirv.synchronisation import Scope
from spvdbg.spirv.unused import unused_declarations

_SLOT_BYTES = 8  # TVM gives each scalar this much

broken = partial(Violation, verdict="invalid-launch")


def push_constants(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    members, passed = launch.interface.push_constants, launch.push_constants
    block = [variable for variable, storage in launch.interface.variables.items() if storage == "PushConstant"]
    at_block = partial(broken, ids=tuple(block), position=launch.shader.positions[block[0]] if block else None)
    if missing := [each for each in members if each.used and each.offset + each.size > len(passed)]:
        first = missing[0]
        yield at_block(
            "VUID-vkCmdDispatch-None-08601",
            f"The shader reads push constant {members.index(first)} ({first.dtype}, bytes {first.offset} to "
            f"{first.offset + first.size - 1}), but the host passes only {len(passed)} bytes.",
            f"Pass all {launch.interface.push_constant_bytes} bytes.",
        )
    if len(passed) % 4:
        yield at_block(
            "VUID-vkCmdPushConstants-size-00369",
            f"The host passes {len(passed)} bytes of push constants, which is no multiple of 4.",
            "Pad them to whole words.",
        )
    slots = [passed[start : start + _SLOT_BYTES] for start in range(0, len(passed), _SLOT_BYTES)]
    one_each = len(passed) == _SLOT_BYTES * len(members)
    if one_each and any(each.used and each.offset % _SLOT_BYTES for each in members):
        pairs = list(zip(members, slots, strict=True))
        if all(not any(slot[each.size :]) for each, slot in pairs) and any(slots[-1]):
            yield at_block(
                "spvdbg-push-constant-offsets",
                f"The host passes {len(members)} scalars in 8-byte slots, but the shader reads them at offsets "
                f"{', '.join(str(each.offset) for each in members)}, so it takes padding for a value.",
                "Make the shader's offsets and the host's packing agree.",
                fix=(pack_push_constants([(each.offset, slot[: each.size]) for each, slot in pairs]),),
            )


def short_uniform_buffers(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    for binding, name in launch.bound:
        members = block_members(launch.shader, binding.variable) if binding.kind == "uniform" else []
        # An array may be declared longer than the part that is read.
        ends = [each.offset + each.size for each in members if each.used and each.dtype not in ("array", "struct")]
        if (needed := max(ends, default=0)) > case.buffers[name].nbytes:
            yield broken(
                "spvdbg-uniform-size",
                f"The shader reads {needed} bytes of uniforms at binding {binding.binding}, "
                f"but {name} has only {case.buffers[name].nbytes}.",
                "Pass every scalar that the shader reads.",
                ids=(binding.variable,),
                position=launch.shader.positions[binding.variable],
            )


def missing_features(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    unmet = [each for each in needs(launch) if _is_unmet(each, case.enabled_for(launch), device)]
    unmet = [each for each in unmet if each.what not in unused_declarations(launch.shader)]
    lacking = [each for each in unmet if device and not device.offers(each.any_of)]
    retarget = "Compile for a target that describes this device."
    for problem in unsupported(launch, case.enabled_for(launch), device) if device else ():
        found = broken("VUID-VkShaderModuleCreateInfo-pCode-08740", f"{problem[0].upper()}{problem[1:]}.", retarget)
        yield _at_use(found, launch, [each for each in lacking if each.is_declared])
    for each in unmet:
        feature = each.any_of[0]
        if each in lacking and not each.is_declared:
            message = f"The shader uses {each.what}, which needs {feature}, and the device lacks that."
            yield _at_use(broken("spvdbg-feature", message, retarget, keeps_meaning=True), launch, [each])
        elif each not in lacking:
            message = f"The shader uses {each.what}, and the device was created without {' or '.join(each.any_of)}."
            found = broken("spvdbg-feature", message, "Enable it in vkCreateDevice.", keeps_meaning=True)
            yield _at_use(replace(found, fix=(enable(feature),)), launch, [each])


def needless_declarations(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    for each in needs(launch):
        if _is_unmet(each, case.enabled_for(launch), device) and each.what in unused_declarations(launch.shader):
            is_offered = device is None or device.offers(each.any_of)
            why = "the device was created without" if is_offered else "the device lacks"
            yield broken(
                "spvdbg-unused-declaration",
                f"The shader declares {each.what} and never uses it, and {why} {' or '.join(each.any_of)}.",
                "Drop the declaration.",
                position=each.position,
                keeps_meaning=True,
                is_note=True,
            )


def _is_unmet(need: Need, enabled: Enabled | None, device: DeviceInfo | None) -> bool:
    return not need.is_enabled(enabled) or (device is not None and not device.offers(need.any_of))


def _at_use(violation: Violation, launch: Launch, needed: Sequence[Need]) -> Violation:
    for each in (each for each in needed if each.position is not None):
        assert each.position is not None
        use = first_use(launch.shader, each.position) if each.is_declared else each.position
        if use and (id_ := culprit_id(launch.shader, use)):
            return replace(violation, position=use, ids=(id_,))
    return replace(violation, position=needed[0].position) if needed else violation


def misaligned_views(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    for binding, name in launch.bound if device and device.limits else ():
        assert device and device.limits
        if not binding.is_block:
            continue
        is_storage, offset = binding.kind == "storage", case.buffers[name].offset
        if offset % (alignment := device.limits.storage_alignment if is_storage else device.limits.uniform_alignment):
            yield broken(
                f"VUID-VkWriteDescriptorSet-descriptorType-0032{8 if is_storage else 7}",
                f"The device needs {name} at a multiple of {alignment}, and it is {offset % alignment} bytes past one.",
                "Align each range as the device's limits demand.",
                ids=(binding.variable,),
                position=launch.shader.positions[binding.variable],
                keeps_meaning=True,
            )


def partial_subgroups(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    size, width = launch.subgroup_size or (device.subgroup_size if device else None), launch.interface.workgroup_size[0]
    if launch.full_subgroups and size and width % size:
        yield broken(
            f"VUID-VkPipelineShaderStageCreateInfo-{'pNext-02757' if launch.subgroup_size else 'flags-02759'}",
            f"The pipeline asks for full subgroups of {size}, and the workgroup is {width} invocations wide.",
            "Make its width a multiple of the subgroup size.",
        )


def split_matrices(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    size, width = launch.subgroup_size or (device.subgroup_size if device else None), launch.interface.workgroup_size[0]
    shader = launch.specialised
    for position, each in shader.find("OpTypeCooperativeMatrixKHR"):
        if size and width % size and (tile := shader.type(each.result or 0).tile) and tile.scope == Scope.Subgroup:
            yield broken(
                "VUID-VkPipelineShaderStageCreateInfo-module-08987",
                f"Subgroups of {size} share its cooperative matrices, and the workgroup is {width} invocations wide.",
                "Make its width a multiple of the subgroup size.",
                ids=(each.result or 0,),
                position=position,
            )
            return


def empty_arrays(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    shader = launch.specialised
    for position, each in shader.find("OpTypeArray") if launch.specialization else ():
        if (length := shader.constant(each.id_at(1))) is not None and length < 1:
            yield broken(
                "VUID-VkPipelineShaderStageCreateInfo-pSpecializationInfo-06849",
                f"With the host's specialization constants, the array type %{each.result} has {length} elements.",
                "Give values with which the shader is valid.",
                ids=each.ids[1:],
                position=position,
            )


def device_limits(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    if device is None or device.limits is None:
        return
    for rule, what, amount, most, remedy in _demands(case, launch, device.limits):
        if amount > most:
            fix = fold_groups(launch.groups, device.limits.workgroup_count) if "groupCount" in rule else ()
            message = f"The launch needs {amount:,} {what}, and the device allows {most:,}."
            yield broken(rule, message, remedy, fix=fix, keeps_meaning=True)


def _demands(case: Case, launch: Launch, limits: DeviceLimits) -> Iterator[tuple[str, str, int, int, str]]:
    interface = launch.interface
    smaller, spread = "Schedule smaller workgroups.", "Spread the work over another axis, or over several launches."
    for axis, name in enumerate("xyz"):
        count, size = launch.groups[axis], interface.workgroup_size[axis]
        rule = f"VUID-vkCmdDispatch-groupCount{name.upper()}-00{386 + axis}"
        yield rule, f"workgroups along {name}", count, limits.workgroup_count[axis], spread
        rule = f"VUID-RuntimeSpirv-{name}-0{6429 + axis}"
        yield rule, f"invocations along {name} in a workgroup", size, limits.workgroup_size[axis], smaller
    invocations = math.prod(interface.workgroup_size)
    yield "VUID-RuntimeSpirv-x-06432", "invocations in a workgroup", invocations, limits.invocations, smaller
    rule, remedy = "VUID-RuntimeSpirv-Workgroup-06530", "Schedule smaller shared tiles."
    yield rule, "bytes of shared memory", interface.shared_bytes, limits.shared_bytes, remedy
    pushed = max(interface.push_constant_bytes, len(launch.push_constants))
    rule, remedy = "VUID-VkPushConstantRange-size-00298", "Pass the scalars in a uniform buffer."
    yield rule, "bytes of push constants", pushed, limits.push_constant_bytes, remedy
    for kind, most, number in (
        ("storage", limits.storage_buffers, "03018"),
        ("uniform", limits.uniform_buffers, "03017"),
    ):
        bound = sum(each.kind == kind for each in interface.bindings)
        yield (
            f"VUID-VkPipelineLayoutCreateInfo-descriptorType-{number}",
            f"{kind} buffers",
            bound,
            most,
            "Fuse fewer operators.",
        )
    for binding, name in (pair for pair in launch.bound if pair[0].is_block):
        is_storage = binding.kind == "storage"
        rule = f"VUID-VkWriteDescriptorSet-descriptorType-0033{3 if is_storage else 2}"
        most = limits.storage_buffer_bytes if is_storage else limits.uniform_buffer_bytes
        yield rule, f"bytes in the {binding.kind} buffer {name}", case.buffers[name].nbytes, most, "Split the buffer."


# To add a rule, add its function.
LAUNCH_RULES: tuple[Callable[[Case, Launch, DeviceInfo | None], Iterator[Violation]], ...] = (
    missing_features,
    needless_declarations,
    push_constants,
    short_uniform_buffers,
    misaligned_views,
    mismatched_images,
    mismatched_samplers,
    partial_subgroups,
    split_matrices,
    empty_arrays,
    device_limits,
)


def recorded_violations(case: Case) -> Iterator[Violation]:
    """Those that only a recording shows, since a replay gets them right."""
    for index, recorded in enumerate(case.recording.launches if case.recording else ()):
        for set_, binding, excess in recorded.overlong:
            yield broken(
                "VUID-VkDescriptorBufferInfo-range-00342",
                f"The range at set {set_}, binding {binding} ends {excess:,} bytes past its buffer.",
                "Correct its offset, its dynamic offset or its size.",
                launch=index,
            )
        yield from (replace(each, launch=index) for each in broken_by_misuse(case.launches[index], recorded))
        for spec_id, size in recorded.missized:
            yield broken(
                "VUID-VkSpecializationMapEntry-constantID-00776",
                f"The specialization constant with SpecId {spec_id} is given size {size}, and not its type's.",
                "Correct its VkSpecializationMapEntry. A bool takes 4 bytes.",
                launch=index,
            )
