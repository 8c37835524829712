#include "queues/reading.h"

#include "base/journal.h"
#include "resources/shadow.h"

static const uint64_t AS_INPUT = UINT64_MAX; /* in place of a step's number */

static int by_place(const void *one, const void *other) {
    const Range *a = one, *b = other;
    if (a->buffer != b->buffer) return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

Ranges ranges_of(const Step *first, const Step *stop, bool only_inputs) {
    Ranges all = {0}, joined = {0};
    for (const Step *step = first; step < stop; step++)
        EACH(use, step->uses) {
            if (step->gap || use->role == COVERED) continue;
            if (!has_shadow(use->range)) stop_recording(MEMORY);
            if (use->range.buffer->is_image || use->range.buffer->is_destroyed) continue;
            if (is_input(use) || !only_inputs) *APPEND(all, {0}) = use->range;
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

static void take(Range range, const uint8_t *bytes, uint64_t step) {
    if (step == AS_INPUT) shadow_take_input(range, bytes);
    else shadow_take_result(range, bytes, step);
}

/* Copies as many of the pieces as the shared staging holds, and gives their number. */
static size_t read_through_device(Queue *queue, const Range *pieces, size_t count, uint64_t step) {
    Device *device = queue->object.device;
    LIST(Staged) places = {0};
    VkResult result = device->next.BeginCommandBuffer(
        queue->commands, &(VkCommandBufferBeginInfo){.sType = TYPE(COMMAND_BUFFER_BEGIN_INFO)});
    if (result == VK_SUCCESS) {
        separate(device, queue->commands);
        for (VkDeviceSize used = 0; places.count < count;) {
            Range piece = pieces[places.count];
            Staged place = shared_place(device, &used, piece.size);
            if (!place.bytes) break;
            stage_range(device, queue->commands, piece, place);
            *APPEND(places, {0}) = place;
        }
        separate(device, queue->commands);
        result = device->next.EndCommandBuffer(queue->commands);
    }
    if (result == VK_SUCCESS)
        result = submit_and_wait(queue, (VkSubmitInfo){.commandBufferCount = 1, .pCommandBuffers = &queue->commands});
    if (result != VK_SUCCESS || !places.count) stop_recording(result == VK_ERROR_DEVICE_LOST ? LOST : MEMORY);
    else EACH(place, places) take(pieces[place - places.items], place->bytes, step);
    free(places.items);
    return places.count;
}

/* It frees the list. */
static void read_ranges(Queue *queue, Ranges ranges, uint64_t step) {
    Ranges pieces = {0};
    EACH(range, ranges) {
        if (!is_recording()) break;
        if (mapped_bytes(*range)) take(*range, mapped_bytes(*range), step);
        else
            for (Range rest = *range, piece; rest.size; rest.offset += piece.size, rest.size -= piece.size)
                *APPEND(pieces, {0}) = piece = first_piece(rest);
    }
    for (size_t done = 0; done < pieces.count && is_recording();)
        done += read_through_device(queue, pieces.items + done, pieces.count - done, step);
    free(ranges.items);
    free(pieces.items);
}

void read_inputs(Queue *queue, const Step *first, const Step *stop) {
    read_ranges(queue, ranges_of(first, stop, true), AS_INPUT);
}

void read_images(Queue *queue, const Step *step) {
    Ranges ranges = {0};
    EACH(use, step->uses)
        if (needs_looking_at(use) && !use->range.buffer->is_destroyed) *APPEND(ranges, {0}) = use->range;
    read_ranges(queue, ranges, AS_INPUT);
}

void read_results(Queue *queue, const Step *step, uint64_t number) {
    Ranges written = {0};
    EACH(use, step->uses)
        if (use->is_written && !use->range.buffer->is_destroyed) *APPEND(written, {0}) = use->range;
    read_ranges(queue, written, number);
}
