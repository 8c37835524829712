/* The device's functions that the layer takes over, and those that it only calls.
 * The second column is the suffix that the header knows. A program may use any, or none. */
#pragma once

#define HOOKS(X) \
    X(DestroyDevice, ) \
    X(GetDeviceQueue, ) \
    X(GetDeviceQueue2, ) \
    X(SetDebugUtilsObjectName, EXT) \
    /* memory.c */ \
    X(AllocateMemory, ) \
    X(FreeMemory, ) \
    X(MapMemory, ) \
    X(MapMemory2, KHR) \
    X(UnmapMemory, ) \
    X(UnmapMemory2, KHR) \
    X(CreateBuffer, ) \
    X(DestroyBuffer, ) \
    X(BindBufferMemory, ) \
    X(BindBufferMemory2, ) \
    X(GetBufferDeviceAddress, ) \
    /* descriptors.c */ \
    X(CreateDescriptorSetLayout, ) \
    X(AllocateDescriptorSets, ) \
    X(UpdateDescriptorSets, ) \
    X(CreateDescriptorUpdateTemplate, ) \
    X(UpdateDescriptorSetWithTemplate, ) \
    /* pipelines.c */ \
    X(CreateShaderModule, ) \
    X(DestroyShaderModule, ) \
    X(CreatePipelineLayout, ) \
    X(CreateComputePipelines, ) \
    X(DestroyPipeline, ) \
    /* commands.c */ \
    X(AllocateCommandBuffers, ) \
    X(FreeCommandBuffers, ) \
    X(BeginCommandBuffer, ) \
    X(ResetCommandPool, ) \
    X(DestroyCommandPool, ) \
    X(CmdExecuteCommands, ) \
    /* bindings.c */ \
    X(CmdBindPipeline, ) \
    X(CmdBindShaders, EXT) \
    X(CmdBindDescriptorBuffers, EXT) \
    X(CmdBindDescriptorSets, ) \
    X(CmdBindDescriptorSets2, KHR) \
    X(CmdPushDescriptorSet, KHR) \
    X(CmdPushDescriptorSet2, KHR) \
    X(CmdPushDescriptorSetWithTemplate, KHR) \
    X(CmdPushDescriptorSetWithTemplate2, KHR) \
    X(CmdPushConstants, ) \
    X(CmdPushConstants2, KHR) \
    X(CmdBeginDebugUtilsLabel, EXT) \
    X(CmdEndDebugUtilsLabel, EXT) \
    /* launches.c */ \
    X(CmdDispatch, ) \
    X(CmdDispatchBase, ) \
    X(CmdDispatchIndirect, ) \
    /* transfers.c */ \
    X(CmdCopyBuffer, ) \
    X(CmdCopyBuffer2, ) \
    X(CmdFillBuffer, ) \
    X(CmdUpdateBuffer, ) \
    X(CmdCopyImageToBuffer, ) \
    X(CmdCopyImageToBuffer2, ) \
    X(CmdCopyQueryPoolResults, ) \
    /* barriers.c */ \
    X(CmdPipelineBarrier, ) \
    X(CmdPipelineBarrier2, ) \
    X(CmdSetEvent, ) \
    X(CmdSetEvent2, ) \
    X(CmdWaitEvents, ) \
    X(CmdWaitEvents2, ) \
    /* queues.c */ \
    X(CreateSemaphore, ) \
    X(SignalSemaphore, ) \
    X(QueueSubmit, ) \
    X(QueueSubmit2, ) \
    /* waits.c */ \
    X(WaitForFences, ) \
    X(WaitSemaphores, ) \
    X(GetFenceStatus, ) \
    X(GetEventStatus, ) \
    X(GetSemaphoreCounterValue, ) \
    X(QueueWaitIdle, ) \
    X(DeviceWaitIdle, )

#define OTHER_CALLS(X) \
    X(GetBufferMemoryRequirements, ) \
    X(CreateCommandPool, ) \
    X(EndCommandBuffer, ) \
    X(CreateFence, ) \
    X(ResetFences, ) \
    X(DestroyFence, )
