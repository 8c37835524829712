/* The layer's own buffers, into which it has the device copy what it wants to see. */
#pragma once
#include "base/device.h"
#include "base/heap.h"

enum { SHARED_STAGING_BYTES = 16 << 20 };

typedef struct {
    VkBuffer buffer;
    VkDeviceSize offset;
    const uint8_t *bytes; /* NULL if there was no room */
} Staged;

typedef struct Chunk {
    VkDeviceMemory memory;
    Staged start;
    VkDeviceSize size, used;
} Chunk;

typedef LIST(Chunk) Staging;

/* The room that so many bytes take. */
VkDeviceSize staged_size(VkDeviceSize size);
/* In the device's one shared chunk, from `*used` on. It must be read before anything else is submitted. */
Staged shared_place(Device *device, VkDeviceSize *used, VkDeviceSize size);
/* In chunks that grow as they must. */
Staged own_place(Device *device, Staging *staging, VkDeviceSize size);
/* Adds a copy to a command buffer, if there is a place for it. */
Staged stage(Device *device, VkCommandBuffer commands, VkBuffer from, VkDeviceSize offset, VkDeviceSize size, Staged to);
/* Orders all that comes before it ahead of all that comes after, on the device and the host. */
void separate(Device *device, VkCommandBuffer commands);
void free_staging(Device *device, Staging *staging);
void free_shared_staging(Device *device);
