"""Programs with images. Those in `FAULTS` have one each, and `without_their_faults` runs them all with none."""

from functools import partial

import numpy as np
import vulkan as vk

from tests.hosts.host import COMPUTE, STORAGE, TRANSFER
from tests.hosts.image_host import (
    COLOUR,
    FLOAT,
    FOR_SHADERS,
    FOR_TRANSFERS,
    GENERAL,
    PREINITIALIZED,
    READ_ONLY,
    SAMPLED,
    SOURCE,
    TARGET,
    UNDEFINED,
    WRITTEN,
    ImageHost,
    change,
    change2,
    clear,
    image_barrier,
    layers_of,
    region,
)

_TEXTURE = "layout(binding = 0) uniform sampler2D from;\n"
_TO_IMAGE = "layout(binding = 1, r32f) uniform writeonly image2D to;\n"
_TO_BUFFER = "layout(binding = 1) writeonly buffer Y { float y[]; };\n"
_Y = "y[gl_LocalInvocationIndex]"
PACK = f"""layout(binding = 0) readonly buffer X {{ float x[]; }};\n{_TO_IMAGE}
void main() {{ imageStore(to, AT, vec4(x[gl_LocalInvocationIndex])); }}"""
DOUBLE = f"{_TEXTURE}{_TO_IMAGE}void main() {{ imageStore(to, AT, 2 * texelFetch(from, AT, 0)); }}"
UNPACK = f"{_TEXTURE}{_TO_BUFFER}void main() {{ {_Y} = texelFetch(from, AT, 0).x; }}"
_BOTH = FOR_SHADERS | FOR_TRANSFERS


class Chain:
    """Packs a buffer into one image, doubles that into another, and unpacks it."""

    def __init__(self, pushed=False, **options):
        self.host = host = ImageHost(**options)
        self.commands, self.x, self.y = host.begin(), host.floats(16, 1), host.floats(16)
        self._pack = host.kernel(PACK, (STORAGE, WRITTEN), pushed)
        self._double = host.kernel(DOUBLE, (SAMPLED, WRITTEN), pushed)
        self._unpack = host.kernel(UNPACK, (SAMPLED, STORAGE), pushed)

    def general(self, name, *extent, **fields):
        image = self.host.image(name, *extent, **{"usage": _BOTH} | fields)
        change(self.commands, image, UNDEFINED)
        return image

    def cleared(self, name, *extent, **fields):
        image = self.general(name, *extent, **fields)
        clear(self.commands, image, 0)
        change(self.commands, image)
        return image

    def pack(self, image, **view):
        self.host.launch(self.commands, self._pack, self.x.part(), self.host.view(image, **view))

    def double(self, source, target):
        self.host.launch(self.commands, self._double, source, target)

    def unpack(self, image, layout=GENERAL, **view):
        self.host.launch(self.commands, self._unpack, self.host.view(image, layout, **view), self.y.part())

    def result(self):
        self.host.submit(self.commands)
        self.commands = self.host.begin()
        return self.y.values.copy()


def barrier_for_another_image(chain, is_clean):
    first, second = chain.general("first"), chain.general("second")
    chain.pack(first)
    change(chain.commands, first)
    chain.double(chain.host.view(first), chain.host.view(second))
    change(chain.commands, second if is_clean else first)
    chain.unpack(second)


def barrier_for_another_level(chain, is_clean):
    levels = chain.general("levels", (8, 8, 1), mipLevels=2, arrayLayers=2)
    chain.pack(levels, level=1, layer=1)
    chain.pack(levels, level=1, layer=0)  # needs no barrier
    change(chain.commands, levels, level=int(is_clean))
    chain.unpack(levels, level=1, layer=1)


def barrier_for_storage_reads_only(chain, is_clean):
    image = chain.general("picture")
    chain.pack(image)
    sampled_read, storage_read = 1 << 32, 1 << 33
    change2(chain.commands, image, GENERAL, READ_ONLY, sampled_read if is_clean else storage_read)
    chain.unpack(image, READ_ONLY)


def upload_with_no_barrier(chain, is_clean):
    image = chain.cleared("picture")
    rows = [region((2, 4, 1), (1, 0, 0), bufferRowLength=3)]
    vk.vkCmdCopyBufferToImage(chain.commands.handle, chain.x.handle, image.handle, GENERAL, 1, rows)
    if is_clean:
        event = vk.vkCreateEvent(chain.host.device, vk.VkEventCreateInfo(), None)
        vk.vkCmdSetEvent(chain.commands.handle, event, TRANSFER)
        barriers = [image_barrier(image, GENERAL, READ_ONLY)]
        vk.vkCmdWaitEvents(chain.commands.handle, 1, [event], TRANSFER, COMPUTE, 0, None, 0, None, 1, barriers)
    chain.unpack(image, READ_ONLY if is_clean else GENERAL)


def layout_that_was_never_changed(chain, is_clean):
    chain.pack(chain.general("first"))
    chain.pack(chain.general("second") if is_clean else chain.host.image("second"))


def layout_left_for_transfers(chain, is_clean):
    image = chain.host.image("picture", usage=_BOTH)
    change(chain.commands, image, UNDEFINED, TARGET)
    clear(chain.commands, image, 3, TARGET)
    change(chain.commands, image, TARGET, READ_ONLY if is_clean else TARGET)
    chain.unpack(image, READ_ONLY)


def wrong_old_layout(chain, is_clean):
    image = chain.general("picture")
    chain.pack(image)
    change(chain.commands, image, GENERAL if is_clean else TARGET, READ_ONLY)
    chain.unpack(image, READ_ONLY)


def discarded_contents(chain, is_clean):
    """An image that is written again may be discarded first."""
    image = chain.general("picture")
    chain.pack(image)
    change(chain.commands, image, UNDEFINED)
    chain.pack(image)
    change(chain.commands, image, GENERAL if is_clean else UNDEFINED, READ_ONLY)
    chain.unpack(image, READ_ONLY)


def change_of_layout_that_nothing_waits_for(chain, is_clean):
    image = chain.host.image("picture")
    change(chain.commands, image, UNDEFINED, target=COMPUTE if is_clean else TRANSFER)
    chain.pack(image)


def region_past_the_image(chain, is_clean):
    image = chain.cleared("picture", (4, 5, 1), arrayLayers=2)
    regions = [region(at=(0, 1 if is_clean else 2, 0))]
    vk.vkCmdCopyBufferToImage(chain.commands.handle, chain.x.handle, image.handle, GENERAL, 1, regions)
    change(chain.commands, image)
    chain.unpack(image)


FAULTS = (
    barrier_for_another_image,
    barrier_for_another_level,
    barrier_for_storage_reads_only,
    upload_with_no_barrier,
    layout_that_was_never_changed,
    layout_left_for_transfers,
    wrong_old_layout,
    discarded_contents,
    change_of_layout_that_nothing_waits_for,
    region_past_the_image,
)


def _with_fault(record_commands):
    chain = Chain()
    record_commands(chain, is_clean=False)
    return chain.result()


FAULTY = {each.__name__: partial(_with_fault, each) for each in FAULTS}


def without_their_faults():
    chain, total = Chain(), 0
    for record_commands in FAULTS:
        record_commands(chain, is_clean=True)
        total += chain.result()
    # An image that no invocation touches may be in any layout.
    idle = f"{_TEXTURE}{_TO_BUFFER}void main() {{ {_Y} = AT.x > 9 ? texelFetch(from, AT, 0).x : 1; }}"
    unready = chain.host.view(chain.host.image("unready"), READ_ONLY)
    chain.host.launch(chain.commands, chain.host.kernel(idle, (SAMPLED, STORAGE)), unready, chain.y.part())
    return total + chain.result()


def texels_by_every_route():
    late = {"descriptorBindingSampledImageUpdateAfterBind": True, "descriptorBindingStorageBufferUpdateAfterBind": True}
    chain = Chain(pushed=True, in_1_2=late)
    host, commands, results = chain.host, chain.commands, []
    image = chain.general("picture")
    chain.pack(image)
    change(commands, image, GENERAL, READ_ONLY)

    def output():
        results.append(host.floats(16))
        return results[-1].part()

    # A sampler that belongs to the layout wins over the descriptor's. The set is a copy of another.
    between = f"{_TEXTURE}{_TO_BUFFER}void main() {{ {_Y} = textureLod(from, vec2(AT) / 4, 0).y; }}"
    linear = host.sampler(magFilter=1, minFilter=1, addressModeU=2)
    blur = host.kernel(between, (SAMPLED, STORAGE), immutable=linear)
    red_as_green = host.view(image, READ_ONLY, components=vk.VkComponentMapping(g=vk.VK_COMPONENT_SWIZZLE_R))
    first, copy = host.write_set(host.descriptor_set(blur), blur, [red_as_green, output()]), host.descriptor_set(blur)
    copies = [
        vk.VkCopyDescriptorSet(srcSet=first, srcBinding=at, dstSet=copy, dstBinding=at, descriptorCount=1)
        for at in (0, 1)
    ]
    vk.vkUpdateDescriptorSets(host.device, 0, None, 2, copies)
    host.launch(commands, blur, set_=copy)

    # An image and a sampler apart, from a template, in a secondary command buffer.
    apart = """layout(binding = 0) uniform texture2D from; layout(binding = 1) uniform sampler how;
    layout(binding = 2) writeonly buffer Y { float y[]; };
    void main() { y[gl_LocalInvocationIndex] = textureLod(sampler2D(from, how), vec2(AT) / 4 - 0.125, 0).x; }"""
    kinds = vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, vk.VK_DESCRIPTOR_TYPE_SAMPLER, STORAGE
    shift, secondary = host.kernel(apart, kinds), host.begin(secondary=True)
    entries = [vk.VkDescriptorUpdateTemplateEntry(at, 0, 1, kind, 24 * (at == 2), 0) for at, kind in enumerate(kinds)]
    info = vk.VkDescriptorUpdateTemplateCreateInfo(
        pDescriptorUpdateEntries=entries, descriptorSetLayout=shift.set_layout
    )
    template, set_ = vk.ffi.new("VkDescriptorUpdateTemplate*"), host.descriptor_set(shift)
    vk.lib.vkCreateDescriptorUpdateTemplate(host.device, vk.ffi.addressof(info), vk.ffi.NULL, template)
    data = b"".join(bytes(vk.ffi.buffer(vk.ffi.addressof(each))) for each in (host.view(image, READ_ONLY), output()))
    vk.lib.vkUpdateDescriptorSetWithTemplate(host.device, set_, template[0], data)
    host.launch(secondary, shift, set_=set_)
    vk.vkCmdExecuteCommands(commands.handle, 1, [secondary.ended()])

    # Texel buffers.
    scale = """layout(binding = 0) uniform samplerBuffer from; layout(binding = 1, r32f) uniform imageBuffer to;
    void main() { int at = int(gl_LocalInvocationIndex); imageStore(to, at, 3 * texelFetch(from, at)); }"""
    for_texels = vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
    results.append(host.buffer(np.arange(32, dtype="f4"), usage=for_texels))
    infos = (vk.VkBufferViewCreateInfo(buffer=results[-1].handle, format=FLOAT, offset=at, range=64) for at in (0, 64))
    kinds = vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER
    host.launch(
        commands, host.kernel(scale, kinds), *(vk.vkCreateBufferView(host.device, each, None) for each in infos)
    )

    # A set that is written after its dispatch.
    unpack = host.kernel(UNPACK, (SAMPLED, STORAGE), late=True)
    set_ = host.descriptor_set(unpack)
    host.launch(commands, unpack, set_=set_)
    host.write_set(set_, unpack, [host.view(image, READ_ONLY), output()])
    host.submit(commands)
    return np.concatenate([each.values for each in results])


def texels_by_every_transfer():
    chain = Chain()
    host, commands, handle = chain.host, chain.commands, chain.commands.handle
    x, y = host.floats(400), host.floats(400, 1000)
    layers = host.image("layers", (8, 8, 1), usage=_BOTH, mipLevels=2, arrayLayers=3)
    volume = host.image("volume", (4, 4, 4), usage=FOR_TRANSFERS)
    for each in (layers, volume):
        change(commands, each, UNDEFINED, TARGET)
        clear(commands, each, 0.3, TARGET)
        change(commands, each, TARGET, TARGET)
    padded = {"bufferOffset": 16, "bufferRowLength": 7, "bufferImageHeight": 5}
    regions = [region((3, 2, 1), (1, 2, 0), layers_of(1, 1, 2), **padded), region((8, 8, 1), bufferOffset=400)]
    vk.vkCmdCopyBufferToImage(handle, x.handle, layers.handle, TARGET, 2, regions)
    change2(commands, layers, TARGET, SOURCE)
    corners = {"srcOffset": vk.VkOffset3D(0, 1, 0), "dstOffset": vk.VkOffset3D(1, 0, 1)}
    part = vk.VkImageCopy2(
        srcSubresource=layers_of(1, 0, 3), dstSubresource=layers_of(), extent=vk.VkExtent3D(3, 3, 3), **corners
    )
    ends = {"srcImage": layers.handle, "srcImageLayout": SOURCE, "dstImage": volume.handle, "dstImageLayout": TARGET}
    info = vk.VkCopyImageInfo2(pRegions=[part], **ends)
    vk.lib.vkCmdCopyImage2(handle, vk.ffi.addressof(info))
    change(commands, volume, TARGET, SOURCE)
    regions = [region((3, 4, 3), (1, 0, 1), structure=vk.VkBufferImageCopy2, **padded)]
    info = vk.VkCopyImageToBufferInfo2(
        srcImage=volume.handle, srcImageLayout=SOURCE, dstBuffer=y.handle, pRegions=regions
    )
    vk.lib.vkCmdCopyImageToBuffer2(handle, vk.ffi.addressof(info))
    change(commands, layers, SOURCE, GENERAL)
    chain.double(host.view(layers, level=1, layer=2), host.view(layers, level=0, layer=1))
    change(commands, layers, GENERAL, SOURCE)
    vk.vkCmdCopyImageToBuffer(
        handle, layers.handle, SOURCE, y.handle, 1, [region((8, 8, 1), layers=layers_of(count=3), bufferOffset=800)]
    )
    commands.barrier()
    # A launch shows all of y to the layer, which must find just what it has worked out.
    last = "layout(binding = 0) buffer Y { float y[]; }; void main() { y[gl_LocalInvocationIndex] += 1; }"
    chain.result()
    host.launch(chain.commands, host.kernel(last, (STORAGE,)), y.part())
    chain.result()
    return y.values


def images_past_the_staging():
    """Pushed images have to be pushed again in each segment."""
    chain = Chain(pushed=True)
    wide, small = chain.cleared("wide", (2100, 2100, 1)), chain.general("small")
    chain.pack(wide)
    change(chain.commands, wide, GENERAL, READ_ONLY)
    chain.double(chain.host.view(wide, READ_ONLY), chain.host.view(small))
    change(chain.commands, small)
    chain.unpack(small)
    return chain.result()


def texels_that_change_unseen():
    """By the host, through another image or a buffer in the same memory, and by a blit."""
    chain = Chain()
    host, device, results = chain.host, chain.host.device, []
    mapped = host.image("mapped", tiling=vk.VK_IMAGE_TILING_LINEAR, initialLayout=PREINITIALIZED, usage=_BOTH)
    rows = vk.vkGetImageSubresourceLayout(device, mapped.handle, vk.VkImageSubresource(COLOUR, 0, 0))
    texels = np.frombuffer(vk.vkMapMemory(device, mapped.memory, 0, rows.size, 0), "f4")
    texels[:] = np.arange(texels.size)
    change(chain.commands, mapped, PREINITIALIZED)
    for _ in range(2):
        chain.unpack(mapped)
        results.append(chain.result())
        texels += 1

    first = chain.general("first", flags=vk.lib.VK_IMAGE_CREATE_ALIAS_BIT)
    second = chain.general("second", flags=vk.lib.VK_IMAGE_CREATE_ALIAS_BIT, memory=first.memory)
    chain.unpack(second)
    chain.commands.barrier()
    chain.pack(first)
    chain.commands.barrier()
    chain.unpack(second)
    results.append(chain.result())

    alias = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=16, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), None)
    vk.vkBindBufferMemory(device, alias, mapped.memory, 0)
    first_row = f"layout(binding = 0) buffer X {{ float x[]; }};{_TO_BUFFER}void main() {{ {_Y} = x[AT.x]; }}"
    chain.pack(mapped)
    chain.commands.barrier()
    host.launch(
        chain.commands,
        host.kernel(first_row, (STORAGE, STORAGE)),
        vk.VkDescriptorBufferInfo(alias, 0, 16),
        chain.y.part(),
    )
    results.append(chain.result())

    flipped = chain.general("flipped")
    chain.pack(flipped)
    chain.commands.barrier()
    upright, upside_down = [[vk.VkOffset3D(0, top, 0), vk.VkOffset3D(4, 4 - top, 1)] for top in (0, 4)]
    blit = vk.VkImageBlit(layers_of(), upright, layers_of(), upside_down)
    vk.vkCmdBlitImage(chain.commands.handle, mapped.handle, GENERAL, flipped.handle, GENERAL, 1, [blit], 0)
    chain.commands.barrier()
    chain.unpack(flipped)
    return np.concatenate([*results, chain.result() * np.arange(16)])


def _half_written(chain):
    """Its two left columns are written."""
    image = chain.general("half")
    vk.vkCmdCopyBufferToImage(chain.commands.handle, chain.x.handle, image.handle, GENERAL, 1, [region((2, 4, 1))])
    chain.commands.barrier()
    return image


def _doubled(chain, image):
    """By way of a copy."""
    copy, doubled = chain.general("copy"), chain.general("doubled")
    whole = vk.VkImageCopy(srcSubresource=layers_of(), dstSubresource=layers_of(), extent=vk.VkExtent3D(4, 4, 1))
    vk.vkCmdCopyImage(chain.commands.handle, image.handle, GENERAL, copy.handle, GENERAL, 1, [whole])
    chain.commands.barrier()
    chain.double(chain.host.view(copy), chain.host.view(doubled))
    chain.commands.barrier()
    return doubled


def _read_back(chain, image, extent=(4, 4, 1)):
    vk.vkCmdCopyImageToBuffer(chain.commands.handle, image.handle, GENERAL, chain.y.handle, 1, [region(extent)])
    chain.commands.barrier()


def unwritten_texels_in_a_result():
    chain = Chain()
    chain.unpack(_half_written(chain))
    return chain.result()


def unwritten_texels_in_a_later_result():
    chain = Chain()
    chain.unpack(_doubled(chain, _half_written(chain)))
    return chain.result()


def unwritten_texels_in_a_readback():
    chain = Chain()
    _read_back(chain, _doubled(chain, _half_written(chain)))
    return chain.result()


def unwritten_texels_as_padding():
    chain = Chain()
    half = _half_written(chain)
    doubled = _doubled(chain, half)
    _read_back(chain, half)
    _read_back(chain, doubled, (2, 4, 1))
    body = f"float texel = texelFetch(from, AT, 0).x; {_Y} = AT.x < 2 ? texel : 0;"
    left = chain.host.kernel(f"{_TEXTURE}{_TO_BUFFER}void main() {{ {body} }}", (SAMPLED, STORAGE))
    for each in (half, doubled):
        chain.host.launch(chain.commands, left, chain.host.view(each), chain.y.part())
        chain.commands.barrier()
    chain.pack(doubled)
    chain.commands.barrier()
    chain.unpack(doubled)
    return chain.result()


def misused_images():
    """Each launch has one misuse."""
    chain = Chain()
    host, plain = chain.host, chain.cleared("plain")
    sample = f"{_TEXTURE}{_TO_BUFFER}void main() {{ {_Y} = textureLod(from, vec2(AT) / 4 + 0.1, 0).x + 1; }}"
    flat, clamped = host.kernel(sample, (SAMPLED, STORAGE)), {"addressModeU": 2, "addressModeV": 2}
    of_cube = sample.replace("sampler2D", "samplerCube").replace("vec2(AT) / 4 + 0.1", "vec3(AT, 9)")
    faces, not_sampled = chain.cleared("faces", arrayLayers=6), chain.cleared("stored", usage=_BOTH & ~4)
    launches = (
        (flat, host.view(plain, sampler=host.sampler(addressModeU=3, borderColor=1))),
        (flat, host.view(not_sampled)),
        (flat, host.view(plain, format=vk.VK_FORMAT_R8G8B8A8_UNORM)),
        (host.kernel(of_cube, (SAMPLED, STORAGE)), host.view(faces, layer=None, viewType=vk.VK_IMAGE_VIEW_TYPE_CUBE)),
        (flat, host.view(plain, sampler=host.sampler(unnormalizedCoordinates=True, maxLod=1, **clamped))),
        (flat, host.view(plain, sampler=host.sampler(addressModeU=4))),
    )
    for kernel, view in launches:
        host.launch(chain.commands, kernel, view, host.floats(16).part())
    return chain.result()


def wait_for_either_fence():
    chain = Chain()
    chain.pack(chain.general("picture"))
    fences = [vk.vkCreateFence(chain.host.device, vk.VkFenceCreateInfo(), None) for _ in range(2)]
    chain.host.submit(chain.commands, wait=False, fence=fences[0])
    vk.vkWaitForFences(chain.host.device, 2, fences, False, 2**64 - 1)
    return chain.y.values


def image_pipelines():
    return Chain().result()


def images_that_stay_out():
    chain = Chain(textureCompressionBC=True)
    host, commands, sampled = chain.host, chain.commands, vk.VK_IMAGE_USAGE_SAMPLED_BIT
    depth = chain.general("depth", format=vk.VK_FORMAT_D32_SFLOAT, aspect=vk.VK_IMAGE_ASPECT_DEPTH_BIT, usage=sampled)
    chain.unpack(depth)
    commands.barrier()
    chain.unpack(chain.general("blocks", format=vk.VK_FORMAT_BC4_UNORM_BLOCK, usage=sampled))
    commands.barrier()
    samples = host.view(chain.general("samples", samples=4, usage=sampled))
    host.launch(
        commands, host.kernel(UNPACK.replace("sampler2D", "sampler2DMS"), (SAMPLED, STORAGE)), samples, chain.y.part()
    )
    commands.barrier()
    drawn = chain.general("drawn", usage=sampled | vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT)
    attachment = vk.VkRenderingAttachmentInfo(
        imageView=host.view(drawn).imageView,
        imageLayout=GENERAL,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
        clearValue=vk.VkClearValue(color=vk.VkClearColorValue(float32=[5] * 4)),
    )
    area = vk.VkRect2D(extent=vk.VkExtent2D(4, 4))
    info = vk.VkRenderingInfo(renderArea=area, layerCount=1, pColorAttachments=[attachment])
    for draws in (False, True):  # A pass that only clears is no gap.
        vk.lib.vkCmdBeginRendering(chain.commands.handle, vk.ffi.addressof(info))
        if draws:
            host.draw_nothing(chain.commands)
        vk.lib.vkCmdEndRendering(chain.commands.handle)
        chain.commands.barrier()
        chain.result()
        if not draws:
            chain.unpack(drawn)
            chain.result()
    doubled = chain.general("doubled")
    chain.double(host.view(drawn), host.view(doubled))
    change(chain.commands, doubled)
    chain.unpack(doubled)
    return chain.result()
