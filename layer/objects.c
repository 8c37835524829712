/* A table of counted objects for each device, and the allocation that everything else uses. */
#include "layer.h"

static void *checked(void *memory) {
    if (!memory) {
        fputs("spvdbg: out of memory while recording\n", stderr);
        abort();
    }
    return memory;
}

void *zeroed(size_t size) { return checked(calloc(1, MAX(size, 1))); }

void *duplicate(const void *bytes, size_t size) { return size ? memcpy(zeroed(size), bytes, size) : NULL; }

char *duplicate_text(const char *text) { return text ? duplicate(text, strlen(text) + 1) : NULL; }

/* A list has room for the next power of two. */
void *grown(void *items, size_t count, size_t size) {
    return count & (count - 1) ? items : checked(realloc(items, MAX(2 * count, 1) * size));
}

const void *in_chain(const void *chain, VkStructureType type) {
    const VkBaseInStructure *link = chain;
    while (link && link->sType != type) link = link->pNext;
    return link;
}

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

void *track(Device *device, VkObjectType type, void *handle, size_t size, void (*finish)(void *)) {
    forget(device, type, handle);
    Object *object = unlisted(device, size, finish);
    object->type = type;
    object->handle = handle;
    insert(device, object);
    device->object_count++;
    return object;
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

/* The visitor may forget the object that it is given. */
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
