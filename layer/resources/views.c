#include "resources/views.h"

#include "base/journal.h"
#include "base/registry.h"

static VkFormatProperties properties_of(const Device *device, VkFormat format) {
    VkFormatProperties properties = {0};
    device->format_properties(device->physical, format, &properties);
    return properties;
}

/* With any other tiling they depend on more than the format, so all are taken to be there. */
static VkFormatFeatureFlags offered_features(const Image *image, VkFormat format) {
    VkFormatProperties properties = properties_of(image->texels.object.device, format);
    if (image->tiling == VK_IMAGE_TILING_OPTIMAL) return properties.optimalTilingFeatures;
    return image->tiling == VK_IMAGE_TILING_LINEAR ? properties.linearTilingFeatures : UINT32_MAX;
}

static void tell_view(const ImageView *view, const VkImageViewCreateInfo *info) {
    const VkImageViewUsageCreateInfo *narrower = in_chain(info->pNext, TYPE(IMAGE_VIEW_USAGE_CREATE_INFO));
    VkComponentMapping swizzle = info->components;
    begin_line("view");
    put_number("id", view->id);
    put_number("memory", view->image->texels.memory->id);
    put_number("kind", (uint64_t)info->viewType);
    put_number("format", (uint64_t)info->format);
    put_number("usage", view->image->texels.usage & (narrower ? narrower->usage : UINT32_MAX));
    put_number("offered", offered_features(view->image, info->format));
    put_number("first_level", view->part.baseMipLevel);
    put_number("levels", view->part.levelCount);
    put_number("first_layer", info->subresourceRange.baseArrayLayer);
    put_number("layers", view->part.layerCount);
    put(", \"swizzle\": [%d, %d, %d, %d]", (int)swizzle.r, (int)swizzle.g, (int)swizzle.b, (int)swizzle.a);
    end_line();
    flush_journal();
}

static bool fits(const ImageView *view, VkImageSubresourceRange asked) {
    bool has_its_levels = asked.levelCount == UINT32_MAX || asked.levelCount == view->part.levelCount;
    bool has_its_layers = asked.layerCount == UINT32_MAX || asked.layerCount == view->part.layerCount;
    return has_its_levels && (has_its_layers || view->image->extent.depth > 1);
}

static void finish_view(void *view) { release(((ImageView *)view)->image); }

VkResult on_CreateImageView(VkDevice handle, const VkImageViewCreateInfo *info, const VkAllocationCallbacks *allocator,
                            VkImageView *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateImageView(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    ImageView *view = TRACK(ImageView, IMAGE_VIEW, *made, finish_view);
    Image *image = FIND(IMAGE, info->image);
    if ((view->unchecked = image ? image->unchecked : "an image of a swapchain")) return result;
    view->id = new_id();
    view->image = retain(image);
    view->part = part_of(image, info->subresourceRange);
    view->unchecked = fits(view, info->subresourceRange) ? gap_in_chain(info->pNext) : "a view that doesn't fit its image";
    tell_view(view, info);
    return result;
}

void on_DestroyImageView(VkDevice handle, VkImageView view, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_IMAGE_VIEW, view);
    device->next.DestroyImageView(handle, view, allocator);
}

static void tell_buffer_view(Device *device, uint64_t id, const VkBufferViewCreateInfo *info) {
    const Buffer *buffer = FIND(BUFFER, info->buffer);
    begin_line("buffer-view");
    put_number("id", id);
    put_number("start", info->offset);
    put_number("usage", buffer_usage(info->pNext, buffer ? buffer->usage : 0));
    put_number("offered", properties_of(device, info->format).bufferFeatures);
    end_line();
    flush_journal();
}

VkResult on_CreateBufferView(VkDevice handle, const VkBufferViewCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkBufferView *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateBufferView(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    BufferView *view = TRACK(BufferView, BUFFER_VIEW, *made, NULL);
    view->viewed = (VkDescriptorBufferInfo){info->buffer, info->offset, info->range};
    view->format = info->format;
    view->id = new_id();
    tell_buffer_view(device, view->id, info);
    return result;
}

typedef struct {
    Object object;
    Sampling sampling;
} Sampler;

Sampling sampling_of(Device *device, VkSampler handle) {
    const Sampler *sampler = FIND(SAMPLER, handle);
    return sampler ? sampler->sampling : (Sampling){0};
}

static bool has_border(const VkSamplerCreateInfo *info) {
    VkSamplerAddressMode border = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER;
    return info->addressModeU == border || info->addressModeV == border || info->addressModeW == border;
}

static const char *why_unchecked(const VkSamplerCreateInfo *info) {
    const VkSamplerReductionModeCreateInfo *reduction = in_chain(info->pNext, TYPE(SAMPLER_REDUCTION_MODE_CREATE_INFO));
    if (info->compareEnable) return "a sampler that compares depth";
    if (info->anisotropyEnable && (info->maxAnisotropy != 1 || info->unnormalizedCoordinates))
        return "anisotropic filtering";
    if (MAX(info->magFilter, info->minFilter) > VK_FILTER_LINEAR) return "cubic filtering";
    if (reduction && reduction->reductionMode) return "a sampler that takes a minimum or a maximum";
    if (has_border(info) && info->borderColor > VK_BORDER_COLOR_INT_OPAQUE_WHITE) return "a custom border colour";
    return info->flags ? "a sampler with flags" : gap_in_chain(info->pNext);
}

static void tell_sampler(uint64_t id, const VkSamplerCreateInfo *info) {
    float lods[] = {info->mipLodBias, info->minLod, info->maxLod};
    begin_line("sampler");
    put_number("id", id);
    put_three("filters", info->magFilter, info->minFilter, info->mipmapMode);
    put_three("address_modes", info->addressModeU, info->addressModeV, info->addressModeW);
    put_number("border", has_border(info) ? (uint64_t)info->borderColor : 0);
    put_number("unnormalized", info->unnormalizedCoordinates);
    put_hex("hex", (const uint8_t *)lods, sizeof lods); /* printf would follow the program's locale */
    end_line();
    flush_journal();
}

VkResult on_CreateSampler(VkDevice handle, const VkSamplerCreateInfo *info, const VkAllocationCallbacks *allocator,
                          VkSampler *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateSampler(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Sampling sampling = {new_id(), why_unchecked(info)};
    TRACK(Sampler, SAMPLER, *made, NULL)->sampling = sampling;
    if (!sampling.unchecked) tell_sampler(sampling.id, info);
    return result;
}
