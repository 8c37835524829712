#include "resources/staging.h"

#include "base/journal.h"

static const VkDeviceSize SMALLEST_CHUNK = 256 << 10, USUAL_LARGEST_CHUNK = 64 << 20, MOST_BYTES = UINT64_C(4) << 30;

static uint32_t memory_type(Device *device, uint32_t allowed) {
    VkMemoryPropertyFlags needed = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < device->memory.memoryTypeCount; i++) {
        VkMemoryPropertyFlags flags = device->memory.memoryTypes[i].propertyFlags;
        if (!(allowed >> i & 1) || (flags & needed) != needed) continue;
        if (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) return i;
        best = MIN(best, i);
    }
    return best;
}

static void free_chunk(Device *device, Chunk *chunk) {
    device->next.DestroyBuffer(device->handle, chunk->start.buffer, NULL);
    device->next.FreeMemory(device->handle, chunk->memory, NULL);
}

static bool create_chunk(Device *device, Chunk *chunk) {
    VkBufferCreateInfo info = {.sType = TYPE(BUFFER_CREATE_INFO), .size = chunk->size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (device->next.CreateBuffer(device->handle, &info, NULL, &chunk->start.buffer)) return false;
    VkMemoryRequirements needs;
    device->next.GetBufferMemoryRequirements(device->handle, chunk->start.buffer, &needs);
    VkMemoryAllocateInfo wanted = {TYPE(MEMORY_ALLOCATE_INFO), NULL, needs.size,
                                   memory_type(device, needs.memoryTypeBits)};
    VkDeviceMemory memory;
    void *bytes = NULL;
    if (!device->next.AllocateMemory(device->handle, &wanted, NULL, &memory)) chunk->memory = memory;
    if (!chunk->memory || device->next.BindBufferMemory(device->handle, chunk->start.buffer, memory, 0) ||
        device->next.MapMemory(device->handle, memory, 0, WHOLE_SIZE, 0, &bytes)) {
        free_chunk(device, chunk);
        return false;
    }
    chunk->start.bytes = bytes;
    return true;
}

static Chunk *chunk_with_room(Device *device, Staging *staging, VkDeviceSize size) {
    VkDeviceSize total = 0;
    EACH(chunk, *staging) {
        if (chunk->used + size <= chunk->size) return chunk;
        total += chunk->size;
    }
    Chunk made = {.size = MAX(size, MAX(SMALLEST_CHUNK, MIN(total, USUAL_LARGEST_CHUNK)))};
    if (total + made.size > MOST_BYTES || !create_chunk(device, &made)) return NULL;
    return APPEND(*staging, {made.memory, made.start, made.size, 0});
}

VkDeviceSize staged_size(VkDeviceSize size) { return size + -size % 16; }

static Staged place_in(const Chunk *chunk, VkDeviceSize *used, VkDeviceSize size) {
    Staged place = {chunk->start.buffer, *used, chunk->start.bytes + *used};
    *used += staged_size(size);
    return place;
}

Staged shared_place(Device *device, VkDeviceSize *used, VkDeviceSize size) {
    Chunk made = {.size = SHARED_STAGING_BYTES};
    if (*used + size > made.size) return (Staged){0};
    if (!device->shared_staging && create_chunk(device, &made)) device->shared_staging = duplicate(&made, sizeof made);
    return device->shared_staging ? place_in(device->shared_staging, used, size) : (Staged){0};
}

Staged own_place(Device *device, Staging *staging, VkDeviceSize size) {
    Chunk *chunk = chunk_with_room(device, staging, size);
    return chunk ? place_in(chunk, &chunk->used, size) : (Staged){0};
}

Staged stage(Device *device, VkCommandBuffer commands, VkBuffer from, VkDeviceSize offset, VkDeviceSize size,
             Staged to) {
    if (to.bytes) device->next.CmdCopyBuffer(commands, from, to.buffer, 1, &(VkBufferCopy){offset, to.offset, size});
    return to;
}

void separate(Device *device, VkCommandBuffer commands) {
    if (!is_recording()) return;
    VkMemoryBarrier barrier = {TYPE(MEMORY_BARRIER), NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                               VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    device->next.CmdPipelineBarrier(commands, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void free_staging(Device *device, Staging *staging) {
    EACH(chunk, *staging) free_chunk(device, chunk);
    free(staging->items);
    *staging = (Staging){0};
}

void free_shared_staging(Device *device) {
    if (device->shared_staging) free_chunk(device, device->shared_staging);
    free(device->shared_staging);
}
