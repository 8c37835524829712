/* The program's devices, each with the next layer's functions. */
#pragma once
#include <stdbool.h>

#include "base/calls.h"

enum { MOST_UNFOLLOWED = 1024 }; /* names of commands. Vulkan 1.4 has about 300 */

#define CALL_FIELD(name, suffix) PFN_vk##name##suffix name;

typedef struct Device {
    struct Device *other;
    VkDevice handle;
    void *key;
    uint64_t id;
    PFN_vkGetDeviceProcAddr function;
    VkInstance instance;
    PFN_vkGetInstanceProcAddr instance_function;
    struct {
        HOOKS(CALL_FIELD) OTHER_CALLS(CALL_FIELD)
    } next; /* NULL for each that the next layer lacks */
    PFN_vkVoidFunction unfollowed[MOST_UNFOLLOWED];
    VkPhysicalDevice physical;
    PFN_vkGetPhysicalDeviceFormatProperties format_properties;
    VkPhysicalDeviceMemoryProperties memory;
    struct Object **buckets;
    size_t bucket_count, object_count;
    struct Chunk *shared_staging;
    uint64_t drawn_at; /* an id from when graphics last drew, or 0 */
} Device;

/* An instance shares it with its physical devices, and a device with its queues and command buffers. */
void *key_of(const void *dispatchable);
/* A command buffer of the layer's own needs it too. The loader does this for the program's. */
void give_key(Device *device, VkCommandBuffer commands);
/* These two need the lock. */
void add_device(Device *device);
void remove_device(Device *device);

Device *enter(const void *dispatchable);
void leave(Device **device);
Device *device_of(const void *dispatchable);
/* Declares `device`, and holds the lock to the end of the block. */
#define LOCKED(dispatchable) Device *device __attribute__((cleanup(leave))) = enter(dispatchable)
