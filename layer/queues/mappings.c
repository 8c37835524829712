#include "queues/mappings.h"

#include "base/journal.h"
#include "queues/queues.h"
#include "resources/shadow.h"

static void note_mapping(Device *device, VkDeviceMemory handle, VkDeviceSize offset, VkDeviceSize size, void *bytes) {
    Memory *memory = FIND(DEVICE_MEMORY, handle);
    if (!memory) return;
    memory->mapped = bytes;
    memory->mapped_start = offset;
    memory->mapped_stop = size == WHOLE_SIZE ? memory->size : offset + size;
}

static void end_mapping(Device *device, VkDeviceMemory handle) {
    Memory *memory = FIND(DEVICE_MEMORY, handle);
    if (!memory) return;
    look_for_host_writes(memory);
    memory->mapped = NULL;
    flush_journal();
}

VkResult on_MapMemory(VkDevice handle, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                      VkMemoryMapFlags flags, void **bytes) {
    LOCKED(handle);
    VkResult result = device->next.MapMemory(handle, memory, offset, size, flags, bytes);
    if (result == VK_SUCCESS) note_mapping(device, memory, offset, size, *bytes);
    return result;
}

VkResult on_MapMemory2(VkDevice handle, const VkMemoryMapInfoKHR *info, void **bytes) {
    LOCKED(handle);
    VkResult result = device->next.MapMemory2(handle, info, bytes);
    if (result == VK_SUCCESS) note_mapping(device, info->memory, info->offset, info->size, *bytes);
    return result;
}

void on_UnmapMemory(VkDevice handle, VkDeviceMemory memory) {
    LOCKED(handle);
    end_mapping(device, memory);
    device->next.UnmapMemory(handle, memory);
}

VkResult on_UnmapMemory2(VkDevice handle, const VkMemoryUnmapInfoKHR *info) {
    LOCKED(handle);
    end_mapping(device, info->memory);
    return device->next.UnmapMemory2(handle, info);
}

/* A read can't be seen, but this says that the program is about to read. */
VkResult on_InvalidateMappedMemoryRanges(VkDevice handle, uint32_t count, const VkMappedMemoryRange *ranges) {
    LOCKED(handle);
    for (const VkMappedMemoryRange *each = ranges; each < ranges + count; each++) {
        Memory *memory = FIND(DEVICE_MEMORY, each->memory);
        /* The whole size is what a program says when it doesn't care which part it will read. */
        if (memory && each->size != WHOLE_SIZE) tell_host_read(memory, each->offset, each->offset + each->size);
    }
    flush_journal();
    return device->next.InvalidateMappedMemoryRanges(handle, count, ranges);
}
