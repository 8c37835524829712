/* Commands that write to buffers without a shader. */
#pragma once
#include "base/calls.h"

TRANSFER_HOOKS(DECLARE_HOOK)
