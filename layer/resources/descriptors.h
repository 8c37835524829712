/* Descriptor sets, of which the buffers, images, samplers and inline uniform blocks are kept. */
#pragma once
#include "resources/views.h"

typedef struct {
    union {
        VkDescriptorBufferInfo buffer;
        VkDescriptorImageInfo image;
        VkBufferView texels;
    } as;
    Sampling sampling;
    bool is_written;
} Descriptor;

typedef struct {
    uint32_t binding, count; /* an inline block's count is of bytes */
    VkDescriptorType type;
    VkDescriptorBindingFlags flags;
    size_t first, first_dynamic; /* among the set's kept descriptors or inline bytes, and its dynamic offsets */
    Sampling *immutable;         /* for each element, or NULL */
} Slot;

typedef struct {
    Object object;
    LIST(Slot) slots; /* in the order of their bindings */
    size_t descriptors, inline_bytes, dynamic_offsets;
    const char *gap;
} SetLayout;

typedef struct {
    Object object; /* a pushed set has no handle */
    SetLayout *layout;
    Descriptor *descriptors;
    uint8_t *inline_bytes;
    uint64_t writes; /* how many there have been */
    const char *gap;
} Set;

typedef struct {
    Object object;
    LIST(VkDescriptorUpdateTemplateEntry) entries;
    VkPipelineBindPoint bind_point;
    const char *gap;
} Template;

bool is_buffer(VkDescriptorType type);
bool is_dynamic(VkDescriptorType type);
bool is_inline(VkDescriptorType type);
bool is_texel_buffer(VkDescriptorType type);
bool has_image(VkDescriptorType type);
bool has_sampler(VkDescriptorType type);
/* Whether its sets have a Descriptor for each of this type. */
bool is_kept(VkDescriptorType type);
bool is_all_kept(const SetLayout *layout);
Slot *slot_at(const SetLayout *layout, uint32_t binding);
/* Pushes add up, so it starts with what was pushed to the set before it, if that had the same bindings. */
Set *pushed_set(Device *device, SetLayout *layout, const Set *before);
void write_set(Set *set, const VkWriteDescriptorSet *write);
void write_by_template(Set *set, const Template *template, const void *data);

DESCRIPTOR_HOOKS(DECLARE_HOOK)
