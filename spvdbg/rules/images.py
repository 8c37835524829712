"""Rules for the images and samplers of a launch: they must suit the shader, and each other."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch, View
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.rewrite.fixes.declarations import declare_image_format
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.images import SIZE_QUERIES, image_operands, image_users, is_sampling
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding
from spvdbg.spirv.types import ImageType

# What every device allows.
_SUREST_BIAS, _SUREST_OFFSETS = 2, range(-8, 8)


class _Breach(NamedTuple):
    rule: str
    problem: str
    remedy: str


def _broken_by(launch: Launch, binding: Binding) -> partial[Violation]:
    position = launch.shader.positions[binding.variable]
    return partial(Violation, verdict="invalid-launch", ids=(binding.variable,), position=position)


def _accesses(module: Module, binding: Binding) -> list[Instruction]:
    users = (module.instructions[at] for at in image_users(module, binding.variable))
    return [each for each in users if each.opcode.startswith("OpImage") and each.opcode not in SIZE_QUERIES]


def mismatched_images(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    for binding, view in launch.bound_views:
        if not (binding.image and view.texels):
            continue
        broken, name, format_ = _broken_by(launch, binding), launch.shader.label(binding.variable), view.texels.format
        accesses, bound = _accesses(launch.shader, binding), f"the launch binds {view.buffer} as {format_.name}"
        if accesses and binding.image.is_storage and binding.image.format not in ("Unknown", format_.spirv_name):
            yield broken(
                "spvdbg-image-format",
                f"{name} is declared {binding.image.format}, and {bound}, so all that it reads or writes is undefined.",
                "Declare the view's own format in the shader, or none.",
                fix=declare_image_format(launch.shader, binding.variable, format_.spirv_name),
                keeps_meaning=True,
            )
        elif format_.is_integer and any(_is_signed(each, binding.image) != format_.is_signed for each in accesses):
            yield broken(
                "VUID-vkCmdDispatch-format-07753",
                f"{name} is accessed as {'unsigned' if format_.is_signed else 'signed'} integers, and {bound}.",
                "Make the two agree in sign.",
            )
        for rule, problem, remedy in _misfit_texels(launch.shader, binding.image, view.texels, accesses):
            yield broken(rule, f"{name} {problem}, and {bound}.", remedy)
        if binding.image.is_storage and view.texels.swizzle != "RGBA":
            yield broken(
                "VUID-VkWriteDescriptorSet-descriptorType-00336",
                f"{name} is a storage image, and its view of {view.buffer} has the swizzle {view.texels.swizzle}.",
                "Give it a view with no swizzle.",
            )


def _is_signed(access: Instruction, image: ImageType) -> bool:
    operands = image_operands(access)
    return "SignExtend" in operands or (image.sampled_dtype.startswith("int") and "ZeroExtend" not in operands)


def _misfit_texels(module: Module, type_: ImageType, view: ImageView, accesses: list[Instruction]) -> Iterator[_Breach]:
    format_, is_buffer = view.format, view.kind == "buffer"
    is_wide = format_.channels[0].bits == 64
    if accesses and is_wide != type_.sampled_dtype.endswith("64"):
        of_image, of_buffer = ("04470", "04472") if is_wide else ("04471", "04473")
        rule = f"VUID-vkCmdDispatch-SampledType-{of_buffer if is_buffer else of_image}"
        yield _Breach(rule, f"holds {type_.sampled_dtype}", "Make the two agree in width.")
    written = (module.type_of(each.id_at(2)) for each in accesses if each.opcode == "OpImageWrite")
    if any((each.length if each.kind == "vector" else 1) < len(format_.channels) for each in written):
        rule = f"VUID-vkCmdDispatch-OpImageWrite-0{4469 if is_buffer else 8795}"
        yield _Breach(rule, "is written with too few components", "Write one for each channel.")
    if view.kind == "2d-array" and len(view.image.extent) == 3:
        rule = "VUID-VkDescriptorImageInfo-imageView-06712"
        yield _Breach(rule, "takes the slices of a 3D image for layers", "Declare it 3D, and give it a 3D view.")


class _Sampling(NamedTuple):
    binding: Binding
    view: View
    instruction: Instruction
    sampler: Sampler
    is_certain: bool
    """Whether no other view or sampler can be given to that instruction in their place."""


def _samplings(launch: Launch) -> Iterator[_Sampling]:
    for binding, view in launch.bound_views if launch.samplers else ():
        sampling = [each for each in _accesses(launch.shader, binding) if is_sampling(each)] if view.texels else []
        for instruction in sampling:
            samplers = _samplers_for(launch, instruction)
            is_certain = len(samplers) == 1 and launch.shader.pointee(binding.variable).image is not None
            yield from (_Sampling(binding, view, instruction, each, is_certain) for each in samplers)


def mismatched_samplers(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    """Only where the sampler is known: in a combined one, or as the only one that its instructions can be given."""
    for each in (each for each in _samplings(launch) if each.is_certain):
        for rule, problem, remedy in _problems(each):
            message = f"{launch.shader.label(each.binding.variable)} samples {each.view.buffer} {problem}."
            yield _broken_by(launch, each.binding)(rule, message, remedy)


def _samplers_for(launch: Launch, instruction: Instruction) -> list[Sampler]:
    module = launch.shader
    places = {
        (each.set or 0, each.binding or 0)
        for each in launch.interface.bindings
        if each.needs_sampler and instruction in _accesses(module, each)
    }
    return list(dict.fromkeys(each.sampler for each in launch.samplers if (each.set, each.binding) in places))


def _problems(sampling: _Sampling) -> Iterator[_Breach]:
    view, sampler, instruction = sampling.view.texels, sampling.sampler, sampling.instruction
    assert view
    if view.format.is_integer and "Gather" not in instruction.opcode:
        problem, remedy = f"with a linear filter, which {view.format.name} can't have", "Use a nearest filter."
        if "linear" in (sampler.mag_filter, sampler.min_filter):
            yield _Breach("VUID-vkCmdDispatch-magFilter-04553", problem, remedy)
        elif sampler.mipmap_mode == "linear":
            yield _Breach("VUID-vkCmdDispatch-mipmapMode-04770", problem, "Use a nearest mipmapMode.")
    if sampler.unnormalized:
        for rule, problem, remedy in _unnormalized_problems(view, sampler, instruction):
            yield _Breach(rule, f"with unnormalized coordinates{problem}", remedy)


def _unnormalized_problems(view: ImageView, sampler: Sampler, instruction: Instruction) -> Iterator[_Breach]:
    of_launch, of_sampler = "VUID-vkCmdDispatch-None", "VUID-VkSamplerCreateInfo-unnormalizedCoordinates"
    if view.kind not in ("1d", "2d"):
        problem = f", which a {view.kind} view can't have"
        yield _Breach(f"{of_launch}-08609", problem, "Use normalized coordinates, or a fetch.")
        return
    if len(view.levels) > 1:
        yield _Breach(
            "VUID-vkCmdDispatch-unnormalizedCoordinates-09635", " and several levels", "Give it a view of one level."
        )
    if "Proj" in instruction.opcode:
        yield _Breach(f"{of_launch}-08610", " and a projection", "Divide the coordinates in the shader.")
    if not image_operands(instruction).keys().isdisjoint({"ConstOffset", "Offset"}):
        yield _Breach(f"{of_launch}-08611", " and an offset", "Add the offset to the coordinates.")
    if sampler.mag_filter != sampler.min_filter:
        yield _Breach(f"{of_sampler}-01072", " and two different filters", "Make minFilter and magFilter the same.")
    if mode := next((each for each in sampler.address_modes[:2] if not each.startswith("clamp")), None):
        remedy = "Make addressModeU and addressModeV clamp to the edge or to the border."
        yield _Breach(f"{of_sampler}-01075", f" and the address mode {mode}", remedy)


def doubtful_images(case: Case, launch: Launch) -> Iterator[str]:
    """A phrase for each use that a healthy driver may get wrong, though it is not sure to break a rule."""
    enabled, module = case.enabled_for(launch), launch.shader
    is_subset = enabled is not None and "VK_KHR_portability_subset" in enabled.extensions
    for binding, view in launch.bound_views:
        if not (binding.image and (texels := view.texels)):
            continue
        name, accesses = module.label(binding.variable), _accesses(module, binding)
        if binding.image.is_storage and binding.image.format == "Unknown":
            opcodes = {each.opcode.removeprefix("OpImage") for each in accesses} & {"Read", "Write"}
            needed = {f"shaderStorageImage{each}WithoutFormat" for each in opcodes}
            if not texels.format.spirv_name or (enabled and not needed <= enabled.features):
                yield f"{name} with no declared format, which no feature promises for {texels.format.name}"
        if is_subset and (texels.swizzle != "RGBA" or texels.format.channels != texels.image.format.channels):
            yield f"a swizzle or another format for {name}, which a portability subset may lack"
        if not all(_has_small_offsets(module, each) for each in accesses):
            yield f"an offset into {name} that may be past the device's limits"
    for each in _samplings(launch):
        name, sampler, texels = module.label(each.binding.variable), each.sampler, each.view.texels
        assert texels
        yield from (f"a sampler that may take {name} {one.problem}" for one in _problems(each))
        if "clamp-to-border" in sampler.address_modes and sampler.border == "opaque-black" and texels.swizzle != "RGBA":
            yield f"an opaque black border with a swizzle of {name}, which leaves a texel undefined"
        if abs(sampler.lod_bias) > (0 if is_subset else _SUREST_BIAS):
            yield f"a bias of the level of {name} that may be past the device's limit"
        if sampler.unnormalized and "Gather" in each.instruction.opcode:
            yield f"a gather from {name} with unnormalized coordinates"


def _has_small_offsets(module: Module, access: Instruction) -> bool:
    operands = image_operands(access)
    parts = [id_ for name in ("ConstOffset", "ConstOffsets", "Offset") for id_ in operands.get(name, ())]
    while parts:
        defined = module.definition(part := parts.pop())
        if defined.opcode == "OpConstantComposite":
            parts += defined.ids
        elif defined.opcode != "OpConstantNull" and module.constant(part) not in _SUREST_OFFSETS:
            return False
    return True
