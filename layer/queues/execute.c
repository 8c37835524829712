#include "queues/execute.h"

#include <stdio.h>

#include "base/journal.h"
#include "commands/barriers.h"
#include "commands/launches.h"
#include "queues/reading.h"
#include "queues/selection.h"
#include "resources/shadow.h"

static uint64_t launches_seen;

/* A segment while it runs. */
typedef struct {
    Queue *queue;
    const Step *all_steps; /* of its command buffer */
    Step *first, *stop;
    bool is_followed;      /* the shadows of its inputs are up to date */
    Step *first_gap;       /* from which on the layer doesn't know what memory holds. `stop` if there is none */
    uint64_t *numbers;     /* of its steps in the journal. 0 for one that is left out */
} Running;

static bool moves_data(const Step *step) { return step->kind != BARRIER && step->kind != SET_EVENT; }

static bool is_transfer(const Step *step) { return step->kind == COPY || step->kind == FILL || step->kind == UPDATE; }

static bool has_wanted_work(const Step *first, const Step *stop) {
    uint64_t launch = launches_seen;
    for (const Step *step = first; step < stop; launch += step++->kind == LAUNCH)
        if ((moves_data(step) && is_wanted(step, launch)) || (step->misuse.problem && is_in_range(launch))) return true;
    return false;
}

static void tell_inputs(const Step *step, uint64_t number) {
    EACH(use, step->uses)
        if (is_input(use)) shadow_tell(use->range, number);
}

static const char *own_gap(const Running *running, const Step *step) {
    if (!step->gap && running->is_followed && may_reach_more(running->all_steps, step))
        return "an address that the program took after it recorded the dispatch";
    return step->gap;
}

static void tell_steps(Running *running) {
    char after_gap[256] = "";
    uint64_t launch = launches_seen, first_number = next_step();
    for (Step *step = running->first; step < running->stop; launch += step++->kind == LAUNCH) {
        const char *gap = own_gap(running, step);
        if (gap && !*after_gap) {
            running->first_gap = step;
            snprintf(after_gap, sizeof after_gap, "the rest of a command buffer after %s", gap);
        }
        if (!gap && *after_gap) gap = after_gap;
        follow_events(running->queue->object.device, step, running->queue->id);
        if (step->misuse.problem && is_in_range(launch)) tell_misuse(step);
        if (step->kind == OTHER && !step->misuse.problem && is_in_range(launch)) tell_other(step);
        if (!is_wanted(step, launch) || (gap && is_transfer(step))) continue;
        if (step->kind == BARRIER && !has_unordered_steps()) continue;
        if (!gap) tell_inputs(step, first_number);
        running->numbers[step - running->first] = tell_step(step, running->queue->id, launch, gap);
    }
    if (first_number < next_step()) tell("submitted", "step", first_number);
    flush_journal();
}

static void transfer(const Step *step, uint64_t number) {
    Range target = step->uses.items[step->uses.count - 1].range;
    if (number) shadow_overwrite(target, number);
    else shadow_mark_untold(target);
    uint8_t *bytes = shadow_of(target);
    if (step->kind == COPY) memmove(bytes, shadow_of(step->uses.items[0].range), target.size);
    if (step->kind == UPDATE) memcpy(bytes, step->bytes, target.size);
    for (size_t at = 0; step->kind == FILL && at < target.size; at += sizeof step->word)
        memcpy(bytes + at, &step->word, sizeof step->word);
}

static void take_results(Queue *queue, const Step *step, uint64_t number) {
    if (number) {
        tell_inputs(step, number); /* what the steps that were left out have changed */
        tell_groups(step, number);
    }
    if (is_transfer(step)) transfer(step, number);
    if (step->ends_segment) read_results(queue, step, number);
    EACH(use, step->uses)
        if (use->after.bytes) shadow_take_result(use->range, use->after.bytes, number);
}

static void finish_steps(const Running *running) {
    bool is_all_seen = running->first_gap == running->stop;
    for (const Step *step = running->first; step < running->stop && is_recording(); step++) {
        uint64_t number = running->numbers[step - running->first];
        if (running->is_followed && step < running->first_gap) take_results(running->queue, step, number);
        if (!running->is_followed && moves_data(step)) is_all_seen = false;
        if (number) tell("finished", "step", number);
    }
    if (!is_all_seen) unwatch_all(running->queue->object.device);
}

static void count_launches(const Running *running) {
    uint64_t before = launches_seen;
    bool has_left_out = false;
    for (const Step *step = running->first; step < running->stop; step++)
        if (step->kind == LAUNCH) has_left_out |= !is_wanted(step, launches_seen++);
    if (launches_seen > before) tell("ran", "launches", launches_seen);
    if (has_left_out && is_recording()) note_left_out(launches_seen);
}

static VkResult run_segment(Running *running, VkCommandBuffer handle) {
    running->first_gap = running->stop;
    running->numbers = zeroed((size_t)(running->stop - running->first) * sizeof *running->numbers);
    if (is_recording()) tell_steps(running);
    VkResult result =
        submit_and_wait(running->queue, (VkSubmitInfo){.commandBufferCount = 1, .pCommandBuffers = &handle});
    if (result == VK_SUCCESS) {
        finish_steps(running);
        count_launches(running);
    }
    free(running->numbers);
    return result;
}

static void watch_ranges(Queue *queue, const Step *first, const Step *stop) {
    Ranges ranges = ranges_of(first, stop, false);
    EACH(range, ranges) watch(queue, *range);
    free(ranges.items);
}

/* Inputs are read once, up to the next gap, since the layer sees all that the steps before it write. */
VkResult execute(Queue *queue, Commands *commands) {
    static Step none;
    Step *steps = commands->steps.count ? commands->steps.items : &none, *end = steps + commands->steps.count;
    Step *followed_from = NULL;
    VkResult result = VK_SUCCESS;
    if (is_recording()) EACH(step, commands->steps) follow_descriptors(step);
    for (size_t i = 0; i < segment_count(commands) && result == VK_SUCCESS; i++) {
        Segment segment = segment_at(commands, i);
        Running running = {.queue = queue, .all_steps = steps, .first = steps + segment.first_step,
                           .stop = steps + segment_at(commands, i + 1).first_step};
        if (!followed_from && is_recording() && has_wanted_work(running.first, running.stop)) {
            Step *gap = followed_from = running.first;
            while (gap < end && !gap->gap) gap++;
            read_inputs(queue, running.first, gap);
        }
        running.is_followed = followed_from;
        result = run_segment(&running, segment.handle);
        if (running.first_gap < running.stop) followed_from = NULL;
    }
    if (followed_from && result == VK_SUCCESS && is_recording()) watch_ranges(queue, followed_from, end);
    return result;
}
