/* Queues, with the submissions that are in flight on each.
 *
 * The layer runs every submission to its end at once. One is "in flight" until the program has waited for it, since
 * until then the program can't know that it has ended. */
#pragma once
#include "base/heap.h"
#include "resources/memory.h"

#define UNSEEN_SIGNAL "a signal that spvdbg didn't see"

typedef struct Queue Queue;

/* A place in a queue's work, which a fence or a semaphore stands for. */
typedef struct {
    Queue *queue;        /* NULL if it covers no work */
    uint64_t submission; /* it covers this one, and those before it */
    uint64_t step;       /* the first in the journal that it doesn't cover */
    VkFlags64 stages;
    uint64_t value;      /* of a timeline */
} Signal;

typedef struct {
    uint64_t number;
    LIST(Range) watched;
    LIST(Signal) awaited;
} Submission;

struct Queue {
    Object object;
    uint64_t id;
    VkCommandPool pool; /* these three are the layer's own */
    VkCommandBuffer commands;
    VkFence fence;
    Submission running;
    LIST(Submission) submissions; /* those that have steps in the journal */
    size_t finished;              /* how many of them, from the first, are no longer in flight */
    VkFlags64 signalled_stages;   /* of all signals since it was last idle */
};

VkResult submit_and_wait(Queue *queue, VkSubmitInfo submit);

/* For the queue's running submission. Its shadow must be up to date. */
void watch(Queue *queue, Range range);
/* After work whose writes the layer didn't see, since they would pass for the host's. */
void unwatch_all(Device *device);
void look_for_host_writes(Memory *memory);
/* `first_step` is what next_step gave as it began. */
void end_submission(Queue *queue, uint64_t first_step);

/* Covers all that has been submitted to the queue. */
Signal signal_now(Queue *queue, VkFlags64 stages);
bool is_in_flight(Signal signal);
/* Whether the journal has steps that no wait of the host's is known to cover. */
bool has_unordered_steps(void);
/* The running submission waits for a semaphore. */
void tell_queue_wait(Queue *queue, Signal signal, VkFlags64 stages);
void tell_host_wait(const char *command, Signal signal);
void tell_host_wait_for_all(Device *device, const char *command);
/* That a wait is about to be taken to cover more work than the layer knows it to. */
void tell_vague_wait(const char *what);

QUEUE_HOOKS(DECLARE_HOOK)
