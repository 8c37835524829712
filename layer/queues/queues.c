#include "queues/queues.h"

#include "base/journal.h"
#include "commands/steps.h"
#include "resources/shadow.h"

#define ALL_STAGES VK_PIPELINE_STAGE_ALL_COMMANDS_BIT

static LIST(Queue *) queues;
static size_t in_flight, watched; /* submissions and ranges, on all devices */
static uint64_t first_unordered_step = 1;

static void unwatch(Submission *submission) {
    EACH(range, submission->watched) {
        shadow_unwatch(*range);
        release(range->buffer);
    }
    watched -= submission->watched.count;
    FREE_LIST(submission->watched);
}

static void finish_queue(void *object) {
    Queue *queue = object;
    Device *device = queue->object.device;
    EACH(each, queues)
        if (*each == queue) REMOVE(queues, each, 1);
    in_flight -= queue->submissions.count - queue->finished;
    EACH(submission, queue->submissions) {
        unwatch(submission);
        free(submission->awaited.items);
    }
    free(queue->submissions.items);
    device->next.DestroyCommandPool(device->handle, queue->pool, NULL);
    device->next.DestroyFence(device->handle, queue->fence, NULL);
}

static void track_queue(Device *device, VkQueue handle, uint32_t family) {
    if (!handle || FIND(QUEUE, handle)) return;
    Queue *queue = TRACK(Queue, QUEUE, handle, finish_queue);
    APPEND(queues, {queue});
    queue->id = new_id();
    queue->running.number = 1;
    VkCommandPoolCreateInfo pool = {TYPE(COMMAND_POOL_CREATE_INFO), NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family};
    VkFenceCreateInfo fence = {.sType = TYPE(FENCE_CREATE_INFO)};
    VkCommandBufferAllocateInfo one = {.sType = TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandBufferCount = 1};
    if (device->next.CreateFence(device->handle, &fence, NULL, &queue->fence) ||
        device->next.CreateCommandPool(device->handle, &pool, NULL, &queue->pool) ||
        (one.commandPool = queue->pool, device->next.AllocateCommandBuffers(device->handle, &one, &queue->commands)))
        stop_recording(MEMORY);
    else give_key(device, queue->commands);
}

void on_GetDeviceQueue(VkDevice handle, uint32_t family, uint32_t index, VkQueue *queue) {
    LOCKED(handle);
    device->next.GetDeviceQueue(handle, family, index, queue);
    track_queue(device, *queue, family);
}

void on_GetDeviceQueue2(VkDevice handle, const VkDeviceQueueInfo2 *info, VkQueue *queue) {
    LOCKED(handle);
    device->next.GetDeviceQueue2(handle, info, queue);
    track_queue(device, *queue, info->queueFamilyIndex);
}

VkResult submit_and_wait(Queue *queue, VkSubmitInfo submit) {
    Device *device = queue->object.device;
    submit.sType = TYPE(SUBMIT_INFO);
    VkResult result = device->next.QueueSubmit(queue->object.handle, 1, &submit, queue->fence);
    if (result == VK_SUCCESS) result = device->next.WaitForFences(device->handle, 1, &queue->fence, true, UINT64_MAX);
    if (result == VK_SUCCESS) result = device->next.ResetFences(device->handle, 1, &queue->fence);
    return result;
}

void watch(Queue *queue, Range range) {
    if (!can_watch(range)) return;
    shadow_watch(range);
    retain(range.buffer);
    *APPEND(queue->running.watched, {0}) = range;
    watched++;
}

void unwatch_all(Device *device) {
    EACH(each, queues) {
        Queue *queue = *each;
        if (queue->object.device != device) continue;
        unwatch(&queue->running);
        for (size_t i = queue->submissions.count; watched && i > queue->finished;)
            unwatch(&queue->submissions.items[--i]);
    }
}

/* In one memory, or with NULL in any. */
static void look_at(const Submission *submission, const Memory *memory) {
    EACH(range, submission->watched) {
        const uint8_t *bytes = !memory || range->buffer->memory == memory ? mapped_bytes(*range) : NULL;
        if (bytes && is_recording()) shadow_take_input(*range, bytes);
    }
}

void look_for_host_writes(Memory *memory) {
    EACH(queue, queues)
        for (size_t i = (*queue)->finished; memory->watched_ranges && i < (*queue)->submissions.count; i++)
            look_at(&(*queue)->submissions.items[i], memory);
}

void end_submission(Queue *queue, uint64_t first_step) {
    if (first_step < next_step()) {
        *APPEND(queue->submissions, {0}) = queue->running;
        in_flight++;
    } else unwatch(&queue->running);
    queue->running = (Submission){.number = queue->running.number + 1};
}

/* A signal covers what those before it cover, so it may have more stages than it was given. */
Signal signal_now(Queue *queue, VkFlags64 stages) {
    if (queue->finished < queue->submissions.count) stages = queue->signalled_stages |= stages;
    return (Signal){queue, queue->running.number - 1, next_step(), stages, 0};
}

bool is_in_flight(Signal signal) {
    const Queue *queue = signal.queue;
    return queue && queue->finished < queue->submissions.count &&
           queue->submissions.items[queue->finished].number <= signal.submission;
}

bool has_unordered_steps(void) { return first_unordered_step < next_step(); }

static void tell_wait(const char *command, Signal signal, uint64_t waiting_queue, VkFlags64 stages) {
    Step step = {.kind = BARRIER, .command = command, .scopes = full_scopes(), .signalled_at = signal.step,
                 .signalled_by = signal.queue ? signal.queue->id : HOST};
    step.scopes.source_stages = signal.stages;
    step.scopes.target_stages = stages & VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT ? ALL_STAGES : stages;
    tell_step(&step, waiting_queue, 0, NULL);
}

void tell_queue_wait(Queue *queue, Signal signal, VkFlags64 stages) {
    if (!is_in_flight(signal)) return;
    tell_wait("a semaphore", signal, queue->id, stages);
    *APPEND(queue->running.awaited, {0}) = signal;
}

/* Takes out of flight what the signal covers, and what that had waited for. */
static void finish(Signal signal) {
    LIST(Signal) left = {0};
    *APPEND(left, {0}) = signal;
    while (left.count) {
        Signal next = left.items[--left.count];
        for (Queue *queue = next.queue; is_in_flight(next); in_flight--) {
            Submission *submission = &queue->submissions.items[queue->finished++];
            look_at(submission, NULL);
            unwatch(submission);
            EACH(awaited, submission->awaited) *APPEND(left, {0}) = *awaited;
            FREE_LIST(submission->awaited);
            if (queue->finished == queue->submissions.count) queue->signalled_stages = 0;
            if (2 * queue->finished < queue->submissions.count) continue;
            REMOVE(queue->submissions, queue->submissions.items, queue->finished);
            queue->finished = 0;
        }
    }
    free(left.items);
}

void tell_host_wait(const char *command, Signal signal) {
    if (!is_in_flight(signal)) return; /* a program may poll */
    finish(signal);
    signal.stages = ALL_STAGES;
    bool covers_all = !in_flight;
    tell_wait(command, covers_all ? (Signal){.stages = ALL_STAGES} : signal, HOST, ALL_STAGES);
    if (covers_all) first_unordered_step = next_step();
}

void tell_host_wait_for_all(Device *device, const char *command) {
    EACH(queue, queues)
        if ((*queue)->object.device == device) tell_host_wait(command, signal_now(*queue, ALL_STAGES));
}

void tell_vague_wait(const char *what) {
    if (!in_flight) return;
    begin_line("vague-wait");
    put_text("name", what);
    end_line();
}
