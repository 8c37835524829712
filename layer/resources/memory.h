/* Memories and buffers. The program's allocator is not used for them, as a pinned one may outlive it. */
#pragma once
#include "base/objects.h"

/* Where a buffer or an image lies in a memory of the device. */
typedef struct Home {
    struct Home *next, **link; /* among those of its kind in that memory */
    struct Memory *memory;
    VkDeviceSize start, stop;
    bool is_aliased; /* it shares bytes with an image, or is one that shares bytes, so it may change unseen */
} Home;

typedef struct Memory {
    Object object;
    uint64_t id;
    VkDeviceSize size;
    VkMemoryPropertyFlags flags;
    const char *gap;
    bool is_pinned; /* see `pin` */
    const uint8_t *mapped;
    VkDeviceSize mapped_start, mapped_stop;
    uint8_t *shadow, *untold; /* see shadow.h */
    uint32_t *watchers;       /* for each block, how many of the watched ranges touch it */
    size_t watched_ranges;
    Home *buffers, *images;
} Memory;

typedef struct {
    Object object;
    Memory *memory; /* NULL if it is sparse */
    VkDeviceSize start, size;
    VkFlags64 usage; /* as the program gave it */
    const char *gap;
    VkDeviceAddress address; /* once the program has asked for it */
    uint64_t addressed_at;   /* an id from that moment */
    bool is_pinned, is_destroyed;
    bool is_image; /* see images.h */
    Home home;
} Buffer;

typedef struct {
    Buffer *buffer;
    VkDeviceSize offset, size;
    VkImageLayout layout; /* of an image, as the program states it */
} Range;

Memory *memory_for_texels(Device *device, VkDeviceSize size);
void move_in(Buffer *buffer, Memory *memory, VkDeviceSize start, VkDeviceSize size);
void move_out(Home *home);

/* That of a structure in the chain, if there is one. */
VkFlags64 buffer_usage(const void *chain, VkFlags64 otherwise);
/* Cut to fit the buffer. It is empty if the buffer is unknown or sparse. */
Range range_of(Device *device, VkBuffer handle, VkDeviceSize offset, VkDeviceSize size);
bool is_same_range(Range one, Range other);
/* Where it starts in its memory. */
VkDeviceSize start_of(Range range);
/* Through the program's own mapping. NULL if there is none, or a copy by the device would be quicker. */
const uint8_t *mapped_bytes(Range range);
/* Keeps the driver's objects until the last reference is gone, as the layer's commands need them. */
void pin(Buffer *buffer);

MEMORY_HOOKS(DECLARE_HOOK)
