/* The program's mappings of memory. */
#pragma once
#include "base/calls.h"

MAPPING_HOOKS(DECLARE_HOOK)
