/* Shaders, and the compute pipelines that are made of them. */
#include "layer.h"

static void finish_shader(void *object) {
    Shader *shader = object;
    free(shader->code);
    free(shader->bindings.items);
}

static Shader *with_code(Shader *shader, const VkShaderModuleCreateInfo *info) {
    shader->id = new_id();
    shader->code = duplicate(info->pCode, info->codeSize);
    shader->size = info->codeSize;
    scan(shader);
    return shader;
}

VkResult on_CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    VkResult result = device_of(handle)->next.CreateShaderModule(handle, info, allocator, made);
    LOCKED(handle);
    if (result == VK_SUCCESS) with_code(TRACK(Shader, SHADER_MODULE, *made, finish_shader), info);
    return result;
}

void on_DestroyShaderModule(VkDevice handle, VkShaderModule module, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_SHADER_MODULE, module);
    device->next.DestroyShaderModule(handle, module, allocator);
}

static void finish_layout(void *layout) {
    for (size_t i = 0; i < MOST_SETS; i++) release(((PipelineLayout *)layout)->sets[i]);
}

VkResult on_CreatePipelineLayout(VkDevice handle, const VkPipelineLayoutCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkPipelineLayout *made) {
    LOCKED(handle);
    VkResult result = device->next.CreatePipelineLayout(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    PipelineLayout *layout = TRACK(PipelineLayout, PIPELINE_LAYOUT, *made, finish_layout);
    for (uint32_t i = 0; i < MIN(info->setLayoutCount, MOST_SETS); i++)
        layout->sets[i] = retain(FIND(DESCRIPTOR_SET_LAYOUT, info->pSetLayouts[i]));
    for (uint32_t i = 0; i < info->pushConstantRangeCount; i++) {
        const VkPushConstantRange *range = &info->pPushConstantRanges[i];
        if (range->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) layout->pushed_bytes = range->offset + range->size;
    }
    return result;
}

static void finish_pipeline(void *object) {
    Pipeline *pipeline = object;
    release(pipeline->shader);
    free(pipeline->entry);
    free(pipeline->constants.items);
}

static void specialise(Pipeline *pipeline, const VkSpecializationInfo *info) {
    for (uint32_t i = 0; info && i < info->mapEntryCount; i++) {
        const VkSpecializationMapEntry *entry = &info->pMapEntries[i];
        if (entry->offset + entry->size > info->dataSize) continue;
        Constant *constant = APPEND(pipeline->constants, {.id = entry->constantID, .size = MIN(entry->size, 8)});
        if (constant->size) memcpy(constant->bytes, (const char *)info->pData + entry->offset, constant->size);
    }
}

/* One that is made from a module's identifier, with no code, stays unknown. */
static void track_pipeline(Device *device, VkPipeline handle, const VkComputePipelineCreateInfo *info) {
    const VkPipelineShaderStageCreateInfo *stage = &info->stage;
    const VkShaderModuleCreateInfo *code = in_chain(stage->pNext, TYPE(SHADER_MODULE_CREATE_INFO));
    Shader *shader = retain(FIND(SHADER_MODULE, stage->module));
    if (!shader && code) shader = with_code(unlisted(device, sizeof *shader, finish_shader), code);
    if (!shader) return;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *required =
        in_chain(stage->pNext, TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO));
    const PipelineLayout *layout = FIND(PIPELINE_LAYOUT, info->layout);
    Pipeline *pipeline = TRACK(Pipeline, PIPELINE, handle, finish_pipeline);
    pipeline->id = new_id();
    pipeline->shader = shader;
    pipeline->entry = duplicate_text(stage->pName);
    pipeline->object.name = duplicate_text(shader->object.name);
    pipeline->pushed_bytes = layout ? layout->pushed_bytes : 0;
    pipeline->subgroup_size = required ? required->requiredSubgroupSize : 0;
    pipeline->full_subgroups = stage->flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    specialise(pipeline, stage->pSpecializationInfo);
}

VkResult on_CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count,
                                   const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *allocator,
                                   VkPipeline *made) {
    VkResult result = device_of(handle)->next.CreateComputePipelines(handle, cache, count, infos, allocator, made);
    LOCKED(handle);
    for (uint32_t i = 0; i < count; i++)
        if (made[i]) track_pipeline(device, made[i], &infos[i]);
    return result;
}

void on_DestroyPipeline(VkDevice handle, VkPipeline pipeline, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_PIPELINE, pipeline);
    device->next.DestroyPipeline(handle, pipeline, allocator);
}
