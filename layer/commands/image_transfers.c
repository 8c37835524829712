#include "commands/image_transfers.h"

#include "commands/transfers.h"
#include "commands/unfollowed.h"

/* One end of a copy, in an image. */
typedef struct {
    Image *image;
    VkImageLayout layout;
    VkImageSubresourceLayers layers;
    VkOffset3D offset;
} Corner;

static Range whole_level(Image *image, uint32_t level) {
    return level_range(image, (VkImageSubresourceRange){.layerCount = image->layers}, level, 0);
}

/* A command that is no step in the journal. The next step that reads its target looks at that afresh. */
static void add_other(Commands *commands, const char *command, VkImage from, VkImage to) {
    Device *device = commands->object.device;
    Image *target = followed_image(device, to);
    if (!target && !followed_image(device, from)) return;
    Step *step = add_step(commands, OTHER, command);
    for (uint32_t level = 0; target && level < target->levels; level++) {
        mark_unseen(whole_level(target, level));
        add_use(step, (Use){.role = TARGET, .range = whole_level(target, level)});
    }
}

static uint32_t layer_count(Corner corner) {
    bool is_the_rest = corner.layers.layerCount == UINT32_MAX;
    return is_the_rest ? corner.image->layers - corner.layers.baseArrayLayer : corner.layers.layerCount;
}

static Step *add_copy(Commands *commands, const char *command, Corner corner, VkExtent3D extent) {
    Step *step = add_step(commands, COPY, command);
    step->row_bytes = (VkDeviceSize)extent.width * corner.image->texel_bytes;
    step->rows = extent.height;
    step->planes = MAX(extent.depth, layer_count(corner));
    return step;
}

static bool fits(int32_t first, uint64_t count, uint32_t stop) { return first >= 0 && (uint64_t)first + count <= stop; }

static Use in_image(Step *step, Role role, Corner corner) {
    Image *image = corner.image;
    uint32_t level = MIN(corner.layers.mipLevel, image->levels - 1), layer = corner.layers.baseArrayLayer;
    VkExtent3D whole = extent_at(image, level);
    bool has_slices = image->extent.depth > 1;
    uint32_t layers = has_slices ? 1 : step->planes, slices = has_slices ? step->planes : 1;
    VkOffset3D at = corner.offset;
    if (level != corner.layers.mipLevel || !fits((int32_t)layer, layers, image->layers) ||
        !fits(at.x, step->row_bytes / image->texel_bytes, whole.width) || !fits(at.y, step->rows, whole.height) ||
        !fits(at.z, slices, whole.depth)) {
        const char *problem = role == SOURCE ? "source-outside" : "target-outside";
        if (!step->misuse.problem) step->misuse = (Misuse){problem, {.buffer = retain(image)}};
        step->gap = "a copy that leaves its image";
        return (Use){.role = role};
    }
    VkDeviceSize row = (VkDeviceSize)whole.width * image->texel_bytes, plane = row * whole.height;
    VkDeviceSize first = (uint32_t)at.z * plane + (uint32_t)at.y * row + (VkDeviceSize)at.x * image->texel_bytes;
    VkImageSubresourceRange part = {.baseArrayLayer = layer, .layerCount = layers};
    return (Use){.role = role, .range = level_range(image, part, level, corner.layout), .pitches = {first, row, plane}};
}

static Use in_buffer(Step *step, Role role, VkBuffer buffer, const VkBufferImageCopy *region, const Image *image) {
    VkDeviceSize row = (VkDeviceSize)region->bufferRowLength * image->texel_bytes;
    if (!row) row = step->row_bytes;
    VkDeviceSize plane = row * (region->bufferImageHeight ? region->bufferImageHeight : step->rows);
    VkDeviceSize size = (step->planes - 1) * plane + (step->rows - 1) * row + step->row_bytes;
    const char *problem = role == SOURCE ? "source-overrun" : "target-overrun";
    Range range = checked_range(step, image->texels.object.device, buffer, region->bufferOffset, size, problem);
    if (!step->gap && range.size != size) step->gap = "a copy with a sparse buffer, or one that it doesn't know";
    return (Use){.role = role, .range = range, .pitches = {0, row, plane}};
}

static bool is_empty(VkExtent3D extent, VkImageSubresourceLayers layers) {
    return !extent.width || !extent.height || !extent.depth || !layers.layerCount;
}

/* In the direction in which the image has this role. */
static void add_region(Commands *commands, VkBuffer buffer, VkImage handle, VkImageLayout layout, Role role,
                       VkBufferImageCopy region) {
    Device *device = commands->object.device;
    Corner corner = {followed_image(device, handle), layout, region.imageSubresource, region.imageOffset};
    if (!corner.image || is_empty(region.imageExtent, corner.layers)) return;
    const char *command = role == SOURCE ? "vkCmdCopyImageToBuffer" : "vkCmdCopyBufferToImage";
    Step *step = add_copy(commands, command, corner, region.imageExtent);
    Use texels = in_image(step, role, corner);
    Use bytes = in_buffer(step, role == SOURCE ? TARGET : SOURCE, buffer, &region, corner.image);
    add_use(step, role == SOURCE ? texels : bytes);
    add_target(step, role == SOURCE ? bytes : texels);
}

static void add_regions2(Commands *commands, VkBuffer buffer, VkImage image, VkImageLayout layout, Role role,
                         uint32_t count, const VkBufferImageCopy2 *regions) {
    for (const VkBufferImageCopy2 *each = regions; each < regions + count; each++)
        add_region(commands, buffer, image, layout, role,
                   (VkBufferImageCopy){each->bufferOffset, each->bufferRowLength, each->bufferImageHeight,
                                       each->imageSubresource, each->imageOffset, each->imageExtent});
}

void on_CmdCopyBufferToImage(VkCommandBuffer handle, VkBuffer buffer, VkImage image, VkImageLayout layout,
                             uint32_t count, const VkBufferImageCopy *regions) {
    RECORDING(handle);
    size_t first = commands->steps.count;
    for (uint32_t i = 0; i < count; i++) add_region(commands, buffer, image, layout, TARGET, regions[i]);
    device->next.CmdCopyBufferToImage(segment_for_transfer(commands, first), buffer, image, layout, count, regions);
}

void on_CmdCopyBufferToImage2(VkCommandBuffer handle, const VkCopyBufferToImageInfo2 *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->regionCount; i++) note_chain(commands, info->pRegions[i].pNext);
    size_t first = commands->steps.count;
    add_regions2(commands, info->srcBuffer, info->dstImage, info->dstImageLayout, TARGET, info->regionCount,
                 info->pRegions);
    device->next.CmdCopyBufferToImage2(segment_for_transfer(commands, first), info);
}

void on_CmdCopyImageToBuffer(VkCommandBuffer handle, VkImage image, VkImageLayout layout, VkBuffer buffer,
                             uint32_t count, const VkBufferImageCopy *regions) {
    RECORDING(handle);
    size_t first = commands->steps.count;
    for (uint32_t i = 0; i < count; i++) add_region(commands, buffer, image, layout, SOURCE, regions[i]);
    device->next.CmdCopyImageToBuffer(segment_for_transfer(commands, first), image, layout, buffer, count, regions);
    if (!followed_image(device, image)) add_opaque_write(commands, "vkCmdCopyImageToBuffer", buffer, 0);
}

void on_CmdCopyImageToBuffer2(VkCommandBuffer handle, const VkCopyImageToBufferInfo2 *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->regionCount; i++) note_chain(commands, info->pRegions[i].pNext);
    size_t first = commands->steps.count;
    add_regions2(commands, info->dstBuffer, info->srcImage, info->srcImageLayout, SOURCE, info->regionCount,
                 info->pRegions);
    device->next.CmdCopyImageToBuffer2(segment_for_transfer(commands, first), info);
    if (!followed_image(device, info->srcImage))
        add_opaque_write(commands, "vkCmdCopyImageToBuffer", info->dstBuffer, 0);
}

static void add_image_copy(Commands *commands, VkImage from, VkImageLayout from_layout, VkImage to,
                           VkImageLayout to_layout, VkImageCopy region) {
    Device *device = commands->object.device;
    Corner source = {followed_image(device, from), from_layout, region.srcSubresource, region.srcOffset};
    Corner target = {followed_image(device, to), to_layout, region.dstSubresource, region.dstOffset};
    if (!source.image || !target.image || source.image->texel_bytes != target.image->texel_bytes) {
        add_other(commands, "vkCmdCopyImage", from, to);
    } else if (!is_empty(region.extent, source.layers)) {
        Step *step = add_copy(commands, "vkCmdCopyImage", source, region.extent);
        add_use(step, in_image(step, SOURCE, source));
        add_target(step, in_image(step, TARGET, target));
    }
}

void on_CmdCopyImage(VkCommandBuffer handle, VkImage from, VkImageLayout from_layout, VkImage to,
                     VkImageLayout to_layout, uint32_t count, const VkImageCopy *regions) {
    RECORDING(handle);
    size_t first = commands->steps.count;
    for (uint32_t i = 0; i < count; i++) add_image_copy(commands, from, from_layout, to, to_layout, regions[i]);
    device->next.CmdCopyImage(segment_for_transfer(commands, first), from, from_layout, to, to_layout, count, regions);
}

void on_CmdCopyImage2(VkCommandBuffer handle, const VkCopyImageInfo2 *info) {
    RECORDING(handle);
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->regionCount; i++) note_chain(commands, info->pRegions[i].pNext);
    size_t first = commands->steps.count;
    for (const VkImageCopy2 *each = info->pRegions; each < info->pRegions + info->regionCount; each++)
        add_image_copy(commands, info->srcImage, info->srcImageLayout, info->dstImage, info->dstImageLayout,
                       (VkImageCopy){each->srcSubresource, each->srcOffset, each->dstSubresource, each->dstOffset,
                                     each->extent});
    device->next.CmdCopyImage2(segment_for_transfer(commands, first), info);
}

/* How the colour is rounded is the driver's choice. */
void on_CmdClearColorImage(VkCommandBuffer handle, VkImage cleared, VkImageLayout layout,
                           const VkClearColorValue *colour, uint32_t count, const VkImageSubresourceRange *parts) {
    RECORDING(handle);
    separate(device, handle);
    device->next.CmdClearColorImage(handle, cleared, layout, colour, count, parts);
    Image *image = followed_image(device, cleared);
    for (uint32_t i = 0; image && i < count; i++) {
        VkImageSubresourceRange part = part_of(image, parts[i]);
        for (uint32_t level = 0; part.layerCount && level < part.levelCount; level++) {
            Step *step = add_step(commands, CLEAR, "vkCmdClearColorImage");
            Range range = level_range(image, part, part.baseMipLevel + level, layout);
            add_use(step, (Use){.role = TARGET, .range = range, .is_written = true});
            keep_results(commands, step);
        }
    }
}

void on_CmdBlitImage(VkCommandBuffer handle, VkImage from, VkImageLayout from_layout, VkImage to,
                     VkImageLayout to_layout, uint32_t count, const VkImageBlit *regions, VkFilter filter) {
    RECORDING(handle);
    device->next.CmdBlitImage(handle, from, from_layout, to, to_layout, count, regions, filter);
    add_other(commands, "vkCmdBlitImage", from, to);
}

void on_CmdBlitImage2(VkCommandBuffer handle, const VkBlitImageInfo2 *info) {
    RECORDING(handle);
    device->next.CmdBlitImage2(handle, info);
    add_other(commands, "vkCmdBlitImage", info->srcImage, info->dstImage);
}

void on_CmdResolveImage(VkCommandBuffer handle, VkImage from, VkImageLayout from_layout, VkImage to,
                        VkImageLayout to_layout, uint32_t count, const VkImageResolve *regions) {
    RECORDING(handle);
    device->next.CmdResolveImage(handle, from, from_layout, to, to_layout, count, regions);
    add_other(commands, "vkCmdResolveImage", from, to);
}

void on_CmdResolveImage2(VkCommandBuffer handle, const VkResolveImageInfo2 *info) {
    RECORDING(handle);
    device->next.CmdResolveImage2(handle, info);
    add_other(commands, "vkCmdResolveImage", info->srcImage, info->dstImage);
}
