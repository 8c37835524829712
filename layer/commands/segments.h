/* A command buffer, as the steps that it will take and the segments that the driver gets them in.
 *
 * A segment is one of the driver's command buffers. The first is the program's own, and usually the only one. Another
 * starts where the layer must look at memory before the device goes on: when the results so far fill the shared
 * staging or the next step's images would, and after a gap. */
#pragma once
#include "base/registry.h"
#include "commands/steps.h"

#define NO_ROOM "more results in one command buffer than it has room for"

typedef struct {
    VkCommandBuffer handle;
    size_t first_step;
} Segment;

typedef struct {
    Object object;
    VkCommandPool pool;
    bool is_secondary;
    /* All the rest is cleared when it is begun. */
    VkCommandBufferUsageFlags usage;
    LIST(Step) steps;
    LIST(Segment) later_segments;
    State state;
    Staging staging;          /* for results that don't fit the shared staging, where it can't be split */
    VkDeviceSize shared_used; /* by the last segment */
    uint64_t segment_id;      /* of the last segment, once it has looked at an image */
    Effects effects;          /* of the commands that the layer doesn't follow */
    bool has_any_effect;      /* one of them may have done anything */
    bool is_whole;            /* it can't be split any more */
    bool should_split;        /* before its next command */
    bool lacks_state;         /* the last segment has not been given `state` yet */
    const char *gap;          /* of all its later launches */
    VkResult error;           /* from ending a segment */
} Commands;

/* The segment that the next command goes in. */
VkCommandBuffer current_segment(Commands *commands);
/* The same, for a command that uses what is bound. */
VkCommandBuffer segment_with_state(Commands *commands);
/* Before a command that sets state which the layer can't restore. */
void keep_whole(Commands *commands);
VkResult end_last_segment(Commands *commands);
size_t segment_count(const Commands *commands);
/* One past the last has no handle, and its first step is the number of steps. */
Segment segment_at(const Commands *commands, size_t index);
/* Unless the pool has gone, and taken them along. */
void free_segments(Commands *commands);
void clear_commands(Commands *commands);

/* The step may move when another is added. */
Step *add_step(Commands *commands, StepKind kind, const char *command);
/* Call it before the driver has a command, whose steps are those from `first` on. It may start a segment. */
void keep_inputs(Commands *commands, size_t first);
/* Call it once the driver has the step's command, and the step has its uses. */
void keep_results(Commands *commands, Step *step);

/* Holds the lock, declares `device` and `commands`, and makes `handle` the current segment. */
#define RECORDING(handle) \
    LOCKED(handle); \
    Commands *commands = FIND(COMMAND_BUFFER, handle); \
    handle = current_segment(commands)
