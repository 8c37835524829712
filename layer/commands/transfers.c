#include "commands/transfers.h"

#include "commands/unfollowed.h"

Range checked_range(Step *step, Device *device, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                    const char *problem) {
    Range range = range_of(device, buffer, offset, size);
    if (range.buffer && range.buffer->memory && size != WHOLE_SIZE && range.size < size && !step->misuse.problem) {
        step->misuse = (Misuse){problem, {.buffer = retain(range.buffer), .offset = offset, .size = size}};
        step->gap = "a transfer that leaves its buffer";
    }
    return range;
}

static bool overlap(Range one, Range other) {
    return one.size && other.size && one.buffer->memory == other.buffer->memory &&
           start_of(one) < start_of(other) + other.size && start_of(other) < start_of(one) + one.size;
}

void add_target(Step *step, Use target) {
    add_use(step, target);
    if (step->gap || !target.range.size) step->kind = OTHER;
}

/* The shadow takes commands in order, so the device must too. */
VkCommandBuffer segment_for_transfer(Commands *commands, size_t first) {
    bool should_split = commands->should_split; /* for what the command's chains hold, and so after it */
    commands->should_split = false;
    keep_inputs(commands, first);
    VkCommandBuffer handle = current_segment(commands);
    separate(commands->object.device, handle);
    for (size_t i = first; i < commands->steps.count; i++) should_split |= commands->steps.items[i].gap != NULL;
    commands->should_split = should_split;
    return handle;
}

static void add_copy(Commands *commands, VkBuffer from, VkBuffer to, VkBufferCopy region) {
    Device *device = commands->object.device;
    Step *step = add_step(commands, COPY, "vkCmdCopyBuffer");
    Range target = checked_range(step, device, to, region.dstOffset, region.size, "target-overrun");
    Range source = checked_range(step, device, from, region.srcOffset, region.size, "source-overrun");
    add_use(step, (Use){.role = SOURCE, .range = source});
    if (!step->gap && overlap(source, target)) {
        step->misuse = (Misuse){"overlap", target};
        retain(target.buffer);
        step->gap = "a copy between bytes that overlap";
    }
    if (!step->gap && source.size != target.size)
        step->gap = "a copy with a sparse buffer, or one that it doesn't know";
    add_target(step, (Use){.role = TARGET, .range = target});
}

void on_CmdCopyBuffer(VkCommandBuffer handle, VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy *regions) {
    RECORDING(handle);
    size_t first = commands->steps.count;
    for (uint32_t i = 0; i < count; i++) add_copy(commands, from, to, regions[i]);
    device->next.CmdCopyBuffer(segment_for_transfer(commands, first), from, to, count, regions);
}

void on_CmdCopyBuffer2(VkCommandBuffer handle, const VkCopyBufferInfo2 *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->regionCount; i++) note_chain(commands, info->pRegions[i].pNext);
    size_t first = commands->steps.count;
    for (const VkBufferCopy2 *each = info->pRegions; each < info->pRegions + info->regionCount; each++)
        add_copy(commands, info->srcBuffer, info->dstBuffer,
                 (VkBufferCopy){each->srcOffset, each->dstOffset, each->size});
    device->next.CmdCopyBuffer2(segment_for_transfer(commands, first), info);
}

void on_CmdFillBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size, uint32_t word) {
    RECORDING(handle);
    Step *step = add_step(commands, FILL, "vkCmdFillBuffer");
    Range target = checked_range(step, device, buffer, offset, size, "target-overrun");
    if (size == WHOLE_SIZE) target.size -= target.size % sizeof word;
    if (!step->gap && target.size && (start_of(target) | target.size) % sizeof word)
        step->gap = "a fill of part of a word";
    step->word = word;
    add_target(step, (Use){.role = TARGET, .range = target});
    device->next.CmdFillBuffer(segment_for_transfer(commands, commands->steps.count - 1), buffer, offset, size, word);
}

void on_CmdUpdateBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                        const void *bytes) {
    RECORDING(handle);
    Step *step = add_step(commands, UPDATE, "vkCmdUpdateBuffer");
    Range target = checked_range(step, device, buffer, offset, size, "target-overrun");
    step->size = target.size;
    step->bytes = duplicate(bytes, target.size);
    add_target(step, (Use){.role = TARGET, .range = target});
    handle = segment_for_transfer(commands, commands->steps.count - 1);
    device->next.CmdUpdateBuffer(handle, buffer, offset, size, bytes);
}

void add_opaque_write(Commands *commands, const char *command, VkBuffer buffer, VkDeviceSize offset) {
    Step *step = add_step(commands, OTHER, command);
    Range target = range_of(commands->object.device, buffer, offset, WHOLE_SIZE);
    add_use(step, (Use){.role = TARGET, .range = target, .is_written = true});
    keep_results(commands, step);
}

void on_CmdCopyQueryPoolResults(VkCommandBuffer handle, VkQueryPool pool, uint32_t first, uint32_t count,
                                VkBuffer buffer, VkDeviceSize offset, VkDeviceSize stride, VkQueryResultFlags flags) {
    RECORDING(handle);
    device->next.CmdCopyQueryPoolResults(handle, pool, first, count, buffer, offset, stride, flags);
    add_opaque_write(commands, "vkCmdCopyQueryPoolResults", buffer, offset);
}
