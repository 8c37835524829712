/* A dispatch, with every range that it can reach. */
#pragma once
#include "commands/segments.h"

/* At each submission, since the program may have written the launch's descriptors after it recorded it. */
void follow_descriptors(Step *step);
/* Whether a buffer that got its address after the launch was recorded may be within its reach. It needs the shadows
 * of the steps from `first` up to the launch. */
bool may_reach_more(const Step *first, const Step *launch);

LAUNCH_HOOKS(DECLARE_HOOK)
