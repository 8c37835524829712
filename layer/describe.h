/* What the journal says of a device. */
#pragma once
#include "base/device.h"

void tell_device(Device *device, const VkDeviceCreateInfo *info, const VkPhysicalDeviceProperties *properties,
                 uint32_t subgroup_size);
