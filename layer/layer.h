/* The layer behind `spvdbg record`. docs/architecture.md explains how it works. One lock guards all of its state. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "platform.h"
#include "vulkan.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define LIST(type) struct { type *items; size_t count; }
#define APPEND(list, ...) \
    ((list).items = grown((list).items, (list).count, sizeof *(list).items), \
     (list).items[(list).count] = (__typeof__(*(list).items))__VA_ARGS__, &(list).items[(list).count++])
#define EACH(name, list) \
    for (__typeof__(&*(list).items) name = (list).items; name && name < (list).items + (list).count; name++)

enum { MOST_SETS = 32, MOST_PUSHED_BYTES = 4096 };

/* objects.c: what the layer knows of the program's objects, by their handles. */

typedef struct Device Device;
typedef struct Object Object;
struct Object {
    Object *next; /* in its bucket */
    Device *device;
    VkObjectType type;
    void *handle;
    char *name;
    size_t references;
    void (*finish)(void *object);
};

void *zeroed(size_t size);
void *duplicate(const void *bytes, size_t size);
char *duplicate_text(const char *text);
void *grown(void *items, size_t count, size_t size);
const void *in_chain(const void *chain, VkStructureType type);
void *unlisted(Device *device, size_t size, void (*finish)(void *));
/* An object takes the place of any that had its handle before, so the small ones need no hook for their end. */
void *track(Device *device, VkObjectType type, void *handle, size_t size, void (*finish)(void *));
void *find(Device *device, VkObjectType type, const void *handle);
void forget(Device *device, VkObjectType type, const void *handle);
void visit(Device *device, VkObjectType type, void (*visitor)(void *object, void *context), void *context);
void forget_all(Device *device);
void *retain(void *object);
void release(void *object);
#define TRACK(type, kind, handle, finish) ((type *)track(device, VK_OBJECT_TYPE_##kind, handle, sizeof(type), finish))
#define FIND(kind, handle) find(device, VK_OBJECT_TYPE_##kind, handle)

/* memory.c */

typedef struct {
    Object object;
    uint64_t id;
    VkDeviceSize size;
    bool is_quick_to_read; /* where it is mapped */
    bool is_pinned;        /* see `pin` */
    const uint8_t *mapped;
    VkDeviceSize mapped_start, mapped_stop;
    uint8_t *shadow, *untold; /* see shadow.c */
} Memory;

typedef struct {
    Object object;
    Memory *memory; /* NULL if it is sparse */
    VkDeviceSize start, size;
    VkDeviceAddress address; /* once the program has asked for it */
    uint64_t addressed_at;   /* an id from that moment */
    bool is_pinned, is_destroyed;
} Buffer;

typedef struct {
    Buffer *buffer;
    VkDeviceSize offset, size;
} Range;

/* Cut to fit the buffer. It is empty if the buffer is unknown or sparse. */
Range range_of(Device *device, VkBuffer handle, VkDeviceSize offset, VkDeviceSize size);
/* Keeps the driver's objects until the last reference is gone, as the layer's commands need them. */
void pin(Buffer *buffer);

/* descriptors.c */

typedef struct {
    uint32_t binding, count;
    VkDescriptorType type;
    size_t first, first_dynamic; /* among the set's buffer descriptors, and its dynamic offsets */
} Slot;

typedef struct {
    Object object;
    LIST(Slot) slots; /* in the order of their bindings */
    size_t descriptors, dynamic_offsets;
    bool is_loose; /* descriptors may be left out, or written after they are bound */
} SetLayout;

typedef struct {
    Object object;
    SetLayout *layout;
    VkDescriptorBufferInfo *descriptors; /* a range of 0 has never been written */
    bool was_used;
} Set;

typedef struct {
    Object object;
    LIST(VkDescriptorUpdateTemplateEntry) entries;
    VkPipelineBindPoint bind_point;
} Template;

bool is_buffer(VkDescriptorType type);
bool is_dynamic(VkDescriptorType type);
Slot *slot_at(const SetLayout *layout, uint32_t binding);
Set *pushed_set(Device *device, SetLayout *layout);
void write_set(Set *set, const VkWriteDescriptorSet *write);
void write_by_template(Set *set, const Template *template, const void *data);

/* spirv.c and pipelines.c */

typedef struct {
    uint32_t set, binding;
    bool is_written;
} Binding;

typedef struct {
    Object object;
    uint64_t id;
    uint32_t *code;
    size_t size;
    LIST(Binding) bindings; /* those that any function uses */
    bool uses_addresses, loads_addresses, is_told;
} Shader;

typedef struct {
    Object object;
    SetLayout *sets[MOST_SETS];
    uint32_t pushed_bytes;
} PipelineLayout;

typedef struct {
    uint32_t id;
    size_t size;
    uint8_t bytes[8];
} Constant;

typedef struct {
    Object object;
    uint64_t id;
    Shader *shader;
    char *entry;
    LIST(Constant) constants;
    uint32_t pushed_bytes, subgroup_size;
    bool full_subgroups, is_told;
} Pipeline;

void scan(Shader *shader);

/* staging.c: the layer's own buffers, which the host can read. */

typedef struct {
    VkBuffer buffer;
    VkDeviceSize offset;
    const uint8_t *bytes;
} Staged;

typedef struct {
    VkDeviceMemory memory;
    Staged start;
    VkDeviceSize size, used;
} Chunk;

typedef LIST(Chunk) Staging;

/* Adds a copy to a command buffer. Its bytes are NULL if there is no room. */
Staged stage(Device *device, Staging *staging, VkCommandBuffer commands, VkBuffer from, VkDeviceSize offset,
             VkDeviceSize size);
void separate(Device *device, VkCommandBuffer commands);
void free_staging(Device *device, Staging *staging);

/* commands.c: a command buffer, as the steps that it will take. */

typedef enum { BOUND, ADDRESSED, INDIRECT, SOURCE, TARGET, COVERED } Role;

typedef struct {
    Role role;
    Range range;
    uint32_t set, binding, element;
    bool is_kept; /* the device may write it, so it is copied to `after` */
    Staged after;
    VkDeviceSize excess; /* of the range that the program gave, past the buffer's end */
} Use;

typedef struct {
    VkFlags64 source_stages, source_access, target_stages, target_access;
} Scopes;

typedef enum { LAUNCH, COPY, FILL, UPDATE, BARRIER, SET_EVENT, OTHER } StepKind;

typedef struct {
    StepKind kind;
    const char *command;
    LIST(Use) uses;
    const char *gap; /* what it does that the layer can't follow */
    Pipeline *pipeline;
    uint32_t groups[3], word;
    uint8_t *bytes; /* push constants, an update's data, or the events that it sets or waits for */
    size_t size;
    char *label;
    Scopes scopes;
    uint64_t signalled_at; /* if not 0, a barrier covers only the steps before this one in the journal */
    uint64_t epoch; /* if not 0, `uses` holds only as long as the device's is the same */
    uint64_t listed_at; /* if not 0, `uses` has every buffer that had an address before this id */
} Step;

typedef struct {
    Set *set;
    uint32_t *dynamic_offsets;
} BoundSet;

typedef struct {
    Object object;
    VkCommandPool pool;
    struct Recorded {
        LIST(Step) steps;
        Staging staging;
        Pipeline *pipeline;
        BoundSet sets[MOST_SETS];
        uint8_t pushed[MOST_PUSHED_BYTES];
        uint32_t pushed_bytes;
        LIST(char *) labels;
        bool has_descriptor_buffers;
    } now;
} Commands;

Step *add_step(Commands *commands, StepKind kind, const char *command);
void add_use(Step *step, Use use);
/* Call it once the driver has the step's command. */
void keep_results(Commands *commands, Step *step);
void bind_set(BoundSet *bound, Set *set, const uint32_t *dynamic_offsets);

/* barriers.c. Call it as each step's turn comes. */
void follow_events(Device *device, Step *step);

/* launches.c. Whether a buffer that got its address after the launch was recorded may be within its reach. */
bool may_reach_more(Commands *commands, const Step *step);

/* queues.c, execute.c */

typedef struct {
    Object object;
    VkCommandPool pool; /* these three are the layer's own */
    VkCommandBuffer commands;
    VkFence fence;
} Queue;

typedef struct {
    Queue *queue;
    LIST(VkSemaphoreSubmitInfo) waits, signals;
    LIST(VkCommandBuffer) commands;
    VkFence fence;
} Batch;

typedef struct {
    uint64_t value, at; /* it covers the steps before `at` */
    VkFlags64 stages;
} Signal;

void track_queue(Device *device, VkQueue handle, uint32_t family);
VkResult submit_and_wait(Queue *queue, VkSubmitInfo submit);
VkResult run_ready_batches(Device *device);
void drop_batches(Device *device);
VkResult execute(Queue *queue, Commands *commands);
/* The number that the journal's next step will have. */
uint64_t next_step(void);
/* A signal covers what those before it cover, so this gives more stages than it takes. */
VkFlags64 stages_signalled(VkFlags64 stages);
/* Notes that the program has ordered earlier work before these stages of what it submits next. With no signal, all. */
void tell_wait(const char *command, VkFlags64 stages, const Signal *signal);

/* shadow.c */

bool has_shadow(Range range);
uint8_t *shadow_of(Range range);
void shadow_take(Range range, const uint8_t *bytes);
void shadow_take_result(Range range, const uint8_t *bytes, uint64_t step);
void shadow_tell(Range range, uint64_t step);
void shadow_overwrite(Range range, uint64_t step);
void shadow_mark_untold(Range range);

/* journal.c, tell.c */

void open_journal(void);
bool is_recording(void);
void stop_recording(const char *reason);
uint64_t setting(const char *variable, uint64_t otherwise);
void begin_line(const char *event);
void put(const char *format, ...) __attribute__((format(printf, 1, 2)));
void put_number(const char *key, uint64_t number);
void put_quoted(const char *text);
void put_text(const char *key, const char *text);
void put_hex(const char *key, const uint8_t *bytes, size_t size);
void put_stored(const void *bytes, size_t size);
void end_line(void);
void flush_journal(void);

void tell_device(Device *device, const VkDeviceCreateInfo *info, const char *name, uint32_t subgroup_size);
void tell_step(const Step *step, uint64_t number, uint64_t launch, const char *gap);
void tell_groups(const Step *step, uint64_t number);
void tell_bytes(const char *event, uint64_t step, const Memory *memory, VkDeviceSize start, VkDeviceSize stop);

/* entry.c */

#define CALL_FIELD(name, suffix) PFN_vk##name##suffix name;
struct Device {
    Device *other;
    VkDevice handle;
    void *key;
    uint64_t id;
    PFN_vkGetDeviceProcAddr function;
    struct {
        HOOKS(CALL_FIELD) OTHER_CALLS(CALL_FIELD)
    } next;
    VkPhysicalDeviceMemoryProperties memory;
    Object **buckets;
    size_t bucket_count, object_count;
    LIST(Batch) waiting;
    Staging staging;
    uint64_t epoch; /* goes up when a descriptor is written after a launch has taken it */
};

#define DECLARE_HOOK(name, suffix) extern __typeof__(*(PFN_vk##name##suffix)0) on_##name;
HOOKS(DECLARE_HOOK)

uint64_t new_id(void);
Device *enter(const void *dispatchable);
void leave(Device **device);
Device *device_of(const void *dispatchable);
/* Declares `device`, and holds the lock to the end of the block. */
#define LOCKED(dispatchable) Device *device __attribute__((cleanup(leave))) = enter(dispatchable)
/* The same, with `commands`. */
#define RECORDING(handle) \
    LOCKED(handle); \
    Commands *commands = FIND(COMMAND_BUFFER, handle)
