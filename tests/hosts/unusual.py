"""Valid programs that use the less common parts of Vulkan. Most need a current driver."""

import re
import struct
from pathlib import Path

import numpy as np
import vulkan as vk

from tests.hosts.host import COMPUTE, INLINE, STORAGE, Host
from tests.hosts.ordinary import ADD, HEAD, clean, start

_STAGE, _POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
_OVERREAD = HEAD + "void main() { y[gl_LocalInvocationIndex] = x[gl_LocalInvocationIndex + 100]; }"
_UNPUSHED = HEAD[: HEAD.index("layout(push")] + "void main() { y[gl_LocalInvocationIndex] = x[0] + 1; }"
_alive = []


def _pointer(data):
    _alive.append(held := vk.ffi.new("char[]", data))
    return vk.ffi.cast("void *", held)


def _number(pointer):
    return int(vk.ffi.cast("uintptr_t", pointer))


def _packed(type_, layout, *fields, chain=vk.ffi.NULL):
    return struct.pack(f"IP{layout}0P", type_, _number(chain), *fields)


def _structure(type_, layout, *fields, chain=vk.ffi.NULL):
    """One that is newer than the binding. `layout` is struct's, for what follows pNext."""
    return _pointer(_packed(type_, layout, *fields, chain=chain))


def _start_with(extension, features_type):
    """With the extension's first feature, and maintenance5."""
    chain = _structure(1000470000, "I", 1, chain=_structure(features_type, "II", 1, 0))
    return start(extensions=[extension, "VK_KHR_maintenance5"], chain=chain)


def conditional():
    """The second launch is discarded."""
    host, add, commands, a, b, c = _start_with("VK_EXT_conditional_rendering", 1000081001)
    condition = host.buffer(np.zeros(1, "u4"), usage=vk.lib.VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT)
    commands.launch(add, [a.part(), b.part()], (0, 0))
    info = vk.VkConditionalRenderingBeginInfoEXT(buffer=condition.handle)
    vk.vkGetDeviceProcAddr(host.device, "vkCmdBeginConditionalRenderingEXT")(commands.handle, info)
    commands.launch(add, [a.part(), c.part()], (0, 0))
    vk.vkGetDeviceProcAddr(host.device, "vkCmdEndConditionalRenderingEXT")(commands.handle)
    host.submit(commands)
    return b.values + c.values


def indirect_copy():
    host, add, commands, a, b, c = _start_with("VK_KHR_copy_memory_indirect", 1000549000)
    copies = host.buffer(np.array([host.address(a), host.address(b), 256], "u8"))
    commands.bind(add, [b.part(), c.part()], (0, 0))
    info = _structure(1000549002, "IIIQQQ", 1, 1, 1, host.address(copies), 24, 24)
    host.function("vkCmdCopyMemoryIndirectKHR", "void *", "void *")(commands.handle, info)
    commands.barrier()
    vk.vkCmdDispatch(commands.handle, 1, 1, 1)
    host.submit(commands)
    return c.values


def generated_commands():
    """The device makes the first launch, whose results the second reads."""
    host, add, commands, a, b, c = _start_with("VK_EXT_device_generated_commands", 1000572000)
    groups, scratch = host.buffer(np.ones(3, "u4")), host.buffer(np.zeros(1 << 14, "u4"))
    dispatch = _structure(1000572007, "IPI", 9, 0, 0)
    info = _structure(1000572006, "IIIPIP", 0, _STAGE, 12, _number(add.layout), 1, _number(dispatch))
    tokens = vk.ffi.new("uint64_t *")
    host.function("vkCreateIndirectCommandsLayoutEXT", *["void *"] * 4)(host.device, info, vk.ffi.NULL, tokens)
    commands.bind(add, [a.part(), b.part()], (0, 0))
    ranges = host.address(groups), groups.size, host.address(scratch), scratch.size
    pipeline = _structure(1000572013, "P", _number(add.handle))
    info = _structure(1000572004, "IQQQQQQIQI", _STAGE, 0, tokens[0], *ranges, 1, 0, 0, chain=pipeline)
    host.function("vkCmdExecuteGeneratedCommandsEXT", "void *", "int", "void *")(commands.handle, False, info)
    commands.barrier()
    commands.launch(add, [b.part(), c.part()], (0, 0))
    host.submit(commands)
    return c.values


def descriptor_heap():
    """Each binding is mapped to an address among the pushed data."""
    host, _, commands, a, b, _ = _start_with("VK_EXT_descriptor_heap", 1000135009)
    mappings = b"".join(_packed(1000135005, "5I0PI52x", 0, at, 1, 0x7FFFFFFF, 6, 8 * at) for at in range(2))
    stage = {"pNext": _structure(1000135006, "IP", 2, _number(_pointer(mappings)))}
    pipeline = host.pipeline(_UNPUSHED, stage=stage, layout=None, pNext=_structure(1000470005, "Q", 1 << 36))
    vk.vkCmdBindPipeline(commands.handle, _POINT, pipeline.handle)
    addresses = _pointer(struct.pack("2Q", host.address(a), host.address(b)))
    info = _structure(1000135004, "IPQ", 0, _number(addresses), 16)
    host.function("vkCmdPushDataEXT", "void *", "void *")(commands.handle, info)
    vk.vkCmdDispatch(commands.handle, 1, 1, 1)
    host.submit(commands)
    return b.values


def every_command():
    """Asks for each by name, as Slang does, on an instance without debug utils. It prints those that it is given."""
    table = Path(__file__).parents[2] / "layer" / "base" / "registry_table.h"
    host = Host(debug_utils=False)
    for name in [*re.findall(r'\{"(vk\w+)"', table.read_text()), "vkCmdOfALaterVersion"]:
        if host.function(name, "void"):
            print(name)
    a, b, commands = host.buffer(np.ones(64, "f4")), host.buffer(np.zeros(64, "f4")), host.begin()
    if label := host.function("vkCmdBeginDebugUtilsLabelEXT", "void *", "void *"):
        label(commands.handle, vk.ffi.addressof(info := vk.VkDebugUtilsLabelEXT(pLabelName="all")))
    if name := host.function("vkSetDebugUtilsObjectNameEXT", "void *", "void *"):
        info = vk.VkDebugUtilsObjectNameInfoEXT(
            objectType=vk.VK_OBJECT_TYPE_BUFFER, objectHandle=_number(a.handle), pObjectName="a"
        )
        name(host.device, vk.ffi.addressof(info))
    commands.launch(host.pipeline(ADD), [a.part(), b.part()], (0, 0))
    if end_label := host.function("vkCmdEndDebugUtilsLabelEXT", "void *"):
        end_label(commands.handle)
    host.submit(commands)
    return b.values


def _overread(host, **options):
    a, b, commands = host.buffer(np.ones(256, "f4")), host.buffer(np.zeros(64, "f4")), host.begin()
    commands.launch(host.pipeline(_OVERREAD, **options), [a.part(0, 512), b.part()], (0, 0))
    host.submit(commands)
    return b.values


def pipeline_robustness():
    """It reads past its range twice. The device is robust, and the second pipeline opts out unless `clean`."""
    features = vk.VkPhysicalDevicePipelineRobustnessFeaturesEXT(pipelineRobustness=True)
    host = Host(["VK_EXT_pipeline_robustness"], features, robustBufferAccess=not clean)
    _overread(host, pNext=vk.VkPipelineRobustnessCreateInfoEXT(storageBuffers=2 if clean else 0))
    return _overread(host, pNext=vk.VkPipelineRobustnessCreateInfoEXT(storageBuffers=2 if clean else 1))


def two_devices():
    """Each reads past its range. Only the first is robust, unless `clean`."""
    _overread(Host(robustBufferAccess=True))
    return _overread(Host(robustBufferAccess=clean))


def launch_from_a_base():
    host, _, commands, a, b, _ = start()
    commands.bind(host.pipeline(ADD, flags=vk.lib.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT), [a.part(), b.part()], (0, 0))
    vk.vkCmdDispatchBase(commands.handle, 1, 0, 0, 1, 1, 1)
    host.submit(commands)
    return b.values


def varying_subgroups():
    features = vk.VkPhysicalDeviceVulkan13Features(subgroupSizeControl=True, computeFullSubgroups=True)
    host, _, commands, a, b, _ = start(chain=features)
    commands.launch(host.pipeline(ADD, stage={"flags": 3}), [a.part(), b.part()], (0, 0))
    host.submit(commands)
    return b.values


def _write(host, set_, binding, buffer):
    write = vk.VkWriteDescriptorSet(
        dstSet=set_, dstBinding=binding, descriptorType=STORAGE, descriptorCount=1, pBufferInfo=[buffer.part()]
    )
    vk.vkUpdateDescriptorSets(host.device, 1, [write], 0, None)


def _launch_with(commands, pipeline, set_):
    vk.vkCmdBindPipeline(commands.handle, _POINT, pipeline.handle)
    vk.vkCmdBindDescriptorSets(commands.handle, _POINT, pipeline.layout, 0, 1, [set_], 0, None)
    vk.vkCmdDispatch(commands.handle, 1, 1, 1)


def inline_block():
    host, _, commands, _, b, _ = start(chain=vk.VkPhysicalDeviceVulkan13Features(inlineUniformBlock=True))
    source = """layout(local_size_x = 64) in;
    layout(binding = 0) uniform Line { float slope, start; };
    layout(binding = 1) buffer Y { float y[]; };
    void main() { y[gl_LocalInvocationIndex] = start + slope * gl_LocalInvocationIndex; }"""
    slots = [vk.VkDescriptorSetLayoutBinding(*each, _STAGE) for each in ((0, INLINE, 16), (1, STORAGE, 1))]
    pipeline = host.pipeline_for(source, vk.VkDescriptorSetLayoutCreateInfo(pBindings=slots))
    set_ = host.descriptor_set(pipeline)
    block = vk.VkWriteDescriptorSetInlineUniformBlock(dataSize=8, pData=_pointer(struct.pack("2f", 2, 7)))
    write = vk.VkWriteDescriptorSet(pNext=block, dstSet=set_, descriptorType=INLINE, descriptorCount=8)
    vk.vkUpdateDescriptorSets(host.device, 1, [write], 0, None)
    _write(host, set_, 1, b)
    _launch_with(commands, pipeline, set_)
    host.submit(commands)
    return b.values


def update_after_bind():
    """One command buffer runs twice, and its descriptors are written only after it was recorded."""
    host, _, commands, a, b, c = start(in_1_2={"descriptorBindingStorageBufferUpdateAfterBind": True})
    late = [vk.lib.VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT] * 2
    info = vk.VkDescriptorSetLayoutCreateInfo(
        pNext=vk.VkDescriptorSetLayoutBindingFlagsCreateInfo(pBindingFlags=late),
        flags=vk.lib.VK_DESCRIPTOR_SET_LAYOUT_CREATE_UPDATE_AFTER_BIND_POOL_BIT,
        pBindings=[vk.VkDescriptorSetLayoutBinding(at, STORAGE, 1, _STAGE) for at in range(2)],
    )
    pipeline = host.pipeline_for(_UNPUSHED, info)
    _launch_with(commands, pipeline, set_ := host.descriptor_set(pipeline))
    for source, target in ((a, b), (b, c)):
        _write(host, set_, 0, source)
        _write(host, set_, 1, target)
        host.submit(commands)
    return c.values


def two_queues():
    """A barrier doesn't reach across queues. With `clean` a semaphore does, and so does the host's wait, through it."""
    host, add, first, a, b, c = start(queues=2)
    own, other = host.queue, vk.vkGetDeviceQueue(host.device, 0, 1)
    semaphore = vk.vkCreateSemaphore(host.device, vk.VkSemaphoreCreateInfo(), None)
    first.launch(add, [a.part(), b.part()], (0, 0))
    first.barrier()
    host.submit(first, wait=False, pSignalSemaphores=[semaphore])
    (second := host.begin()).barrier()
    second.launch(add, [b.part(), c.part()], (0, 0))
    host.queue = other
    host.submit(second, **{"pWaitSemaphores": [semaphore], "pWaitDstStageMask": [COMPUTE]} if clean else {})
    if clean:
        a.values[:] = 7
        host.queue = own
        (third := host.begin()).launch(add, [c.part(), b.part()], (0, 0))
        host.submit(third)
    vk.vkDeviceWaitIdle(host.device)
    return c.values


def late_pipeline():
    """As engines do, it compiles a kernel when it first needs it. Only that one divides."""
    host, add, commands, a, b, c = start()
    commands.launch(add, [a.part(), b.part()], (0, 0))
    host.submit(commands)
    body = "void main() { uint i = gl_LocalInvocationIndex; y[i] = sqrt(x[i] + 4) / (x[i] + 3) - x[i] * x[i]; }"
    (commands := host.begin()).launch(host.pipeline(HEAD + body), [b.part(), c.part()], (0, 0))
    host.submit(commands)
    return c.values
