#include "queues/selection.h"

#include "base/journal.h"

typedef struct {
    uint64_t first, stop, most;
    char *names; /* parts of them, one on each line */
} Selection;

static const Selection *selection(void) {
    static Selection chosen;
    if (!chosen.stop)
        chosen = (Selection){setting("SPVDBG_FIRST", 0), setting("SPVDBG_STOP", UINT64_MAX),
                             setting("SPVDBG_MOST_LAUNCHES", UINT64_MAX), duplicate_text(getenv("SPVDBG_KERNELS"))};
    return &chosen;
}

static bool has_name(const char *text, const char *name, size_t length) {
    for (; text && *text; text++)
        if (!strncmp(text, name, length)) return true;
    return false;
}

static bool is_named(const Step *step, const char *names) {
    for (size_t length; step->pipeline && *names; names += length + (names[length] != '\0')) {
        length = strcspn(names, "\n");
        if (has_name(step->pipeline->entry, names, length) || has_name(step->pipeline->object.name, names, length) ||
            has_name(step->label, names, length))
            return true;
    }
    return false;
}

bool is_in_range(uint64_t launch) { return selection()->first <= launch && launch < selection()->stop; }

bool is_wanted(const Step *step, uint64_t launch) {
    const char *names = selection()->names;
    if (step->kind == SET_EVENT || step->kind == OTHER || !is_in_range(launch)) return false;
    return step->kind == BARRIER || !names || !*names || is_named(step, names);
}

void note_left_out(uint64_t launches_seen) {
    const Selection *chosen = selection();
    if (launches_seen <= chosen->stop) note_partial(SELECTION);
    else stop_recording(chosen->stop - chosen->first >= chosen->most ? MANY_LAUNCHES : SELECTION);
}
