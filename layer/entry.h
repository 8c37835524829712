/* Takes the layer's place between the loader and the driver. */
#pragma once
#include "base/calls.h"

ENTRY_HOOKS(DECLARE_HOOK)
