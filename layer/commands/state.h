/* What a command buffer has bound for its next launch. */
#pragma once
#include "resources/pipelines.h"

enum { MOST_PUSHED_BYTES = 4096 };

typedef struct {
    uint32_t index;
    Set *set;
    uint32_t *dynamic_offsets;
    PipelineLayout *layout;
} BoundSet;

typedef LIST(BoundSet) BoundSets; /* in the order in which they were bound, and one for each index */

typedef struct {
    PipelineLayout *layout;
    VkShaderStageFlags stages;
    uint32_t offset, size;
    uint8_t *bytes;
} Push;

typedef struct {
    Pipeline *pipeline;
    BoundSets sets;
    LIST(Push) pushes; /* those that no later one covers */
    uint8_t pushed[MOST_PUSHED_BYTES];
    uint32_t pushed_bytes;
    LIST(char *) labels;
} State;

/* Its set is NULL if there is none. */
BoundSet set_at(const BoundSets *sets, uint32_t index);
/* It takes references and copies of its own. */
void bind_set(BoundSets *sets, BoundSet bound);
void clear_sets(BoundSets *sets);
void bind_pipeline(State *state, Pipeline *pipeline);
void push_bytes(State *state, PipelineLayout *layout, VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                const void *values);
/* Gives it all to another of the driver's command buffers. Pushed sets must hold only kept descriptors. */
void restore_state(Device *device, const State *state, VkCommandBuffer commands);
void clear_state(State *state);
