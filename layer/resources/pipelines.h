/* Shaders, and the compute pipelines that are made of them. Each is in the journal before the driver compiles it. */
#pragma once
#include "resources/descriptors.h"
#include "resources/spirv.h"

enum { MOST_SETS = 32 };

/* The driver's object lasts as long as this one, since a later segment may have to bind with it again. */
typedef struct {
    Object object;
    SetLayout *sets[MOST_SETS];
    uint32_t pushed_bytes;
    size_t repeats; /* of its handle */
    const char *gap;
} PipelineLayout;

typedef struct {
    Object object;
    uint64_t id;
    Shader *shader; /* NULL if it was made without its code */
    char *entry;
    uint32_t pushed_bytes;
    const char *gap;
} Pipeline;

PIPELINE_HOOKS(DECLARE_HOOK)
