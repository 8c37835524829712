#include "commands/barriers.h"

#include "base/journal.h"
#include "commands/unfollowed.h"

static void add_barrier(Commands *commands, const char *command, Scopes scopes) {
    add_step(commands, BARRIER, command)->scopes = scopes;
}

static void add_buffer_barrier(Commands *commands, const char *command, Scopes scopes, VkBuffer buffer,
                               VkDeviceSize offset, VkDeviceSize size) {
    Range covered = range_of(commands->object.device, buffer, offset, size);
    if (!covered.size) scopes.source_access = scopes.target_access = 0;
    Step *step = add_step(commands, BARRIER, command);
    step->scopes = scopes;
    if (covered.size) add_use(step, (Use){.role = COVERED, .range = covered});
}

/* What both forms of an image barrier have, besides their scopes. */
typedef struct {
    VkImage image;
    VkImageSubresourceRange part;
    VkImageLayout old_layout, new_layout;
    bool changes_owner;
} ImageBarrier;

#define IMAGE_BARRIER(each) \
    ((ImageBarrier){(each).image, (each).subresourceRange, (each).oldLayout, (each).newLayout, \
                    (each).srcQueueFamilyIndex != (each).dstQueueFamilyIndex})

static void add_image_barrier(Commands *commands, const char *command, Scopes scopes, ImageBarrier barrier) {
    Image *image = followed_image(commands->object.device, barrier.image);
    VkImageSubresourceRange part = image ? part_of(image, barrier.part) : (VkImageSubresourceRange){0};
    Step *step = add_step(commands, BARRIER, command);
    for (uint32_t level = 0; part.layerCount && level < part.levelCount; level++) {
        Range covered = level_range(image, part, part.baseMipLevel + level, barrier.new_layout);
        add_use(step, (Use){.role = COVERED, .range = covered});
        if (barrier.old_layout == VK_IMAGE_LAYOUT_UNDEFINED || barrier.changes_owner) mark_unseen(covered);
    }
    if (!step->uses.count) scopes.source_access = scopes.target_access = 0;
    step->scopes = scopes;
    step->old_layout = barrier.old_layout;
    step->changes_layout = step->uses.count && barrier.old_layout != barrier.new_layout;
    step->changes_owner = barrier.changes_owner;
}

static void add_barriers(Commands *commands, const char *command, VkFlags source, VkFlags target, uint32_t count,
                         const VkMemoryBarrier *barriers, uint32_t buffer_count, const VkBufferMemoryBarrier *buffers,
                         uint32_t image_count, const VkImageMemoryBarrier *images) {
    if (!count && !buffer_count && !image_count) add_barrier(commands, command, (Scopes){source, 0, target, 0});
    for (uint32_t i = 0; i < count; i++)
        add_barrier(commands, command, (Scopes){source, barriers[i].srcAccessMask, target, barriers[i].dstAccessMask});
    for (uint32_t i = 0; i < buffer_count; i++) {
        Scopes scopes = {source, buffers[i].srcAccessMask, target, buffers[i].dstAccessMask};
        add_buffer_barrier(commands, command, scopes, buffers[i].buffer, buffers[i].offset, buffers[i].size);
    }
    for (uint32_t i = 0; i < image_count; i++) {
        Scopes scopes = {source, images[i].srcAccessMask, target, images[i].dstAccessMask};
        add_image_barrier(commands, command, scopes, IMAGE_BARRIER(images[i]));
    }
}

static void note_barrier_chains(Commands *commands, uint32_t count, const VkMemoryBarrier *barriers,
                                uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                                const VkImageMemoryBarrier *images) {
    for (uint32_t i = 0; i < image_count; i++) note_chain(commands, images[i].pNext);
    for (uint32_t i = 0; i < count; i++) note_chain(commands, barriers[i].pNext);
    for (uint32_t i = 0; i < buffer_count; i++) note_chain(commands, buffers[i].pNext);
}

static void note_dependency_chains(Commands *commands, const VkDependencyInfo *info) {
    note_chain(commands, info->pNext);
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++) note_chain(commands, info->pMemoryBarriers[i].pNext);
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++)
        note_chain(commands, info->pBufferMemoryBarriers[i].pNext);
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++)
        note_chain(commands, info->pImageMemoryBarriers[i].pNext);
}

#define SCOPES(each) ((Scopes){(each).srcStageMask, (each).srcAccessMask, (each).dstStageMask, (each).dstAccessMask})

static void add_dependency(Commands *commands, const char *command, const VkDependencyInfo *info) {
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++)
        add_barrier(commands, command, SCOPES(info->pMemoryBarriers[i]));
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++) {
        const VkBufferMemoryBarrier2 *each = &info->pBufferMemoryBarriers[i];
        add_buffer_barrier(commands, command, SCOPES(*each), each->buffer, each->offset, each->size);
    }
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++) {
        const VkImageMemoryBarrier2 *each = &info->pImageMemoryBarriers[i];
        add_image_barrier(commands, command, SCOPES(*each), IMAGE_BARRIER(*each));
    }
}

void on_CmdPipelineBarrier(VkCommandBuffer handle, VkPipelineStageFlags source, VkPipelineStageFlags target,
                           VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *barriers,
                           uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                           const VkImageMemoryBarrier *images) {
    RECORDING(handle);
    note_barrier_chains(commands, count, barriers, buffer_count, buffers, image_count, images);
    device->next.CmdPipelineBarrier(handle, source, target, flags, count, barriers, buffer_count, buffers, image_count,
                                    images);
    add_barriers(commands, "vkCmdPipelineBarrier", source, target, count, barriers, buffer_count, buffers, image_count,
                 images);
}

void on_CmdPipelineBarrier2(VkCommandBuffer handle, const VkDependencyInfo *info) {
    RECORDING(handle);
    note_dependency_chains(commands, info);
    device->next.CmdPipelineBarrier2(handle, info);
    add_dependency(commands, "vkCmdPipelineBarrier2", info);
}

typedef struct {
    Object object;
    uint64_t set_at;
} Event;

void follow_events(Device *device, Step *step, uint64_t queue) {
    VkEvent *events = (VkEvent *)(void *)step->bytes;
    if (step->kind == SET_EVENT) TRACK(Event, EVENT, *events, NULL)->set_at = next_step();
    if (step->kind != BARRIER) return;
    step->signalled_at = 0;
    step->signalled_by = queue;
    for (size_t i = 0; i < step->size / sizeof *events; i++) {
        Event *event = FIND(EVENT, events[i]);
        step->signalled_at = MAX(step->signalled_at, event ? event->set_at : next_step());
    }
}

/* For the steps from `first` on. */
static void name_events(Commands *commands, size_t first, const VkEvent *events, uint32_t count) {
    for (size_t i = first; i < commands->steps.count; i++) {
        Step *step = &commands->steps.items[i];
        step->bytes = duplicate(events, step->size = count * sizeof *events);
    }
}

static void set_event(Commands *commands, VkEvent event) {
    add_step(commands, SET_EVENT, "vkCmdSetEvent");
    name_events(commands, commands->steps.count - 1, &event, 1);
}

void on_CmdSetEvent(VkCommandBuffer handle, VkEvent event, VkPipelineStageFlags stages) {
    RECORDING(handle);
    device->next.CmdSetEvent(handle, event, stages);
    set_event(commands, event);
}

void on_CmdSetEvent2(VkCommandBuffer handle, VkEvent event, const VkDependencyInfo *info) {
    RECORDING(handle);
    device->next.CmdSetEvent2(handle, event, info);
    set_event(commands, event);
}

void on_CmdWaitEvents(VkCommandBuffer handle, uint32_t event_count, const VkEvent *events, VkPipelineStageFlags source,
                      VkPipelineStageFlags target, uint32_t count, const VkMemoryBarrier *barriers,
                      uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                      const VkImageMemoryBarrier *images) {
    RECORDING(handle);
    note_barrier_chains(commands, count, barriers, buffer_count, buffers, image_count, images);
    device->next.CmdWaitEvents(handle, event_count, events, source, target, count, barriers, buffer_count, buffers,
                               image_count, images);
    size_t first = commands->steps.count;
    add_barriers(commands, "vkCmdWaitEvents", source, target, count, barriers, buffer_count, buffers, image_count,
                 images);
    name_events(commands, first, events, event_count);
}

void on_CmdWaitEvents2(VkCommandBuffer handle, uint32_t count, const VkEvent *events, const VkDependencyInfo *infos) {
    RECORDING(handle);
    for (uint32_t i = 0; i < count; i++) note_dependency_chains(commands, &infos[i]);
    device->next.CmdWaitEvents2(handle, count, events, infos);
    for (uint32_t i = 0; i < count; i++) {
        size_t first = commands->steps.count;
        add_dependency(commands, "vkCmdWaitEvents2", &infos[i]);
        name_events(commands, first, &events[i], 1);
    }
}
