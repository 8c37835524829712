/* Descriptor sets, of which only the buffers are kept. */
#include "layer.h"

bool is_dynamic(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
}

bool is_buffer(VkDescriptorType type) {
    return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || is_dynamic(type);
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

static void finish_layout(void *layout) { free(((SetLayout *)layout)->slots.items); }

VkResult on_CreateDescriptorSetLayout(VkDevice handle, const VkDescriptorSetLayoutCreateInfo *info,
                                      const VkAllocationCallbacks *allocator, VkDescriptorSetLayout *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateDescriptorSetLayout(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    SetLayout *layout = TRACK(SetLayout, DESCRIPTOR_SET_LAYOUT, *made, finish_layout);
    for (uint32_t i = 0; i < info->bindingCount; i++) {
        const VkDescriptorSetLayoutBinding *each = &info->pBindings[i];
        APPEND(layout->slots, {.binding = each->binding, .count = each->descriptorCount, .type = each->descriptorType});
    }
    if (info->bindingCount) qsort(layout->slots.items, info->bindingCount, sizeof(Slot), by_binding);
    EACH(slot, layout->slots) {
        slot->first = layout->descriptors;
        slot->first_dynamic = layout->dynamic_offsets;
        layout->descriptors += is_buffer(slot->type) * slot->count;
        layout->dynamic_offsets += is_dynamic(slot->type) * slot->count;
    }
    const VkDescriptorSetLayoutBindingFlagsCreateInfo *flags =
        in_chain(info->pNext, TYPE(DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO));
    for (uint32_t i = 0; flags && i < flags->bindingCount; i++) layout->is_loose |= flags->pBindingFlags[i] != 0;
    return result;
}

static void finish_set(void *object) {
    Set *set = object;
    release(set->layout);
    free(set->descriptors);
}

static Set *laid_out(Set *set, SetLayout *layout) {
    set->layout = retain(layout);
    set->descriptors = zeroed(layout->descriptors * sizeof *set->descriptors);
    return set;
}

Set *pushed_set(Device *device, SetLayout *layout) {
    return laid_out(unlisted(device, sizeof(Set), finish_set), layout);
}

VkResult on_AllocateDescriptorSets(VkDevice handle, const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *made) {
    LOCKED(handle);
    VkResult result = device->next.AllocateDescriptorSets(handle, info, made);
    for (uint32_t i = 0; result == VK_SUCCESS && i < info->descriptorSetCount; i++) {
        SetLayout *layout = FIND(DESCRIPTOR_SET_LAYOUT, info->pSetLayouts[i]);
        if (layout) laid_out(TRACK(Set, DESCRIPTOR_SET, made[i], finish_set), layout);
    }
    return result;
}

/* Elements past a binding's last roll over into the next bindings, which is where they lie here too. */
static VkDescriptorBufferInfo *descriptor_at(Set *set, uint32_t binding, size_t element) {
    Slot *slot = set ? slot_at(set->layout, binding) : NULL;
    if (!slot || !is_buffer(slot->type) || slot->first + element >= set->layout->descriptors) return NULL;
    return &set->descriptors[slot->first + element];
}

static void write_descriptor(Set *set, uint32_t binding, size_t element, const void *info) {
    VkDescriptorBufferInfo *descriptor = descriptor_at(set, binding, element);
    if (!descriptor || !info) return;
    memmove(descriptor, info, sizeof *descriptor);
    if (set->was_used && set->layout->is_loose) set->object.device->epoch++;
}

void write_set(Set *set, const VkWriteDescriptorSet *write) {
    for (size_t i = 0; is_buffer(write->descriptorType) && i < write->descriptorCount; i++)
        write_descriptor(set, write->dstBinding, write->dstArrayElement + i, &write->pBufferInfo[i]);
}

void write_by_template(Set *set, const Template *template, const void *data) {
    EACH(entry, template->entries)
        for (size_t i = 0; is_buffer(entry->descriptorType) && i < entry->descriptorCount; i++)
            write_descriptor(set, entry->dstBinding, entry->dstArrayElement + i,
                             (const char *)data + entry->offset + i * entry->stride);
}

void on_UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet *writes,
                             uint32_t copy_count, const VkCopyDescriptorSet *copies) {
    LOCKED(handle);
    device->next.UpdateDescriptorSets(handle, write_count, writes, copy_count, copies);
    for (uint32_t i = 0; i < write_count; i++) write_set(FIND(DESCRIPTOR_SET, writes[i].dstSet), &writes[i]);
    for (uint32_t i = 0; i < copy_count; i++) {
        const VkCopyDescriptorSet *copy = &copies[i];
        Set *source = FIND(DESCRIPTOR_SET, copy->srcSet), *target = FIND(DESCRIPTOR_SET, copy->dstSet);
        for (size_t at = 0; at < copy->descriptorCount; at++)
            write_descriptor(target, copy->dstBinding, copy->dstArrayElement + at,
                             descriptor_at(source, copy->srcBinding, copy->srcArrayElement + at));
    }
}

static void finish_template(void *template) { free(((Template *)template)->entries.items); }

VkResult on_CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo *info,
                                           const VkAllocationCallbacks *allocator, VkDescriptorUpdateTemplate *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateDescriptorUpdateTemplate(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Template *template = TRACK(Template, DESCRIPTOR_UPDATE_TEMPLATE, *made, finish_template);
    template->bind_point = info->pipelineBindPoint;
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
