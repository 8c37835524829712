/* Vulkan's declarations, from the `vulkan` package that spvdbg's Python uses too, so a build needs no SDK.
 * That file is preprocessed, and lacks the loader's interface to layers: the rest of this one makes up for both. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define va_list unused_va_list
#include <vulkan.cdef.h>
#undef va_list

#define WHOLE_SIZE UINT64_MAX
#define IGNORED_FAMILY UINT32_MAX
#define TYPE(name) VK_STRUCTURE_TYPE_##name

/* Newer than that file. */
typedef void (*PFN_vkCmdPreprocessGeneratedCommandsEXT)(VkCommandBuffer, const void *, VkCommandBuffer);

typedef struct InstanceLink {
    struct InstanceLink *next;
    PFN_vkGetInstanceProcAddr instance_function;
} InstanceLink;

typedef struct DeviceLink {
    struct DeviceLink *next;
    PFN_vkGetInstanceProcAddr instance_function;
    PFN_vkGetDeviceProcAddr device_function;
} DeviceLink;

/* VkLayerInstanceCreateInfo or VkLayerDeviceCreateInfo. */
typedef struct {
    VkStructureType sType;
    const void *pNext;
    enum { LAYER_LINK_INFO } function;
    union {
        InstanceLink *instance;
        DeviceLink *device;
    } link;
} LoaderInfo;

/* VkNegotiateLayerInterface. */
typedef struct {
    int sType;
    void *pNext;
    uint32_t version;
    PFN_vkGetInstanceProcAddr instance_function;
    PFN_vkGetDeviceProcAddr device_function;
    PFN_vkVoidFunction physical_device_function;
} Negotiation;

static inline const void *in_chain(const void *chain, VkStructureType type) {
    const VkBaseInStructure *link = chain;
    while (link && link->sType != type) link = link->pNext;
    return link;
}

static inline LoaderInfo *link_in(const void *chain, VkStructureType type) {
    const LoaderInfo *info = in_chain(chain, type);
    while (info->function != LAYER_LINK_INFO) info = in_chain(info->pNext, type);
    return (LoaderInfo *)info;
}
