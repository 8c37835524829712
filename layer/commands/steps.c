#include "commands/steps.h"

#include "base/journal.h"
#include "resources/shadow.h"

static const char *const STEP_EVENTS[] = {
    [LAUNCH] = "launch", [COPY] = "copy", [FILL] = "fill", [UPDATE] = "update",
    [CLEAR] = "clear", [BARRIER] = "barrier"};
static const char *const ROLES[] = {[BOUND] = "bound",   [ADDRESSED] = "addressed", [INDIRECT] = "indirect",
                                    [SOURCE] = "source", [TARGET] = "target",       [COVERED] = "covered"};

Scopes full_scopes(void) {
    VkFlags64 all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    return (Scopes){all, VK_ACCESS_MEMORY_WRITE_BIT, all, any};
}

bool is_input(const Use *use) { return use->role != TARGET && use->role != COVERED; }

bool needs_looking_at(const Use *use) {
    return is_input(use) && (use->range.buffer->is_image || use->range.buffer->home.is_aliased);
}

void add_use(Step *step, Use use) {
    const Buffer *buffer = use.range.buffer;
    if (buffer && use.role != COVERED && !step->gap) step->gap = buffer->memory ? buffer->gap : "a sparse buffer";
    if (!use.range.size) return;
    retain(use.range.buffer);
    *APPEND(step->uses, {0}) = use;
}

Step copy_of_step(const Step *step) {
    Step copy = *step;
    copy.uses.items = NULL, copy.blocks.items = NULL, copy.sets.items = NULL;
    copy.uses.count = copy.blocks.count = copy.sets.count = 0;
    copy.samplers.items = NULL, copy.samplers.count = 0;
    EACH(sampler, step->samplers) APPEND(copy.samplers, {sampler->place, sampler->id});
    copy.bytes = duplicate(step->bytes, step->size);
    copy.label = duplicate_text(step->label);
    retain(step->pipeline);
    retain(step->misuse.asked.buffer);
    EACH(use, step->uses) add_use(&copy, *use);
    EACH(block, step->blocks) APPEND(copy.blocks, {block->place, duplicate(block->bytes, block->size), block->size});
    EACH(bound, step->sets) bind_set(&copy.sets, *bound);
    return copy;
}

void clear_step(Step *step) {
    EACH(use, step->uses) release(use->range.buffer);
    EACH(block, step->blocks) free(block->bytes);
    FREE_LIST(step->uses);
    FREE_LIST(step->blocks);
    FREE_LIST(step->samplers);
    clear_sets(&step->sets);
    release(step->pipeline);
    release(step->misuse.asked.buffer);
    free(step->bytes);
    free(step->label);
}

static void put_use(const char *separator, const Use *use) {
    const Buffer *buffer = use->range.buffer;
    put("%s{\"role\": \"%s\"", separator, ROLES[use->role]);
    put_number("memory", buffer->memory->id);
    put_number("start", start_of(use->range));
    put_number("size", use->range.size);
    put_text("name", buffer->object.name);
    if (use->role == ADDRESSED) put_number("address", buffer->address);
    if (use->excess) put_number("excess", use->excess);
    if (use->role == BOUND) put_three("place", use->place.set, use->place.binding, use->place.element);
    if (buffer->is_image) put_number("layout", (uint64_t)use->range.layout);
    if (use->view) put_number("view", use->view);
    if (use->format) put_number("format", (uint64_t)use->format);
    if (use->buffer_view) put_number("buffer_view", use->buffer_view);
    if (use->view || use->buffer_view) put_number("descriptor", (uint64_t)use->descriptor);
    if (buffer->home.is_aliased) put_number("is_aliased", true);
    if (use->pitches.row) {
        put_number("first", use->pitches.first);
        put_number("row", use->pitches.row);
        put_number("plane", use->pitches.plane);
    }
    put("}");
}

static void put_groups(const Step *step) {
    uint32_t groups[3];
    memcpy(groups, step->groups, sizeof groups);
    EACH(use, step->uses)
        if (use->role == INDIRECT) memcpy(groups, shadow_of(use->range), sizeof groups);
    put_three("groups", groups[0], groups[1], groups[2]);
}

static void put_uses(const Step *step) {
    const char *separator = "";
    put(", \"uses\": [");
    EACH(use, step->uses) {
        if (use->range.buffer->is_destroyed && use->role != SOURCE && use->role != TARGET) continue;
        put_use(separator, use);
        separator = ", ";
    }
    put("]");
}

static void put_samplers(const Step *step) {
    put(", \"samplers\": [");
    EACH(sampler, step->samplers) {
        put("%s{\"id\": %llu", sampler == step->samplers.items ? "" : ", ", (unsigned long long)sampler->id);
        put_three("place", sampler->place.set, sampler->place.binding, sampler->place.element);
        put("}");
    }
    put("]");
}

static const char *why_unchecked(const Step *step) {
    EACH(use, step->uses)
        if (is_drawn(use->range)) return WHAT_GRAPHICS_DREW;
    return step->unchecked;
}

static void put_gap(const char *gap) {
    put_text("gap", gap);
    say_gap(gap);
}

static void put_launch(const Step *step) {
    put_number("pipeline", step->pipeline->id);
    put_number("loads_addresses", step->pipeline->shader->loads_addresses);
    put_text("name", step->pipeline->object.name);
    put_text("label", step->label);
    if (why_unchecked(step)) put_gap(why_unchecked(step));
    if (step->samplers.count) put_samplers(step);
    put_groups(step);
    put_three("first_group", step->first_group[0], step->first_group[1], step->first_group[2]);
    put(", \"blocks\": [");
    EACH(block, step->blocks) {
        put("%s{\"set\": %u, \"binding\": %u", block == step->blocks.items ? "" : ", ", block->place.set,
            block->place.binding);
        put_hex("hex", block->bytes, block->size);
        put("}");
    }
    put("]");
}

static void put_barrier(const Step *step) {
    put_number("signalled_at", step->signalled_at);
    put_number("signalled_by", step->signalled_by);
    put_number("source_stages", step->scopes.source_stages);
    put_number("source_access", step->scopes.source_access);
    put_number("target_stages", step->scopes.target_stages);
    put_number("target_access", step->scopes.target_access);
    if (!step->changes_layout) return;
    put_number("changes_layout", true);
    put_number("changes_owner", step->changes_owner);
    put_number("layout", (uint64_t)step->old_layout);
}

static void put_rows(const Step *step) {
    put_number("size", step->row_bytes);
    put_number("rows", step->rows);
    put_number("planes", step->planes);
}

uint64_t tell_step(const Step *step, uint64_t queue, uint64_t launch, const char *gap) {
    uint64_t number = begin_step(STEP_EVENTS[step->kind]);
    put_text("command", step->command);
    put_number("queue", queue);
    if (step->kind == LAUNCH) put_number("launch", launch);
    if (step->kind == LAUNCH && gap) {
        put_gap(gap);
    } else {
        put_uses(step);
        if (step->kind == LAUNCH || step->kind == UPDATE) put_hex("hex", step->bytes, step->size);
        if (step->kind == FILL) put_number("word", step->word);
        if (step->rows) put_rows(step);
        if (step->kind == BARRIER) put_barrier(step);
        if (step->kind == LAUNCH) put_launch(step);
    }
    end_line();
    return number;
}

void tell_groups(const Step *step, uint64_t number) {
    EACH(use, step->uses) {
        if (use->role != INDIRECT) continue;
        begin_line("groups");
        put_number("step", number);
        put_groups(step);
        end_line();
    }
}

void tell_texel(const Step *step, uint64_t number) {
    Range cleared = step->uses.items[0].range;
    begin_line("texel");
    put_number("step", number);
    put_hex("hex", shadow_of(cleared), ((const Image *)cleared.buffer)->texel_bytes);
    end_line();
}

void tell_misuse(const Step *step) {
    Range asked = step->misuse.asked;
    begin_line("misuse");
    put_number("step", next_step());
    put_text("command", step->command);
    put_text("problem", step->misuse.problem);
    put_number("start", asked.offset);
    put_number("size", asked.size);
    put_number("buffer_size", asked.buffer->size);
    put_text("name", asked.buffer->object.name);
    end_line();
}

void tell_other(const Step *step) {
    static LIST(const char *) told;
    EACH(each, told)
        if (!strcmp(*each, step->command)) return;
    APPEND(told, {step->command});
    begin_line("other");
    put_text("command", step->command);
    end_line();
}
