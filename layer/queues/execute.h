/* Runs one command buffer, a segment at a time. The journal gets a segment's inputs and steps first, in case the
 * driver never returns. */
#pragma once
#include "commands/segments.h"
#include "queues/queues.h"

VkResult execute(Queue *queue, Commands *commands);
