/* Runs each batch to its end as it is submitted, so that nothing changes while the layer looks.
 * One that waits for a timeline value which has yet to be signalled is held back until then, with all behind it. */
#pragma once
#include "base/device.h"

VkResult run_ready_batches(Device *device);
/* On one queue, or with NULL on any. */
bool has_held_batch(Device *device, VkQueue queue);
void drop_batches(Device *device);

BATCH_HOOKS(DECLARE_HOOK)
