/* The program's waits on the host. Each takes work out of flight, and may be waiting for a batch that is held back
 * on a semaphore which another API signals. */
#pragma once
#include "base/calls.h"

WAIT_HOOKS(DECLARE_HOOK)
