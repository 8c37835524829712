/* Memories and buffers. The program's allocator is not used for them, as a pinned one may outlive it. */
#include "layer.h"

static void finish_memory(void *object) {
    Memory *memory = object;
    Device *device = memory->object.device;
    if (memory->is_pinned) device->next.FreeMemory(device->handle, memory->object.handle, NULL);
    free(memory->shadow);
    free(memory->untold);
}

static void finish_buffer(void *object) {
    Buffer *buffer = object;
    Device *device = buffer->object.device;
    if (buffer->is_pinned) device->next.DestroyBuffer(device->handle, buffer->object.handle, NULL);
    release(buffer->memory);
}

void pin(Buffer *buffer) { buffer->is_pinned = buffer->memory->is_pinned = true; }

Range range_of(Device *device, VkBuffer handle, VkDeviceSize offset, VkDeviceSize size) {
    Buffer *buffer = FIND(BUFFER, handle);
    if (!buffer || !buffer->memory || offset >= buffer->size) return (Range){buffer, 0, 0};
    return (Range){buffer, offset, MIN(size, buffer->size - offset)};
}

VkResult on_AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                           VkDeviceMemory *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateMemory(handle, info, NULL, made);
    if (result != VK_SUCCESS) return result;
    VkMemoryPropertyFlags quick = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    Memory *memory = TRACK(Memory, DEVICE_MEMORY, *made, finish_memory);
    memory->id = new_id();
    memory->size = info->allocationSize;
    memory->is_quick_to_read = (device->memory.memoryTypes[info->memoryTypeIndex].propertyFlags & quick) == quick;
    return result;
}

static void note_mapping(Device *device, VkDeviceMemory handle, VkDeviceSize offset, VkDeviceSize size, void *bytes) {
    Memory *memory = FIND(DEVICE_MEMORY, handle);
    if (!memory) return;
    memory->mapped = bytes;
    memory->mapped_start = offset;
    memory->mapped_stop = size == WHOLE_SIZE ? memory->size : offset + size;
}

void on_FreeMemory(VkDevice handle, VkDeviceMemory freed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    Memory *memory = FIND(DEVICE_MEMORY, freed);
    if (!memory || !memory->is_pinned) device->next.FreeMemory(handle, freed, NULL);
    note_mapping(device, freed, 0, 0, NULL);
    forget(device, VK_OBJECT_TYPE_DEVICE_MEMORY, freed);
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
    note_mapping(device, memory, 0, 0, NULL);
    device->next.UnmapMemory(handle, memory);
}

VkResult on_UnmapMemory2(VkDevice handle, const VkMemoryUnmapInfoKHR *info) {
    LOCKED(handle);
    note_mapping(device, info->memory, 0, 0, NULL);
    return device->next.UnmapMemory2(handle, info);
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
    if (result == VK_SUCCESS) TRACK(Buffer, BUFFER, *made, finish_buffer)->size = info->size;
    return result;
}

void on_DestroyBuffer(VkDevice handle, VkBuffer destroyed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    Buffer *buffer = FIND(BUFFER, destroyed);
    if (!buffer || !buffer->is_pinned) device->next.DestroyBuffer(handle, destroyed, NULL);
    if (buffer) buffer->is_destroyed = true;
    forget(device, VK_OBJECT_TYPE_BUFFER, destroyed);
}

static void note_binding(Device *device, VkBuffer handle, VkDeviceMemory in, VkDeviceSize offset) {
    Buffer *buffer = FIND(BUFFER, handle);
    Memory *memory = FIND(DEVICE_MEMORY, in);
    if (!buffer || !memory || buffer->memory || offset >= memory->size) return;
    buffer->memory = retain(memory);
    buffer->start = offset;
    buffer->size = MIN(buffer->size, memory->size - offset);
}

VkResult on_BindBufferMemory(VkDevice handle, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    LOCKED(handle);
    note_binding(device, buffer, memory, offset);
    return device->next.BindBufferMemory(handle, buffer, memory, offset);
}

VkResult on_BindBufferMemory2(VkDevice handle, uint32_t count, const VkBindBufferMemoryInfo *infos) {
    LOCKED(handle);
    for (uint32_t i = 0; i < count; i++) note_binding(device, infos[i].buffer, infos[i].memory, infos[i].memoryOffset);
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
