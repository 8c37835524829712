/* What differs between systems. It is kept apart because windows.h clashes with vulkan.h. */
#pragma once
#include <stdbool.h>
#include <stdio.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

/* One lock guards all of the layer's state. */
void lock(void);
void unlock(void);
void sleep_briefly(void);
long process_id(void);
/* The loader unloads a layer with each instance, and the count of launches has to outlast that. */
void stay_loaded(void);
/* A file to write, in the folder that an environment variable names. Child processes don't inherit it. */
FILE *open_file(const char *variable, const char *name, bool is_new);
