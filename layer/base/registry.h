/* What Vulkan's registry says of each command and structure. layer/make_table.py makes the table. */
#pragma once
#include "base/vulkan.h"

/* What a command that the layer doesn't follow may do. */
typedef enum {
    NO_EFFECT = 0,
    SETS_STATE = 1, /* which the layer can't carry into another segment */
    WRITES = 2,     /* to any buffer or image */
    ORDERS = 4,     /* as a barrier does */
    LAUNCHES = 8,   /* compute work */
    ALTERS = 16,    /* what later dispatches do */
    ATTACHES = 32,  /* any image that can be an attachment, which it may clear and whose layout it may change */
    DRAWS = 64,     /* in any such image */
    ANY_EFFECT = 127,
} Effects;

typedef struct {
    const char *name;
    const char *hook; /* the layer's name for it in calls.h, or NULL */
    Effects effects;
} Command;

typedef struct {
    VkFormat value;
    uint32_t bytes;  /* of a texel */
    const char *gap; /* why the layer doesn't look at images of it */
} Format;

/* Every command that is hooked or is for a command buffer, under each of its names. The last has no name. */
extern const Command COMMANDS[];

/* NULL if the table lacks it. */
const Command *command_named(const char *name);
Format format_of(VkFormat format);
/* The first structure in a pNext chain that the layer can't follow or doesn't know, as a gap. NULL if there is none. */
const char *gap_in_chain(const void *chain);
const char *gap_in_pipeline_flags(VkFlags64 flags, VkPipelineShaderStageCreateFlags stage_flags);
