/* What a descriptor may hold besides a buffer: a view of an image or of a buffer, and a sampler. */
#pragma once
#include "resources/images.h"

typedef struct {
    Object object;
    uint64_t id;
    Image *image; /* NULL if the layer doesn't look at it */
    VkImageSubresourceRange part;
    const char *unchecked;
} ImageView;

typedef struct {
    Object object;
    uint64_t id;
    VkDescriptorBufferInfo viewed;
    VkFormat format;
} BufferView;

typedef struct {
    uint64_t id; /* 0 if there is none */
    const char *unchecked;
} Sampling;

/* It stays true after the sampler is destroyed. */
Sampling sampling_of(Device *device, VkSampler handle);

VIEW_HOOKS(DECLARE_HOOK)
