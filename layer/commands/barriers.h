/* The program's own barriers. A wait for events is one that covers only what came before the last was set. */
#pragma once
#include "commands/steps.h"

/* Call it as each step's turn comes. */
void follow_events(Device *device, Step *step, uint64_t queue);

BARRIER_HOOKS(DECLARE_HOOK)
