/* Takes the layer's place between the loader and the driver. */
#include "layer.h"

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
} Instance;

static Instance *instances;
static Device *devices;

/* An instance shares it with its physical devices, and a device with its queues and command buffers. */
static void *key_of(const void *dispatchable) { return *(void *const *)dispatchable; }

uint64_t new_id(void) {
    static uint64_t last;
    return ++last;
}

Device *enter(const void *dispatchable) {
    lock();
    Device *device = devices;
    while (device->key != key_of(dispatchable)) device = device->other;
    return device;
}

void leave(Device **device) { unlock(); }

Device *device_of(const void *dispatchable) {
    LOCKED(dispatchable);
    return device;
}

static Instance *instance_of(const void *dispatchable) {
    lock();
    Instance *instance = instances;
    while (instance && instance->key != key_of(dispatchable)) instance = instance->other;
    unlock();
    return instance;
}

#define INSTANCE_CALL(instance, name) ((PFN_##name)(instance)->function((instance)->handle, #name))

static LoaderInfo *link_in(const void *chain, VkStructureType type) {
    const LoaderInfo *info = in_chain(chain, type);
    while (info->function != LAYER_LINK_INFO) info = in_chain(info->pNext, type);
    return (LoaderInfo *)info;
}

static VkResult on_CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                  VkInstance *handle) {
    LoaderInfo *loader = link_in(info->pNext, TYPE(LOADER_INSTANCE_CREATE_INFO));
    Instance made = {.function = loader->link.instance->instance_function};
    loader->link.instance = loader->link.instance->next;
    VkResult result = INSTANCE_CALL(&made, vkCreateInstance)(info, allocator, handle);
    if (result != VK_SUCCESS) return result;
    lock();
    uint32_t version = info->pApplicationInfo ? info->pApplicationInfo->apiVersion : 0;
    made.handle = *handle;
    made = (Instance){instances, *handle, key_of(*handle), version, made.function,
                      INSTANCE_CALL(&made, vkDestroyInstance),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceProperties),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceProperties2),
                      INSTANCE_CALL(&made, vkGetPhysicalDeviceMemoryProperties)};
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

static PFN_vkVoidFunction next_function(Device *device, const char *name) {
    static const char *const suffixes[] = {"KHR", "", "EXT"};
    PFN_vkVoidFunction found = NULL;
    for (size_t i = 0; i < 3 && !found; i++) {
        char whole[96];
        snprintf(whole, sizeof whole, "vk%s%s", name, suffixes[i]);
        found = device->function(device->handle, whole);
    }
    return found;
}

static void describe(Instance *instance, VkPhysicalDevice physical, Device *device, const VkDeviceCreateInfo *info) {
    const uint32_t vulkan_1_1 = 1u << 22 | 1u << 12;
    VkPhysicalDeviceSubgroupProperties subgroups = {.sType = TYPE(PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)};
    VkPhysicalDeviceProperties2 all = {.sType = TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &subgroups};
    instance->properties(physical, &all.properties);
    if (MIN(instance->version, all.properties.apiVersion) >= vulkan_1_1)
        instance->properties2(physical, &all);
    instance->memory_properties(physical, &device->memory);
    lock();
    device->id = new_id();
    device->other = devices;
    devices = device;
    tell_device(device, info, all.properties.deviceName, subgroups.subgroupSize);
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
    *device = (Device){.handle = *handle, .key = key_of(*handle), .function = link.device_function, .epoch = 1};
#define LOAD(name, suffix) device->next.name = (PFN_vk##name##suffix)next_function(device, #name);
    HOOKS(LOAD) OTHER_CALLS(LOAD)
    describe(instance, physical, device, info);
    return result;
}

void on_DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    Device *device = enter(handle), **place = &devices;
    drop_batches(device);
    free_staging(device, &device->staging);
    forget_all(device);
    while (*place != device) place = &(*place)->other;
    *place = device->other;
    unlock();
    device->next.DestroyDevice(handle, allocator);
    free(device);
}

void on_GetDeviceQueue(VkDevice handle, uint32_t family, uint32_t index, VkQueue *queue) {
    LOCKED(handle);
    device->next.GetDeviceQueue(handle, family, index, queue);
    track_queue(device, *queue, family);
}

void on_GetDeviceQueue2(VkDevice handle, const VkDeviceQueueInfo2 *info, VkQueue *queue) {
    LOCKED(handle);
    device->next.GetDeviceQueue2(handle, info, queue);
    track_queue(device, *queue, info->queueFamilyIndex);
}

VkResult on_SetDebugUtilsObjectName(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT *info) {
    LOCKED(handle);
    Object *object = find(device, info->objectType, (void *)(uintptr_t)info->objectHandle);
    if (object) {
        free(object->name);
        object->name = duplicate_text(info->pObjectName);
    }
    return device->next.SetDebugUtilsObjectName(handle, info);
}

static bool is_spelling_of(const char *name, const char *plain) {
    size_t length = strlen(plain);
    if (strncmp(name, plain, length)) return false;
    return !name[length] || !strcmp(name + length, "KHR") || !strcmp(name + length, "EXT");
}

static PFN_vkVoidFunction device_function(VkDevice handle, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)device_function;
    PFN_vkVoidFunction next = device_of(handle)->function(handle, name);
#define OFFER(plain, suffix) if (next && is_spelling_of(name, "vk" #plain)) return (PFN_vkVoidFunction)on_##plain;
    HOOKS(OFFER)
    return next;
}

static PFN_vkVoidFunction instance_function(VkInstance handle, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)instance_function;
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)device_function;
    if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)on_CreateInstance;
    if (!strcmp(name, "vkDestroyInstance")) return (PFN_vkVoidFunction)on_DestroyInstance;
    if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)on_CreateDevice;
    Instance *instance = handle ? instance_of(handle) : NULL;
    PFN_vkVoidFunction next = instance ? instance->function(handle, name) : NULL;
    /* These belong to an extension of the instance, so the loader asks for them here. */
    OFFER(SetDebugUtilsObjectName, ) OFFER(CmdBeginDebugUtilsLabel, ) OFFER(CmdEndDebugUtilsLabel, )
    return next;
}

#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
VkResult vkNegotiateLoaderLayerInterfaceVersion(Negotiation *offer) {
    if (offer->version < 2) return VK_ERROR_INITIALIZATION_FAILED;
    *offer = (Negotiation){offer->sType, offer->pNext, 2, instance_function, device_function, NULL};
    return VK_SUCCESS;
}
