/* The state of a command buffer that its next launch will find. */
#include "layer.h"

#define IS_COMPUTE(bind_point) ((bind_point) == VK_PIPELINE_BIND_POINT_COMPUTE)
#define HAS_COMPUTE(stages) ((stages) & VK_SHADER_STAGE_COMPUTE_BIT)

static void bind_pipeline(Commands *commands, Pipeline *pipeline) {
    retain(pipeline);
    release(commands->now.pipeline);
    commands->now.pipeline = pipeline;
}

/* It may write to any buffer, and its render pass may act as a barrier. */
static void note_other_work(Commands *commands) {
    VkFlags64 all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    Step *step = add_step(commands, BARRIER, "graphics or ray tracing");
    step->scopes = (Scopes){all, any, all, any};
    step->gap = step->command;
}

void on_CmdBindPipeline(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipeline pipeline) {
    RECORDING(handle);
    device->next.CmdBindPipeline(handle, point, pipeline);
    if (IS_COMPUTE(point)) bind_pipeline(commands, FIND(PIPELINE, pipeline));
    else note_other_work(commands);
}

void on_CmdBindShaders(VkCommandBuffer handle, uint32_t count, const VkShaderStageFlagBits *stages,
                       const VkShaderEXT *shaders) {
    RECORDING(handle);
    device->next.CmdBindShaders(handle, count, stages, shaders);
    for (uint32_t i = 0; i < count; i++)
        if (HAS_COMPUTE(stages[i])) bind_pipeline(commands, NULL);
        else note_other_work(commands);
}

void on_CmdBindDescriptorBuffers(VkCommandBuffer handle, uint32_t count,
                                 const VkDescriptorBufferBindingInfoEXT *infos) {
    RECORDING(handle);
    device->next.CmdBindDescriptorBuffers(handle, count, infos);
    commands->now.has_descriptor_buffers = true;
}

static void bind_sets(Commands *commands, uint32_t first, uint32_t count, const VkDescriptorSet *sets,
                      uint32_t offset_count, const uint32_t *offsets) {
    Device *device = commands->object.device;
    size_t taken = 0;
    for (uint32_t i = 0; i < count && first + i < MOST_SETS; i++) {
        Set *set = FIND(DESCRIPTOR_SET, sets[i]);
        size_t own = set ? set->layout->dynamic_offsets : 0;
        bind_set(&commands->now.sets[first + i], set, own && taken + own <= offset_count ? offsets + taken : NULL);
        taken += own;
    }
}

void on_CmdBindDescriptorSets(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout,
                              uint32_t first, uint32_t count, const VkDescriptorSet *sets, uint32_t offset_count,
                              const uint32_t *offsets) {
    RECORDING(handle);
    device->next.CmdBindDescriptorSets(handle, point, layout, first, count, sets, offset_count, offsets);
    if (IS_COMPUTE(point)) bind_sets(commands, first, count, sets, offset_count, offsets);
}

void on_CmdBindDescriptorSets2(VkCommandBuffer handle, const VkBindDescriptorSetsInfoKHR *info) {
    RECORDING(handle);
    device->next.CmdBindDescriptorSets2(handle, info);
    if (HAS_COMPUTE(info->stageFlags))
        bind_sets(commands, info->firstSet, info->descriptorSetCount, info->pDescriptorSets, info->dynamicOffsetCount,
                  info->pDynamicOffsets);
}

/* Pushes add up, so a set keeps what was pushed to it under an earlier layout. */
static Set *set_for_pushing(Commands *commands, VkPipelineLayout handle, uint32_t index) {
    Device *device = commands->object.device;
    PipelineLayout *layout = FIND(PIPELINE_LAYOUT, handle);
    if (!layout || index >= MOST_SETS || !layout->sets[index]) return NULL;
    Set *old = commands->now.sets[index].set, *set = pushed_set(device, layout->sets[index]);
    if (old && !old->object.handle && old->layout->descriptors == set->layout->descriptors)
        memcpy(set->descriptors, old->descriptors, set->layout->descriptors * sizeof *set->descriptors);
    bind_set(&commands->now.sets[index], set, NULL);
    release(set);
    return set;
}

static void push_set(Commands *commands, VkPipelineLayout layout, uint32_t index, uint32_t count,
                     const VkWriteDescriptorSet *writes) {
    Set *set = set_for_pushing(commands, layout, index);
    for (uint32_t i = 0; i < count; i++) write_set(set, &writes[i]);
}

void on_CmdPushDescriptorSet(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t index,
                             uint32_t count, const VkWriteDescriptorSet *writes) {
    RECORDING(handle);
    device->next.CmdPushDescriptorSet(handle, point, layout, index, count, writes);
    if (IS_COMPUTE(point)) push_set(commands, layout, index, count, writes);
}

void on_CmdPushDescriptorSet2(VkCommandBuffer handle, const VkPushDescriptorSetInfoKHR *info) {
    RECORDING(handle);
    device->next.CmdPushDescriptorSet2(handle, info);
    if (HAS_COMPUTE(info->stageFlags))
        push_set(commands, info->layout, info->set, info->descriptorWriteCount, info->pDescriptorWrites);
}

static void push_by_template(Commands *commands, VkDescriptorUpdateTemplate handle, VkPipelineLayout layout,
                             uint32_t index, const void *data) {
    Template *template = find(commands->object.device, VK_OBJECT_TYPE_DESCRIPTOR_UPDATE_TEMPLATE, handle);
    if (IS_COMPUTE(template->bind_point)) write_by_template(set_for_pushing(commands, layout, index), template, data);
}

void on_CmdPushDescriptorSetWithTemplate(VkCommandBuffer handle, VkDescriptorUpdateTemplate template,
                                         VkPipelineLayout layout, uint32_t index, const void *data) {
    RECORDING(handle);
    device->next.CmdPushDescriptorSetWithTemplate(handle, template, layout, index, data);
    push_by_template(commands, template, layout, index, data);
}

void on_CmdPushDescriptorSetWithTemplate2(VkCommandBuffer handle, const VkPushDescriptorSetWithTemplateInfoKHR *info) {
    RECORDING(handle);
    device->next.CmdPushDescriptorSetWithTemplate2(handle, info);
    push_by_template(commands, info->descriptorUpdateTemplate, info->layout, info->set, info->pData);
}

static void push_constants(Commands *commands, VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                           const void *values) {
    if (!HAS_COMPUTE(stages) || !size || (uint64_t)offset + size > MOST_PUSHED_BYTES) return;
    memcpy(commands->now.pushed + offset, values, size);
    commands->now.pushed_bytes = MAX(commands->now.pushed_bytes, offset + size);
}

void on_CmdPushConstants(VkCommandBuffer handle, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                         uint32_t size, const void *values) {
    RECORDING(handle);
    device->next.CmdPushConstants(handle, layout, stages, offset, size, values);
    push_constants(commands, stages, offset, size, values);
}

void on_CmdPushConstants2(VkCommandBuffer handle, const VkPushConstantsInfoKHR *info) {
    RECORDING(handle);
    device->next.CmdPushConstants2(handle, info);
    push_constants(commands, info->stageFlags, info->offset, info->size, info->pValues);
}

void on_CmdBeginDebugUtilsLabel(VkCommandBuffer handle, const VkDebugUtilsLabelEXT *label) {
    RECORDING(handle);
    if (device->next.CmdBeginDebugUtilsLabel) device->next.CmdBeginDebugUtilsLabel(handle, label);
    APPEND(commands->now.labels, {duplicate_text(label->pLabelName)});
}

void on_CmdEndDebugUtilsLabel(VkCommandBuffer handle) {
    RECORDING(handle);
    if (device->next.CmdEndDebugUtilsLabel) device->next.CmdEndDebugUtilsLabel(handle);
    if (commands->now.labels.count) free(commands->now.labels.items[--commands->now.labels.count]);
}
