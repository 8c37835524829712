/* The program's waits on the host. Each orders what came before it, and may be waiting for a batch that is held back
 * on a semaphore which another API signals. */
#include "layer.h"

static const uint64_t POLL_NANOSECONDS = 1000000;

/* On one queue, or with NULL on any. */
static bool is_held_back(const void *dispatchable, VkQueue queue) {
    LOCKED(dispatchable);
    run_ready_batches(device);
    EACH(batch, device->waiting)
        if (!queue || batch->queue->object.handle == queue) return true;
    return false;
}

static VkResult waited(VkResult result, const char *command) {
    lock();
    if (result == VK_SUCCESS || result == VK_EVENT_SET) tell_wait(command, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, NULL);
    flush_journal();
    unlock();
    return result;
}

/* Takes the next part of a wait out of its timeout. */
static uint64_t slice_of(VkDevice handle, uint64_t *timeout) {
    uint64_t slice = is_held_back(handle, NULL) ? MIN(*timeout, POLL_NANOSECONDS) : *timeout;
    *timeout -= slice;
    return slice;
}

VkResult on_WaitForFences(VkDevice handle, uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout) {
    VkResult result;
    do result = device_of(handle)->next.WaitForFences(handle, count, fences, all, slice_of(handle, &timeout));
    while (result == VK_TIMEOUT && timeout);
    return waited(result, "vkWaitForFences");
}

VkResult on_WaitSemaphores(VkDevice handle, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    VkResult result;
    do result = device_of(handle)->next.WaitSemaphores(handle, info, slice_of(handle, &timeout));
    while (result == VK_TIMEOUT && timeout);
    return waited(result, "vkWaitSemaphores");
}

VkResult on_GetFenceStatus(VkDevice handle, VkFence fence) {
    is_held_back(handle, NULL);
    return waited(device_of(handle)->next.GetFenceStatus(handle, fence), "vkGetFenceStatus");
}

VkResult on_GetEventStatus(VkDevice handle, VkEvent event) {
    is_held_back(handle, NULL);
    return waited(device_of(handle)->next.GetEventStatus(handle, event), "vkGetEventStatus");
}

VkResult on_GetSemaphoreCounterValue(VkDevice handle, VkSemaphore semaphore, uint64_t *value) {
    is_held_back(handle, NULL);
    VkResult result = device_of(handle)->next.GetSemaphoreCounterValue(handle, semaphore, value);
    return waited(result, "vkGetSemaphoreCounterValue");
}

VkResult on_QueueWaitIdle(VkQueue queue) {
    while (is_held_back(queue, queue)) sleep_briefly();
    return waited(device_of(queue)->next.QueueWaitIdle(queue), "vkQueueWaitIdle");
}

VkResult on_DeviceWaitIdle(VkDevice handle) {
    while (is_held_back(handle, NULL)) sleep_briefly();
    return waited(device_of(handle)->next.DeviceWaitIdle(handle), "vkDeviceWaitIdle");
}
