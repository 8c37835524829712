/* Commands that write to buffers without a shader. */
#pragma once
#include "commands/segments.h"

/* Notes a range that passes its buffer's end. What lies beyond may be another buffer's, so that is a gap too. */
Range checked_range(Step *step, Device *device, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                    const char *problem);
/* A transfer's last use. The layer works out what is written there, unless the step has a gap. */
void add_target(Step *step, Use target);
/* For a command whose steps are those from `first` on. */
VkCommandBuffer segment_for_transfer(Commands *commands, size_t first);
/* What this command has written can't be worked out, so the layer looks at the buffer afterwards. */
void add_opaque_write(Commands *commands, const char *command, VkBuffer buffer, VkDeviceSize offset);

TRANSFER_HOOKS(DECLARE_HOOK)
