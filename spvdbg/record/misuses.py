"""What a program got wrong in making a launch's images, views and samplers, which a case doesn't hold."""

from collections.abc import Iterator

from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.images.sampling import sampled_through
from spvdbg.case.model import Enabled
from spvdbg.case.recording import Misuse, MisuseKind
from spvdbg.case.steps import Launch
from spvdbg.record.journal import Event, Journal, Use
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.reflect import Binding

# VkFormatFeatureFlagBits, then VkImageUsageFlagBits or VkBufferUsageFlagBits, and then the VkDescriptorTypes.
_NEEDED = {
    "sampled image": (0x1, 0x4, (1, 2)),
    "storage image": (0x2, 0x8, (3,)),
    "uniform texel buffer": (0x8, 0x4, (4,)),
    "storage texel buffer": (0x10, 0x8, (5,)),
}
_IMAGE_ATOMICS, _BUFFER_ATOMICS, _LINEAR_FILTER = 0x4, 0x20, 0x1000  # VkFormatFeatureFlagBits
_MUTABLE_FORMAT, _CUBES, _SLICES = 0x8, 0x10, 0x20000  # VkImageCreateFlagBits
_COMBINED = 1  # VkDescriptorType
_MIRRORING = "VK_KHR_sampler_mirror_clamp_to_edge"


def misuses(journal: Journal, event: Event, launch: Launch, enabled: Enabled) -> tuple[Misuse, ...]:
    uses = {each.place: each for each in event.uses if each.view or each.buffer_view}
    device, found = journal.objects[journal.objects[event.pipeline].device], []
    for binding, view in launch.bound_views:
        if not (binding.image and view.texels and (use := uses.get((view.set, view.binding, view.element)))):
            continue
        made = journal.objects[use.view or use.buffer_view]
        kinds = [
            *_of_view(launch, binding, use, made),
            *_of_sampling(journal, event, launch, binding, view.texels, made),
        ]
        if use.view:
            kinds += _of_image(journal.images[use.memory], binding, view.texels, enabled)
        else:
            kinds += _of_texel_buffer(device, use, made, view.texels)
        found += [Misuse(kind, view.set, view.binding) for kind in kinds]
    for bound in (each for each in launch.samplers if sampled_through(launch, each)):
        found += [Misuse(kind, bound.set, bound.binding) for kind in _of_sampler(bound.sampler, enabled)]
    return tuple(dict.fromkeys(found))


def _of_view(launch: Launch, binding: Binding, use: Use, view: Event) -> Iterator[MisuseKind]:
    assert binding.image
    if use.buffer_view:
        purpose = "storage texel buffer" if binding.image.is_storage else "uniform texel buffer"
    else:
        purpose = "storage image" if binding.image.is_storage else "sampled image"
    feature, usage, descriptors = _NEEDED[purpose]
    if use.descriptor not in descriptors or (use.view and binding.needs_sampler and use.descriptor != _COMBINED):
        yield "descriptor-type"
    elif not view.usage & usage:
        yield "usage"
    elif not view.offered & feature:
        yield "format"
    opcodes = (launch.shader.instructions[at].opcode for at in image_users(launch.shader, binding.variable))
    atomics = _BUFFER_ATOMICS if use.buffer_view else _IMAGE_ATOMICS
    if not view.offered & atomics and any(each.startswith("OpAtomic") for each in opcodes):
        yield "atomics"


def _of_image(image: Event, binding: Binding, view: ImageView, enabled: Enabled) -> Iterator[MisuseKind]:
    is_listed = not image.view_formats or view.format.number in image.view_formats
    if view.format != view.image.format and not (image.flags & _MUTABLE_FORMAT and is_listed):
        yield "other-format"
    if view.kind.startswith("cube") and not image.flags & _CUBES:
        yield "cube"
    feature = "image2DViewOf3D" if binding.kind == "storage-image" else "sampler2DViewOf3D"
    if view.kind == "2d" and image.dimensions == 3 and not (image.flags & _SLICES and feature in enabled.features):
        yield "slice"


def _of_texel_buffer(device: Event, use: Use, made: Event, view: ImageView) -> Iterator[MisuseKind]:
    if view.image.extent[0] > device.most_texels:
        yield "texel-count"
    if made.start % (device.texel_alignment or 1) or use.size % view.format.texel_bytes:
        yield "texel-alignment"


def _of_sampling(
    journal: Journal, event: Event, launch: Launch, binding: Binding, texels: ImageView, view: Event
) -> Iterator[MisuseKind]:
    for bound in (each for each in launch.samplers if binding in sampled_through(launch, each)):
        sampler, place = bound.sampler, (bound.set, bound.binding, bound.element)
        made = next(journal.objects[each.id] for each in event.samplers if each.place == place)
        is_linear = "linear" in (sampler.mag_filter, sampler.min_filter, sampler.mipmap_mode)
        if is_linear and not view.offered & _LINEAR_FILTER:
            yield "linear-filter"
        has_integer_border = made.border % 2 == 1
        if "clamp-to-border" in sampler.address_modes and has_integer_border != texels.format.is_integer:
            yield "border-type"


def _of_sampler(sampler: Sampler, enabled: Enabled) -> Iterator[MisuseKind]:
    if sampler.unnormalized and (sampler.mipmap_mode != "nearest" or sampler.min_lod or sampler.max_lod):
        yield "unnormalized-levels"
    can_mirror = "samplerMirrorClampToEdge" in enabled.features or _MIRRORING in enabled.extensions
    if "mirror-clamp-to-edge" in sampler.address_modes and not can_mirror:
        yield "mirror-clamp"
