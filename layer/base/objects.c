#include "base/objects.h"

#include "base/heap.h"

static Object **bucket_of(Device *device, const void *handle) {
    return &device->buckets[((uintptr_t)handle * UINT64_C(0x9E3779B97F4A7C15) >> 32) % device->bucket_count];
}

static void insert(Device *device, Object *object) {
    Object **bucket = bucket_of(device, object->handle);
    object->next = *bucket;
    *bucket = object;
}

static void widen(Device *device) {
    Object **old = device->buckets;
    size_t count = device->bucket_count;
    device->bucket_count = MAX(4 * count, 64);
    device->buckets = zeroed(device->bucket_count * sizeof *old);
    for (size_t i = 0; i < count; i++)
        for (Object *object = old[i], *next; object; object = next) {
            next = object->next;
            insert(device, object);
        }
    free(old);
}

static Object **place_of(Device *device, VkObjectType type, const void *handle) {
    if (device->object_count >= device->bucket_count) widen(device);
    Object **place = bucket_of(device, handle);
    while (*place && ((*place)->handle != handle || (*place)->type != type)) place = &(*place)->next;
    return place;
}

void *unlisted(Device *device, size_t size, void (*finish)(void *)) {
    Object *object = zeroed(size);
    *object = (Object){.device = device, .references = 1, .finish = finish};
    return object;
}

void *list_as(void *any, VkObjectType type, void *handle) {
    Object *object = any;
    forget(object->device, type, handle);
    object->type = type;
    object->handle = handle;
    insert(object->device, object);
    object->device->object_count++;
    return object;
}

void *track(Device *device, VkObjectType type, void *handle, size_t size, void (*finish)(void *)) {
    return list_as(unlisted(device, size, finish), type, handle);
}

void *find(Device *device, VkObjectType type, const void *handle) { return *place_of(device, type, handle); }

static void unlink_at(Device *device, Object **place) {
    Object *object = *place;
    *place = object->next;
    device->object_count--;
    release(object);
}

void forget(Device *device, VkObjectType type, const void *handle) {
    Object **place = place_of(device, type, handle);
    if (*place) unlink_at(device, place);
}

void visit(Device *device, VkObjectType type, void (*visitor)(void *, void *), void *context) {
    if (device->object_count >= device->bucket_count) widen(device); /* so that it won't be on the way */
    for (size_t i = 0; i < device->bucket_count; i++)
        for (Object *object = device->buckets[i], *next; object; object = next) {
            next = object->next;
            if (object->type == type) visitor(object, context);
        }
}

void forget_all(Device *device) {
    for (size_t i = 0; i < device->bucket_count; i++)
        while (device->buckets[i]) unlink_at(device, &device->buckets[i]);
    free(device->buckets);
}

void *retain(void *object) {
    if (object) ((Object *)object)->references++;
    return object;
}

void release(void *any) {
    Object *object = any;
    if (!object || --object->references) return;
    if (object->finish) object->finish(object);
    free(object->name);
    free(object);
}
