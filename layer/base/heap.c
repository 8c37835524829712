#include "base/heap.h"

#include <stdio.h>

static void *checked(void *memory) {
    if (!memory) {
        fputs("spvdbg: out of memory while recording\n", stderr);
        abort();
    }
    return memory;
}

void *zeroed(size_t size) { return checked(calloc(1, MAX(size, 1))); }

void *duplicate(const void *bytes, size_t size) { return size ? memcpy(zeroed(size), bytes, size) : NULL; }

char *duplicate_text(const char *text) { return text ? duplicate(text, strlen(text) + 1) : NULL; }

/* A list has room for the next power of two. */
void *grown(void *items, size_t count, size_t size) {
    return count & (count - 1) ? items : checked(realloc(items, MAX(2 * count, 1) * size));
}
