/* Semaphores and fences, and the work that each covers. */
#pragma once
#include "queues/queues.h"

bool is_timeline(Device *device, VkSemaphore handle);
void signal_semaphore(Device *device, VkSemaphore handle, Signal signal);
void signal_fence(Device *device, VkFence handle, Signal signal);
/* These give false if the layer didn't see the signal, which may be another API's. A binary semaphore's is used up. */
bool take_semaphore_signal(Device *device, VkSemaphore handle, uint64_t value, Signal *signal);
bool find_fence_signal(Device *device, VkFence handle, Signal *signal);

SIGNAL_HOOKS(DECLARE_HOOK)
