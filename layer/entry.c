#include "entry.h"

#include "base/journal.h"
#include "base/platform.h"
#include "commands/barriers.h"
#include "commands/bindings.h"
#include "commands/command_buffers.h"
#include "commands/image_transfers.h"
#include "commands/launches.h"
#include "commands/transfers.h"
#include "commands/unfollowed.h"
#include "describe.h"
#include "queues/batches.h"
#include "queues/mappings.h"
#include "queues/signals.h"
#include "queues/waits.h"

typedef struct Instance {
    struct Instance *other;
    VkInstance handle;
    void *key;
    uint32_t version;
    PFN_vkGetInstanceProcAddr function;
    /* Asked for later, these would lead back to the top of the chain of layers. */
    PFN_vkDestroyInstance destroy;
    PFN_vkGetPhysicalDeviceProperties properties;
    PFN_vkGetPhysicalDeviceProperties2 properties2;
    PFN_vkGetPhysicalDeviceMemoryProperties memory_properties;
    PFN_vkGetPhysicalDeviceFormatProperties format_properties;
} Instance;

static Instance *instances;

static Instance *instance_of(const void *dispatchable) {
    lock();
    Instance *instance = instances;
    while (instance && instance->key != key_of(dispatchable)) instance = instance->other;
    unlock();
    return instance;
}

#define INSTANCE_CALL(instance, name) ((PFN_##name)(instance)->function((instance)->handle, #name))

static VkResult on_CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                  VkInstance *handle) {
    LoaderInfo *loader = link_in(info->pNext, TYPE(LOADER_INSTANCE_CREATE_INFO));
    Instance made = {.function = loader->link.instance->instance_function};
    loader->link.instance = loader->link.instance->next;
    VkResult result = INSTANCE_CALL(&made, vkCreateInstance)(info, allocator, handle);
    if (result != VK_SUCCESS) return result;
    stay_loaded();
    lock();
    uint32_t version = info->pApplicationInfo ? info->pApplicationInfo->apiVersion : 0;
    made.handle = *handle;
    made = (Instance){instances, *handle, key_of(*handle), version, made.function,
                      INSTANCE_CALL(&made, vkDestroyInstance),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceProperties),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceProperties2),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceMemoryProperties),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceFormatProperties)};
    instances = duplicate(&made, sizeof made);
    open_journal();
    unlock();
    return result;
}

static void on_DestroyInstance(VkInstance handle, const VkAllocationCallbacks *allocator) {
    Instance *instance = instance_of(handle), **place = &instances;
    lock();
    while (*place != instance) place = &(*place)->other;
    *place = instance->other;
    unlock();
    instance->destroy(handle, allocator);
    free(instance);
}

/* These belong to an extension of the instance. The loader asks the instance for them, and may itself answer for a
 * driver that lacks them. */
static bool is_of_instance(const char *name) { return strstr(name, "DebugUtils"); }

/* Under any of its names. NULL if the next layer has it under none. */
static PFN_vkVoidFunction next_function(Device *device, const char *plain) {
    char name[96];
    snprintf(name, sizeof name, "vk%s", plain);
    PFN_vkVoidFunction found = NULL;
    for (const Command *each = COMMANDS; each->name && !found; each++) {
        if (!each->hook || strcmp(each->hook, plain)) continue;
        found = device->function(device->handle, each->name);
        if (!found && is_of_instance(plain)) found = device->instance_function(device->instance, each->name);
    }
    return found ? found : device->function(device->handle, name);
}

static void describe(Instance *instance, VkPhysicalDevice physical, Device *device, const VkDeviceCreateInfo *info) {
    const uint32_t vulkan_1_1 = 1u << 22 | 1u << 12;
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = TYPE(PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)};
    VkPhysicalDeviceProperties2 all = {.sType = TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &subgroups};
    instance->properties(physical, &all.properties);
    if (instance->properties2 && MIN(instance->version, all.properties.apiVersion) >= vulkan_1_1)
        instance->properties2(physical, &all);
    instance->memory_properties(physical, &device->memory);
    device->physical = physical;
    device->format_properties = instance->format_properties;
    lock();
    device->id = new_id();
    add_device(device);
    tell_device(device, info, &all.properties, subgroups.subgroupSize);
    const VkDeviceGroupDeviceCreateInfo *group = in_chain(info->pNext, TYPE(DEVICE_GROUP_DEVICE_CREATE_INFO));
    if (group && group->physicalDeviceCount > 1) stop_recording(UNFOLLOWED);
    unlock();
}

static VkResult on_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkDevice *handle) {
    Instance *instance = instance_of(physical);
    LoaderInfo *loader = link_in(info->pNext, TYPE(LOADER_DEVICE_CREATE_INFO));
    DeviceLink link = *loader->link.device;
    loader->link.device = link.next;
    PFN_vkCreateDevice create = (PFN_vkCreateDevice)link.instance_function(instance->handle, "vkCreateDevice");
    VkResult result = create(physical, info, allocator, handle);
    if (result != VK_SUCCESS) return result;
    Device *device = zeroed(sizeof *device);
    *device = (Device){.handle = *handle, .key = key_of(*handle), .function = link.device_function,
                       .instance = instance->handle, .instance_function = link.instance_function};
#define LOAD(name, suffix) device->next.name = (PFN_vk##name##suffix)next_function(device, #name);
    HOOKS(LOAD) OTHER_CALLS(LOAD)
    describe(instance, physical, device, info);
    return result;
}

void on_DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    if (!handle) return;
    Device *device = enter(handle);
    drop_batches(device);
    free_shared_staging(device);
    forget_all(device);
    remove_device(device);
    unlock();
    device->next.DestroyDevice(handle, allocator);
    free(device);
}

VkResult on_SetDebugUtilsObjectName(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT *info) {
    LOCKED(handle);
    Object *object = find(device, info->objectType, (void *)(uintptr_t)info->objectHandle);
    if (object) {
        free(object->name);
        object->name = duplicate_text(info->pObjectName);
    }
    return device->next.SetDebugUtilsObjectName ? device->next.SetDebugUtilsObjectName(handle, info) : VK_SUCCESS;
}

/* What the program gets in place of the next layer's function. One that is missing there stays missing. */
static PFN_vkVoidFunction offered(const char *name, PFN_vkVoidFunction next) {
    const Command *known = next ? command_named(name) : NULL;
    const char *hook = known ? known->hook : NULL;
#define OFFER(plain, suffix) if (hook && !strcmp(hook, #plain)) return (PFN_vkVoidFunction)on_##plain;
    HOOKS(OFFER)
    if (!next || strncmp(name, "vkCmd", strlen("vkCmd"))) return next;
    lock();
    PFN_vkVoidFunction own = stand_in_for(name);
    unlock();
    return own ? own : next;
}

static PFN_vkVoidFunction device_function(VkDevice handle, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)device_function;
    return offered(name, device_of(handle)->function(handle, name));
}

static PFN_vkVoidFunction instance_function(VkInstance handle, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)instance_function;
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)device_function;
    if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)on_CreateInstance;
    if (!strcmp(name, "vkDestroyInstance")) return (PFN_vkVoidFunction)on_DestroyInstance;
    if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)on_CreateDevice;
    Instance *instance = handle ? instance_of(handle) : NULL;
    PFN_vkVoidFunction next = instance ? instance->function(handle, name) : NULL;
    return is_of_instance(name) ? offered(name, next) : next;
}

EXPORTED VkResult vkNegotiateLoaderLayerInterfaceVersion(Negotiation *offer) {
    if (offer->version < 2) return VK_ERROR_INITIALIZATION_FAILED;
    *offer = (Negotiation){offer->sType, offer->pNext, 2, instance_function, device_function, NULL};
    return VK_SUCCESS;
}
