#include "resources/memory.h"

#include "base/heap.h"
#include "base/journal.h"
#include "base/registry.h"

static const VkDeviceSize LARGEST_UNCACHED_READ = 16 << 10;

static void finish_memory(void *object) {
    Memory *memory = object;
    Device *device = memory->object.device;
    if (memory->is_pinned) device->next.FreeMemory(device->handle, memory->object.handle, NULL);
    free(memory->shadow);
    free(memory->untold);
    free(memory->watchers);
}

static void finish_buffer(void *object) {
    Buffer *buffer = object;
    Device *device = buffer->object.device;
    if (buffer->is_pinned) device->next.DestroyBuffer(device->handle, buffer->object.handle, NULL);
    move_out(&buffer->home);
    release(buffer->memory);
}

Memory *memory_for_texels(Device *device, VkDeviceSize size) {
    Memory *memory = unlisted(device, sizeof *memory, finish_memory);
    memory->id = new_id();
    memory->size = size;
    return memory;
}

static void mark_aliases(Home *home, Home *others) {
    for (Home *other = others; other; other = other->next)
        if (other->start < home->stop && home->start < other->stop) home->is_aliased = other->is_aliased = true;
}

/* Buffers that overlap share a shadow, so they don't count. */
void move_in(Buffer *buffer, Memory *memory, VkDeviceSize start, VkDeviceSize size) {
    Home *home = &buffer->home, **first = buffer->is_image ? &memory->images : &memory->buffers;
    if (home->memory) return;
    *home = (Home){*first, first, retain(memory), start, start + size, false};
    mark_aliases(home, memory->images);
    if (buffer->is_image) mark_aliases(home, memory->buffers);
    if (*first) (*first)->link = &home->next;
    *first = home;
}

void move_out(Home *home) {
    if (!home->memory) return;
    if (home->next) home->next->link = home->link;
    *home->link = home->next;
    release(home->memory);
    home->memory = NULL;
}

void pin(Buffer *buffer) { buffer->is_pinned = buffer->memory->is_pinned = true; }

VkFlags64 buffer_usage(const void *chain, VkFlags64 otherwise) {
    const VkBufferUsageFlags2CreateInfoKHR *given = in_chain(chain, TYPE(BUFFER_USAGE_FLAGS_2_CREATE_INFO_KHR));
    return given ? given->usage : otherwise;
}

Range range_of(Device *device, VkBuffer handle, VkDeviceSize offset, VkDeviceSize size) {
    Buffer *buffer = FIND(BUFFER, handle);
    if (!buffer || !buffer->memory || offset >= buffer->size) return (Range){.buffer = buffer};
    return (Range){.buffer = buffer, .offset = offset, .size = MIN(size, buffer->size - offset)};
}

bool is_same_range(Range one, Range other) {
    return one.buffer == other.buffer && one.offset == other.offset && one.size == other.size &&
           one.layout == other.layout;
}

VkDeviceSize start_of(Range range) { return range.buffer->start + range.offset; }

const uint8_t *mapped_bytes(Range range) {
    const Memory *memory = range.buffer->memory;
    VkDeviceSize start = start_of(range);
    bool is_mapped = memory->mapped && memory->mapped_start <= start && start + range.size <= memory->mapped_stop;
    bool is_quick = memory->flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT || range.size <= LARGEST_UNCACHED_READ;
    if (!is_mapped || !is_quick || !(memory->flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)) return NULL;
    return memory->mapped + (start - memory->mapped_start);
}

VkResult on_AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                           VkDeviceMemory *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateMemory(handle, info, NULL, made);
    if (result != VK_SUCCESS) return result;
    Memory *memory = TRACK(Memory, DEVICE_MEMORY, *made, finish_memory);
    memory->id = new_id();
    memory->size = info->allocationSize;
    memory->flags = device->memory.memoryTypes[info->memoryTypeIndex].propertyFlags;
    memory->gap = gap_in_chain(info->pNext);
    return result;
}

void on_FreeMemory(VkDevice handle, VkDeviceMemory freed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    Memory *memory = FIND(DEVICE_MEMORY, freed);
    if (!memory || !memory->is_pinned) device->next.FreeMemory(handle, freed, NULL);
    if (memory) memory->mapped = NULL;
    forget(device, VK_OBJECT_TYPE_DEVICE_MEMORY, freed);
}

/* Every buffer is made one that the layer can copy from. */
VkResult on_CreateBuffer(VkDevice handle, const VkBufferCreateInfo *info, const VkAllocationCallbacks *allocator,
                         VkBuffer *made) {
    LOCKED(handle);
    VkBufferCreateInfo readable = *info;
    readable.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
    VkBufferUsageFlags2CreateInfoKHR wider;
    if (info->pNext && info->pNext == in_chain(info->pNext, TYPE(BUFFER_USAGE_FLAGS_2_CREATE_INFO_KHR))) {
        wider = *(const VkBufferUsageFlags2CreateInfoKHR *)info->pNext;
        wider.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
        readable.pNext = &wider;
    }
    VkResult result = device->next.CreateBuffer(handle, &readable, NULL, made);
    if (result != VK_SUCCESS) return result;
    Buffer *buffer = TRACK(Buffer, BUFFER, *made, finish_buffer);
    buffer->size = info->size;
    buffer->usage = buffer_usage(info->pNext, info->usage);
    buffer->gap = gap_in_chain(info->pNext);
    return result;
}

void on_DestroyBuffer(VkDevice handle, VkBuffer destroyed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    Buffer *buffer = FIND(BUFFER, destroyed);
    if (!buffer || !buffer->is_pinned) device->next.DestroyBuffer(handle, destroyed, NULL);
    if (buffer) {
        buffer->is_destroyed = true;
        move_out(&buffer->home);
    }
    forget(device, VK_OBJECT_TYPE_BUFFER, destroyed);
}

static void note_binding(Device *device, VkBuffer handle, VkDeviceMemory in, VkDeviceSize offset, const void *chain) {
    Buffer *buffer = FIND(BUFFER, handle);
    Memory *memory = FIND(DEVICE_MEMORY, in);
    if (!buffer || !memory || buffer->memory || offset >= memory->size) return;
    buffer->memory = retain(memory);
    buffer->start = offset;
    buffer->size = MIN(buffer->size, memory->size - offset);
    move_in(buffer, memory, offset, buffer->size);
    if (!buffer->gap) buffer->gap = memory->gap ? memory->gap : gap_in_chain(chain);
}

VkResult on_BindBufferMemory(VkDevice handle, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    LOCKED(handle);
    note_binding(device, buffer, memory, offset, NULL);
    return device->next.BindBufferMemory(handle, buffer, memory, offset);
}

VkResult on_BindBufferMemory2(VkDevice handle, uint32_t count, const VkBindBufferMemoryInfo *infos) {
    LOCKED(handle);
    for (uint32_t i = 0; i < count; i++)
        note_binding(device, infos[i].buffer, infos[i].memory, infos[i].memoryOffset, infos[i].pNext);
    return device->next.BindBufferMemory2(handle, count, infos);
}

VkDeviceAddress on_GetBufferDeviceAddress(VkDevice handle, const VkBufferDeviceAddressInfo *info) {
    LOCKED(handle);
    VkDeviceAddress address = device->next.GetBufferDeviceAddress(handle, info);
    Buffer *buffer = FIND(BUFFER, info->buffer);
    if (buffer && !buffer->address) {
        buffer->address = address;
        buffer->addressed_at = new_id();
    }
    return address;
}
