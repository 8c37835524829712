#include "resources/shadow.h"

#include "base/heap.h"
#include "base/journal.h"

enum { BLOCK = 256, WORD = 4, MOST_HOST_ACCESSES = 100000 };

bool has_shadow(Range range) {
    Memory *memory = range.buffer->memory;
    if (!memory->shadow) memory->shadow = calloc(1, memory->size);
    if (!memory->untold) memory->untold = calloc(1, memory->size / BLOCK + 1);
    return memory->shadow && memory->untold;
}

uint8_t *shadow_of(Range range) { return range.buffer->memory->shadow + start_of(range); }

static void tell_bytes(const char *event, uint64_t step, const Memory *memory, VkDeviceSize start, VkDeviceSize stop) {
    begin_line(event);
    put_number("step", step);
    put_number("memory", memory->id);
    put_number("start", start);
    put_stored(memory->shadow + start, stop - start);
    end_line();
}

static void tell_host_access(const char *event, const Memory *memory, VkDeviceSize start, VkDeviceSize stop) {
    static uint64_t count;
    if (++count > MOST_HOST_ACCESSES) {
        note_partial(HOST_ACCESSES);
        return;
    }
    begin_line(event);
    put_number("step", next_step());
    put_number("memory", memory->id);
    put_number("start", start);
    put_number("size", stop - start);
    end_line();
}

void tell_host_read(const Memory *memory, VkDeviceSize start, VkDeviceSize stop) {
    stop = MIN(stop, memory->size);
    for (VkDeviceSize at = start; memory->watched_ranges && at < stop; at += BLOCK - at % BLOCK)
        if (memory->watchers[at / BLOCK]) {
            tell_host_access("host-read", memory, start, stop);
            return;
        }
}

/* A run never spans a whole word that is unchanged, since the work in flight may be using just that word. */
static void tell_host_writes(Range range, const uint8_t *bytes) {
    const Memory *memory = range.buffer->memory;
    VkDeviceSize start = start_of(range), stop = start + range.size, first = 0, end = 0;
    for (VkDeviceSize at = start, size; at < stop; at += size) {
        size = MIN(BLOCK - at % BLOCK, stop - at);
        if (!memory->watchers[at / BLOCK] || !memcmp(memory->shadow + at, bytes + (at - start), size)) continue;
        for (VkDeviceSize each = at; each < at + size; each++) {
            if (memory->shadow[each] == bytes[each - start]) continue;
            if (!end || each / WORD > (end - 1) / WORD + 1) {
                if (end) tell_host_access("host-write", memory, first, end);
                first = each;
            }
            end = each + 1;
        }
    }
    if (end) tell_host_access("host-write", memory, first, end);
}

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

void shadow_take_result(Range range, const uint8_t *bytes, uint64_t step) {
    Memory *memory = range.buffer->memory;
    for (VkDeviceSize at = start_of(range), first; (first = take_run(range, bytes, &at)) < at;)
        if (step) tell_bytes("result", step, memory, first, at);
        else memset(memory->untold + first / BLOCK, true, (at - 1) / BLOCK - first / BLOCK + 1);
}

void shadow_take_input(Range range, const uint8_t *bytes) {
    if (range.buffer->memory->watched_ranges && !range.buffer->home.is_aliased) tell_host_writes(range, bytes);
    shadow_take_result(range, bytes, 0);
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

/* Only the range's edges share blocks with more. */
void shadow_overwrite(Range range, uint64_t step) {
    VkDeviceSize first = (start_of(range) + BLOCK - 1) / BLOCK, stop = (start_of(range) + range.size) / BLOCK;
    if (first < stop) memset(range.buffer->memory->untold + first, false, stop - first);
    shadow_tell(range, step);
}

static void mark(Range range, bool is_untold) {
    VkDeviceSize first = start_of(range) / BLOCK, last = (start_of(range) + range.size - 1) / BLOCK;
    memset(range.buffer->memory->untold + first, is_untold, last - first + 1);
}

void shadow_mark_untold(Range range) { mark(range, true); }

void shadow_mark_told(Range range) { mark(range, false); }

bool can_watch(Range range) { return range.buffer->memory->flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT; }

void shadow_watch(Range range) {
    Memory *memory = range.buffer->memory;
    if (!memory->watchers) memory->watchers = zeroed((memory->size / BLOCK + 1) * sizeof *memory->watchers);
    memory->watched_ranges++;
    VkDeviceSize last = (start_of(range) + range.size - 1) / BLOCK;
    for (VkDeviceSize block = start_of(range) / BLOCK; block <= last; block++) memory->watchers[block]++;
}

void shadow_unwatch(Range range) {
    Memory *memory = range.buffer->memory;
    memory->watched_ranges--;
    VkDeviceSize last = (start_of(range) + range.size - 1) / BLOCK;
    for (VkDeviceSize block = start_of(range) / BLOCK; block <= last; block++) memory->watchers[block]--;
}
