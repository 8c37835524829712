#include "commands/state.h"

BoundSet set_at(const BoundSets *sets, uint32_t index) {
    EACH(each, *sets)
        if (each->index == index) return *each;
    return (BoundSet){0};
}

static void release_set(BoundSet *bound) {
    release(bound->set);
    release(bound->layout);
    free(bound->dynamic_offsets);
}

void bind_set(BoundSets *sets, BoundSet bound) {
    size_t count = bound.dynamic_offsets ? bound.set->layout->dynamic_offsets : 0;
    uint32_t *offsets = duplicate(bound.dynamic_offsets, count * sizeof *offsets);
    retain(bound.set);
    retain(bound.layout);
    EACH(old, *sets)
        if (old->index == bound.index) {
            release_set(old);
            REMOVE(*sets, old, 1);
            break;
        }
    APPEND(*sets, {bound.index, bound.set, offsets, bound.layout});
}

void clear_sets(BoundSets *sets) {
    EACH(each, *sets) release_set(each);
    FREE_LIST(*sets);
}

void bind_pipeline(State *state, Pipeline *pipeline) {
    retain(pipeline);
    release(state->pipeline);
    state->pipeline = pipeline;
}

static void release_push(Push *push) {
    release(push->layout);
    free(push->bytes);
}

void push_bytes(State *state, PipelineLayout *layout, VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                const void *values) {
    retain(layout);
    for (size_t i = state->pushes.count; i--;) {
        Push *old = &state->pushes.items[i];
        if (old->stages & ~stages || old->offset < offset || old->offset + old->size > offset + size) continue;
        release_push(old);
        REMOVE(state->pushes, old, 1);
    }
    APPEND(state->pushes, {layout, stages, offset, size, duplicate(values, size)});
    if (!(stages & VK_SHADER_STAGE_COMPUTE_BIT) || !size) return;
    memcpy(state->pushed + offset, values, size);
    state->pushed_bytes = MAX(state->pushed_bytes, offset + size);
}

static void push_again(Device *device, const BoundSet *bound, VkCommandBuffer commands) {
    LIST(VkWriteDescriptorSet) writes = {0};
    EACH(slot, bound->set->layout->slots)
        for (uint32_t element = 0; element < slot->count; element++) {
            const Descriptor *each = &bound->set->descriptors[slot->first + element];
            if (!each->is_written) continue;
            APPEND(writes, {.sType = TYPE(WRITE_DESCRIPTOR_SET), .dstBinding = slot->binding, .descriptorCount = 1,
                            .dstArrayElement = element, .descriptorType = slot->type, .pBufferInfo = &each->as.buffer,
                            .pImageInfo = &each->as.image, .pTexelBufferView = &each->as.texels});
        }
    if (writes.count)
        device->next.CmdPushDescriptorSet(commands, VK_PIPELINE_BIND_POINT_COMPUTE, bound->layout->object.handle,
                                          bound->index, (uint32_t)writes.count, writes.items);
    free(writes.items);
}

void restore_state(Device *device, const State *state, VkCommandBuffer commands) {
    const Pipeline *pipeline = state->pipeline;
    if (pipeline && FIND(PIPELINE, pipeline->object.handle) == pipeline)
        device->next.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->object.handle);
    EACH(bound, state->sets) {
        if (!bound->set || !bound->layout) continue;
        VkDescriptorSet set = bound->set->object.handle;
        uint32_t count = bound->dynamic_offsets ? (uint32_t)bound->set->layout->dynamic_offsets : 0;
        if (!set) push_again(device, bound, commands);
        else
            device->next.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, bound->layout->object.handle,
                                               bound->index, 1, &set, count, bound->dynamic_offsets);
    }
    EACH(push, state->pushes)
        if (push->layout)
            device->next.CmdPushConstants(commands, push->layout->object.handle, push->stages, push->offset, push->size,
                                          push->bytes);
}

void clear_state(State *state) {
    bind_pipeline(state, NULL);
    clear_sets(&state->sets);
    EACH(push, state->pushes) release_push(push);
    EACH(label, state->labels) free(*label);
    FREE_LIST(state->pushes);
    FREE_LIST(state->labels);
}
