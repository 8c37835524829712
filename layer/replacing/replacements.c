#include "replacing/replacements.h"

#include "base/heap.h"
#include "base/platform.h"

static const char FOLDER[] = "SPVDBG_REPLACEMENTS";
static LIST(Replacement) replacements;
static FILE *events;

static Contents contents_of(size_t number, const char *suffix) {
    char name[64];
    snprintf(name, sizeof name, "%zu.%s", number, suffix);
    FILE *file = open_file(FOLDER, name, false);
    if (!file) return (Contents){0};
    long end = ftell(file);
    Contents contents = {zeroed((size_t)MAX(end, 0) + 1), 0};
    rewind(file);
    contents.size = fread(contents.bytes, 1, (size_t)MAX(end, 0), file);
    fclose(file);
    return contents;
}

void load_replacements(void) {
    if (events) return;
    char name[64];
    snprintf(name, sizeof name, "%ld.log", process_id());
    /* An earlier process may have had the same id. */
    if (!(events = open_file(FOLDER, name, false)) && !(events = open_file(FOLDER, name, true))) return;
    for (size_t number = 0;; number++) {
        Replacement found = {number, contents_of(number, "original"), contents_of(number, "edited"),
                             contents_of(number, "entry"), false};
        if (!found.original.size || !found.edited.size || !found.entry.size) return;
        APPEND(replacements, found);
    }
}

Replacement *replacement_for(const void *code, size_t size, const char *entry) {
    EACH(each, replacements) {
        bool has_code = each->original.size == size && !memcmp(each->original.bytes, code, size);
        if (has_code && (!entry || !strcmp(each->entry.bytes, entry))) return each;
    }
    return NULL;
}

void log_event(const char *event, const Replacement *replacement) {
    fprintf(events, "%s %zu\n", event, replacement->number);
    fflush(events);
}
