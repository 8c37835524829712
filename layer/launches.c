/* A dispatch, with every range that it can reach. */
#include "layer.h"

static const char *gap_in(VkDescriptorType type) {
    switch (type) {
    case VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER: return "a texel buffer";
    case VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK: return "an inline uniform block";
    case VK_DESCRIPTOR_TYPE_MUTABLE_EXT: return "a mutable descriptor";
    default: return NULL;
    }
}

/* Where a descriptor is missing, nothing is added, and the diagnosis says so. */
static void use_binding(Commands *commands, Step *step, const Binding *binding) {
    Device *device = commands->object.device;
    BoundSet bound = binding->set < MOST_SETS ? commands->now.sets[binding->set] : (BoundSet){0};
    Slot *slot = bound.set ? slot_at(bound.set->layout, binding->binding) : NULL;
    if (commands->now.has_descriptor_buffers) step->gap = "descriptor buffers";
    if (!slot) return;
    if (gap_in(slot->type)) step->gap = gap_in(slot->type);
    if (bound.set->layout->is_loose) step->epoch = device->epoch;
    bound.set->was_used = true;
    for (uint32_t element = 0; is_buffer(slot->type) && element < slot->count; element++) {
        VkDescriptorBufferInfo info = bound.set->descriptors[slot->first + element];
        if (is_dynamic(slot->type) && bound.dynamic_offsets)
            info.offset += bound.dynamic_offsets[slot->first_dynamic + element];
        Range range = range_of(device, info.buffer, info.offset, info.range);
        if (info.range && !info.buffer) step->gap = "a null descriptor";
        if (!range.size && bound.set->layout->is_loose) step->gap = "a partly bound set";
        VkDeviceSize excess = info.range == WHOLE_SIZE ? 0 : info.range - range.size;
        add_use(step, (Use){BOUND, range, binding->set, binding->binding, element, binding->is_written, {0}, excess});
    }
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
    add_use(step, (Use){.role = ADDRESSED, .range = whole, .is_kept = true});
}

static void use_if_pushed(void *buffer, void *context) {
    Step *step = context;
    if (points_into(step->bytes, step->size, buffer)) use_addressed(buffer, step);
}

typedef struct {
    Commands *commands;
    const Step *launch;
    bool is_found;
} Search;

static void look_for_address(void *object, void *context) {
    Buffer *buffer = object;
    Search *search = context;
    if (buffer->addressed_at < search->launch->listed_at) return;
    for (const Step *step = search->commands->now.steps.items; step <= search->launch; step++) {
        search->is_found |= points_into(step->bytes, step->size, buffer);
        EACH(use, step->uses)
            if (use->role != COVERED) search->is_found |= points_into(shadow_of(use->range), use->range.size, buffer);
    }
}

bool may_reach_more(Commands *commands, const Step *step) {
    Search search = {commands, step, false};
    if (step->listed_at) visit(commands->object.device, VK_OBJECT_TYPE_BUFFER, look_for_address, &search);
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
    Step *step = add_step(commands, LAUNCH, command);
    Pipeline *pipeline = step->pipeline = retain(commands->now.pipeline);
    memcpy(step->groups, (uint32_t[]){x, y, z}, sizeof step->groups);
    if (!pipeline) {
        step->gap = "a shader object, or a pipeline that was made without its code";
        return step;
    }
    step->size = MIN(commands->now.pushed_bytes, pipeline->pushed_bytes);
    step->bytes = duplicate(commands->now.pushed, step->size);
    EACH(label, commands->now.labels)
        if (label + 1 == commands->now.labels.items + commands->now.labels.count) step->label = duplicate_text(*label);
    EACH(binding, pipeline->shader->bindings) use_binding(commands, step, binding);
    if (pipeline->shader->uses_addresses) use_addresses(commands->object.device, step);
    keep_results(commands, step);
    return step;
}

void on_CmdDispatch(VkCommandBuffer handle, uint32_t x, uint32_t y, uint32_t z) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdDispatch(handle, x, y, z);
    add_launch(commands, "vkCmdDispatch", x, y, z);
}

void on_CmdDispatchBase(VkCommandBuffer handle, uint32_t first_x, uint32_t first_y, uint32_t first_z, uint32_t x,
                        uint32_t y, uint32_t z) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdDispatchBase(handle, first_x, first_y, first_z, x, y, z);
    Step *step = add_launch(commands, "vkCmdDispatchBase", x, y, z);
    if (first_x || first_y || first_z) step->gap = "workgroups that don't start at 0";
}

void on_CmdDispatchIndirect(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdDispatchIndirect(handle, buffer, offset);
    Step *step = add_launch(commands, "vkCmdDispatchIndirect", 0, 0, 0);
    Range groups = range_of(device, buffer, offset, sizeof step->groups);
    if (groups.size == sizeof step->groups) add_use(step, (Use){.role = INDIRECT, .range = groups});
    else step->gap = "workgroup counts that lie outside their buffer";
}
