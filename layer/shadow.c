/* Each memory has a shadow on the host: its bytes as the layer last saw them. Someone who reads the journal from its
 * start, beginning with zeros, has the same bytes in every block that is not marked as untold.
 * So a byte is stored only if it has changed, and only once a recorded step can reach it. */
#include "layer.h"

enum { BLOCK = 256 };

static VkDeviceSize start_of(Range range) { return range.buffer->start + range.offset; }

bool has_shadow(Range range) {
    Memory *memory = range.buffer->memory;
    if (!memory->shadow) memory->shadow = calloc(1, memory->size);
    if (!memory->untold) memory->untold = calloc(1, memory->size / BLOCK + 1);
    return memory->shadow && memory->untold;
}

uint8_t *shadow_of(Range range) { return range.buffer->memory->shadow + start_of(range); }

/* Copies the next run of changed blocks from `*at` on, and gives where it starts. `*at` is left at its end. */
static VkDeviceSize take_run(Range range, const uint8_t *bytes, VkDeviceSize *at) {
    uint8_t *shadow = range.buffer->memory->shadow;
    VkDeviceSize start = start_of(range), stop = start + range.size, first = *at;
    while (*at < stop) {
        VkDeviceSize size = MIN(BLOCK - *at % BLOCK, stop - *at);
        if (memcmp(shadow + *at, bytes + (*at - start), size)) memcpy(shadow + *at, bytes + (*at - start), size);
        else if (first < *at) break;
        else first += size;
        *at += size;
    }
    return first;
}

void shadow_take(Range range, const uint8_t *bytes) {
    for (VkDeviceSize at = start_of(range), first; (first = take_run(range, bytes, &at)) < at;)
        memset(range.buffer->memory->untold + first / BLOCK, true, (at - 1) / BLOCK - first / BLOCK + 1);
}

void shadow_take_result(Range range, const uint8_t *bytes, uint64_t step) {
    for (VkDeviceSize at = start_of(range), first; (first = take_run(range, bytes, &at)) < at;)
        tell_bytes("result", step, range.buffer->memory, first, at);
}

void shadow_tell(Range range, uint64_t step) {
    Memory *memory = range.buffer->memory;
    uint8_t *at = memory->untold + start_of(range) / BLOCK;
    uint8_t *stop = memory->untold + (start_of(range) + range.size - 1) / BLOCK + 1;
    while ((at = memchr(at, true, (size_t)(stop - at)))) {
        VkDeviceSize first = (VkDeviceSize)(at - memory->untold) * BLOCK;
        while (at < stop && *at) *at++ = false;
        tell_bytes("write", step, memory, first, MIN((VkDeviceSize)(at - memory->untold) * BLOCK, memory->size));
    }
}

/* Before a step that the journal has, and that replaces the whole range. Only its edges share blocks with more. */
void shadow_overwrite(Range range, uint64_t step) {
    VkDeviceSize first = (start_of(range) + BLOCK - 1) / BLOCK, stop = (start_of(range) + range.size) / BLOCK;
    if (first < stop) memset(range.buffer->memory->untold + first, false, stop - first);
    shadow_tell(range, step);
}

void shadow_mark_untold(Range range) {
    VkDeviceSize first = start_of(range) / BLOCK, last = (start_of(range) + range.size - 1) / BLOCK;
    memset(range.buffer->memory->untold + first, true, last - first + 1);
}
