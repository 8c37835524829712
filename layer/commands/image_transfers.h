/* Commands that move texels. The layer works out what a copy writes, and looks at what a clear does. */
#pragma once
#include "commands/segments.h"

IMAGE_TRANSFER_HOOKS(DECLARE_HOOK)
