#include "base/device.h"

#include "base/platform.h"

static Device *devices;

void *key_of(const void *dispatchable) { return *(void *const *)dispatchable; }

void give_key(Device *device, VkCommandBuffer commands) { *(void **)commands = device->key; }

void add_device(Device *device) {
    device->other = devices;
    devices = device;
}

void remove_device(Device *device) {
    Device **place = &devices;
    while (*place != device) place = &(*place)->other;
    *place = device->other;
}

Device *enter(const void *dispatchable) {
    lock();
    Device *device = devices;
    while (device->key != key_of(dispatchable)) device = device->other;
    return device;
}

void leave(Device **device) { unlock(); }

Device *device_of(const void *dispatchable) {
    LOCKED(dispatchable);
    return device;
}
