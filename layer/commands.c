/* Command buffers, each with the steps that have been recorded into it. */
#include "layer.h"

static const char NO_ROOM[] = "more results in one command buffer than the layer has room for";

Step *add_step(Commands *commands, StepKind kind, const char *command) {
    return APPEND(commands->now.steps, {.kind = kind, .command = command});
}

void add_use(Step *step, Use use) {
    if (use.range.buffer && !use.range.buffer->memory) step->gap = "a sparse buffer";
    if (!use.range.size) return;
    retain(use.range.buffer);
    memcpy(APPEND(step->uses, {0}), &use, sizeof use);
}

void keep_results(Commands *commands, Step *step) {
    Device *device = commands->object.device;
    VkCommandBuffer handle = commands->object.handle;
    if (!is_recording()) return;
    separate(device, handle);
    EACH(use, step->uses) {
        if (!use->is_kept) continue;
        Range range = use->range;
        use->after =
            stage(device, &commands->now.staging, handle, range.buffer->object.handle, range.offset, range.size);
        if (!use->after.bytes) step->gap = NO_ROOM;
    }
    separate(device, handle);
}

void bind_set(BoundSet *bound, Set *set, const uint32_t *dynamic_offsets) {
    BoundSet old = *bound;
    size_t count = dynamic_offsets ? set->layout->dynamic_offsets : 0;
    *bound = (BoundSet){retain(set), duplicate(dynamic_offsets, count * sizeof *dynamic_offsets)};
    release(old.set);
    free(old.dynamic_offsets);
}

static void clear(void *object) {
    Commands *commands = object;
    EACH(step, commands->now.steps) {
        EACH(use, step->uses) release(use->range.buffer);
        release(step->pipeline);
        free(step->uses.items);
        free(step->bytes);
        free(step->label);
    }
    EACH(label, commands->now.labels) free(*label);
    for (size_t i = 0; i < MOST_SETS; i++) bind_set(&commands->now.sets[i], NULL, NULL);
    release(commands->now.pipeline);
    free(commands->now.steps.items);
    free(commands->now.labels.items);
    free_staging(commands->object.device, &commands->now.staging);
    memset(&commands->now, 0, sizeof commands->now);
}

VkResult on_AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateCommandBuffers(handle, info, made);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->commandBufferCount; i++)
        TRACK(Commands, COMMAND_BUFFER, made[i], clear)->pool = info->commandPool;
    return result;
}

void on_FreeCommandBuffers(VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer *freed) {
    LOCKED(handle);
    device->next.FreeCommandBuffers(handle, pool, count, freed);
    for (uint32_t i = 0; i < count; i++) forget(device, VK_OBJECT_TYPE_COMMAND_BUFFER, freed[i]);
}

VkResult on_BeginCommandBuffer(VkCommandBuffer handle, const VkCommandBufferBeginInfo *info) {
    RECORDING(handle);
    VkResult result = device->next.BeginCommandBuffer(handle, info);
    clear(commands);
    return result;
}

static void clear_if_in(void *commands, void *pool) {
    if (((Commands *)commands)->pool == pool) clear(commands);
}

VkResult on_ResetCommandPool(VkDevice handle, VkCommandPool pool, VkCommandPoolResetFlags flags) {
    LOCKED(handle);
    VkResult result = device->next.ResetCommandPool(handle, pool, flags);
    visit(device, VK_OBJECT_TYPE_COMMAND_BUFFER, clear_if_in, pool);
    return result;
}

static void forget_if_in(void *object, void *pool) {
    Commands *commands = object;
    if (commands->pool == pool) forget(commands->object.device, commands->object.type, commands->object.handle);
}

void on_DestroyCommandPool(VkDevice handle, VkCommandPool pool, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    device->next.DestroyCommandPool(handle, pool, allocator);
    visit(device, VK_OBJECT_TYPE_COMMAND_BUFFER, forget_if_in, pool);
}

/* A secondary buffer may run again and overwrite its copies, so the primary one takes copies of its own. */
static void inherit(Commands *commands, const Step *theirs) {
    Device *device = commands->object.device;
    Step *step = add_step(commands, theirs->kind, NULL);
    *step = *theirs;
    step->uses.items = NULL;
    step->uses.count = 0;
    step->bytes = duplicate(theirs->bytes, theirs->size);
    step->label = duplicate_text(theirs->label);
    retain(step->pipeline);
    EACH(their, theirs->uses) {
        Use use = *their;
        if (use.after.bytes) {
            use.after = stage(device, &commands->now.staging, commands->object.handle, use.after.buffer,
                              use.after.offset, use.range.size);
            if (!use.after.bytes) step->gap = NO_ROOM;
        }
        add_use(step, use);
    }
}

void on_CmdExecuteCommands(VkCommandBuffer handle, uint32_t count, const VkCommandBuffer *secondaries) {
    RECORDING(handle);
    for (uint32_t i = 0; i < count; i++) {
        Commands *secondary = FIND(COMMAND_BUFFER, secondaries[i]);
        device->next.CmdExecuteCommands(handle, 1, &secondaries[i]);
        EACH(step, secondary->now.steps) inherit(commands, step);
        if (secondary->now.staging.count) separate(device, handle);
    }
}
