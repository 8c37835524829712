/* Passes every call on to lavapipe, but has each shader rewritten first. driver.py builds it and defines:
 *   LAVAPIPE  the real driver's library
 *   COMPILER  the socket on which it takes a shader and gives one back */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../../layer/base/vulkan.h"

#define EXPORTED __attribute__((visibility("default")))

static PFN_vkGetDeviceProcAddr device_function;
static PFN_vkGetPhysicalDeviceProperties properties;
static PFN_vkGetPhysicalDeviceProperties2 properties2;
static PFN_vkCreateShaderModule create_module;
static PFN_vkCreateDevice create_device;
static PFN_vkGetDeviceQueue get_queue;
static PFN_vkQueueSubmit submit;
static PFN_vkQueueWaitIdle wait_idle;

static void need(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "The mock driver could not %s.\n", what);
        abort();
    }
}

static void *from_lavapipe(const char *name) {
    void *library = dlopen(LAVAPIPE, RTLD_NOW);
    need(library != NULL, "load lavapipe");
    return dlsym(library, name);
}

/* So that nobody takes a recording of it for one of lavapipe. */
static void rename_device(char *name) {
    char real[256];
    strcpy(real, name);
    snprintf(name, sizeof real, "Mock of %.200s", real);
}

static void on_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *found) {
    properties(device, found);
    rename_device(found->deviceName);
}

static void on_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *found) {
    properties2(device, found);
    rename_device(found->properties.deviceName);
}

/* Each way, a shader is its size as 8 bytes and then its code. */
static VkResult on_create_module(VkDevice device, const VkShaderModuleCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkShaderModule *made) {
    struct sockaddr_un address = {AF_UNIX, COMPILER};
    int compiler = socket(AF_UNIX, SOCK_STREAM, 0);
    need(connect(compiler, (struct sockaddr *)&address, sizeof address) == 0, "reach its compiler");
    FILE *stream = fdopen(compiler, "r+");
    uint64_t size = info->codeSize;
    fwrite(&size, sizeof size, 1, stream);
    fwrite(info->pCode, size, 1, stream);
    fflush(stream);
    need(fread(&size, sizeof size, 1, stream) == 1, "compile a shader");
    uint32_t *code = malloc(size);
    need(code && fread(code, size, 1, stream) == 1, "read a compiled shader");
    fclose(stream);

    VkShaderModuleCreateInfo rewritten = *info;
    rewritten.codeSize = size;
    rewritten.pCode = code;
    VkResult result = create_module(device, &rewritten, allocator, made);
    free(code);
    return result;
}

/* Lavapipe has one queue. A program that asks for a second gets this, whose work goes to the first. */
static struct {
    uintptr_t for_the_loader;
    VkQueue real;
} second_queue;

static VkResult on_create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                 const VkAllocationCallbacks *allocator, VkDevice *made) {
    VkDeviceCreateInfo fewer = *info;
    VkDeviceQueueCreateInfo one = info->pQueueCreateInfos[0];
    one.queueCount = 1;
    fewer.pQueueCreateInfos = &one;
    return create_device(physical, &fewer, allocator, made);
}

static void on_get_queue(VkDevice device, uint32_t family, uint32_t index, VkQueue *queue) {
    get_queue(device, family, 0, queue);
    if (!index) return;
    second_queue.for_the_loader = 0x01CDC0DE;
    second_queue.real = *queue;
    *queue = (VkQueue)&second_queue;
}

static VkQueue real_queue(VkQueue queue) { return queue == (VkQueue)&second_queue ? second_queue.real : queue; }

static VkResult on_submit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
    return submit(real_queue(queue), count, submits, fence);
}

static VkResult on_wait_idle(VkQueue queue) { return wait_idle(real_queue(queue)); }

static PFN_vkVoidFunction on_device_function(VkDevice device, const char *name);

static PFN_vkVoidFunction wrapped(const char *name, PFN_vkVoidFunction real) {
#define WRAP(command, kept)                      \
    if (real && strcmp(name, command) == 0) {    \
        kept = (__typeof__(kept))real;           \
        return (PFN_vkVoidFunction)on_##kept;    \
    }
    WRAP("vkGetDeviceProcAddr", device_function)
    WRAP("vkGetPhysicalDeviceProperties", properties)
    WRAP("vkGetPhysicalDeviceProperties2", properties2)
    WRAP("vkGetPhysicalDeviceProperties2KHR", properties2)
    WRAP("vkCreateShaderModule", create_module)
    WRAP("vkCreateDevice", create_device)
    WRAP("vkGetDeviceQueue", get_queue)
    WRAP("vkQueueSubmit", submit)
    WRAP("vkQueueWaitIdle", wait_idle)
    return real;
}

static PFN_vkVoidFunction on_device_function(VkDevice device, const char *name) {
    return wrapped(name, device_function(device, name));
}

EXPORTED PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr real = from_lavapipe(__func__);
    return wrapped(name, real(instance, name));
}

EXPORTED PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    PFN_vkGetInstanceProcAddr real = from_lavapipe(__func__);
    return wrapped(name, real(instance, name));
}

EXPORTED VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    VkResult (*real)(uint32_t *) = from_lavapipe(__func__);
    return real(version);
}
