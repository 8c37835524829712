/* A second layer in the same library, for `spvdbg apply`. It shares no state with the one that records, and leaves
 * all but six calls alone, so the program keeps its speed and its own order of work.
 * Code is exchanged as a pipeline is made, so a module's other entry points keep theirs. */
#include <stdatomic.h>

#include "base/device.h"
#include "base/heap.h"
#include "base/platform.h"
#include "replacing/replacements.h"

#define REPLACING_HOOKS(X) \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline) X(CmdBindPipeline) \
    X(DestroyDevice)
#define NEXT_FIELD(name) PFN_vk##name name;

typedef struct {
    const void *handle;
    Replacement *replacement;
} Marked;

typedef LIST(Marked) Marks;

/* For an instance or a device. */
typedef struct Link {
    struct Link *other;
    void *key;
    VkInstance instance;
    PFN_vkGetInstanceProcAddr instance_function;
    PFN_vkDestroyInstance DestroyInstance;
    PFN_vkGetDeviceProcAddr device_function;
    REPLACING_HOOKS(NEXT_FIELD)
    Marks originals, pipelines; /* shader modules that have a replacement, and pipelines that were given one */
} Link;

static Link *links;
/* Not the recording layer's lock, which that layer may hold while it calls this one. */
static atomic_flag is_busy = ATOMIC_FLAG_INIT;

static void hold(void) {
    while (atomic_flag_test_and_set(&is_busy)) {}
}

static void let_go(void) { atomic_flag_clear(&is_busy); }

static void add_link(Link link) {
    hold();
    load_replacements();
    link.other = links;
    links = duplicate(&link, sizeof link);
    let_go();
}

static Link *link_of(const void *dispatchable) {
    hold();
    Link *link = links;
    while (link && link->key != key_of(dispatchable)) link = link->other;
    let_go();
    return link;
}

static void drop_link(Link *link) {
    hold();
    Link **place = &links;
    while (*place != link) place = &(*place)->other;
    *place = link->other;
    let_go();
    free(link->originals.items);
    free(link->pipelines.items);
    free(link);
}

static Replacement *marked(Marks *marks, const void *handle, bool is_destroyed) {
    Replacement *found = NULL;
    hold();
    EACH(each, *marks) {
        if (each->handle != handle) continue;
        found = each->replacement;
        if (is_destroyed) REMOVE(*marks, each, 1);
        break;
    }
    let_go();
    return found;
}

static void mark(Marks *marks, const void *handle, Replacement *replacement, const char *event) {
    hold();
    if (handle) APPEND(*marks, {handle, replacement});
    log_event(event, replacement);
    let_go();
}

static VkResult replacing_CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                             const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    Link *link = link_of(device);
    VkResult result = link->CreateShaderModule(device, info, allocator, made);
    Replacement *found = replacement_for(info->pCode, info->codeSize, NULL);
    if (found && result == VK_SUCCESS) mark(&link->originals, *made, found, "loaded");
    return result;
}

static void replacing_DestroyShaderModule(VkDevice device, VkShaderModule module,
                                          const VkAllocationCallbacks *allocator) {
    Link *link = link_of(device);
    marked(&link->originals, module, true);
    link->DestroyShaderModule(device, module, allocator);
}

static Replacement *replacement_in(Link *link, const VkPipelineShaderStageCreateInfo *stage) {
    if (!stage->module) {
        const VkShaderModuleCreateInfo *code = in_chain(stage->pNext, TYPE(SHADER_MODULE_CREATE_INFO));
        return code ? replacement_for(code->pCode, code->codeSize, stage->pName) : NULL;
    }
    const Replacement *any = marked(&link->originals, stage->module, false);
    return any ? replacement_for(any->original.bytes, any->original.size, stage->pName) : NULL;
}

static VkResult replacing_CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                                 const VkComputePipelineCreateInfo *given,
                                                 const VkAllocationCallbacks *allocator, VkPipeline *made) {
    Link *link = link_of(device);
    VkComputePipelineCreateInfo *infos = duplicate(given, count * sizeof *given);
    Replacement **chosen = zeroed(count * sizeof *chosen);
    VkResult result = VK_SUCCESS;
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++) {
        if (!(chosen[i] = replacement_in(link, &infos[i].stage))) continue;
        VkShaderModuleCreateInfo edited = {.sType = TYPE(SHADER_MODULE_CREATE_INFO),
                                           .codeSize = chosen[i]->edited.size, .pCode = chosen[i]->edited.bytes};
        result = link->CreateShaderModule(device, &edited, NULL, &infos[i].stage.module);
        if (result != VK_SUCCESS) infos[i].stage.module = NULL;
    }
    if (result == VK_SUCCESS) result = link->CreateComputePipelines(device, cache, count, infos, allocator, made);
    else memset(made, 0, count * sizeof *made);
    for (uint32_t i = 0; i < count; i++) {
        if (!chosen[i]) continue;
        link->DestroyShaderModule(device, infos[i].stage.module, NULL);
        if (made[i] || result < 0) mark(&link->pipelines, made[i], chosen[i], made[i] ? "made" : "refused");
    }
    free(infos);
    free(chosen);
    return result;
}

static void replacing_DestroyPipeline(VkDevice device, VkPipeline pipeline, const VkAllocationCallbacks *allocator) {
    Link *link = link_of(device);
    marked(&link->pipelines, pipeline, true);
    link->DestroyPipeline(device, pipeline, allocator);
}

static void replacing_CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
    Link *link = link_of(commands);
    Replacement *found = marked(&link->pipelines, pipeline, false);
    if (found) {
        hold();
        if (!found->was_bound) log_event("bound", found);
        found->was_bound = true;
        let_go();
    }
    link->CmdBindPipeline(commands, point, pipeline);
}

static void replacing_DestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator) {
    if (!device) return;
    Link *link = link_of(device);
    PFN_vkDestroyDevice destroy = link->DestroyDevice;
    drop_link(link);
    destroy(device, allocator);
}

static VkResult replacing_CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                         VkInstance *made) {
    LoaderInfo *loader = link_in(info->pNext, TYPE(LOADER_INSTANCE_CREATE_INFO));
    PFN_vkGetInstanceProcAddr next = loader->link.instance->instance_function;
    loader->link.instance = loader->link.instance->next;
    VkResult result = ((PFN_vkCreateInstance)next(NULL, "vkCreateInstance"))(info, allocator, made);
    if (result != VK_SUCCESS) return result;
    stay_loaded();
    add_link((Link){.key = key_of(*made), .instance = *made, .instance_function = next,
                    .DestroyInstance = (PFN_vkDestroyInstance)next(*made, "vkDestroyInstance")});
    return result;
}

static void replacing_DestroyInstance(VkInstance instance, const VkAllocationCallbacks *allocator) {
    Link *link = link_of(instance);
    PFN_vkDestroyInstance destroy = link->DestroyInstance;
    drop_link(link);
    destroy(instance, allocator);
}

static VkResult replacing_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                       const VkAllocationCallbacks *allocator, VkDevice *made) {
    LoaderInfo *loader = link_in(info->pNext, TYPE(LOADER_DEVICE_CREATE_INFO));
    DeviceLink next = *loader->link.device;
    loader->link.device = next.next;
    PFN_vkVoidFunction create = next.instance_function(link_of(physical)->instance, "vkCreateDevice");
    VkResult result = ((PFN_vkCreateDevice)create)(physical, info, allocator, made);
    if (result != VK_SUCCESS) return result;
#define LOAD_NEXT(name) .name = (PFN_vk##name)next.device_function(*made, "vk" #name),
    add_link((Link){.key = key_of(*made), .device_function = next.device_function, REPLACING_HOOKS(LOAD_NEXT)});
    return result;
}

#define OFFER_HOOK(call) if (!strcmp(name, "vk" #call)) return (PFN_vkVoidFunction)replacing_##call;

static PFN_vkVoidFunction replacing_GetDeviceProcAddr(VkDevice device, const char *name) {
    OFFER_HOOK(GetDeviceProcAddr) REPLACING_HOOKS(OFFER_HOOK)
    return link_of(device)->device_function(device, name);
}

static PFN_vkVoidFunction replacing_GetInstanceProcAddr(VkInstance instance, const char *name) {
    OFFER_HOOK(GetInstanceProcAddr) OFFER_HOOK(GetDeviceProcAddr)
    OFFER_HOOK(CreateInstance) OFFER_HOOK(DestroyInstance) OFFER_HOOK(CreateDevice)
    Link *link = instance ? link_of(instance) : NULL;
    return link ? link->instance_function(instance, name) : NULL;
}

/* The manifest gives the loader this name. */
EXPORTED VkResult spvdbg_negotiate_replacing(Negotiation *offer) {
    if (offer->version < 2) return VK_ERROR_INITIALIZATION_FAILED;
    *offer = (Negotiation){offer->sType, offer->pNext, 2, replacing_GetInstanceProcAddr, replacing_GetDeviceProcAddr,
                           NULL};
    return VK_SUCCESS;
}
