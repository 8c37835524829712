/* Runs each batch to its end as it is submitted, so that nothing changes while the layer looks.
 * One that waits for a timeline value which has yet to be signalled is held back until then, with all behind it. */
#include "layer.h"

enum { KEPT_SIGNALS = 64 };

typedef struct {
    Object object;
    bool is_timeline;
    Signal signals[KEPT_SIGNALS]; /* the latest, in a ring */
    size_t signal_count;
} Semaphore;

static void finish_queue(void *object) {
    Queue *queue = object;
    Device *device = queue->object.device;
    device->next.DestroyCommandPool(device->handle, queue->pool, NULL);
    device->next.DestroyFence(device->handle, queue->fence, NULL);
}

void track_queue(Device *device, VkQueue handle, uint32_t family) {
    if (!handle || FIND(QUEUE, handle)) return;
    Queue *queue = TRACK(Queue, QUEUE, handle, finish_queue);
    VkCommandPoolCreateInfo pool = {TYPE(COMMAND_POOL_CREATE_INFO), NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family};
    VkFenceCreateInfo fence = {.sType = TYPE(FENCE_CREATE_INFO)};
    VkCommandBufferAllocateInfo one = {.sType = TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandBufferCount = 1};
    if (device->next.CreateFence(device->handle, &fence, NULL, &queue->fence) ||
        device->next.CreateCommandPool(device->handle, &pool, NULL, &queue->pool) ||
        (one.commandPool = queue->pool, device->next.AllocateCommandBuffers(device->handle, &one, &queue->commands)))
        stop_recording("memory");
    else memcpy(queue->commands, &device->key, sizeof device->key); /* as the loader does for the program's */
}

VkResult submit_and_wait(Queue *queue, VkSubmitInfo submit) {
    Device *device = queue->object.device;
    submit.sType = TYPE(SUBMIT_INFO);
    VkResult result = device->next.QueueSubmit(queue->object.handle, 1, &submit, queue->fence);
    if (result == VK_SUCCESS) result = device->next.WaitForFences(device->handle, 1, &queue->fence, true, UINT64_MAX);
    if (result == VK_SUCCESS) result = device->next.ResetFences(device->handle, 1, &queue->fence);
    return result;
}

static bool is_timeline(Device *device, VkSemaphore handle) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    return semaphore && semaphore->is_timeline;
}

static void note_signal(Device *device, VkSemaphore handle, Signal signal) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    if (semaphore) semaphore->signals[semaphore->signal_count++ % KEPT_SIGNALS] = signal;
}

/* It covers no work of the device's. */
static void note_host_signal(Device *device, VkSemaphore handle, uint64_t value) {
    note_signal(device, handle, (Signal){value, 1, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT});
}

/* The first that satisfies a wait. NULL if that may be another API's, or is forgotten. */
static const Signal *take_signal(Device *device, const VkSemaphoreSubmitInfo *wait) {
    Semaphore *semaphore = FIND(SEMAPHORE, wait->semaphore);
    size_t count = semaphore ? semaphore->signal_count : 0, oldest = count - MIN(count, KEPT_SIGNALS);
    if (count && !semaphore->is_timeline) {
        semaphore->signal_count = 0;
        return &semaphore->signals[(count - 1) % KEPT_SIGNALS];
    }
    for (size_t i = oldest; i < count; i++) {
        const Signal *signal = &semaphore->signals[i % KEPT_SIGNALS];
        if (signal->value >= wait->value) return signal->value == wait->value || !i ? signal : NULL;
    }
    return NULL;
}

static VkResult pass_semaphore(Queue *queue, const VkSemaphoreSubmitInfo *info, bool signals) {
    VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkTimelineSemaphoreSubmitInfo values = {TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), NULL, !signals, &info->value, signals,
                                            &info->value};
    return submit_and_wait(queue, (VkSubmitInfo){
        .pNext = is_timeline(queue->object.device, info->semaphore) ? &values : NULL,
        .waitSemaphoreCount = !signals, .pWaitSemaphores = &info->semaphore, .pWaitDstStageMask = &stages,
        .signalSemaphoreCount = signals, .pSignalSemaphores = &info->semaphore});
}

static VkResult run(Batch *batch) {
    Device *device = batch->queue->object.device;
    VkResult result = VK_SUCCESS;
    EACH(wait, batch->waits) {
        if (result == VK_SUCCESS) result = pass_semaphore(batch->queue, wait, false);
        tell_wait("a semaphore", wait->stageMask, take_signal(device, wait));
    }
    EACH(handle, batch->commands)
        if (result == VK_SUCCESS) result = execute(batch->queue, FIND(COMMAND_BUFFER, *handle));
    EACH(signal, batch->signals) {
        if (result == VK_SUCCESS) result = pass_semaphore(batch->queue, signal, true);
        VkFlags64 stages = stages_signalled(signal->stageMask);
        note_signal(device, signal->semaphore, (Signal){signal->value, next_step(), stages});
    }
    if (batch->fence) stages_signalled(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
    if (result == VK_SUCCESS && batch->fence)
        result = device->next.QueueSubmit(batch->queue->object.handle, 0, NULL, batch->fence);
    if (result == VK_ERROR_DEVICE_LOST) stop_recording("lost");
    flush_journal();
    return result;
}

static bool is_ready(Device *device, const Batch *batch) {
    for (const Batch *earlier = device->waiting.items; earlier < batch; earlier++)
        if (earlier->queue == batch->queue) return false;
    EACH(wait, batch->waits) {
        uint64_t value = UINT64_MAX;
        if (is_timeline(device, wait->semaphore))
            device->next.GetSemaphoreCounterValue(device->handle, wait->semaphore, &value);
        if (value < wait->value) return false;
    }
    return true;
}

static void drop(Device *device, Batch *batch) {
    free(batch->waits.items);
    free(batch->signals.items);
    free(batch->commands.items);
    size_t later = (size_t)(device->waiting.items + --device->waiting.count - batch);
    memmove(batch, batch + 1, later * sizeof *batch);
}

void drop_batches(Device *device) {
    while (device->waiting.count) drop(device, device->waiting.items);
    free(device->waiting.items);
}

VkResult run_ready_batches(Device *device) {
    VkResult result = VK_SUCCESS;
    for (size_t i = 0; i < device->waiting.count;) {
        Batch *batch = &device->waiting.items[i++];
        if (!is_ready(device, batch)) continue;
        VkResult own = run(batch);
        if (own != VK_SUCCESS) result = own;
        drop(device, batch);
        i = 0; /* it may have signalled what an earlier one waits for */
    }
    return result;
}

static Batch *add_batch(Device *device, VkQueue queue) {
    return APPEND(device->waiting, {.queue = FIND(QUEUE, queue)});
}

static VkResult end_submission(Device *device, VkQueue queue, VkFence fence) {
    if (fence) add_batch(device, queue)->fence = fence;
    return run_ready_batches(device);
}

VkResult on_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
    LOCKED(queue);
    for (uint32_t at = 0; at < count; at++) {
        const VkSubmitInfo *info = &submits[at];
        const VkTimelineSemaphoreSubmitInfo *values = in_chain(info->pNext, TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO));
        Batch *batch = add_batch(device, queue);
        for (uint32_t i = 0; i < info->waitSemaphoreCount; i++) {
            uint64_t value = values && i < values->waitSemaphoreValueCount ? values->pWaitSemaphoreValues[i] : 0;
            APPEND(batch->waits,
                   {.semaphore = info->pWaitSemaphores[i], .value = value, .stageMask = info->pWaitDstStageMask[i]});
        }
        for (uint32_t i = 0; i < info->signalSemaphoreCount; i++) {
            uint64_t value = values && i < values->signalSemaphoreValueCount ? values->pSignalSemaphoreValues[i] : 0;
            APPEND(batch->signals, {.semaphore = info->pSignalSemaphores[i], .value = value,
                                    .stageMask = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT});
        }
        for (uint32_t i = 0; i < info->commandBufferCount; i++) APPEND(batch->commands, {info->pCommandBuffers[i]});
    }
    return end_submission(device, queue, fence);
}

VkResult on_QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *submits, VkFence fence) {
    LOCKED(queue);
    for (uint32_t at = 0; at < count; at++) {
        const VkSubmitInfo2 *info = &submits[at];
        Batch *batch = add_batch(device, queue);
        for (uint32_t i = 0; i < info->waitSemaphoreInfoCount; i++)
            *APPEND(batch->waits, {0}) = info->pWaitSemaphoreInfos[i];
        for (uint32_t i = 0; i < info->signalSemaphoreInfoCount; i++)
            *APPEND(batch->signals, {0}) = info->pSignalSemaphoreInfos[i];
        for (uint32_t i = 0; i < info->commandBufferInfoCount; i++)
            APPEND(batch->commands, {info->pCommandBufferInfos[i].commandBuffer});
    }
    return end_submission(device, queue, fence);
}

VkResult on_CreateSemaphore(VkDevice handle, const VkSemaphoreCreateInfo *info, const VkAllocationCallbacks *allocator,
                            VkSemaphore *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateSemaphore(handle, info, allocator, made);
    const VkSemaphoreTypeCreateInfo *type = in_chain(info->pNext, TYPE(SEMAPHORE_TYPE_CREATE_INFO));
    if (result != VK_SUCCESS) return result;
    Semaphore *semaphore = TRACK(Semaphore, SEMAPHORE, *made, NULL);
    semaphore->is_timeline = type && type->semaphoreType == VK_SEMAPHORE_TYPE_TIMELINE;
    if (semaphore->is_timeline) note_host_signal(device, *made, type->initialValue);
    return result;
}

VkResult on_SignalSemaphore(VkDevice handle, const VkSemaphoreSignalInfo *info) {
    LOCKED(handle);
    VkResult result = device->next.SignalSemaphore(handle, info);
    note_host_signal(device, info->semaphore, info->value);
    run_ready_batches(device);
    return result;
}
