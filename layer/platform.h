/* What differs between systems. It is kept apart because windows.h clashes with vulkan.h. */
#pragma once
#include <stdio.h>

void lock(void);
void unlock(void);
void sleep_briefly(void);
long process_id(void);
/* A new file in the folder that an environment variable names. Child processes don't inherit it. */
FILE *create_file(const char *variable, const char *name);
