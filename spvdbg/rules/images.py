"""Rules for the images and samplers of a launch: they must suit the shader, and each other."""

from collections.abc import Iterator
from functools import partial

from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.rewrite.fixes.declarations import declare_image_format
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.images import SIZE_QUERIES, image_operands, image_users, is_sampling
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding
from spvdbg.spirv.types import ImageType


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
        if binding.image.is_storage and view.texels.swizzle != "RGBA":
            yield broken(
                "VUID-VkWriteDescriptorSet-descriptorType-00336",
                f"{name} is a storage image, and its view of {view.buffer} has the swizzle {view.texels.swizzle}.",
                "Give it a view with no swizzle.",
            )


def _is_signed(access: Instruction, image: ImageType) -> bool:
    operands = image_operands(access)
    return "SignExtend" in operands or (image.sampled_dtype.startswith("int") and "ZeroExtend" not in operands)


def mismatched_samplers(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    """Only where the sampler is known: in a combined one, or as the only one that its instructions can be given."""
    for binding, view in launch.bound_views if launch.samplers else ():
        sampling = [each for each in _accesses(launch.shader, binding) if is_sampling(each)] if view.texels else []
        for instruction in sampling if launch.shader.pointee(binding.variable).image else ():
            samplers = _samplers_for(launch, instruction)
            if view.texels and len(samplers) == 1:
                for rule, problem, remedy in _problems(view.texels, samplers.pop(), instruction):
                    message = f"{launch.shader.label(binding.variable)} samples {view.buffer} {problem}."
                    yield _broken_by(launch, binding)(rule, message, remedy)


def _samplers_for(launch: Launch, instruction: Instruction) -> set[Sampler]:
    module = launch.shader
    places = {
        (each.set or 0, each.binding or 0)
        for each in launch.interface.bindings
        if each.needs_sampler and instruction in _accesses(module, each)
    }
    return {each.sampler for each in launch.samplers if (each.set, each.binding) in places}


def _problems(view: ImageView, sampler: Sampler, instruction: Instruction) -> Iterator[tuple[str, str, str]]:
    is_linear = "linear" in (sampler.mag_filter, sampler.min_filter)
    if view.format.is_integer and is_linear and "Gather" not in instruction.opcode:
        problem = f"with a linear filter, which {view.format.name} can't have"
        yield "VUID-vkCmdDispatch-magFilter-04553", problem, "Use a nearest filter."
    if sampler.unnormalized and view.kind not in ("1d", "2d"):
        problem = f"with unnormalized coordinates, which a {view.kind} view can't have"
        yield "VUID-vkCmdDispatch-None-08609", problem, "Use normalized coordinates, or a fetch."
    if sampler.unnormalized and not image_operands(instruction).keys().isdisjoint({"ConstOffset", "Offset"}):
        problem = "with unnormalized coordinates and an offset"
        yield "VUID-vkCmdDispatch-None-08611", problem, "Add the offset to the coordinates."
