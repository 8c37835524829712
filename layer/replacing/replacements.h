/* The shaders that `spvdbg apply` has the layer exchange, and what became of them.
 * spvdbg/record/applying.py writes N.original, N.edited and N.entry into a folder, and reads PID.log there. */
#pragma once
#include <stdbool.h>

#include "base/vulkan.h"

typedef struct {
    void *bytes; /* with a zero after them */
    size_t size;
} Contents;

typedef struct {
    size_t number;
    Contents original, edited, entry;
    bool was_bound;
} Replacement;

/* Reads them the first time. It must not be called on two threads at once, nor must `log_event`. */
void load_replacements(void);
/* The first that is for this code, and for this entry point unless that is NULL. Or NULL. */
Replacement *replacement_for(const void *code, size_t size, const char *entry);
void log_event(const char *event, const Replacement *replacement);
