"""Which of a launch's images go with which of its samplers."""

from spvdbg.case.images.model import BoundSampler
from spvdbg.case.steps import Launch
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.reflect import Binding


def sampled_through(launch: Launch, sampler: BoundSampler) -> list[Binding]:
    """The images that the shader may sample with it."""
    shader, bindings, place = launch.shader, launch.interface.bindings, (sampler.set, sampler.binding)
    variables = (
        each.variable for each in bindings if each.needs_sampler and (each.set or 0, each.binding or 0) == place
    )
    users = (position for each in variables for position in image_users(shader, each))
    samples = {
        each for each in users if shader.instructions[each].opcode.startswith(("OpImageSample", "OpImageGather"))
    }
    return [each for each in bindings if each.image and not samples.isdisjoint(image_users(shader, each.variable))]


def has_integer_border(launch: Launch, sampler: BoundSampler) -> bool:
    """Vulkan has each border colour twice, and a sampler must have the one that suits its images."""
    return any(each.image and "int" in each.image.sampled_dtype for each in sampled_through(launch, sampler))
