/* Which launches the user has asked for. */
#pragma once
#include "commands/steps.h"

/* `launch` counts those before the step. */
bool is_in_range(uint64_t launch);
bool is_wanted(const Step *step, uint64_t launch);
/* Says, once, that the recording lacks launches. It stops the recording if no later one can be wanted. */
void note_left_out(uint64_t launches_seen);
