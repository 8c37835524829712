/* What the layer knows of the program's objects: a table of counted ones for each device, by their handles. */
#pragma once
#include "base/device.h"

typedef struct Object {
    struct Object *next; /* in its bucket */
    Device *device;
    VkObjectType type;
    void *handle;
    char *name;
    size_t references;
    void (*finish)(void *object);
} Object;

void *unlisted(Device *device, size_t size, void (*finish)(void *));
/* An object takes the place of any that had its handle before, so the small ones need no hook for their end. */
void *list_as(void *object, VkObjectType type, void *handle);
void *track(Device *device, VkObjectType type, void *handle, size_t size, void (*finish)(void *));
void *find(Device *device, VkObjectType type, const void *handle);
void forget(Device *device, VkObjectType type, const void *handle);
/* The visitor may forget the object that it is given. */
void visit(Device *device, VkObjectType type, void (*visitor)(void *object, void *context), void *context);
void forget_all(Device *device);
void *retain(void *object);
void release(void *object);
#define TRACK(type, kind, handle, finish) ((type *)track(device, VK_OBJECT_TYPE_##kind, handle, sizeof(type), finish))
#define FIND(kind, handle) find(device, VK_OBJECT_TYPE_##kind, handle)
