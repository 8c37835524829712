#include "commands/launches.h"

#include "base/journal.h"
#include "resources/shadow.h"

static const char *gap_in(VkDescriptorType type) {
    if (type == VK_DESCRIPTOR_TYPE_MUTABLE_EXT) return "a mutable descriptor";
    /* It writes no buffer. The launch is recorded, and the reference executor says what it lacks for it. */
    if (type == VK_DESCRIPTOR_TYPE_ACCELERATION_STRUCTURE_KHR) return NULL;
    return is_kept(type) || is_inline(type) ? NULL : "a kind of descriptor that it doesn't know";
}

static bool is_loose(const Slot *slot) {
    return slot->flags &
           (VK_DESCRIPTOR_BINDING_PARTIALLY_BOUND_BIT | VK_DESCRIPTOR_BINDING_VARIABLE_DESCRIPTOR_COUNT_BIT);
}

static void use_buffer(Step *step, Use use, const Slot *slot, VkDescriptorBufferInfo info) {
    use.range = range_of(step->pipeline->object.device, info.buffer, info.offset, info.range);
    use.excess = info.range == WHOLE_SIZE ? 0 : info.range - use.range.size;
    if (info.range && !info.buffer) step->gap = "a null descriptor";
    if (!use.range.size && is_loose(slot)) step->gap = "a partly bound set";
    add_use(step, use);
}

static void use_texel_buffer(Step *step, Use use, const Slot *slot, const Descriptor *descriptor) {
    const BufferView *view = find(step->pipeline->object.device, VK_OBJECT_TYPE_BUFFER_VIEW, descriptor->as.texels);
    if (descriptor->is_written && !descriptor->as.texels) step->gap = "a null descriptor";
    use.is_written &= slot->type == VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER;
    use.format = view ? view->format : VK_FORMAT_UNDEFINED;
    use.buffer_view = view ? view->id : 0;
    use_buffer(step, use, slot, view ? view->viewed : (VkDescriptorBufferInfo){0});
}

static void use_image(Step *step, Use use, const Slot *slot, const Descriptor *descriptor) {
    VkDescriptorImageInfo info = descriptor->as.image;
    const ImageView *view = find(step->pipeline->object.device, VK_OBJECT_TYPE_IMAGE_VIEW, info.imageView);
    if (descriptor->is_written && !info.imageView) step->gap = "a null descriptor";
    if (view && view->unchecked) step->unchecked = view->unchecked;
    if (!view || !view->image || view->image->texels.is_destroyed) return;
    use.is_written &= slot->type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
    use.view = view->id;
    for (uint32_t level = 0; level < view->part.levelCount; level++) {
        use.range = level_range(view->image, view->part, view->part.baseMipLevel + level, info.imageLayout);
        add_use(step, use);
    }
}

static void use_sampler(Step *step, Place place, Sampling sampling) {
    if (sampling.unchecked && !step->unchecked) step->unchecked = sampling.unchecked;
    if (sampling.id) APPEND(step->samplers, {place, sampling.id});
}

static void use_descriptors(Step *step, const Binding *binding, BoundSet bound, const Slot *slot) {
    step->has_images |= has_image(slot->type);
    /* Those that the shader doesn't reach may be in any layout, so the layer must not touch them. */
    if (slot->count > 1 && !is_buffer(slot->type) && !is_texel_buffer(slot->type) && is_loose(slot))
        step->gap = "a partly bound set";
    for (uint32_t element = 0; element < slot->count && !step->gap; element++) {
        Descriptor each = bound.set->descriptors[slot->first + element];
        Use use = {.role = BOUND, .place = {binding->set, binding->binding, element},
                   .is_written = binding->is_written, .descriptor = slot->type};
        if (is_dynamic(slot->type) && bound.dynamic_offsets)
            each.as.buffer.offset += bound.dynamic_offsets[slot->first_dynamic + element];
        if (!each.is_written && !slot->immutable && is_loose(slot)) step->gap = "a partly bound set";
        if (is_buffer(slot->type)) use_buffer(step, use, slot, each.as.buffer);
        if (is_texel_buffer(slot->type)) use_texel_buffer(step, use, slot, &each);
        if (has_image(slot->type)) use_image(step, use, slot, &each);
        if (has_sampler(slot->type)) use_sampler(step, use.place, each.sampling);
    }
}

/* Where a descriptor is missing, nothing is added, and the diagnosis says so. */
static void use_binding(Step *step, const Binding *binding) {
    VkDescriptorBindingFlags late =
        VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT | VK_DESCRIPTOR_BINDING_UPDATE_UNUSED_WHILE_PENDING_BIT;
    BoundSet bound = set_at(&step->sets, binding->set);
    Slot *slot = bound.set ? slot_at(bound.set->layout, binding->binding) : NULL;
    if (!slot) return;
    if (!step->gap) step->gap = bound.set->gap ? bound.set->gap : gap_in(slot->type);
    if (slot->flags & late) step->is_bound_late = true;
    if (is_kept(slot->type)) use_descriptors(step, binding, bound, slot);
    if (is_inline(slot->type)) {
        uint8_t *bytes = duplicate(bound.set->inline_bytes + slot->first, slot->count);
        APPEND(step->blocks, {{binding->set, binding->binding, 0}, bytes, slot->count});
    }
}

static uint64_t set_writes(const Step *step) {
    uint64_t writes = 0;
    EACH(bound, step->sets) writes += bound->set->writes;
    return writes;
}

static void use_bindings(Step *step) {
    EACH(binding, step->pipeline->shader->bindings) use_binding(step, binding);
    step->set_writes = set_writes(step);
}

/* The bound uses come first. */
static bool binds_the_same(const Step *old, const Step *new) {
    size_t bound = 0;
    EACH(use, old->uses) bound += use->role == BOUND;
    if (new->gap || bound != new->uses.count || old->blocks.count != new->blocks.count) return false;
    if (old->unchecked != new->unchecked || old->samplers.count != new->samplers.count) return false;
    for (size_t i = 0; i < bound; i++) {
        Use one = old->uses.items[i], other = new->uses.items[i];
        if (!is_same_range(one.range, other.range) || one.view != other.view || one.format != other.format)
            return false;
    }
    for (size_t i = 0; i < old->samplers.count; i++)
        if (old->samplers.items[i].id != new->samplers.items[i].id) return false;
    for (size_t i = 0; i < old->blocks.count; i++) {
        InlineBlock one = old->blocks.items[i], other = new->blocks.items[i];
        if (one.size && memcmp(one.bytes, other.bytes, one.size)) return false;
    }
    return true;
}

#define SWAP(one, other) do { __typeof__(one) held = one; one = other; other = held; } while (0)

void follow_descriptors(Step *step) {
    bool can_follow = step->is_bound_late && step->ends_segment && (step->starts_segment || !step->has_images);
    if (!step->sets.count || (step->gap && !can_follow) || step->set_writes == set_writes(step)) return;
    Step now = {.pipeline = retain(step->pipeline)};
    EACH(bound, step->sets) bind_set(&now.sets, *bound);
    use_bindings(&now);
    step->set_writes = now.set_writes;
    if (can_follow) {
        EACH(use, step->uses)
            if (use->role != BOUND) add_use(&now, *use);
        SWAP(step->uses, now.uses);
        SWAP(step->blocks, now.blocks);
        SWAP(step->samplers, now.samplers);
        step->gap = now.gap;
        step->unchecked = now.unchecked;
    } else if (!binds_the_same(step, &now)) {
        step->gap = "descriptors that were written after their dispatch was recorded";
    }
    clear_step(&now);
}

static bool points_into(const uint8_t *bytes, size_t size, const Buffer *buffer) {
    for (size_t at = 0; at + sizeof(VkDeviceAddress) <= size; at += 4) {
        VkDeviceAddress address;
        memcpy(&address, bytes + at, sizeof address);
        if (address - buffer->address <= buffer->size) return true;
    }
    return false;
}

static void use_addressed(void *object, void *context) {
    Buffer *buffer = object;
    Step *step = context;
    if (!buffer->address) return;
    if (buffer->memory) pin(buffer); /* the program need not keep one that the shader doesn't really reach */
    Range whole = range_of(buffer->object.device, buffer->object.handle, 0, WHOLE_SIZE);
    add_use(step, (Use){.role = ADDRESSED, .range = whole, .is_written = true});
}

static void use_if_pushed(void *buffer, void *context) {
    Step *step = context;
    if (points_into(step->bytes, step->size, buffer)) use_addressed(buffer, step);
}

typedef struct {
    const Step *first, *launch;
    bool is_found;
} Search;

static void look_for_address(void *object, void *context) {
    Buffer *buffer = object;
    Search *search = context;
    if (buffer->addressed_at < search->launch->listed_at) return;
    for (const Step *step = search->first; step <= search->launch; step++) {
        search->is_found |= points_into(step->bytes, step->size, buffer);
        EACH(use, step->uses)
            if (use->role != COVERED && has_shadow(use->range))
                search->is_found |= points_into(shadow_of(use->range), use->range.size, buffer);
    }
}

bool may_reach_more(const Step *first, const Step *launch) {
    Search search = {first, launch, false};
    if (launch->listed_at) visit(launch->pipeline->object.device, VK_OBJECT_TYPE_BUFFER, look_for_address, &search);
    return search.is_found;
}

static void use_addresses(Device *device, Step *step) {
    size_t before = step->uses.count;
    if (!step->pipeline->shader->loads_addresses) visit(device, VK_OBJECT_TYPE_BUFFER, use_if_pushed, step);
    if (step->uses.count > before) return;
    visit(device, VK_OBJECT_TYPE_BUFFER, use_addressed, step);
    if (step->pipeline->shader->loads_addresses) step->listed_at = new_id();
}

static Step *add_launch(Commands *commands, const char *command, uint32_t x, uint32_t y, uint32_t z) {
    const State *state = &commands->state;
    Step *step = add_step(commands, LAUNCH, command);
    Pipeline *pipeline = step->pipeline = retain(state->pipeline);
    memcpy(step->groups, (uint32_t[]){x, y, z}, sizeof step->groups);
    if (state->labels.count) step->label = duplicate_text(state->labels.items[state->labels.count - 1]);
    step->gap = commands->gap ? commands->gap : pipeline ? pipeline->gap : "a shader object";
    if (step->gap || !is_recording()) return step;
    step->size = MIN(state->pushed_bytes, pipeline->pushed_bytes);
    step->bytes = duplicate(state->pushed, step->size);
    EACH(binding, pipeline->shader->bindings) {
        BoundSet bound = set_at(&state->sets, binding->set);
        if (bound.set && !set_at(&step->sets, binding->set).set) bind_set(&step->sets, bound);
    }
    use_bindings(step);
    if (pipeline->shader->uses_addresses) use_addresses(commands->object.device, step);
    return step;
}

/* The segment for the launch that was last added. */
static VkCommandBuffer segment_for_launch(Commands *commands) {
    keep_inputs(commands, commands->steps.count - 1);
    VkCommandBuffer handle = segment_with_state(commands);
    separate(commands->object.device, handle);
    return handle;
}

void on_CmdDispatch(VkCommandBuffer handle, uint32_t x, uint32_t y, uint32_t z) {
    RECORDING(handle);
    Step *step = add_launch(commands, "vkCmdDispatch", x, y, z);
    device->next.CmdDispatch(segment_for_launch(commands), x, y, z);
    keep_results(commands, step);
}

void on_CmdDispatchBase(VkCommandBuffer handle, uint32_t first_x, uint32_t first_y, uint32_t first_z, uint32_t x,
                        uint32_t y, uint32_t z) {
    RECORDING(handle);
    Step *step = add_launch(commands, "vkCmdDispatchBase", x, y, z);
    memcpy(step->first_group, (uint32_t[]){first_x, first_y, first_z}, sizeof step->first_group);
    device->next.CmdDispatchBase(segment_for_launch(commands), first_x, first_y, first_z, x, y, z);
    keep_results(commands, step);
}

void on_CmdDispatchIndirect(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset) {
    RECORDING(handle);
    Step *step = add_launch(commands, "vkCmdDispatchIndirect", 0, 0, 0);
    Range groups = range_of(device, buffer, offset, sizeof step->groups);
    if (groups.size == sizeof step->groups) add_use(step, (Use){.role = INDIRECT, .range = groups});
    else {
        step->gap = "workgroup counts that lie outside their buffer";
        step->is_bound_late = false; /* no descriptor will mend that */
    }
    device->next.CmdDispatchIndirect(segment_for_launch(commands), buffer, offset);
    keep_results(commands, step);
}
