#include "commands/segments.h"

#include "base/journal.h"

static VkCommandBuffer last_segment(const Commands *commands) {
    return segment_at(commands, commands->later_segments.count).handle;
}

size_t segment_count(const Commands *commands) { return commands->later_segments.count + 1; }

Segment segment_at(const Commands *commands, size_t index) {
    if (index == segment_count(commands)) return (Segment){NULL, commands->steps.count};
    return index ? commands->later_segments.items[index - 1] : (Segment){commands->object.handle, 0};
}

VkResult end_last_segment(Commands *commands) {
    VkResult result = commands->object.device->next.EndCommandBuffer(last_segment(commands));
    return commands->error = commands->error ? commands->error : result;
}

/* The program may not use its pool on another thread while it records, so the layer can. */
static bool split(Commands *commands, size_t first_step) {
    Device *device = commands->object.device;
    VkCommandBufferAllocateInfo one = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO), NULL, commands->pool,
                                       VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    VkCommandBufferBeginInfo begin = {TYPE(COMMAND_BUFFER_BEGIN_INFO), NULL, commands->usage, NULL};
    VkCommandBuffer made;
    if (device->next.AllocateCommandBuffers(device->handle, &one, &made)) return false;
    give_key(device, made);
    if (device->next.BeginCommandBuffer(made, &begin)) {
        device->next.FreeCommandBuffers(device->handle, commands->pool, 1, &made);
        return false;
    }
    separate(device, last_segment(commands));
    end_last_segment(commands);
    APPEND(commands->later_segments, {made, first_step});
    commands->shared_used = commands->segment_id = 0;
    commands->lacks_state = true;
    return true;
}

VkCommandBuffer current_segment(Commands *commands) {
    if (commands->should_split && !commands->is_whole && is_recording() && !split(commands, commands->steps.count))
        stop_recording(MEMORY);
    commands->should_split = false;
    return last_segment(commands);
}

VkCommandBuffer segment_with_state(Commands *commands) {
    VkCommandBuffer handle = current_segment(commands);
    if (commands->lacks_state) restore_state(commands->object.device, &commands->state, handle);
    commands->lacks_state = false;
    return handle;
}

void keep_whole(Commands *commands) {
    segment_with_state(commands);
    commands->is_whole = true;
}

void free_segments(Commands *commands) {
    Device *device = commands->object.device;
    EACH(segment, commands->later_segments)
        device->next.FreeCommandBuffers(device->handle, commands->pool, 1, &segment->handle);
    FREE_LIST(commands->later_segments);
}

void clear_commands(Commands *commands) {
    EACH(step, commands->steps) clear_step(step);
    free(commands->steps.items);
    free(commands->later_segments.items);
    clear_state(&commands->state);
    free_staging(commands->object.device, &commands->staging);
    *commands = (Commands){.object = commands->object, .pool = commands->pool, .is_secondary = commands->is_secondary};
}

Step *add_step(Commands *commands, StepKind kind, const char *command) {
    return APPEND(commands->steps, {.kind = kind, .command = command});
}

static Staged stage_use(Commands *commands, Step *step, const Use *use) {
    Device *device = commands->object.device;
    Staged place = commands->is_secondary ? (Staged){0} : shared_place(device, &commands->shared_used, use->range.size);
    if (!place.bytes) place = own_place(device, &commands->staging, use->range.size);
    if (!place.bytes) step->gap = NO_ROOM;
    return stage_range(device, last_segment(commands), use->range, place);
}

/* Gives the room that they take. From now on the last segment counts as having looked at them. */
static VkDeviceSize mark_stale_inputs(Commands *commands, size_t first) {
    VkDeviceSize total = 0;
    for (size_t i = first; i < commands->steps.count; i++)
        EACH(use, commands->steps.items[i].uses) {
            if (!needs_looking_at(use) || commands->steps.items[i].gap) continue;
            if (!commands->segment_id) commands->segment_id = new_id();
            use->is_stale = use->range.buffer->home.is_aliased || !is_seen_in(use->range, commands->segment_id);
            if (use->is_stale) total += staged_size(use->range.size);
            if (use->range.buffer->is_image) mark_seen_in(use->range, commands->segment_id);
        }
    return total;
}

static void start_segment(Commands *commands, size_t first) {
    bool is_empty = segment_at(commands, segment_count(commands) - 1).first_step == first;
    if (!is_empty && !split(commands, first)) stop_recording(MEMORY);
    for (size_t i = first; i < commands->steps.count; i++) commands->steps.items[i].starts_segment = true;
    mark_stale_inputs(commands, first);
}

/* Only here is an image's layout known for sure: it is the one that the command states. */
void keep_inputs(Commands *commands, size_t first) {
    if (!is_recording() || first == commands->steps.count) return;
    Step *steps = commands->steps.items;
    VkDeviceSize size = mark_stale_inputs(commands, first);
    bool may_change = steps[first].is_bound_late && steps[first].has_images;
    if (!commands->is_whole && (may_change || commands->shared_used + size > SHARED_STAGING_BYTES)) {
        start_segment(commands, first);
    } else if (size) {
        separate(commands->object.device, last_segment(commands));
        for (size_t i = first; i < commands->steps.count; i++)
            EACH(use, steps[i].uses)
                if (use->is_stale) use->before = stage_use(commands, &steps[i], use);
    }
}

/* It also leaves one use to look at where neighbours have the same range, as those of unused bindings often do. */
static VkDeviceSize result_bytes(Step *step) {
    VkDeviceSize total = 0;
    const Use *last = NULL;
    EACH(use, step->uses) {
        if (last && is_same_range(last->range, use->range)) use->is_written = false;
        if (!use->is_written) continue;
        total += staged_size(use->range.size);
        last = use;
    }
    return total;
}

static void stage_results(Commands *commands, Step *step) {
    Device *device = commands->object.device;
    VkCommandBuffer handle = last_segment(commands);
    separate(device, handle);
    EACH(use, step->uses)
        if (use->is_written) use->after = stage_use(commands, step, use);
    separate(device, handle);
}

void keep_results(Commands *commands, Step *step) {
    if (!is_recording()) return;
    if (!step->gap || step->is_bound_late) { /* descriptors that are written later may close the gap */
        bool fits = commands->shared_used + result_bytes(step) <= SHARED_STAGING_BYTES;
        step->ends_segment = !commands->is_whole && (!fits || step->is_bound_late || commands->should_split);
        if (step->ends_segment) separate(commands->object.device, last_segment(commands));
        else if (!step->gap) stage_results(commands, step);
    }
    commands->should_split |= step->gap || step->ends_segment;
}
