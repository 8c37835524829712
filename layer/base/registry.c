#include "base/registry.h"

#include "base/heap.h"

typedef struct {
    uint64_t value; /* a structure's type, or a flag */
    const char *gap;
} Known;

#include "base/registry_table.h"

const Command *command_named(const char *name) {
    for (const Command *each = COMMANDS; each->name; each++)
        if (!strcmp(each->name, name)) return each;
    return NULL;
}

Format format_of(VkFormat format) {
    for (size_t i = 0; i < LENGTH(FORMATS); i++)
        if (FORMATS[i].value == format) return FORMATS[i];
    return (Format){format, 0, "an image format that is newer than Vulkan " REGISTRY_VERSION};
}

static const char *gap_of(uint64_t value, const Known *table, size_t count, const char *unknown) {
    for (size_t i = 0; i < count; i++)
        if (table[i].value == value) return table[i].gap;
    return unknown;
}

const char *gap_in_chain(const void *chain) {
    const char *gap = NULL, *unknown = "a pNext structure that is newer than Vulkan " REGISTRY_VERSION;
    for (const VkBaseInStructure *link = chain; link && !gap; link = link->pNext)
        gap = gap_of((uint64_t)link->sType, STRUCTURES, LENGTH(STRUCTURES), unknown);
    return gap;
}

static const char *gap_in_flags(uint64_t flags, const Known *table, size_t count) {
    const char *gap = NULL, *unknown = "a pipeline flag that is newer than Vulkan " REGISTRY_VERSION;
    for (; flags && !gap; flags &= flags - 1) gap = gap_of(flags & -flags, table, count, unknown);
    return gap;
}

const char *gap_in_pipeline_flags(VkFlags64 flags, VkPipelineShaderStageCreateFlags stage_flags) {
    const char *gap = gap_in_flags(flags, PIPELINE_FLAGS, LENGTH(PIPELINE_FLAGS));
    return gap ? gap : gap_in_flags(stage_flags, STAGE_FLAGS, LENGTH(STAGE_FLAGS));
}
