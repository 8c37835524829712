/* Images. How a driver lays one out is its own affair, so each has a memory that exists only in the layer and the
 * journal. There its texels are packed tightly: level after level, and in each by layer, z, y and x. */
#pragma once
#include "resources/memory.h"
#include "resources/staging.h"

#define WHAT_GRAPHICS_DREW "what graphics drew"

typedef struct {
    Buffer texels; /* so that a Range can be of an image. It is empty if the image is unchecked */
    VkExtent3D extent;
    uint32_t levels, layers, texel_bytes;
    VkImageTiling tiling;
    const char *unchecked; /* why the layer doesn't look at it */
    bool can_be_drawn, has_planes;
    uint64_t *seen_in; /* for each layer of each level, the segment that has last looked at it */
} Image;

/* Where the rows of a copy lie in a range. A plane is a layer, or a slice of a 3D image. */
typedef struct {
    VkDeviceSize first, row, plane;
} Pitches;

/* NULL if the layer doesn't know it, or doesn't look at it. */
Image *followed_image(Device *device, VkImage handle);
VkExtent3D extent_at(const Image *image, uint32_t level);
/* With its counts spelled out, and cut to fit the image. */
VkImageSubresourceRange part_of(const Image *image, VkImageSubresourceRange asked);
/* The part's layers in one level. */
Range level_range(Image *image, VkImageSubresourceRange part, uint32_t level, VkImageLayout layout);
/* Whether graphics may have drawn in it. */
bool is_drawn(Range range);

/* A segment need look at texels only once, unless something that the layer doesn't follow may have changed them. */
bool is_seen_in(Range range, uint64_t segment);
void mark_seen_in(Range range, uint64_t segment);
void mark_unseen(Range range);

/* As much of the start of a range as the shared staging holds, and one copy can take. */
Range first_piece(Range range);
/* Adds a copy of a buffer's or an image's range to a command buffer. The image keeps the range's layout. */
Staged stage_range(Device *device, VkCommandBuffer commands, Range range, Staged to);

IMAGE_HOOKS(DECLARE_HOOK)
