/* Descriptor sets, of which only the buffers and the inline uniform blocks are kept. */
#pragma once
#include "base/heap.h"
#include "base/objects.h"

typedef struct {
    uint32_t binding, count; /* an inline block's count is of bytes */
    VkDescriptorType type;
    VkDescriptorBindingFlags flags;
    size_t first, first_dynamic; /* among the set's buffer descriptors or inline bytes, and its dynamic offsets */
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
    VkDescriptorBufferInfo *descriptors; /* a range of 0 has never been written */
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
bool has_only_buffers(const SetLayout *layout);
Slot *slot_at(const SetLayout *layout, uint32_t binding);
/* Pushes add up, so it starts with what was pushed to the set before it, if that had the same bindings. */
Set *pushed_set(Device *device, SetLayout *layout, const Set *before);
void write_set(Set *set, const VkWriteDescriptorSet *write);
void write_by_template(Set *set, const Template *template, const void *data);

DESCRIPTOR_HOOKS(DECLARE_HOOK)
