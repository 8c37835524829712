/* Commands that set what the next launch will find. */
#pragma once
#include "base/calls.h"

BINDING_HOOKS(DECLARE_HOOK)
