#include "commands/transfers.h"

#include "commands/unfollowed.h"

/* Notes a range that passes its buffer's end. What lies beyond may be another buffer's, so that is a gap too. */
static Range checked_range(Step *step, Device *device, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                           const char *problem) {
    Range range = range_of(device, buffer, offset, size);
    if (range.buffer && range.buffer->memory && size != WHOLE_SIZE && range.size < size && !step->misuse.problem) {
        step->misuse = (Misuse){problem, {retain(range.buffer), offset, size}};
        step->gap = "a transfer that leaves its buffer";
    }
    return range;
}

static bool overlap(Range one, Range other) {
    return one.size && other.size && one.buffer->memory == other.buffer->memory &&
           start_of(one) < start_of(other) + other.size && start_of(other) < start_of(one) + one.size;
}

/* The layer works out what a transfer writes, unless it has a gap. */
static void end_transfer(Commands *commands, Step *step, Range target) {
    add_use(step, (Use){.role = TARGET, .range = target});
    if (step->gap || !target.size) step->kind = OTHER;
    commands->should_split |= step->gap != NULL;
}

static void add_copy(Commands *commands, VkBuffer from, VkBuffer to, VkBufferCopy region) {
    Device *device = commands->object.device;
    Step *step = add_step(commands, COPY, "vkCmdCopyBuffer");
    Range target = checked_range(step, device, to, region.dstOffset, region.size, "target-overrun");
    Range source = checked_range(step, device, from, region.srcOffset, region.size, "source-overrun");
    add_use(step, (Use){.role = SOURCE, .range = source});
    if (!step->gap && overlap(source, target)) {
        step->misuse = (Misuse){"overlap", {retain(target.buffer), target.offset, target.size}};
        step->gap = "a copy between bytes that overlap";
    }
    if (!step->gap && source.size != target.size) step->gap = "a copy with a sparse buffer, or one that it doesn't know";
    end_transfer(commands, step, target);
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
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->regionCount; i++) note_chain(commands, info->pRegions[i].pNext);
    separate(device, handle);
    device->next.CmdCopyBuffer2(handle, info);
    for (const VkBufferCopy2 *each = info->pRegions; each < info->pRegions + info->regionCount; each++)
        add_copy(commands, info->srcBuffer, info->dstBuffer,
                 (VkBufferCopy){each->srcOffset, each->dstOffset, each->size});
}

void on_CmdFillBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size, uint32_t word) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdFillBuffer(handle, buffer, offset, size, word);
    Step *step = add_step(commands, FILL, "vkCmdFillBuffer");
    Range target = checked_range(step, device, buffer, offset, size, "target-overrun");
    if (size == WHOLE_SIZE) target.size -= target.size % sizeof word;
    if (!step->gap && target.size && (start_of(target) | target.size) % sizeof word)
        step->gap = "a fill of part of a word";
    step->word = word;
    end_transfer(commands, step, target);
}

void on_CmdUpdateBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                        const void *bytes) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdUpdateBuffer(handle, buffer, offset, size, bytes);
    Step *step = add_step(commands, UPDATE, "vkCmdUpdateBuffer");
    Range target = checked_range(step, device, buffer, offset, size, "target-overrun");
    step->size = target.size;
    step->bytes = duplicate(bytes, target.size);
    end_transfer(commands, step, target);
}

/* What these write can't be worked out, so the layer looks at the buffer afterwards. */
static void add_opaque_write(Commands *commands, const char *command, VkBuffer buffer, VkDeviceSize offset) {
    Step *step = add_step(commands, OTHER, command);
    Range target = range_of(commands->object.device, buffer, offset, WHOLE_SIZE);
    add_use(step, (Use){.role = TARGET, .range = target, .is_written = true});
    keep_results(commands, step);
}

void on_CmdCopyImageToBuffer(VkCommandBuffer handle, VkImage image, VkImageLayout layout, VkBuffer buffer,
                             uint32_t count, const VkBufferImageCopy *regions) {
    RECORDING(handle);
    device->next.CmdCopyImageToBuffer(handle, image, layout, buffer, count, regions);
    add_opaque_write(commands, "vkCmdCopyImageToBuffer", buffer, 0);
}

void on_CmdCopyImageToBuffer2(VkCommandBuffer handle, const VkCopyImageToBufferInfo2 *info) {
    RECORDING(handle);
    device->next.CmdCopyImageToBuffer2(handle, info);
    add_opaque_write(commands, "vkCmdCopyImageToBuffer", info->dstBuffer, 0);
}

void on_CmdCopyQueryPoolResults(VkCommandBuffer handle, VkQueryPool pool, uint32_t first, uint32_t count,
                                VkBuffer buffer, VkDeviceSize offset, VkDeviceSize stride, VkQueryResultFlags flags) {
    RECORDING(handle);
    device->next.CmdCopyQueryPoolResults(handle, pool, first, count, buffer, offset, stride, flags);
    add_opaque_write(commands, "vkCmdCopyQueryPoolResults", buffer, offset);
}
