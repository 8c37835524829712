/* Commands that write to buffers without a shader. */
#include "layer.h"

static void add_copy(Commands *commands, VkBuffer from, VkBuffer to, VkBufferCopy region) {
    Device *device = commands->object.device;
    Range source = range_of(device, from, region.srcOffset, region.size);
    Range target = range_of(device, to, region.dstOffset, region.size);
    bool fits = source.size == region.size && target.size == region.size && region.size;
    Step *step = add_step(commands, fits ? COPY : OTHER, "vkCmdCopyBuffer");
    if (!fits) step->gap = "a copy that leaves its buffer, or has a sparse one";
    add_use(step, (Use){.role = SOURCE, .range = source});
    add_use(step, (Use){.role = TARGET, .range = target});
}

/* The shadow takes commands in order, so the device must too. */
void on_CmdCopyBuffer(VkCommandBuffer handle, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy *regions) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdCopyBuffer(handle, from, to, count, regions);
    for (uint32_t i = 0; i < count; i++) add_copy(commands, from, to, regions[i]);
}

void on_CmdCopyBuffer2(VkCommandBuffer handle, const VkCopyBufferInfo2 *info) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdCopyBuffer2(handle, info);
    for (const VkBufferCopy2 *each = info->pRegions; each < info->pRegions + info->regionCount; each++)
        add_copy(commands, info->srcBuffer, info->dstBuffer,
                 (VkBufferCopy){each->srcOffset, each->dstOffset, each->size});
}

static Step *add_write(Commands *commands, StepKind kind, const char *command, Range target) {
    Step *step = add_step(commands, target.size ? kind : OTHER, command);
    add_use(step, (Use){.role = TARGET, .range = target, .is_kept = kind == OTHER});
    return step;
}

void on_CmdFillBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size, uint32_t word) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdFillBuffer(handle, buffer, offset, size, word);
    Range target = range_of(device, buffer, offset, size);
    target.size -= target.size % sizeof word;
    add_write(commands, FILL, "vkCmdFillBuffer", target)->word = word;
}

void on_CmdUpdateBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                        const void *bytes) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdUpdateBuffer(handle, buffer, offset, size, bytes);
    Range target = range_of(device, buffer, offset, size);
    Step *step = add_write(commands, UPDATE, "vkCmdUpdateBuffer", target);
    step->size = target.size;
    step->bytes = duplicate(bytes, target.size);
}

/* What these write can't be worked out, so the buffer is copied afterwards. */
static void add_opaque_write(Commands *commands, const char *command, VkBuffer buffer, VkDeviceSize offset,
                             VkDeviceSize size) {
    keep_results(commands,
                 add_write(commands, OTHER, command, range_of(commands->object.device, buffer, offset, size)));
}

void on_CmdCopyImageToBuffer(VkCommandBuffer handle, VkImage image, VkImageLayout layout, VkBuffer buffer,
                             uint32_t count, const VkBufferImageCopy *regions) {
    RECORDING(handle);
    device->next.CmdCopyImageToBuffer(handle, image, layout, buffer, count, regions);
    add_opaque_write(commands, "vkCmdCopyImageToBuffer", buffer, 0, WHOLE_SIZE);
}

void on_CmdCopyImageToBuffer2(VkCommandBuffer handle, const VkCopyImageToBufferInfo2 *info) {
    RECORDING(handle);
    device->next.CmdCopyImageToBuffer2(handle, info);
    add_opaque_write(commands, "vkCmdCopyImageToBuffer", info->dstBuffer, 0, WHOLE_SIZE);
}

void on_CmdCopyQueryPoolResults(VkCommandBuffer handle, VkQueryPool pool, uint32_t first, uint32_t count,
                                VkBuffer buffer, VkDeviceSize offset, VkDeviceSize stride, VkQueryResultFlags flags) {
    RECORDING(handle);
    device->next.CmdCopyQueryPoolResults(handle, pool, first, count, buffer, offset, stride, flags);
    add_opaque_write(commands, "vkCmdCopyQueryPoolResults", buffer, offset, WHOLE_SIZE);
}
