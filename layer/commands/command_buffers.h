/* The life of a command buffer, and the running of one inside another. */
#pragma once
#include "base/calls.h"

COMMAND_BUFFER_HOOKS(DECLARE_HOOK)
