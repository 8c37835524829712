#include "queues/signals.h"

/* Another API may wait for one that is shared, unseen. So its work counts as awaited as soon as it is signalled. */
typedef struct {
    Object object;
    bool is_timeline, is_shared;
    uint64_t settled_value; /* a wait for this or less covers nothing that is in flight */
    LIST(Signal) signals;   /* in the order of their values */
} Semaphore;

typedef struct {
    Object object;
    bool is_shared, is_signalled;
    Signal signal;
} Fence;

static void finish_semaphore(void *semaphore) { free(((Semaphore *)semaphore)->signals.items); }

VkResult on_CreateSemaphore(VkDevice handle, const VkSemaphoreCreateInfo *info, const VkAllocationCallbacks *allocator,
                            VkSemaphore *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateSemaphore(handle, info, allocator, made);
    const VkSemaphoreTypeCreateInfo *type = in_chain(info->pNext, TYPE(SEMAPHORE_TYPE_CREATE_INFO));
    if (result != VK_SUCCESS) return result;
    Semaphore *semaphore = TRACK(Semaphore, SEMAPHORE, *made, finish_semaphore);
    semaphore->is_timeline = type && type->semaphoreType == VK_SEMAPHORE_TYPE_TIMELINE;
    semaphore->settled_value = type ? type->initialValue : 0;
    /* All else that extends it is for import or export. */
    semaphore->is_shared = info->pNext && (info->pNext != type || type->pNext);
    return result;
}

VkResult on_CreateFence(VkDevice handle, const VkFenceCreateInfo *info, const VkAllocationCallbacks *allocator,
                        VkFence *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateFence(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Fence *fence = TRACK(Fence, FENCE, *made, NULL);
    fence->is_signalled = info->flags & VK_FENCE_CREATE_SIGNALED_BIT;
    fence->is_shared = info->pNext;
    return result;
}

VkResult on_ResetFences(VkDevice handle, uint32_t count, const VkFence *fences) {
    LOCKED(handle);
    for (uint32_t i = 0; i < count; i++) {
        Fence *fence = FIND(FENCE, fences[i]);
        if (fence) fence->is_signalled = false;
    }
    return device->next.ResetFences(handle, count, fences);
}

static void share_semaphore(Device *device, VkSemaphore handle) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    if (!semaphore) return;
    semaphore->is_shared = true;
    semaphore->settled_value = semaphore->signals.count = 0;
}

static void share_fence(Device *device, VkFence handle) {
    Fence *fence = FIND(FENCE, handle);
    if (!fence) return;
    fence->is_shared = true;
    fence->is_signalled = false;
}

VkResult on_ImportSemaphoreFd(VkDevice handle, const VkImportSemaphoreFdInfoKHR *info) {
    LOCKED(handle);
    share_semaphore(device, info->semaphore);
    return device->next.ImportSemaphoreFd(handle, info);
}

VkResult on_ImportSemaphoreWin32Handle(VkDevice handle, const VkImportSemaphoreWin32HandleInfoKHR *info) {
    LOCKED(handle);
    share_semaphore(device, info->semaphore);
    return device->next.ImportSemaphoreWin32Handle(handle, info);
}

VkResult on_ImportFenceFd(VkDevice handle, const VkImportFenceFdInfoKHR *info) {
    LOCKED(handle);
    share_fence(device, info->fence);
    return device->next.ImportFenceFd(handle, info);
}

VkResult on_ImportFenceWin32Handle(VkDevice handle, const VkImportFenceWin32HandleInfoKHR *info) {
    LOCKED(handle);
    share_fence(device, info->fence);
    return device->next.ImportFenceWin32Handle(handle, info);
}

bool is_timeline(Device *device, VkSemaphore handle) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    return semaphore && semaphore->is_timeline;
}

static void drop_settled(Semaphore *semaphore) {
    size_t settled = 0;
    while (settled < semaphore->signals.count && !is_in_flight(semaphore->signals.items[settled]))
        semaphore->settled_value = semaphore->signals.items[settled++].value;
    if (settled) REMOVE(semaphore->signals, semaphore->signals.items, settled);
}

static void take_as_awaited(const char *what, Signal signal) {
    if (is_in_flight(signal)) tell_vague_wait(what);
    tell_host_wait(what, signal);
}

void signal_semaphore(Device *device, VkSemaphore handle, Signal signal) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    if (!semaphore) return;
    if (semaphore->is_shared) take_as_awaited("a shared semaphore", signal);
    if (semaphore->is_timeline) drop_settled(semaphore);
    else semaphore->signals.count = 0;
    *APPEND(semaphore->signals, {0}) = signal;
}

void signal_fence(Device *device, VkFence handle, Signal signal) {
    Fence *fence = FIND(FENCE, handle);
    if (!fence) return;
    if (fence->is_shared) take_as_awaited("a shared fence", signal);
    fence->is_signalled = true;
    fence->signal = signal;
}

/* The first that reaches the value. */
static bool find_timeline_signal(const Semaphore *semaphore, uint64_t value, Signal *signal) {
    *signal = (Signal){0};
    if (value <= semaphore->settled_value) return true;
    size_t low = 0, high = semaphore->signals.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (semaphore->signals.items[middle].value < value) low = middle + 1;
        else high = middle;
    }
    if (low == semaphore->signals.count) return false;
    *signal = semaphore->signals.items[low];
    return true;
}

bool take_semaphore_signal(Device *device, VkSemaphore handle, uint64_t value, Signal *signal) {
    Semaphore *semaphore = FIND(SEMAPHORE, handle);
    if (!semaphore || semaphore->is_shared) return false;
    if (semaphore->is_timeline) return find_timeline_signal(semaphore, value, signal);
    if (!semaphore->signals.count) return false;
    *signal = semaphore->signals.items[--semaphore->signals.count];
    return true;
}

bool find_fence_signal(Device *device, VkFence handle, Signal *signal) {
    Fence *fence = FIND(FENCE, handle);
    if (!fence || !fence->is_signalled) return false;
    *signal = fence->signal;
    return true;
}
