/* Allocation that doesn't fail, and lists. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define LIST(type) struct { type *items; size_t count; }
#define APPEND(list, ...) \
    ((list).items = grown((list).items, (list).count, sizeof *(list).items), \
     (list).items[(list).count] = (__typeof__(*(list).items))__VA_ARGS__, &(list).items[(list).count++])
#define EACH(name, list) \
    for (__typeof__(&*(list).items) name = (list).items; name && name < (list).items + (list).count; name++)
#define REMOVE(list, first, number) \
    ((list).count -= (number), \
     memmove(first, (first) + (number), (size_t)((list).items + (list).count - (first)) * sizeof *(list).items))
#define FREE_LIST(list) (free((list).items), (list).items = NULL, (list).count = 0)

void *zeroed(size_t size);
void *duplicate(const void *bytes, size_t size);
char *duplicate_text(const char *text);
void *grown(void *items, size_t count, size_t size);
