#include "commands/bindings.h"

#include "commands/unfollowed.h"

#define COMPUTE VK_SHADER_STAGE_COMPUTE_BIT

static VkShaderStageFlags stages_of(VkPipelineBindPoint point) {
    return point == VK_PIPELINE_BIND_POINT_COMPUTE ? COMPUTE : VK_SHADER_STAGE_ALL_GRAPHICS;
}

/* Before the driver gets the command. The layer can restore only what is bound for compute work. */
static bool is_for_compute(Commands *commands, VkShaderStageFlags stages) {
    if (stages != COMPUTE) keep_whole(commands);
    return stages & COMPUTE;
}

void on_CmdBindPipeline(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipeline pipeline) {
    RECORDING(handle);
    if (is_for_compute(commands, stages_of(point))) bind_pipeline(&commands->state, FIND(PIPELINE, pipeline));
    device->next.CmdBindPipeline(handle, point, pipeline);
}

void on_CmdBindShaders(VkCommandBuffer handle, uint32_t count, const VkShaderStageFlagBits *stages,
                       const VkShaderEXT *shaders) {
    RECORDING(handle);
    keep_whole(commands);
    for (uint32_t i = 0; i < count; i++)
        if (stages[i] & COMPUTE) bind_pipeline(&commands->state, NULL);
    device->next.CmdBindShaders(handle, count, stages, shaders);
}

static void bind_sets(Commands *commands, VkShaderStageFlags stages, VkPipelineLayout layout, uint32_t first,
                      uint32_t count, const VkDescriptorSet *sets, uint32_t offset_count, const uint32_t *offsets) {
    Device *device = commands->object.device;
    size_t taken = 0;
    if (!is_for_compute(commands, stages)) return;
    for (uint32_t i = 0; i < count; i++) {
        Set *set = FIND(DESCRIPTOR_SET, sets[i]);
        size_t own = set ? set->layout->dynamic_offsets : 0;
        const uint32_t *dynamic = own && taken + own <= offset_count ? offsets + taken : NULL;
        bind_set(&commands->state.sets, (BoundSet){first + i, set, (uint32_t *)dynamic, FIND(PIPELINE_LAYOUT, layout)});
        taken += own;
    }
}

void on_CmdBindDescriptorSets(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout,
                              uint32_t first, uint32_t count, const VkDescriptorSet *sets, uint32_t offset_count,
                              const uint32_t *offsets) {
    RECORDING(handle);
    bind_sets(commands, stages_of(point), layout, first, count, sets, offset_count, offsets);
    device->next.CmdBindDescriptorSets(handle, point, layout, first, count, sets, offset_count, offsets);
}

void on_CmdBindDescriptorSets2(VkCommandBuffer handle, const VkBindDescriptorSetsInfoKHR *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    bind_sets(commands, info->stageFlags, info->layout, info->firstSet, info->descriptorSetCount, info->pDescriptorSets,
              info->dynamicOffsetCount, info->pDynamicOffsets);
    device->next.CmdBindDescriptorSets2(handle, info);
}

/* NULL if there is none to follow. */
static Set *set_for_pushing(Commands *commands, VkShaderStageFlags stages, VkPipelineLayout handle, uint32_t index) {
    Device *device = commands->object.device;
    PipelineLayout *layout = FIND(PIPELINE_LAYOUT, handle);
    if (!is_for_compute(commands, stages)) return NULL;
    if (!layout || index >= MOST_SETS || !layout->sets[index]) {
        note_unfollowed(commands, "descriptors that are pushed to a set past the first 32", SETS_STATE | ALTERS);
        return NULL;
    }
    if (!is_all_kept(layout->sets[index])) keep_whole(commands);
    Set *set = pushed_set(device, layout->sets[index], set_at(&commands->state.sets, index).set);
    bind_set(&commands->state.sets, (BoundSet){index, set, NULL, layout});
    release(set);
    return set;
}

static void push_set(Commands *commands, VkShaderStageFlags stages, VkPipelineLayout layout, uint32_t index,
                     uint32_t count, const VkWriteDescriptorSet *writes) {
    for (uint32_t i = 0; i < count; i++) note_chain(commands, writes[i].pNext);
    Set *set = set_for_pushing(commands, stages, layout, index);
    for (uint32_t i = 0; i < count; i++) write_set(set, &writes[i]);
}

void on_CmdPushDescriptorSet(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t index,
                             uint32_t count, const VkWriteDescriptorSet *writes) {
    RECORDING(handle);
    push_set(commands, stages_of(point), layout, index, count, writes);
    device->next.CmdPushDescriptorSet(handle, point, layout, index, count, writes);
}

void on_CmdPushDescriptorSet2(VkCommandBuffer handle, const VkPushDescriptorSetInfoKHR *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    push_set(commands, info->stageFlags, info->layout, info->set, info->descriptorWriteCount, info->pDescriptorWrites);
    device->next.CmdPushDescriptorSet2(handle, info);
}

static void push_by_template(Commands *commands, VkDescriptorUpdateTemplate handle, VkPipelineLayout layout,
                             uint32_t index, const void *data) {
    Template *template = find(commands->object.device, VK_OBJECT_TYPE_DESCRIPTOR_UPDATE_TEMPLATE, handle);
    write_by_template(set_for_pushing(commands, stages_of(template->bind_point), layout, index), template, data);
}

void on_CmdPushDescriptorSetWithTemplate(VkCommandBuffer handle, VkDescriptorUpdateTemplate template,
                                         VkPipelineLayout layout, uint32_t index, const void *data) {
    RECORDING(handle);
    push_by_template(commands, template, layout, index, data);
    device->next.CmdPushDescriptorSetWithTemplate(handle, template, layout, index, data);
}

void on_CmdPushDescriptorSetWithTemplate2(VkCommandBuffer handle, const VkPushDescriptorSetWithTemplateInfoKHR *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    push_by_template(commands, info->descriptorUpdateTemplate, info->layout, info->set, info->pData);
    device->next.CmdPushDescriptorSetWithTemplate2(handle, info);
}

static void push_constants(Commands *commands, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                           uint32_t size, const void *values) {
    Device *device = commands->object.device;
    if ((uint64_t)offset + size > MOST_PUSHED_BYTES)
        note_unfollowed(commands, "over 4,096 bytes of push constants", SETS_STATE | ALTERS);
    else push_bytes(&commands->state, FIND(PIPELINE_LAYOUT, layout), stages, offset, size, values);
}

void on_CmdPushConstants(VkCommandBuffer handle, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                         uint32_t size, const void *values) {
    RECORDING(handle);
    push_constants(commands, layout, stages, offset, size, values);
    device->next.CmdPushConstants(handle, layout, stages, offset, size, values);
}

void on_CmdPushConstants2(VkCommandBuffer handle, const VkPushConstantsInfoKHR *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    push_constants(commands, info->layout, info->stageFlags, info->offset, info->size, info->pValues);
    device->next.CmdPushConstants2(handle, info);
}

void on_CmdBeginDebugUtilsLabel(VkCommandBuffer handle, const VkDebugUtilsLabelEXT *label) {
    RECORDING(handle);
    APPEND(commands->state.labels, {duplicate_text(label->pLabelName)});
    if (device->next.CmdBeginDebugUtilsLabel) device->next.CmdBeginDebugUtilsLabel(handle, label);
}

void on_CmdEndDebugUtilsLabel(VkCommandBuffer handle) {
    RECORDING(handle);
    if (commands->state.labels.count) free(commands->state.labels.items[--commands->state.labels.count]);
    if (device->next.CmdEndDebugUtilsLabel) device->next.CmdEndDebugUtilsLabel(handle);
}
