/* Runs one command buffer. The journal gets its inputs and steps first, in case the driver never returns. */
#include "layer.h"

static const VkDeviceSize LARGEST_READ = 16 << 20;

static uint64_t launches_seen, steps_told;
static bool is_all_ordered = true;
static VkFlags64 signalled_stages; /* since all was last ordered */

typedef LIST(Range) Ranges;

static bool has_name(const char *text, const char *name, size_t length) {
    for (; text && *text; text++)
        if (!strncmp(text, name, length)) return true;
    return false;
}

/* SPVDBG_KERNELS has parts of names, one on each line. */
static bool is_named(const Step *step, const char *names) {
    for (size_t length; step->pipeline && *names; names += length + (names[length] != '\0')) {
        length = strcspn(names, "\n");
        if (has_name(step->pipeline->entry, names, length) || has_name(step->pipeline->object.name, names, length) ||
            has_name(step->label, names, length))
            return true;
    }
    return false;
}

/* `launch` counts those before the step. */
static bool is_wanted(const Step *step, uint64_t launch) {
    const char *names = getenv("SPVDBG_KERNELS");
    uint64_t first = setting("SPVDBG_FIRST", 0), stop = setting("SPVDBG_STOP", UINT64_MAX);
    if (step->kind == SET_EVENT || step->kind == OTHER || launch < first || launch >= stop) return false;
    return step->kind == BARRIER || !names || !*names || is_named(step, names);
}

uint64_t next_step(void) { return steps_told + 1; }

VkFlags64 stages_signalled(VkFlags64 stages) { return is_all_ordered ? stages : (signalled_stages |= stages); }

void tell_wait(const char *command, VkFlags64 stages, const Signal *signal) {
    if (is_all_ordered) return; /* a program may poll */
    if (stages & VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT) stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    Step step = {.kind = BARRIER, .command = command,
                 .scopes = {VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT, stages,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT}};
    VkFlags64 every = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
    if (signal && (signal->at < next_step() || !(signal->stages & every))) {
        step.signalled_at = signal->at;
        step.scopes.source_stages = signal->stages;
    }
    tell_step(&step, ++steps_told, launches_seen, NULL);
    is_all_ordered = !step.signalled_at && stages & VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    if (is_all_ordered) signalled_stages = 0;
}

static bool is_input(const Use *use) { return use->role != TARGET && use->role != COVERED; }

static int by_place(const void *one, const void *other) {
    const Range *a = one, *b = other;
    if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* With those that touch joined. */
static Ranges inputs_of(Commands *commands) {
    Ranges all = {0}, joined = {0};
    EACH(step, commands->now.steps)
        EACH(use, step->uses) {
            if (use->role != COVERED && !has_shadow(use->range)) stop_recording("memory");
            if (is_input(use) && !use->range.buffer->is_destroyed) *APPEND(all, {0}) = use->range;
        }
    if (all.count) qsort(all.items, all.count, sizeof(Range), by_place);
    Range *last = NULL;
    EACH(range, all)
        if (last && last->buffer == range->buffer && range->offset <= last->offset + last->size)
            last->size = MAX(last->size, range->offset + range->size - last->offset);
        else *(last = APPEND(joined, {0})) = *range;
    free(all.items);
    return joined;
}

static const uint8_t *mapped_bytes(Range range) {
    const Memory *memory = range.buffer->memory;
    VkDeviceSize start = range.buffer->start + range.offset;
    bool is_mapped = memory->mapped && memory->mapped_start <= start && start + range.size <= memory->mapped_stop;
    return is_mapped && memory->is_quick_to_read ? memory->mapped + (start - memory->mapped_start) : NULL;
}

/* Copies as many of the pieces as make one read, and gives their number. */
static size_t read_through_device(Queue *queue, const Range *pieces, size_t count) {
    Device *device = queue->object.device;
    LIST(Staged) places = {0};
    EACH(chunk, device->staging) chunk->used = 0;
    VkResult result = device->next.BeginCommandBuffer(
        queue->commands, &(VkCommandBufferBeginInfo){.sType = TYPE(COMMAND_BUFFER_BEGIN_INFO)});
    separate(device, queue->commands);
    for (VkDeviceSize total = 0; places.count < count && (total += pieces[places.count].size) <= LARGEST_READ;) {
        Range piece = pieces[places.count];
        *APPEND(places, {0}) =
            stage(device, &device->staging, queue->commands, piece.buffer->object.handle, piece.offset, piece.size);
    }
    separate(device, queue->commands);
    if (result == VK_SUCCESS) result = device->next.EndCommandBuffer(queue->commands);
    if (result == VK_SUCCESS)
        result = submit_and_wait(queue, (VkSubmitInfo){.commandBufferCount = 1, .pCommandBuffers = &queue->commands});
    EACH(place, places)
        if (result == VK_SUCCESS && place->bytes) shadow_take(pieces[place - places.items], place->bytes);
        else stop_recording(result == VK_ERROR_DEVICE_LOST ? "lost" : "memory");
    free(places.items);
    return places.count;
}

/* Whatever has changed since the layer last looked is the host's doing. */
static void read_inputs(Queue *queue, Commands *commands) {
    Ranges inputs = inputs_of(commands), pieces = {0};
    EACH(range, inputs) {
        if (!is_recording()) break;
        if (mapped_bytes(*range)) shadow_take(*range, mapped_bytes(*range));
        else
            for (VkDeviceSize at = 0; at < range->size; at += LARGEST_READ)
                APPEND(pieces, {range->buffer, range->offset + at, MIN(range->size - at, LARGEST_READ)});
    }
    for (size_t done = 0; done < pieces.count && is_recording();)
        done += read_through_device(queue, pieces.items + done, pieces.count - done);
    free(inputs.items);
    free(pieces.items);
}

static void tell_inputs(const Step *step, uint64_t number) {
    EACH(use, step->uses)
        if (is_input(use)) shadow_tell(use->range, number);
}

/* Each step gets its number in the journal, or 0 if it is left out. */
static void tell_steps(Commands *commands, bool has_work, uint64_t *numbers) {
    Device *device = commands->object.device;
    bool has_gap = false;
    uint64_t launch = launches_seen, first = next_step();
    EACH(step, commands->now.steps) {
        bool is_stale = (step->epoch && step->epoch != device->epoch) || (has_work && may_reach_more(commands, step));
        const char *gap = is_stale ? "descriptors or addresses that came after its command" : step->gap;
        follow_events(device, step);
        if (is_wanted(step, launch)) {
            tell_inputs(step, first);
            tell_step(step, numbers[step - commands->now.steps.items] = ++steps_told, launch,
                      gap || !has_gap ? gap : "what comes after such a gap in one command buffer");
            is_all_ordered &= step->kind == BARRIER;
        }
        has_gap |= gap != NULL;
        launch += step->kind == LAUNCH;
    }
    begin_line("submitted");
    put_number("step", first);
    end_line();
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

static void take_results(const Step *step, uint64_t number) {
    if (number) {
        tell_inputs(step, number); /* what the steps that were left out have changed */
        tell_groups(step, number);
    }
    if (step->kind == COPY || step->kind == FILL || step->kind == UPDATE) transfer(step, number);
    EACH(use, step->uses) {
        if (!use->after.bytes) continue;
        if (number) shadow_take_result(use->range, use->after.bytes, number);
        else shadow_take(use->range, use->after.bytes);
    }
    if (!number) return;
    begin_line("finished");
    put_number("step", number);
    end_line();
}

VkResult execute(Queue *queue, Commands *commands) {
    uint64_t launch = launches_seen, *numbers = zeroed(commands->now.steps.count * sizeof *numbers);
    bool has_work = false;
    EACH(step, commands->now.steps) {
        has_work |= step->kind != BARRIER && is_wanted(step, launch);
        launch += step->kind == LAUNCH;
    }
    if (has_work && is_recording()) read_inputs(queue, commands);
    if (is_recording() && (has_work || !is_all_ordered)) tell_steps(commands, has_work, numbers);
    VkCommandBuffer handle = commands->object.handle;
    VkResult result = submit_and_wait(queue, (VkSubmitInfo){.commandBufferCount = 1, .pCommandBuffers = &handle});
    if (result == VK_SUCCESS && launch > launches_seen) {
        begin_line("ran");
        put_number("launches", launch);
        end_line();
    }
    EACH(step, commands->now.steps)
        if (result == VK_SUCCESS && has_work && is_recording())
            take_results(step, numbers[step - commands->now.steps.items]);
    launches_seen = launch;
    free(numbers);
    return result;
}
