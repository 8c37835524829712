#include "describe.h"

#include <stdlib.h>

#include "base/journal.h"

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

void tell_device(Device *device, const VkDeviceCreateInfo *info, const VkPhysicalDeviceProperties *properties,
                 uint32_t subgroup_size) {
    open_journal(); /* this may be a child of the process that made the instance */
    begin_line("device");
    put_number("id", device->id);
    put_text("name", properties->deviceName);
    put_number("texel_alignment", properties->limits.minTexelBufferOffsetAlignment);
    put_number("most_texels", properties->limits.maxTexelBufferElements);
    put_number("subgroup_size", subgroup_size);
    put_enabled(info);
    end_line();
    flush_journal();
}
