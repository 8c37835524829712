#include "resources/images.h"

#include "base/journal.h"
#include "base/registry.h"

#define READABLE VK_IMAGE_USAGE_TRANSFER_SRC_BIT

static Image *image_of(Range range) { return range.buffer->is_image ? (Image *)range.buffer : NULL; }

Image *followed_image(Device *device, VkImage handle) {
    Image *image = FIND(IMAGE, handle);
    return image && !image->unchecked ? image : NULL;
}

VkExtent3D extent_at(const Image *image, uint32_t level) {
    VkExtent3D whole = image->extent;
    return (VkExtent3D){MAX(whole.width >> level, 1), MAX(whole.height >> level, 1), MAX(whole.depth >> level, 1)};
}

static VkDeviceSize layer_bytes(const Image *image, uint32_t level) {
    VkExtent3D extent = extent_at(image, level);
    return (VkDeviceSize)extent.width * extent.height * extent.depth * image->texel_bytes;
}

static VkDeviceSize level_start(const Image *image, uint32_t level) {
    VkDeviceSize start = 0;
    while (level--) start += image->layers * layer_bytes(image, level);
    return start;
}

VkImageSubresourceRange part_of(const Image *image, VkImageSubresourceRange asked) {
    if (image->extent.depth > 1) asked.baseArrayLayer = 0; /* a view's layers may stand for slices */
    uint32_t level = MIN(asked.baseMipLevel, image->levels), layer = MIN(asked.baseArrayLayer, image->layers);
    return (VkImageSubresourceRange){VK_IMAGE_ASPECT_COLOR_BIT, level, MIN(asked.levelCount, image->levels - level),
                                     layer, MIN(asked.layerCount, image->layers - layer)};
}

Range level_range(Image *image, VkImageSubresourceRange part, uint32_t level, VkImageLayout layout) {
    VkDeviceSize layer = layer_bytes(image, level);
    return (Range){&image->texels, level_start(image, level) + part.baseArrayLayer * layer, part.layerCount * layer,
                   layout};
}

bool is_drawn(Range range) {
    const Image *image = image_of(range);
    return image && image->can_be_drawn && image->texels.memory->id < image->texels.object.device->drawn_at;
}

/* Of a range that starts in one level. */
typedef struct {
    uint32_t level;
    VkDeviceSize offset, row_bytes, plane_bytes;
} InLevel;

static InLevel in_level(Range range) {
    const Image *image = image_of(range);
    uint32_t level = 0;
    while (level + 1 < image->levels && level_start(image, level + 1) <= range.offset) level++;
    VkExtent3D extent = extent_at(image, level);
    VkDeviceSize row = (VkDeviceSize)extent.width * image->texel_bytes;
    return (InLevel){level, range.offset - level_start(image, level), row, row * extent.height};
}

/* Gives the first, and sets `*stop` past the last. */
static uint64_t *seen_in(Range range, uint64_t **stop) {
    const Image *image = image_of(range);
    InLevel place = in_level(range);
    uint64_t *level = image->seen_in + (size_t)place.level * image->layers;
    *stop = level + (place.offset + range.size) / layer_bytes(image, place.level);
    return level + place.offset / layer_bytes(image, place.level);
}

bool is_seen_in(Range range, uint64_t segment) {
    for (uint64_t *stop, *each = seen_in(range, &stop); each < stop; each++)
        if (*each != segment) return false;
    return true;
}

void mark_seen_in(Range range, uint64_t segment) {
    for (uint64_t *stop, *each = seen_in(range, &stop); each < stop; each++) *each = segment;
}

void mark_unseen(Range range) { mark_seen_in(range, 0); }

Range first_piece(Range range) {
    range.size = MIN(range.size, SHARED_STAGING_BYTES);
    if (!image_of(range)) return range;
    InLevel place = in_level(range);
    VkDeviceSize in_plane = place.offset % place.plane_bytes;
    if (in_plane) range.size = MIN(range.size, place.plane_bytes - in_plane);
    range.size -= range.size % (range.size >= place.plane_bytes ? place.plane_bytes : place.row_bytes);
    return range;
}

/* The range has whole planes, or some rows of one. */
static VkBufferImageCopy region_of(Range range, VkDeviceSize buffer_offset) {
    const Image *image = image_of(range);
    InLevel place = in_level(range);
    uint32_t first = (uint32_t)(place.offset / place.plane_bytes);
    uint32_t planes = (uint32_t)MAX(range.size / place.plane_bytes, 1);
    bool has_slices = image->extent.depth > 1;
    return (VkBufferImageCopy){
        .bufferOffset = buffer_offset,
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, place.level, has_slices ? 0 : first, has_slices ? 1 : planes},
        .imageOffset = {0, (int32_t)(place.offset % place.plane_bytes / place.row_bytes),
                        has_slices ? (int32_t)first : 0},
        .imageExtent = {extent_at(image, place.level).width,
                        (uint32_t)(MIN(range.size, place.plane_bytes) / place.row_bytes), has_slices ? planes : 1},
    };
}

static void change_layout(Device *device, VkCommandBuffer commands, VkImage image, VkImageSubresourceLayers layers,
                          VkImageLayout from, VkImageLayout to) {
    if (from == to) return;
    VkImageMemoryBarrier barrier = {
        TYPE(IMAGE_MEMORY_BARRIER), NULL, VK_ACCESS_MEMORY_WRITE_BIT,
        VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, from, to, IGNORED_FAMILY, IGNORED_FAMILY, image,
        {layers.aspectMask, layers.mipLevel, 1, layers.baseArrayLayer, layers.layerCount}};
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    device->next.CmdPipelineBarrier(commands, all, all, 0, 0, NULL, 0, NULL, 1, &barrier);
}

Staged stage_range(Device *device, VkCommandBuffer commands, Range range, Staged to) {
    void *handle = range.buffer->object.handle;
    if (!image_of(range)) return stage(device, commands, handle, range.offset, range.size, to);
    if (!to.bytes) return to;
    VkImageLayout own = range.layout, readable = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    /* A program that states one of these is wrong, and no image can be put back in them. */
    if (own == VK_IMAGE_LAYOUT_UNDEFINED || own == VK_IMAGE_LAYOUT_PREINITIALIZED) own = VK_IMAGE_LAYOUT_GENERAL;
    if (own == VK_IMAGE_LAYOUT_GENERAL) readable = own;
    VkBufferImageCopy region = region_of(range, to.offset);
    change_layout(device, commands, handle, region.imageSubresource, own, readable);
    device->next.CmdCopyImageToBuffer(commands, handle, readable, to.buffer, 1, &region);
    change_layout(device, commands, handle, region.imageSubresource, readable, own);
    return to;
}

static bool is_external(const VkImageCreateInfo *info) {
    const VkExternalMemoryImageCreateInfo *external = in_chain(info->pNext, TYPE(EXTERNAL_MEMORY_IMAGE_CREATE_INFO));
    return external && external->handleTypes;
}

static const char *why_unchecked(const VkImageCreateInfo *info) {
    VkImageUsageFlags outside_graphics =
        VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT | READABLE;
    if (info->samples != VK_SAMPLE_COUNT_1_BIT) return "multisampling";
    if (format_of(info->format).gap) return format_of(info->format).gap;
    if (!(info->usage & outside_graphics)) return WHAT_GRAPHICS_DREW;
    if (info->flags & VK_IMAGE_CREATE_SPARSE_BINDING_BIT) return "a sparse image";
    if (info->flags & VK_IMAGE_CREATE_PROTECTED_BIT) return "a protected image";
    if (info->flags & VK_IMAGE_CREATE_CORNER_SAMPLED_BIT_NV) return "a corner-sampled image";
    /* Both sides must agree on its usage. */
    if (is_external(info) && !(info->usage & READABLE)) return "an image that is shared with another API";
    return gap_in_chain(info->pNext);
}

/* Every image that the layer follows is made one that it can copy from. */
static VkImageCreateInfo made_readable(const VkImageCreateInfo *info) {
    VkImageCreateInfo readable = *info;
    if (!why_unchecked(info)) readable.usage |= READABLE;
    return readable;
}

/* Whether its layout may change with no barrier that names it. */
static bool is_shared(const VkImageCreateInfo *info) {
    VkImageCreateFlags flags = VK_IMAGE_CREATE_ALIAS_BIT | VK_IMAGE_CREATE_2D_ARRAY_COMPATIBLE_BIT;
    return is_external(info) || info->flags & flags || info->usage & VK_IMAGE_USAGE_HOST_TRANSFER_BIT_EXT;
}

static void put_view_formats(const VkImageCreateInfo *info) {
    const VkImageFormatListCreateInfo *list = in_chain(info->pNext, TYPE(IMAGE_FORMAT_LIST_CREATE_INFO));
    put(", \"view_formats\": [");
    for (uint32_t i = 0; list && i < list->viewFormatCount; i++) put("%s%d", i ? ", " : "", (int)list->pViewFormats[i]);
    put("]");
}

static void tell_image(const Image *image, const VkImageCreateInfo *info) {
    begin_line("image");
    put_number("id", image->texels.memory->id);
    put_number("size", image->texels.size);
    put_number("format", (uint64_t)info->format);
    put_number("dimensions", (uint64_t)info->imageType + 1);
    put_three("extent", info->extent.width, info->extent.height, info->extent.depth);
    put_number("levels", image->levels);
    put_number("layers", image->layers);
    put_number("layout", (uint64_t)info->initialLayout);
    put_number("flags", info->flags);
    put_view_formats(info);
    put_number("is_linear", info->tiling == VK_IMAGE_TILING_LINEAR);
    put_number("is_shared", is_shared(info));
    put_number("can_be_drawn", image->can_be_drawn);
    end_line();
    flush_journal();
}

static void finish_image(void *object) {
    Image *image = object;
    move_out(&image->texels.home);
    release(image->texels.memory);
    free(image->seen_in);
}

VkResult on_CreateImage(VkDevice handle, const VkImageCreateInfo *info, const VkAllocationCallbacks *allocator,
                        VkImage *made) {
    LOCKED(handle);
    VkImageCreateInfo readable = made_readable(info);
    VkResult result = device->next.CreateImage(handle, &readable, allocator, made);
    if (result != VK_SUCCESS) return result;
    Image *image = TRACK(Image, IMAGE, *made, finish_image);
    image->texels.is_image = true;
    image->has_planes = info->flags & VK_IMAGE_CREATE_DISJOINT_BIT;
    if ((image->unchecked = why_unchecked(info))) return result;
    image->extent = info->extent;
    image->tiling = info->tiling;
    image->texels.usage = info->usage;
    image->levels = MIN(info->mipLevels, 32);
    image->layers = info->arrayLayers;
    image->texel_bytes = format_of(info->format).bytes;
    image->can_be_drawn = info->usage & VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT;
    image->seen_in = zeroed((size_t)image->levels * image->layers * sizeof *image->seen_in);
    image->texels.size = level_start(image, image->levels);
    image->texels.memory = memory_for_texels(device, image->texels.size);
    tell_image(image, info);
    return result;
}

void on_GetDeviceImageMemoryRequirements(VkDevice handle, const VkDeviceImageMemoryRequirements *info,
                                         VkMemoryRequirements2 *needs) {
    VkImageCreateInfo readable = made_readable(info->pCreateInfo);
    VkDeviceImageMemoryRequirements asked = *info;
    asked.pCreateInfo = &readable;
    device_of(handle)->next.GetDeviceImageMemoryRequirements(handle, &asked, needs);
}

void on_DestroyImage(VkDevice handle, VkImage destroyed, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    Image *image = FIND(IMAGE, destroyed);
    if (image) {
        image->texels.is_destroyed = true;
        move_out(&image->texels.home);
    }
    forget(device, VK_OBJECT_TYPE_IMAGE, destroyed);
    device->next.DestroyImage(handle, destroyed, allocator);
}

static void note_binding(Device *device, VkImage handle, VkDeviceMemory in, VkDeviceSize offset) {
    Image *image = FIND(IMAGE, handle);
    Memory *memory = FIND(DEVICE_MEMORY, in);
    if (!image || !memory || image->has_planes) return;
    VkMemoryRequirements needs;
    device->next.GetImageMemoryRequirements(device->handle, handle, &needs);
    move_in(&image->texels, memory, offset, needs.size);
}

VkResult on_BindImageMemory(VkDevice handle, VkImage image, VkDeviceMemory memory, VkDeviceSize offset) {
    LOCKED(handle);
    VkResult result = device->next.BindImageMemory(handle, image, memory, offset);
    if (result == VK_SUCCESS) note_binding(device, image, memory, offset);
    return result;
}

VkResult on_BindImageMemory2(VkDevice handle, uint32_t count, const VkBindImageMemoryInfo *infos) {
    LOCKED(handle);
    VkResult result = device->next.BindImageMemory2(handle, count, infos);
    for (uint32_t i = 0; result == VK_SUCCESS && i < count; i++)
        note_binding(device, infos[i].image, infos[i].memory, infos[i].memoryOffset);
    return result;
}
