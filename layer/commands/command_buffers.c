#include "commands/command_buffers.h"

#include "commands/unfollowed.h"

static void finish_commands(void *commands) { clear_commands(commands); }

VkResult on_AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateCommandBuffers(handle, info, made);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->commandBufferCount; i++) {
        Commands *commands = TRACK(Commands, COMMAND_BUFFER, made[i], finish_commands);
        commands->pool = info->commandPool;
        commands->is_secondary = info->level == VK_COMMAND_BUFFER_LEVEL_SECONDARY;
    }
    return result;
}

void on_FreeCommandBuffers(VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer *freed) {
    LOCKED(handle);
    device->next.FreeCommandBuffers(handle, pool, count, freed);
    for (uint32_t i = 0; i < count; i++) {
        Commands *commands = FIND(COMMAND_BUFFER, freed[i]);
        if (commands) free_segments(commands);
        forget(device, VK_OBJECT_TYPE_COMMAND_BUFFER, freed[i]);
    }
}

static void reset(Commands *commands) {
    free_segments(commands);
    clear_commands(commands);
}

VkResult on_BeginCommandBuffer(VkCommandBuffer handle, const VkCommandBufferBeginInfo *info) {
    LOCKED(handle);
    Commands *commands = FIND(COMMAND_BUFFER, handle);
    VkResult result = device->next.BeginCommandBuffer(handle, info);
    reset(commands);
    commands->usage = info->flags;
    commands->is_whole = commands->is_secondary;
    note_chain(commands, info->pNext);
    return result;
}

VkResult on_EndCommandBuffer(VkCommandBuffer handle) {
    LOCKED(handle);
    Commands *commands = FIND(COMMAND_BUFFER, handle);
    commands->should_split = false;
    return end_last_segment(commands);
}

static void reset_if_in(void *commands, void *pool) {
    if (((Commands *)commands)->pool == pool) reset(commands);
}

VkResult on_ResetCommandPool(VkDevice handle, VkCommandPool pool, VkCommandPoolResetFlags flags) {
    LOCKED(handle);
    VkResult result = device->next.ResetCommandPool(handle, pool, flags);
    visit(device, VK_OBJECT_TYPE_COMMAND_BUFFER, reset_if_in, pool);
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

static void copy_again(Commands *commands, VkCommandBuffer segment, Step *step, Staged *staged, VkDeviceSize size) {
    if (!staged->bytes) return;
    Device *device = commands->object.device;
    *staged = stage(device, segment, staged->buffer, staged->offset, size, own_place(device, &commands->staging, size));
    if (!staged->bytes) step->gap = NO_ROOM;
}

/* If the secondary buffer may run again and overwrite its copies, this one takes copies of its own. */
static void inherit(Commands *commands, VkCommandBuffer segment, const Step *theirs, bool may_run_again) {
    Step *step = add_step(commands, theirs->kind, theirs->command);
    *step = copy_of_step(theirs);
    if (step->kind == LAUNCH && !step->gap) step->gap = commands->gap;
    if (may_run_again) EACH(use, step->uses) {
        copy_again(commands, segment, step, &use->before, use->range.size);
        copy_again(commands, segment, step, &use->after, use->range.size);
    }
    commands->should_split |= step->gap != NULL;
}

void on_CmdExecuteCommands(VkCommandBuffer handle, uint32_t count, const VkCommandBuffer *secondaries) {
    RECORDING(handle);
    for (uint32_t i = 0; i < count; i++) {
        Commands *secondary = FIND(COMMAND_BUFFER, secondaries[i]);
        bool may_run_again = secondary->usage & VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
        handle = current_segment(commands);
        device->next.CmdExecuteCommands(handle, 1, &secondaries[i]);
        EACH(step, secondary->steps) inherit(commands, handle, step, may_run_again);
        if (secondary->staging.count) separate(device, handle);
        commands->effects |= secondary->effects;
        commands->has_any_effect |= secondary->has_any_effect;
        commands->segment_id = 0; /* the secondary may have changed any image */
    }
}
