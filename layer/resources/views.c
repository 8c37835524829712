#include "resources/views.h"

#include "base/journal.h"
#include "base/registry.h"

static void tell_view(const ImageView *view, const VkImageViewCreateInfo *info) {
    VkComponentMapping swizzle = info->components;
    begin_line("view");
    put_number("id", view->id);
    put_number("memory", view->image->texels.memory->id);
    put_number("kind", (uint64_t)info->viewType);
    put_number("format", (uint64_t)info->format);
    put_number("first_level", view->part.baseMipLevel);
    put_number("levels", view->part.levelCount);
    put_number("first_layer", info->subresourceRange.baseArrayLayer);
    put_number("layers", view->part.layerCount);
    put(", \"swizzle\": [%d, %d, %d, %d]", (int)swizzle.r, (int)swizzle.g, (int)swizzle.b, (int)swizzle.a);
    end_line();
    flush_journal();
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
    view->unchecked = gap_in_chain(info->pNext);
    tell_view(view, info);
    return result;
}

void on_DestroyImageView(VkDevice handle, VkImageView view, const VkAllocationCallbacks *allocator) {
    LOCKED(handle);
    forget(device, VK_OBJECT_TYPE_IMAGE_VIEW, view);
    device->next.DestroyImageView(handle, view, allocator);
}

VkResult on_CreateBufferView(VkDevice handle, const VkBufferViewCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkBufferView *made) {
    LOCKED(handle);
    VkResult result = device->next.CreateBufferView(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    BufferView *view = TRACK(BufferView, BUFFER_VIEW, *made, NULL);
    view->viewed = (VkDescriptorBufferInfo){info->buffer, info->offset, info->range};
    view->format = info->format;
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
    if (info->anisotropyEnable && info->maxAnisotropy > 1) return "anisotropic filtering";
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
