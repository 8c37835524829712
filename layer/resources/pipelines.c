#include "resources/pipelines.h"

#include "base/journal.h"
#include "base/registry.h"

static void finish_shader(void *object) {
    Shader *shader = object;
    free(shader->code);
    free(shader->bindings.items);
}

static Shader *new_shader(Device *device, const VkShaderModuleCreateInfo *info) {
    Shader *shader = unlisted(device, sizeof *shader, finish_shader);
    shader->id = new_id();
    shader->code = duplicate(info->pCode, info->codeSize);
    shader->size = info->codeSize;
    shader->gap = gap_in_chain(info->pNext);
    scan(shader);
    return shader;
}

static void tell_shader(Shader *shader) {
    if (shader->is_told) return;
    shader->is_told = true;
    begin_line("shader");
    put_number("id", shader->id);
    put_number("device", shader->object.device->id);
    put_stored(shader->code, shader->size);
    end_line();
}

/* Running out of memory says nothing of the shader. */
static void tell_outcome(uint64_t id, VkResult result) {
    bool is_refused = result < 0 && result != VK_ERROR_OUT_OF_HOST_MEMORY && result != VK_ERROR_OUT_OF_DEVICE_MEMORY;
    tell(is_refused ? "refused" : "compiled", "id", id);
}

VkResult on_CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    Device *device = enter(handle);
    Shader *shader = new_shader(device, info);
    if (shader->is_for_compute) {
        tell_shader(shader);
        tell("compiling", "id", shader->id);
        flush_journal();
    }
    leave(&device);
    VkResult result = device->next.CreateShaderModule(handle, info, allocator, made);
    enter(handle);
    if (shader->is_for_compute) tell_outcome(shader->id, result);
    flush_journal();
    if (result == VK_SUCCESS) list_as(shader, VK_OBJECT_TYPE_SHADER_MODULE, *made);
    else release(shader);
    leave(&device);
    return result;
}

void on_DestroyShaderModule(VkDevice handle, VkShaderModule module, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_SHADER_MODULE, module);
    device->next.DestroyShaderModule(handle, module, allocator);
}

static void finish_layout(void *object) {
    PipelineLayout *layout = object;
    Device *device = layout->object.device;
    device->next.DestroyPipelineLayout(device->handle, layout->object.handle, NULL);
    for (size_t i = 0; i < MOST_SETS; i++) release(layout->sets[i]);
}

VkResult on_CreatePipelineLayout(VkDevice handle, const VkPipelineLayoutCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkPipelineLayout *made) {
    LOCKED(handle);
    VkResult result = device->next.CreatePipelineLayout(handle, info, NULL, made);
    if (result != VK_SUCCESS) return result;
    /* A driver may give one handle for layouts that are alike. Each is destroyed by itself. */
    PipelineLayout *layout = FIND(PIPELINE_LAYOUT, *made);
    if (layout) {
        layout->repeats++;
        return result;
    }
    layout = TRACK(PipelineLayout, PIPELINE_LAYOUT, *made, finish_layout);
    layout->gap = gap_in_chain(info->pNext);
    for (uint32_t i = 0; i < MIN(info->setLayoutCount, MOST_SETS); i++)
        layout->sets[i] = retain(FIND(DESCRIPTOR_SET_LAYOUT, info->pSetLayouts[i]));
    for (uint32_t i = 0; i < info->pushConstantRangeCount; i++) {
        const VkPushConstantRange *range = &info->pPushConstantRanges[i];
        if (range->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) layout->pushed_bytes = range->offset + range->size;
    }
    return result;
}

void on_DestroyPipelineLayout(VkDevice handle, VkPipelineLayout destroyed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    PipelineLayout *layout = FIND(PIPELINE_LAYOUT, destroyed);
    if (layout && layout->repeats) {
        layout->repeats--;
        device->next.DestroyPipelineLayout(handle, destroyed, NULL);
    } else forget(device, VK_OBJECT_TYPE_PIPELINE_LAYOUT, destroyed);
}

static void finish_pipeline(void *object) {
    Pipeline *pipeline = object;
    release(pipeline->shader);
    free(pipeline->entry);
}

static void put_constants(const VkSpecializationInfo *info) {
    const char *separator = "";
    put(", \"constants\": [");
    for (uint32_t i = 0; info && i < info->mapEntryCount; i++) {
        const VkSpecializationMapEntry *entry = &info->pMapEntries[i];
        if (!info->pData || entry->offset + entry->size > info->dataSize) continue;
        put("%s{\"id\": %u", separator, entry->constantID);
        put_hex("hex", (const uint8_t *)info->pData + entry->offset, MIN(entry->size, 8));
        put("}");
        separator = ", ";
    }
    put("]");
}

static void tell_pipeline(const Pipeline *pipeline, const VkComputePipelineCreateInfo *info) {
    const VkPipelineShaderStageCreateInfo *stage = &info->stage;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *required =
        in_chain(stage->pNext, TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO));
    const VkPipelineRobustnessCreateInfoEXT *robust = in_chain(stage->pNext, TYPE(PIPELINE_ROBUSTNESS_CREATE_INFO_EXT));
    if (!robust) robust = in_chain(info->pNext, TYPE(PIPELINE_ROBUSTNESS_CREATE_INFO_EXT));
    tell_shader(pipeline->shader);
    begin_line("pipeline");
    put_number("id", pipeline->id);
    put_number("device", pipeline->object.device->id);
    put_number("shader", pipeline->shader->id);
    put_text("entry", pipeline->entry);
    put_number("subgroup_size", required ? required->requiredSubgroupSize : 0);
    put_number("stage_flags", stage->flags);
    put_number("storage_robustness", robust ? robust->storageBuffers : 0);
    put_number("uniform_robustness", robust ? robust->uniformBuffers : 0);
    put_number("image_robustness", robust ? robust->images : 0);
    put_constants(stage->pSpecializationInfo);
    end_line();
}

static const char *gap_of(const VkComputePipelineCreateInfo *info, const Shader *shader, const PipelineLayout *layout) {
    const VkPipelineCreateFlags2CreateInfoKHR *wide =
        in_chain(info->pNext, TYPE(PIPELINE_CREATE_FLAGS_2_CREATE_INFO_KHR));
    const char *gaps[] = {
        gap_in_pipeline_flags(wide ? wide->flags : info->flags, info->stage.flags),
        gap_in_chain(info->pNext),
        gap_in_chain(info->stage.pNext),
        shader ? shader->gap : "a pipeline that was made without its code",
        layout ? layout->gap : "a pipeline with no layout",
    };
    for (size_t i = 0; i < LENGTH(gaps); i++)
        if (gaps[i]) return gaps[i];
    return NULL;
}

static Pipeline *new_pipeline(Device *device, const VkComputePipelineCreateInfo *info) {
    const VkShaderModuleCreateInfo *code = in_chain(info->stage.pNext, TYPE(SHADER_MODULE_CREATE_INFO));
    const VkDebugUtilsObjectNameInfoEXT *named = in_chain(info->stage.pNext, TYPE(DEBUG_UTILS_OBJECT_NAME_INFO_EXT));
    const PipelineLayout *layout = FIND(PIPELINE_LAYOUT, info->layout);
    Shader *shader = retain(FIND(SHADER_MODULE, info->stage.module));
    if (!shader && code) shader = new_shader(device, code);
    Pipeline *pipeline = unlisted(device, sizeof *pipeline, finish_pipeline);
    pipeline->id = new_id();
    pipeline->shader = shader;
    pipeline->entry = duplicate_text(info->stage.pName);
    pipeline->object.name = duplicate_text(named ? named->pObjectName : shader ? shader->object.name : NULL);
    pipeline->pushed_bytes = layout ? layout->pushed_bytes : 0;
    pipeline->gap = gap_of(info, shader, layout);
    if (shader) {
        tell_pipeline(pipeline, info);
        tell("compiling", "id", pipeline->id);
    }
    return pipeline;
}

/* The lock is not held while the driver compiles, which a program may have it do on many threads. */
VkResult on_CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count,
                                   const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *allocator,
                                   VkPipeline *made) {
    Pipeline **pipelines = zeroed(count * sizeof *pipelines);
    Device *device = enter(handle);
    for (uint32_t i = 0; i < count; i++) pipelines[i] = new_pipeline(device, &infos[i]);
    flush_journal();
    leave(&device);
    VkResult result = device->next.CreateComputePipelines(handle, cache, count, infos, allocator, made);
    enter(handle);
    for (uint32_t i = 0; i < count; i++) {
        if (pipelines[i]->shader) tell_outcome(pipelines[i]->id, made[i] ? VK_SUCCESS : result);
        if (made[i]) list_as(pipelines[i], VK_OBJECT_TYPE_PIPELINE, made[i]);
        else release(pipelines[i]);
    }
    flush_journal();
    leave(&device);
    free(pipelines);
    return result;
}

void on_DestroyPipeline(VkDevice handle, VkPipeline pipeline, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_PIPELINE, pipeline);
    device->next.DestroyPipeline(handle, pipeline, allocator);
}
