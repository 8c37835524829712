/* Functions that stand in for a command of any signature, so that the layer sees those that it has no header for. */
#pragma once
#include "base/device.h"

/* It may replace the first argument, and gives the function that is to get them all. */
typedef PFN_vkVoidFunction Resolver(VkCommandBuffer *first_argument, uint32_t index);

/* `index` is below MOST_UNFOLLOWED. All share one resolver. */
PFN_vkVoidFunction trampoline(uint32_t index, Resolver *resolver);
