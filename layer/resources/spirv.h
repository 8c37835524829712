/* Finds the bindings that a shader may read and write, so that weights are not copied after every launch.
 * It may find too many, but never too few. */
#pragma once
#include "base/heap.h"
#include "base/objects.h"

typedef struct {
    uint32_t set, binding;
    bool is_written;
} Binding;

typedef struct {
    Object object;
    uint64_t id;
    uint32_t *code;
    size_t size;
    const char *gap;
    LIST(Binding) bindings; /* those that any function uses */
    bool is_for_compute, uses_addresses, loads_addresses, is_told;
} Shader;

void scan(Shader *shader);
