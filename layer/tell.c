/* What the journal says of each thing. */
#include "layer.h"

static const char *const STEP_EVENTS[] = {
    [LAUNCH] = "launch", [COPY] = "copy", [FILL] = "fill", [UPDATE] = "update", [BARRIER] = "barrier"};
static const char *const ROLES[] = {[BOUND] = "bound",   [ADDRESSED] = "addressed", [INDIRECT] = "indirect",
                                    [SOURCE] = "source", [TARGET] = "target",       [COVERED] = "covered"};

static void put_features(const char *separator, uint64_t type, const VkBool32 *flags, uint64_t count) {
    put("%s\"%llu\": \"", separator, (unsigned long long)type);
    for (uint64_t i = 0; i < count; i++) put("%d", flags[i] != 0);
    put("\"");
}

/* SPVDBG_FEATURES has pairs of numbers: the type of a struct of features, and how many it has. */
static void put_enabled(const VkDeviceCreateInfo *info) {
    const char *separator = "";
    char *known = getenv("SPVDBG_FEATURES");
    put(", \"features\": {");
    for (uint64_t type; known && (type = strtoull(known, &known, 10));) {
        uint64_t count = strtoull(known, &known, 10);
        const VkBaseInStructure *found = in_chain(info->pNext, (VkStructureType)type);
        const void *flags = found ? found + 1 : NULL;
        if (!found && type == TYPE(PHYSICAL_DEVICE_FEATURES_2)) flags = info->pEnabledFeatures;
        if (!flags) continue;
        put_features(separator, type, flags, count);
        separator = ", ";
    }
    put("}, \"extensions\": [");
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        put("%s", i ? ", " : "");
        put_quoted(info->ppEnabledExtensionNames[i]);
    }
    put("]");
}

void tell_device(Device *device, const VkDeviceCreateInfo *info, const char *name, uint32_t subgroup_size) {
    open_journal(); /* this may be a child of the process that made the instance */
    begin_line("device");
    put_number("id", device->id);
    put_text("name", name);
    put_number("subgroup_size", subgroup_size);
    put_enabled(info);
    end_line();
    flush_journal();
}

static void tell_pipeline(Pipeline *pipeline) {
    Shader *shader = pipeline->shader;
    if (!shader->is_told) {
        begin_line("shader");
        put_number("id", shader->id);
        put_stored(shader->code, shader->size);
        end_line();
    }
    begin_line("pipeline");
    put_number("id", pipeline->id);
    put_number("device", pipeline->object.device->id);
    put_number("shader", shader->id);
    put_text("entry", pipeline->entry);
    put_text("name", pipeline->object.name);
    put_number("subgroup_size", pipeline->subgroup_size);
    put_number("full_subgroups", pipeline->full_subgroups);
    put(", \"constants\": [");
    EACH(constant, pipeline->constants) {
        put("%s{\"id\": %u", constant == pipeline->constants.items ? "" : ", ", constant->id);
        put_hex("hex", constant->bytes, constant->size);
        put("}");
    }
    put("]");
    end_line();
    shader->is_told = pipeline->is_told = true;
}

static void put_use(const char *separator, const Use *use) {
    const Buffer *buffer = use->range.buffer;
    put("%s{\"role\": \"%s\"", separator, ROLES[use->role]);
    put_number("memory", buffer->memory->id);
    put_number("start", buffer->start + use->range.offset);
    put_number("size", use->range.size);
    put_text("name", buffer->object.name);
    if (use->role == ADDRESSED) put_number("address", buffer->address);
    if (use->excess) put_number("excess", use->excess);
    if (use->role == BOUND) put(", \"place\": [%u, %u, %u]", use->set, use->binding, use->element);
    put("}");
}

static void put_groups(const Step *step) {
    uint32_t groups[3];
    memcpy(groups, step->groups, sizeof groups);
    EACH(use, step->uses)
        if (use->role == INDIRECT) memcpy(groups, shadow_of(use->range), sizeof groups);
    put(", \"groups\": [%u, %u, %u]", groups[0], groups[1], groups[2]);
}

void tell_step(const Step *step, uint64_t number, uint64_t launch, const char *gap) {
    if (step->pipeline && !step->pipeline->is_told) tell_pipeline(step->pipeline);
    begin_line(STEP_EVENTS[step->kind]);
    put_number("step", number);
    put_text("command", step->command);
    const char *separator = "";
    put(", \"uses\": [");
    EACH(use, step->uses) {
        if (use->range.buffer->is_destroyed && use->role != SOURCE && use->role != TARGET) continue;
        put_use(separator, use);
        separator = ", ";
    }
    put("]");
    if (step->size) put_hex("hex", step->bytes, step->size);
    if (step->kind == FILL) put_number("word", step->word);
    if (step->kind == BARRIER) {
        put_number("signalled_at", step->signalled_at);
        put_number("source_stages", step->scopes.source_stages);
        put_number("source_access", step->scopes.source_access);
        put_number("target_stages", step->scopes.target_stages);
        put_number("target_access", step->scopes.target_access);
    }
    if (step->kind == LAUNCH) {
        put_number("launch", launch);
        put_number("pipeline", step->pipeline ? step->pipeline->id : 0);
        put_number("loads_addresses", step->pipeline && step->pipeline->shader->loads_addresses);
        put_text("label", step->label);
        put_text("gap", gap);
        put_groups(step);
    }
    end_line();
}

/* An earlier step of the same command buffer may have written them. */
void tell_groups(const Step *step, uint64_t number) {
    EACH(use, step->uses) {
        if (use->role != INDIRECT) continue;
        begin_line("groups");
        put_number("step", number);
        put_groups(step);
        end_line();
    }
}

void tell_bytes(const char *event, uint64_t step, const Memory *memory, VkDeviceSize start, VkDeviceSize stop) {
    begin_line(event);
    put_number("step", step);
    put_number("memory", memory->id);
    put_number("start", start);
    put_stored(memory->shadow + start, stop - start);
    end_line();
}
