/* The device's functions that the layer takes over, by the file that does so, and those that it only calls.
 * The second column is the suffix that the header knows. A program may use any alias that the registry lists. */
#pragma once
#include "base/vulkan.h"

#define ENTRY_HOOKS(X) \
    X(DestroyDevice, ) \
    X(SetDebugUtilsObjectName, EXT)

#define MEMORY_HOOKS(X) \
    X(AllocateMemory, ) \
    X(FreeMemory, ) \
    X(CreateBuffer, ) \
    X(DestroyBuffer, ) \
    X(BindBufferMemory, ) \
    X(BindBufferMemory2, ) \
    X(GetBufferDeviceAddress, )

#define IMAGE_HOOKS(X) \
    X(CreateImage, ) \
    X(DestroyImage, ) \
    X(BindImageMemory, ) \
    X(BindImageMemory2, ) \
    X(GetDeviceImageMemoryRequirements, )

#define VIEW_HOOKS(X) \
    X(CreateImageView, ) \
    X(DestroyImageView, ) \
    X(CreateBufferView, ) \
    X(CreateSampler, )

#define DESCRIPTOR_HOOKS(X) \
    X(CreateDescriptorSetLayout, ) \
    X(AllocateDescriptorSets, ) \
    X(UpdateDescriptorSets, ) \
    X(CreateDescriptorUpdateTemplate, ) \
    X(UpdateDescriptorSetWithTemplate, )

#define PIPELINE_HOOKS(X) \
    X(CreateShaderModule, ) \
    X(DestroyShaderModule, ) \
    X(CreatePipelineLayout, ) \
    X(DestroyPipelineLayout, ) \
    X(CreateComputePipelines, ) \
    X(DestroyPipeline, )

#define COMMAND_BUFFER_HOOKS(X) \
    X(AllocateCommandBuffers, ) \
    X(FreeCommandBuffers, ) \
    X(BeginCommandBuffer, ) \
    X(EndCommandBuffer, ) \
    X(ResetCommandPool, ) \
    X(DestroyCommandPool, ) \
    X(CmdExecuteCommands, )

#define UNFOLLOWED_HOOKS(X) X(CmdPreprocessGeneratedCommands, EXT)

#define BINDING_HOOKS(X) \
    X(CmdBindPipeline, ) \
    X(CmdBindShaders, EXT) \
    X(CmdBindDescriptorSets, ) \
    X(CmdBindDescriptorSets2, KHR) \
    X(CmdPushDescriptorSet, KHR) \
    X(CmdPushDescriptorSet2, KHR) \
    X(CmdPushDescriptorSetWithTemplate, KHR) \
    X(CmdPushDescriptorSetWithTemplate2, KHR) \
    X(CmdPushConstants, ) \
    X(CmdPushConstants2, KHR) \
    X(CmdBeginDebugUtilsLabel, EXT) \
    X(CmdEndDebugUtilsLabel, EXT)

#define LAUNCH_HOOKS(X) \
    X(CmdDispatch, ) \
    X(CmdDispatchBase, ) \
    X(CmdDispatchIndirect, )

#define TRANSFER_HOOKS(X) \
    X(CmdCopyBuffer, ) \
    X(CmdCopyBuffer2, ) \
    X(CmdFillBuffer, ) \
    X(CmdUpdateBuffer, ) \
    X(CmdCopyQueryPoolResults, )

#define IMAGE_TRANSFER_HOOKS(X) \
    X(CmdCopyBufferToImage, ) \
    X(CmdCopyBufferToImage2, ) \
    X(CmdCopyImageToBuffer, ) \
    X(CmdCopyImageToBuffer2, ) \
    X(CmdCopyImage, ) \
    X(CmdCopyImage2, ) \
    X(CmdClearColorImage, ) \
    X(CmdBlitImage, ) \
    X(CmdBlitImage2, ) \
    X(CmdResolveImage, ) \
    X(CmdResolveImage2, )

#define BARRIER_HOOKS(X) \
    X(CmdPipelineBarrier, ) \
    X(CmdPipelineBarrier2, ) \
    X(CmdSetEvent, ) \
    X(CmdSetEvent2, ) \
    X(CmdWaitEvents, ) \
    X(CmdWaitEvents2, )

#define QUEUE_HOOKS(X) \
    X(GetDeviceQueue, ) \
    X(GetDeviceQueue2, )

#define MAPPING_HOOKS(X) \
    X(MapMemory, ) \
    X(MapMemory2, KHR) \
    X(UnmapMemory, ) \
    X(UnmapMemory2, KHR) \
    X(InvalidateMappedMemoryRanges, )

#define SIGNAL_HOOKS(X) \
    X(CreateSemaphore, ) \
    X(CreateFence, ) \
    X(ResetFences, ) \
    X(ImportSemaphoreFd, KHR) \
    X(ImportSemaphoreWin32Handle, KHR) \
    X(ImportFenceFd, KHR) \
    X(ImportFenceWin32Handle, KHR)

#define BATCH_HOOKS(X) \
    X(QueueSubmit, ) \
    X(QueueSubmit2, ) \
    X(SignalSemaphore, )

#define WAIT_HOOKS(X) \
    X(WaitForFences, ) \
    X(WaitSemaphores, ) \
    X(GetFenceStatus, ) \
    X(GetEventStatus, ) \
    X(GetQueryPoolResults, ) \
    X(GetSemaphoreCounterValue, ) \
    X(QueueWaitIdle, ) \
    X(DeviceWaitIdle, )

#define HOOKS(X) \
    ENTRY_HOOKS(X) MEMORY_HOOKS(X) DESCRIPTOR_HOOKS(X) PIPELINE_HOOKS(X) COMMAND_BUFFER_HOOKS(X) UNFOLLOWED_HOOKS(X) \
    BINDING_HOOKS(X) LAUNCH_HOOKS(X) TRANSFER_HOOKS(X) BARRIER_HOOKS(X) QUEUE_HOOKS(X) MAPPING_HOOKS(X) \
    SIGNAL_HOOKS(X) BATCH_HOOKS(X) WAIT_HOOKS(X) IMAGE_HOOKS(X) VIEW_HOOKS(X) IMAGE_TRANSFER_HOOKS(X)

#define OTHER_CALLS(X) \
    X(GetBufferMemoryRequirements, ) \
    X(GetImageMemoryRequirements, ) \
    X(CreateCommandPool, ) \
    X(DestroyFence, )

#define DECLARE_HOOK(name, suffix) extern __typeof__(*(PFN_vk##name##suffix)0) on_##name;
