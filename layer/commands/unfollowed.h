/* Commands that the layer passes on without following them. The registry says what each may do. */
#pragma once
#include "base/registry.h"
#include "commands/segments.h"

/* What the program is to call in place of a command for a command buffer. It needs the lock. */
PFN_vkVoidFunction stand_in_for(const char *name);
/* Before the driver gets a command that may do these things. Gives the segment for it. `what` must last. */
VkCommandBuffer note_unfollowed(Commands *commands, const char *what, Effects effects);
/* Before the driver gets a followed command, for each pNext chain in its arguments. Gives the segment for it. */
VkCommandBuffer note_chain(Commands *commands, const void *chain);

UNFOLLOWED_HOOKS(DECLARE_HOOK)
