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

/* That the journal lacks some of what is done to images. Each is told once. */
typedef enum { WRITTEN_TEXELS, PASSES, LAYOUTS } Unseen;

static void tell_unseen(Unseen what) {
    static const char *const NAMES[] = {[WRITTEN_TEXELS] = "texels", [PASSES] = "passes", [LAYOUTS] = "layouts"};
    static bool is_told[LENGTH(NAMES)];
    if (is_told[what]) return;
    is_told[what] = true;
    begin_line("unseen");
    put_text("name", NAMES[what]);
    end_line();
}

static bool writes_image(const Step *step) {
    EACH(use, step->uses)
        if (use->range.buffer->is_image && (use->is_written || use->role == TARGET)) return true;
    return false;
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
        if (gap || (!is_wanted(step, launch) && writes_image(step))) tell_unseen(WRITTEN_TEXELS);
        if (!is_wanted(step, launch) || (gap && (is_transfer(step) || step->kind == CLEAR))) continue;
        if (step->kind == BARRIER && !has_unordered_steps() && !step->changes_layout) continue;
        if (!gap) tell_inputs(step, first_number);
        running->numbers[step - running->first] = tell_step(step, running->queue->id, launch, gap);
    }
    if (first_number < next_step()) tell("submitted", "step", first_number);
    flush_journal();
}

/* Gives the shadow of a range that a step replaces. */
static uint8_t *overwritten(Range target, uint64_t number) {
    if (number) shadow_overwrite(target, number);
    else shadow_mark_untold(target);
    return shadow_of(target);
}

static Range row_of(const Step *step, const Use *use, uint32_t plane, uint32_t row) {
    VkDeviceSize offset = use->pitches.first + plane * use->pitches.plane + row * use->pitches.row;
    return (Range){.buffer = use->range.buffer, .offset = use->range.offset + offset, .size = step->row_bytes};
}

/* A block that rows share may be told at any of them, so all are told before the first is written. */
static void copy_texels(const Step *step, uint64_t number) {
    const Use *source = &step->uses.items[0], *target = &step->uses.items[1];
    if (number) shadow_tell(target->range, number);
    for (uint32_t plane = 0; plane < step->planes; plane++)
        for (uint32_t row = 0; row < step->rows; row++)
            memmove(overwritten(row_of(step, target, plane, row), number), shadow_of(row_of(step, source, plane, row)),
                    step->row_bytes);
}

static void transfer(const Step *step, uint64_t number) {
    Range target = step->uses.items[step->uses.count - 1].range;
    uint8_t *bytes = overwritten(target, number);
    if (step->kind == COPY) memmove(bytes, shadow_of(step->uses.items[0].range), target.size);
    if (step->kind == UPDATE) memcpy(bytes, step->bytes, target.size);
    for (size_t at = 0; step->kind == FILL && at < target.size; at += sizeof step->word)
        memcpy(bytes + at, &step->word, sizeof step->word);
}

static void take_written(Queue *queue, const Step *step, uint64_t number) {
    if (step->ends_segment) read_results(queue, step, number);
    EACH(use, step->uses)
        if (use->after.bytes) shadow_take_result(use->range, use->after.bytes, number);
}

/* One texel says all that it wrote. */
static void take_clear(Queue *queue, const Step *step, uint64_t number) {
    Range cleared = step->uses.items[0].range;
    shadow_overwrite(cleared, number);
    take_written(queue, step, 0);
    shadow_mark_told(cleared);
    tell_texel(step, number);
}

static void take_results(Queue *queue, const Step *step, uint64_t number) {
    EACH(use, step->uses)
        if (use->before.bytes) shadow_take_result(use->range, use->before.bytes, 0);
    if (number) {
        tell_inputs(step, number); /* what has changed by other means than the journal's steps */
        tell_groups(step, number);
    }
    if (step->rows) copy_texels(step, number);
    else if (is_transfer(step)) transfer(step, number);
    else if (step->kind == CLEAR && number) take_clear(queue, step, number);
    else take_written(queue, step, number);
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

static void note_effects(const Commands *commands) {
    if (commands->has_any_effect) tell_unseen(LAYOUTS);
    if (commands->effects & ATTACHES) tell_unseen(PASSES);
    if (commands->effects & DRAWS) commands->object.device->drawn_at = new_id();
}

/* Buffers are read once, up to the next gap, since the layer sees all that the steps before it write. */
VkResult execute(Queue *queue, Commands *commands) {
    static Step none;
    Step *steps = commands->steps.count ? commands->steps.items : &none, *end = steps + commands->steps.count;
    Step *followed_from = NULL;
    VkResult result = VK_SUCCESS;
    note_effects(commands);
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
        for (Step *step = running.first; followed_from && step < running.stop && !step->gap; step++)
            if (step->starts_segment) read_images(queue, step);
        result = run_segment(&running, segment.handle);
        if (running.first_gap < running.stop) followed_from = NULL;
    }
    if (followed_from && result == VK_SUCCESS && is_recording()) watch_ranges(queue, followed_from, end);
    return result;
}
