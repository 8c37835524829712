#include "queues/waits.h"

#include "base/journal.h"
#include "base/platform.h"
#include "queues/batches.h"
#include "queues/signals.h"

static const uint64_t POLL_NANOSECONDS = 1000000;

/* On one queue, or with NULL on any. It first runs what has become ready. */
static bool is_held_back(const void *dispatchable, VkQueue queue) {
    LOCKED(dispatchable);
    run_ready_batches(device);
    return has_held_batch(device, queue);
}

/* Takes the next part of a wait out of its timeout. */
static uint64_t slice_of(VkDevice handle, uint64_t *timeout) {
    uint64_t slice = is_held_back(handle, NULL) ? MIN(*timeout, POLL_NANOSECONDS) : *timeout;
    *timeout -= slice;
    return slice;
}

/* Where the layer can't tell which work a wait covers, it takes it to cover all, and so accuses none. */
static void waited_vaguely(const void *dispatchable, const char *command, const char *what) {
    LOCKED(dispatchable);
    tell_vague_wait(what);
    tell_host_wait_for_all(device, command);
    flush_journal();
}

static void waited_for(Device *device, bool is_known, Signal signal, const char *command) {
    if (!is_known) tell_vague_wait(UNSEEN_SIGNAL);
    if (is_known) tell_host_wait(command, signal);
    else tell_host_wait_for_all(device, command);
    flush_journal();
}

static void waited_for_fence(VkDevice handle, VkFence fence, const char *command) {
    LOCKED(handle);
    Signal signal = {0};
    bool is_known = find_fence_signal(device, fence, &signal);
    waited_for(device, is_known, signal, command);
}

static void waited_for_value(VkDevice handle, VkSemaphore semaphore, uint64_t value, const char *command) {
    LOCKED(handle);
    Signal signal = {0};
    bool is_known = take_semaphore_signal(device, semaphore, value, &signal);
    waited_for(device, is_known, signal, command);
}

VkResult on_WaitForFences(VkDevice handle, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
    Device *device = device_of(handle);
    VkResult result;
    do result = device->next.WaitForFences(handle, count, fences, all, slice_of(handle, &timeout));
    while (result == VK_TIMEOUT && timeout);
    if (result != VK_SUCCESS) return result;
    if (!all && count > 1) waited_vaguely(handle, "vkWaitForFences", "any one of several fences");
    else for (uint32_t i = 0; i < count; i++) waited_for_fence(handle, fences[i], "vkWaitForFences");
    return result;
}

VkResult on_WaitSemaphores(VkDevice handle, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    Device *device = device_of(handle);
    VkResult result;
    do result = device->next.WaitSemaphores(handle, info, slice_of(handle, &timeout));
    while (result == VK_TIMEOUT && timeout);
    if (result != VK_SUCCESS) return result;
    if (info->flags & VK_SEMAPHORE_WAIT_ANY_BIT && info->semaphoreCount > 1)
        waited_vaguely(handle, "vkWaitSemaphores", "any one of several semaphores");
    else
        for (uint32_t i = 0; i < info->semaphoreCount; i++)
            waited_for_value(handle, info->pSemaphores[i], info->pValues[i], "vkWaitSemaphores");
    return result;
}

VkResult on_GetFenceStatus(VkDevice handle, VkFence fence) {
    is_held_back(handle, NULL);
    VkResult result = device_of(handle)->next.GetFenceStatus(handle, fence);
    if (result == VK_SUCCESS) waited_for_fence(handle, fence, "vkGetFenceStatus");
    return result;
}

VkResult on_GetSemaphoreCounterValue(VkDevice handle, VkSemaphore semaphore, uint64_t *value) {
    is_held_back(handle, NULL);
    VkResult result = device_of(handle)->next.GetSemaphoreCounterValue(handle, semaphore, value);
    if (result == VK_SUCCESS) waited_for_value(handle, semaphore, *value, "vkGetSemaphoreCounterValue");
    return result;
}

VkResult on_GetEventStatus(VkDevice handle, VkEvent event) {
    is_held_back(handle, NULL);
    VkResult result = device_of(handle)->next.GetEventStatus(handle, event);
    if (result == VK_EVENT_SET) waited_vaguely(handle, "vkGetEventStatus", "an event on the host");
    return result;
}

VkResult on_GetQueryPoolResults(VkDevice handle, VkQueryPool pool, uint32_t first, uint32_t count, size_t size,
                                void *data, VkDeviceSize stride, VkQueryResultFlags flags) {
    is_held_back(handle, NULL);
    VkResult result = device_of(handle)->next.GetQueryPoolResults(handle, pool, first, count, size, data, stride, flags);
    if (result == VK_SUCCESS) waited_vaguely(handle, "vkGetQueryPoolResults", "a query");
    return result;
}

VkResult on_QueueWaitIdle(VkQueue queue) {
    while (is_held_back(queue, queue)) sleep_briefly();
    VkResult result = device_of(queue)->next.QueueWaitIdle(queue);
    if (result != VK_SUCCESS) return result;
    LOCKED(queue);
    waited_for(device, true, signal_now(FIND(QUEUE, queue), VK_PIPELINE_STAGE_ALL_COMMANDS_BIT), "vkQueueWaitIdle");
    return result;
}

VkResult on_DeviceWaitIdle(VkDevice handle) {
    while (is_held_back(handle, NULL)) sleep_briefly();
    VkResult result = device_of(handle)->next.DeviceWaitIdle(handle);
    if (result != VK_SUCCESS) return result;
    LOCKED(handle);
    tell_host_wait_for_all(device, "vkDeviceWaitIdle");
    flush_journal();
    return result;
}
