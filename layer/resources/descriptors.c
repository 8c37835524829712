#include "resources/descriptors.h"

#include "base/registry.h"

bool is_dynamic(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
}

bool is_buffer(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || is_dynamic(type);
}

bool is_inline(VkDescriptorType type) { return type == VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK; }

bool is_texel_buffer(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER;
}

bool has_image(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE || type == VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE ||
           type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
}

bool has_sampler(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_SAMPLER || type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
}

bool is_kept(VkDescriptorType type) {
    return is_buffer(type) || is_texel_buffer(type) || has_image(type) || has_sampler(type);
}

bool is_all_kept(const SetLayout *layout) {
    EACH(slot, layout->slots)
        if (!is_kept(slot->type)) return false;
    return true;
}

Slot *slot_at(const SetLayout *layout, uint32_t binding) {
    EACH(slot, layout->slots)
        if (slot->binding == binding) return slot;
    return NULL;
}

static int by_binding(const void *one, const void *other) {
    uint32_t a = ((const Slot *)one)->binding, b = ((const Slot *)other)->binding;
    return (a > b) - (a < b);
}

static void finish_layout(void *object) {
    SetLayout *layout = object;
    EACH(slot, layout->slots) free(slot->immutable);
    free(layout->slots.items);
}

static Sampling *immutable_samplers(Device *device, const VkDescriptorSetLayoutBinding *binding) {
    if (!has_sampler(binding->descriptorType) || !binding->pImmutableSamplers) return NULL;
    Sampling *all = zeroed(binding->descriptorCount * sizeof *all);
    for (uint32_t i = 0; i < binding->descriptorCount; i++)
        all[i] = sampling_of(device, binding->pImmutableSamplers[i]);
    return all;
}

VkResult on_CreateDescriptorSetLayout(VkDevice handle, const VkDescriptorSetLayoutCreateInfo *info,
                                      const VkAllocationCallbacks *allocator, VkDescriptorSetLayout *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateDescriptorSetLayout(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    SetLayout *layout = TRACK(SetLayout, DESCRIPTOR_SET_LAYOUT, *made, finish_layout);
    const VkDescriptorSetLayoutBindingFlagsCreateInfo *flags =
        in_chain(info->pNext, TYPE(DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO));
    layout->gap = gap_in_chain(info->pNext);
    for (uint32_t i = 0; i < info->bindingCount; i++) {
        const VkDescriptorSetLayoutBinding *each = &info->pBindings[i];
        APPEND(layout->slots, {.binding = each->binding, .count = each->descriptorCount, .type = each->descriptorType,
                               .flags = flags && i < flags->bindingCount ? flags->pBindingFlags[i] : 0,
                               .immutable = immutable_samplers(device, each)});
    }
    if (info->bindingCount) qsort(layout->slots.items, info->bindingCount, sizeof(Slot), by_binding);
    EACH(slot, layout->slots) {
        slot->first = is_inline(slot->type) ? layout->inline_bytes : layout->descriptors;
        slot->first_dynamic = layout->dynamic_offsets;
        if (is_inline(slot->type)) layout->inline_bytes += slot->count;
        if (is_kept(slot->type)) layout->descriptors += slot->count;
        if (is_dynamic(slot->type)) layout->dynamic_offsets += slot->count;
    }
    return result;
}

static void finish_set(void *object) {
    Set *set = object;
    release(set->layout);
    free(set->descriptors);
    free(set->inline_bytes);
}

static Set *laid_out(Set *set, SetLayout *layout) {
    set->layout = retain(layout);
    set->descriptors = zeroed(layout->descriptors * sizeof *set->descriptors);
    set->inline_bytes = zeroed(layout->inline_bytes);
    set->gap = layout->gap;
    EACH(slot, layout->slots)
        for (uint32_t i = 0; slot->immutable && i < slot->count; i++)
            set->descriptors[slot->first + i].sampling = slot->immutable[i];
    return set;
}

static bool are_alike(const SetLayout *one, const SetLayout *other) {
    if (one->slots.count != other->slots.count) return false;
    for (size_t i = 0; i < one->slots.count; i++) {
        Slot a = one->slots.items[i], b = other->slots.items[i];
        if (a.binding != b.binding || a.count != b.count || a.type != b.type || !a.immutable != !b.immutable) return false;
        if (a.immutable && memcmp(a.immutable, b.immutable, a.count * sizeof *a.immutable)) return false;
    }
    return true;
}

Set *pushed_set(Device *device, SetLayout *layout, const Set *before) {
    Set *set = laid_out(unlisted(device, sizeof(Set), finish_set), layout);
    if (before && !before->object.handle && are_alike(before->layout, layout))
        memcpy(set->descriptors, before->descriptors, layout->descriptors * sizeof *set->descriptors);
    return set;
}

static void note_gap(Set *set, const char *gap) {
    if (!set || !gap) return;
    set->gap = gap;
    set->writes++;
}

VkResult on_AllocateDescriptorSets(VkDevice handle, const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateDescriptorSets(handle, info, made);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->descriptorSetCount; i++) {
        SetLayout *layout = FIND(DESCRIPTOR_SET_LAYOUT, info->pSetLayouts[i]);
        if (!layout) continue;
        note_gap(laid_out(TRACK(Set, DESCRIPTOR_SET, made[i], finish_set), layout), gap_in_chain(info->pNext));
    }
    return result;
}

/* Elements past a binding's last roll over into the next bindings, which is where they lie here too. */
static Descriptor *descriptor_at(Set *set, uint32_t binding, size_t element) {
    Slot *slot = set ? slot_at(set->layout, binding) : NULL;
    if (!slot || !is_kept(slot->type) || slot->first + element >= set->layout->descriptors) return NULL;
    return &set->descriptors[slot->first + element];
}

static void copy_descriptor(Set *set, uint32_t binding, size_t element, const Descriptor *source) {
    Descriptor *target = descriptor_at(set, binding, element);
    if (!target || !source) return;
    Sampling sampling = slot_at(set->layout, binding)->immutable ? target->sampling : source->sampling;
    *target = (Descriptor){source->as, sampling, source->is_written};
    set->writes++;
}

/* `info` is of the kind that the type takes. */
static void write_descriptor(Set *set, uint32_t binding, size_t element, VkDescriptorType type, const void *info) {
    if (!set) return;
    Descriptor written = {.is_written = true};
    if (is_buffer(type)) memcpy(&written.as.buffer, info, sizeof written.as.buffer);
    else if (is_texel_buffer(type)) memcpy(&written.as.texels, info, sizeof written.as.texels);
    else memcpy(&written.as.image, info, offsetof(VkDescriptorImageInfo, imageLayout) + sizeof(VkImageLayout));
    if (has_sampler(type)) written.sampling = sampling_of(set->object.device, written.as.image.sampler);
    copy_descriptor(set, binding, element, &written);
}

static const void *info_in(const VkWriteDescriptorSet *write, size_t index) {
    if (is_buffer(write->descriptorType)) return &write->pBufferInfo[index];
    if (is_texel_buffer(write->descriptorType)) return &write->pTexelBufferView[index];
    return &write->pImageInfo[index];
}

/* NULL unless they all lie in the set's inline blocks. */
static uint8_t *inline_bytes_at(Set *set, uint32_t binding, size_t offset, size_t size) {
    Slot *slot = set ? slot_at(set->layout, binding) : NULL;
    if (!slot || !is_inline(slot->type) || slot->first + offset + size > set->layout->inline_bytes) return NULL;
    return set->inline_bytes + slot->first + offset;
}

static void write_inline(Set *set, uint32_t binding, size_t offset, size_t size, const void *bytes) {
    uint8_t *target = inline_bytes_at(set, binding, offset, size);
    if (!target || !bytes) return;
    memmove(target, bytes, size);
    set->writes++;
}

void write_set(Set *set, const VkWriteDescriptorSet *write) {
    const VkWriteDescriptorSetInlineUniformBlock *block =
        in_chain(write->pNext, TYPE(WRITE_DESCRIPTOR_SET_INLINE_UNIFORM_BLOCK));
    note_gap(set, gap_in_chain(write->pNext));
    if (block) write_inline(set, write->dstBinding, write->dstArrayElement, block->dataSize, block->pData);
    for (size_t i = 0; is_kept(write->descriptorType) && i < write->descriptorCount; i++)
        write_descriptor(set, write->dstBinding, write->dstArrayElement + i, write->descriptorType,
                         info_in(write, i));
}

void write_by_template(Set *set, const Template *template, const void *data) {
    note_gap(set, template->gap);
    EACH(entry, template->entries) {
        const char *first = (const char *)data + entry->offset;
        if (is_inline(entry->descriptorType))
            write_inline(set, entry->dstBinding, entry->dstArrayElement, entry->descriptorCount, first);
        for (size_t i = 0; is_kept(entry->descriptorType) && i < entry->descriptorCount; i++)
            write_descriptor(set, entry->dstBinding, entry->dstArrayElement + i, entry->descriptorType,
                             first + i * entry->stride);
    }
}

static void copy_set(Device *device, const VkCopyDescriptorSet *copy) {
    Set *source = FIND(DESCRIPTOR_SET, copy->srcSet), *target = FIND(DESCRIPTOR_SET, copy->dstSet);
    Slot *slot = source ? slot_at(source->layout, copy->srcBinding) : NULL;
    if (!slot) return;
    note_gap(target, source->gap);
    note_gap(target, gap_in_chain(copy->pNext));
    if (slot->type == VK_DESCRIPTOR_TYPE_MUTABLE_EXT) note_gap(target, "a mutable descriptor");
    write_inline(target, copy->dstBinding, copy->dstArrayElement, copy->descriptorCount,
                 inline_bytes_at(source, copy->srcBinding, copy->srcArrayElement, copy->descriptorCount));
    for (size_t at = 0; is_kept(slot->type) && at < copy->descriptorCount; at++)
        copy_descriptor(target, copy->dstBinding, copy->dstArrayElement + at,
                        descriptor_at(source, copy->srcBinding, copy->srcArrayElement + at));
}

void on_UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet *writes,
                             uint32_t copy_count, const VkCopyDescriptorSet *copies) {
    LOCKED(handle);
    device->next.UpdateDescriptorSets(handle, write_count, writes, copy_count, copies);
    for (uint32_t i = 0; i < write_count; i++) write_set(FIND(DESCRIPTOR_SET, writes[i].dstSet), &writes[i]);
    for (uint32_t i = 0; i < copy_count; i++) copy_set(device, &copies[i]);
}

static void finish_template(void *template) { free(((Template *)template)->entries.items); }

VkResult on_CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo *info,
                                           const VkAllocationCallbacks *allocator, VkDescriptorUpdateTemplate *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateDescriptorUpdateTemplate(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Template *template = TRACK(Template, DESCRIPTOR_UPDATE_TEMPLATE, *made, finish_template);
    template->bind_point = info->pipelineBindPoint;
    template->gap = gap_in_chain(info->pNext);
    template->entries.count = info->descriptorUpdateEntryCount;
    template->entries.items =
        duplicate(info->pDescriptorUpdateEntries, template->entries.count * sizeof *template->entries.items);
    return result;
}

void on_UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet set, VkDescriptorUpdateTemplate template,
                                        const void *data) {
    LOCKED(handle);
    device->next.UpdateDescriptorSetWithTemplate(handle, set, template, data);
    write_by_template(FIND(DESCRIPTOR_SET, set), FIND(DESCRIPTOR_UPDATE_TEMPLATE, template), data);
}
