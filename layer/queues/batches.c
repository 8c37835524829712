#include "queues/batches.h"

#include "base/journal.h"
#include "base/registry.h"
#include "queues/execute.h"
#include "queues/signals.h"

#define ALL_STAGES VK_PIPELINE_STAGE_ALL_COMMANDS_BIT

typedef struct {
    Queue *queue;
    LIST(VkSemaphoreSubmitInfo) waits, signals;
    LIST(VkCommandBuffer) commands;
    VkFence fence;
} Batch;

static LIST(Batch) waiting;

static VkResult pass_semaphore(Queue *queue, const VkSemaphoreSubmitInfo *info, bool signals) {
    VkPipelineStageFlags stages = ALL_STAGES;
    VkTimelineSemaphoreSubmitInfo values = {TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), NULL, !signals, &info->value, signals,
                                            &info->value};
    return submit_and_wait(queue, (VkSubmitInfo){
        .pNext = is_timeline(queue->object.device, info->semaphore) ? &values : NULL,
        .waitSemaphoreCount = !signals, .pWaitSemaphores = &info->semaphore, .pWaitDstStageMask = &stages,
        .signalSemaphoreCount = signals, .pSignalSemaphores = &info->semaphore});
}

/* A signal that the layer didn't see may come after any work. Those go first, as they end all that is in flight. */
static void tell_waits(const Batch *batch) {
    Device *device = batch->queue->object.device;
    Signal *signals = zeroed(batch->waits.count * sizeof *signals);
    EACH(wait, batch->waits)
        if (!take_semaphore_signal(device, wait->semaphore, wait->value, &signals[wait - batch->waits.items])) {
            tell_vague_wait(UNSEEN_SIGNAL);
            tell_host_wait_for_all(device, "a semaphore");
        }
    EACH(wait, batch->waits) tell_queue_wait(batch->queue, signals[wait - batch->waits.items], wait->stageMask);
    free(signals);
}

static VkResult run(const Batch *batch) {
    Queue *queue = batch->queue;
    Device *device = queue->object.device;
    VkResult result = VK_SUCCESS;
    uint64_t first_step = next_step();
    EACH(wait, batch->waits)
        if (result == VK_SUCCESS) result = pass_semaphore(queue, wait, false);
    tell_waits(batch);
    EACH(handle, batch->commands)
        if (result == VK_SUCCESS) result = execute(queue, FIND(COMMAND_BUFFER, *handle));
    end_submission(queue, first_step);
    EACH(info, batch->signals) {
        if (result == VK_SUCCESS) result = pass_semaphore(queue, info, true);
        Signal signal = signal_now(queue, info->stageMask);
        signal.value = info->value;
        signal_semaphore(device, info->semaphore, signal);
    }
    if (result == VK_SUCCESS && batch->fence) {
        result = device->next.QueueSubmit(queue->object.handle, 0, NULL, batch->fence);
        signal_fence(device, batch->fence, signal_now(queue, ALL_STAGES));
    }
    if (result != VK_SUCCESS) stop_recording(result == VK_ERROR_DEVICE_LOST ? LOST : MEMORY);
    flush_journal();
    return result;
}

static bool is_ready(Device *device, const Batch *batch) {
    if (batch->queue->object.device != device) return false;
    for (const Batch *earlier = waiting.items; earlier < batch; earlier++)
        if (earlier->queue == batch->queue) return false;
    EACH(wait, batch->waits) {
        uint64_t value = UINT64_MAX;
        if (is_timeline(device, wait->semaphore) && device->next.GetSemaphoreCounterValue)
            device->next.GetSemaphoreCounterValue(device->handle, wait->semaphore, &value);
        if (value < wait->value) return false;
    }
    return true;
}

static void drop(Batch *batch) {
    free(batch->waits.items);
    free(batch->signals.items);
    free(batch->commands.items);
    REMOVE(waiting, batch, 1);
}

void drop_batches(Device *device) {
    for (size_t i = waiting.count; i--;)
        if (waiting.items[i].queue->object.device == device) drop(&waiting.items[i]);
}

bool has_held_batch(Device *device, VkQueue queue) {
    EACH(batch, waiting)
        if (batch->queue->object.device == device && (!queue || batch->queue->object.handle == queue)) return true;
    return false;
}

VkResult run_ready_batches(Device *device) {
    VkResult result = VK_SUCCESS;
    for (size_t i = 0; i < waiting.count;) {
        Batch *batch = &waiting.items[i++];
        if (!is_ready(device, batch)) continue;
        VkResult own = run(batch);
        if (own != VK_SUCCESS) result = own;
        drop(batch);
        i = 0; /* it may have signalled what an earlier one waits for */
    }
    return result;
}

static Batch *add_batch(Device *device, VkQueue queue) { return APPEND(waiting, {.queue = FIND(QUEUE, queue)}); }

/* The layer takes a batch apart, which would lose what the chain says. So it steps aside. */
static void check_chain(const void *chain) {
    const char *gap = gap_in_chain(chain);
    if (!gap || !is_recording()) return;
    say_gap(gap);
    stop_recording(UNFOLLOWED);
}

/* Once the recording has stopped, the driver can have a submission as it came, unless that would pass a batch that is
 * held back or leave out a segment. If so, the batches that were made of it, from `first` on, are dropped. */
static bool step_aside(Device *device, size_t first) {
    if (is_recording()) return false;
    for (size_t i = 0; i < waiting.count; i++) {
        if (i < first && waiting.items[i].queue->object.device == device) return false;
        EACH(handle, waiting.items[i].commands)
            if (i >= first && segment_count(FIND(COMMAND_BUFFER, *handle)) > 1) return false;
    }
    while (waiting.count > first) drop(&waiting.items[waiting.count - 1]);
    return true;
}

static VkResult run_submission(Device *device, VkQueue queue, VkFence fence) {
    if (fence) add_batch(device, queue)->fence = fence;
    return run_ready_batches(device);
}

VkResult on_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
    LOCKED(queue);
    size_t first = waiting.count;
    for (uint32_t at = 0; at < count; at++) {
        const VkSubmitInfo *info = &submits[at];
        const VkTimelineSemaphoreSubmitInfo *values = in_chain(info->pNext, TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO));
        Batch *batch = add_batch(device, queue);
        check_chain(info->pNext);
        for (uint32_t i = 0; i < info->waitSemaphoreCount; i++) {
            uint64_t value = values && i < values->waitSemaphoreValueCount ? values->pWaitSemaphoreValues[i] : 0;
            APPEND(batch->waits,
                   {.semaphore = info->pWaitSemaphores[i], .value = value, .stageMask = info->pWaitDstStageMask[i]});
        }
        for (uint32_t i = 0; i < info->signalSemaphoreCount; i++) {
            uint64_t value = values && i < values->signalSemaphoreValueCount ? values->pSignalSemaphoreValues[i] : 0;
            APPEND(batch->signals, {.semaphore = info->pSignalSemaphores[i], .value = value, .stageMask = ALL_STAGES});
        }
        for (uint32_t i = 0; i < info->commandBufferCount; i++) APPEND(batch->commands, {info->pCommandBuffers[i]});
    }
    if (step_aside(device, first)) return device->next.QueueSubmit(queue, count, submits, fence);
    return run_submission(device, queue, fence);
}

VkResult on_QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *submits, VkFence fence) {
    LOCKED(queue);
    size_t first = waiting.count;
    for (uint32_t at = 0; at < count; at++) {
        const VkSubmitInfo2 *info = &submits[at];
        Batch *batch = add_batch(device, queue);
        check_chain(info->pNext);
        for (uint32_t i = 0; i < info->waitSemaphoreInfoCount; i++)
            *APPEND(batch->waits, {0}) = info->pWaitSemaphoreInfos[i];
        for (uint32_t i = 0; i < info->signalSemaphoreInfoCount; i++)
            *APPEND(batch->signals, {0}) = info->pSignalSemaphoreInfos[i];
        for (uint32_t i = 0; i < info->commandBufferInfoCount; i++) {
            check_chain(info->pCommandBufferInfos[i].pNext);
            APPEND(batch->commands, {info->pCommandBufferInfos[i].commandBuffer});
        }
        EACH(wait, batch->waits) check_chain(wait->pNext);
        EACH(signal, batch->signals) check_chain(signal->pNext);
    }
    if (step_aside(device, first)) return device->next.QueueSubmit2(queue, count, submits, fence);
    return run_submission(device, queue, fence);
}

VkResult on_SignalSemaphore(VkDevice handle, const VkSemaphoreSignalInfo *info) {
    LOCKED(handle);
    VkResult result = device->next.SignalSemaphore(handle, info);
    signal_semaphore(device, info->semaphore, (Signal){.value = info->value});
    run_ready_batches(device);
    return result;
}
