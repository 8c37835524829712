/* One thing that a command buffer will do, and what the journal says of it. */
#pragma once
#include "commands/state.h"
#include "resources/memory.h"
#include "resources/staging.h"

typedef enum { BOUND, ADDRESSED, INDIRECT, SOURCE, TARGET, COVERED } Role;

typedef struct {
    uint32_t set, binding, element;
} Place;

typedef struct {
    Role role;
    Range range;
    Place place;
    bool is_written;     /* in a way that the layer can't work out, so it looks afterwards */
    Staged after;        /* where it finds those bytes, unless it reads the range itself */
    bool is_stale;       /* its shadow may be out of date, so the layer looks beforehand */
    Staged before;
    VkDeviceSize excess; /* of the range that the program gave, past the buffer's end */
    uint64_t view;       /* the id of a bound image's view, which has a use for each of its levels */
    VkFormat format;     /* of a texel buffer */
    uint64_t buffer_view; /* its id */
    VkDescriptorType descriptor;
    Pitches pitches;     /* in a copy of texels */
} Use;

typedef struct {
    Place place;
    uint64_t id;
} BoundSampler;

typedef struct {
    Place place;
    uint8_t *bytes;
    size_t size;
} InlineBlock;

typedef struct {
    VkFlags64 source_stages, source_access, target_stages, target_access;
} Scopes;

/* What Vulkan forbids in a transfer. spvdbg/case/recording.py has the problems' names. */
typedef struct {
    const char *problem;
    Range asked;
} Misuse;

typedef enum { LAUNCH, COPY, FILL, UPDATE, CLEAR, BARRIER, SET_EVENT, OTHER } StepKind;

typedef struct {
    StepKind kind;
    const char *command;
    LIST(Use) uses;
    const char *gap;       /* what the layer can't follow in it. It may then have written anything */
    bool starts_segment;   /* so its images are read where they lie */
    bool ends_segment;     /* so its results are read where they lie */
    uint8_t *bytes;        /* push constants, an update's data, or the events that it sets or waits for */
    size_t size;
    uint32_t word;         /* of a fill */
    Misuse misuse;
    /* Of a copy of texels. */
    VkDeviceSize row_bytes;
    uint32_t rows, planes;
    /* A launch's. */
    const char *unchecked; /* what it uses that a case can't hold. The layer still sees what else it writes */
    bool has_images;
    LIST(BoundSampler) samplers;
    Pipeline *pipeline;
    uint32_t groups[3], first_group[3];
    LIST(InlineBlock) blocks;
    BoundSets sets;
    uint64_t set_writes;   /* how many its sets had had when `uses` was made */
    bool is_bound_late;    /* the program may write its descriptors until it is submitted */
    uint64_t listed_at;    /* if not 0, `uses` has every buffer that had an address before this id */
    char *label;
    /* A barrier's. */
    Scopes scopes;
    VkImageLayout old_layout; /* its uses have the new one */
    bool changes_layout, changes_owner;
    uint64_t signalled_at; /* if not 0, it covers only the steps before this one in the journal */
    uint64_t signalled_by; /* the id of the queue that those are on */
} Step;

enum { HOST = 0 }; /* in place of a queue's id */

Scopes full_scopes(void);
bool is_input(const Use *use);
/* Whether it is an input that may change in ways that reading buffers at a submission doesn't show. */
bool needs_looking_at(const Use *use);
/* An empty range is left out. */
void add_use(Step *step, Use use);
/* With references and copies of its own. */
Step copy_of_step(const Step *step);
void clear_step(Step *step);

/* Gives its number. `launch` counts the launches before it. With a gap, the journal gets no more of a launch. */
uint64_t tell_step(const Step *step, uint64_t queue, uint64_t launch, const char *gap);
/* Of an indirect launch, since an earlier step of its segment may have written them. */
void tell_groups(const Step *step, uint64_t number);
/* Of a clear, once the shadow has what it wrote. */
void tell_texel(const Step *step, uint64_t number);
void tell_misuse(const Step *step);
/* Of a command that may write to buffers, and that is no step in the journal. Each is told once. */
void tell_other(const Step *step);
