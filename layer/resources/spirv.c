#include "resources/spirv.h"

enum {
    OpLine = 8, OpExtInst = 12, OpCapability = 17, OpTypeInt = 21, OpTypeVector = 23, OpTypeArray = 28,
    OpTypeStruct = 30, OpTypePointer = 32, OpTypeForwardPointer = 39, OpFunction = 54, OpVariable = 59, OpLoad = 61,
    OpStore = 62, OpAccessChain = 65, OpInBoundsAccessChain = 66, OpPtrAccessChain = 67, OpArrayLength = 68,
    OpDecorate = 71, OpVectorShuffle = 79, OpCompositeExtract = 81, OpCompositeInsert = 82, OpCopyObject = 83,
    OpLoopMerge = 246, OpSelectionMerge = 247, OpSwitch = 251, OpCooperativeMatrixLoadKHR = 4457,
    OpCooperativeMatrixLoadNV = 5359, OpCooperativeMatrixLoadTensorNV = 5367, OpEntryPoint = 15,
    OpImageRead = 98, OpImageQuerySize = 104,
};
enum { GL_COMPUTE = 5, BINDING = 33, DESCRIPTOR_SET = 34 };
enum { UNIFORM_CONSTANT = 0, PRIVATE = 6, FUNCTION = 7, PUSH_CONSTANT = 9 };
enum { PHYSICAL_ADDRESSES = 5347, PHYSICAL_STORAGE = 5349, HEADER_WORDS = 5, MOST_IDS = 1 << 22 };

typedef struct {
    Binding binding;
    uint32_t variable; /* that a pointer leads into or an image was loaded from, if it has a binding */
    bool is_used, is_word, fits_address, is_local, is_opaque;
} Id;

typedef struct {
    Shader *shader;
    Id *ids;
    uint32_t bound, length;
    const uint32_t *words; /* of the present instruction */
    bool in_function;
} Scan;

/* Id 0 stands for whatever is missing or out of range. */
static uint32_t word(const Scan *s, uint32_t index) { return index < s->length ? s->words[index] : 0; }
static Id *id_at(const Scan *s, uint32_t index) { return &s->ids[word(s, index) < s->bound ? word(s, index) : 0]; }

static void use(Scan *s, uint32_t first, uint32_t stop, bool writes) {
    for (uint32_t index = first; index < stop; index++) {
        Id *variable = &s->ids[id_at(s, index)->variable];
        variable->is_used = true;
        variable->binding.is_written |= writes;
    }
}

static void declare(Scan *s, uint32_t opcode) {
    Id *first = id_at(s, 1);
    switch (opcode) {
    case OpCapability: s->shader->uses_addresses |= word(s, 1) == PHYSICAL_ADDRESSES; break;
    case OpEntryPoint: s->shader->is_for_compute |= word(s, 1) == GL_COMPUTE; break;
    case OpDecorate:
        if (word(s, 2) == DESCRIPTOR_SET) first->binding.set = word(s, 3);
        if (word(s, 2) == BINDING) first->binding.binding = word(s, 3), first->variable = (uint32_t)(first - s->ids);
        break;
    case OpTypeInt: first->is_word = word(s, 2) == 32, first->fits_address = word(s, 2) == 64; break;
    case OpTypeVector: first->fits_address = id_at(s, 2)->fits_address || id_at(s, 2)->is_word; break;
    case OpTypeArray: first->fits_address = id_at(s, 2)->fits_address; break;
    case OpTypeStruct:
        for (uint32_t i = 2; i < s->length; i++) first->fits_address |= id_at(s, i)->fits_address;
        break;
    case OpTypePointer:
    case OpTypeForwardPointer: first->fits_address = word(s, 2) == PHYSICAL_STORAGE; break;
    }
}

static void follow(Scan *s, uint32_t opcode) {
    switch (opcode) {
    case OpAccessChain:
    case OpInBoundsAccessChain:
    case OpPtrAccessChain:
    case OpCopyObject:
        id_at(s, 2)->variable = id_at(s, 3)->variable;
        id_at(s, 2)->is_local = id_at(s, 3)->is_local;
        use(s, 3, 4, false);
        break;
    case OpLoad:
        s->shader->loads_addresses |= id_at(s, 1)->fits_address && !id_at(s, 3)->is_local;
        if (s->ids[id_at(s, 3)->variable].is_opaque) id_at(s, 2)->variable = id_at(s, 3)->variable;
        use(s, 3, 4, false);
        break;
    case OpArrayLength:
    case OpImageRead:
    case OpImageQuerySize:
    case OpCooperativeMatrixLoadKHR:
    case OpCooperativeMatrixLoadNV:
    case OpCooperativeMatrixLoadTensorNV: use(s, 3, 4, false); break;
    case OpStore: use(s, 1, 3, true); break;
    case OpExtInst: use(s, 5, s->length, true); break;
    /* These take no pointer, and their literals would pass for ids. */
    case OpLine:
    case OpFunction:
    case OpVectorShuffle:
    case OpCompositeExtract:
    case OpCompositeInsert:
    case OpLoopMerge:
    case OpSelectionMerge:
    case OpSwitch: break;
    default: use(s, 1, s->length, true);
    }
}

static void walk(Scan *s) {
    size_t count = s->shader->size / 4;
    s->in_function = false;
    for (size_t at = HEADER_WORDS; at < count; at += MAX(s->length, 1)) {
        s->words = &s->shader->code[at];
        s->length = (uint32_t)MIN(s->words[0] >> 16, count - at);
        uint32_t opcode = s->words[0] & 0xFFFF, storage = word(s, 3);
        s->in_function |= opcode == OpFunction;
        if (opcode == OpVariable) {
            id_at(s, 2)->is_local = storage == PRIVATE || storage == FUNCTION || storage == PUSH_CONSTANT;
            id_at(s, 2)->is_opaque = storage == UNIFORM_CONSTANT;
        } else if (s->in_function) follow(s, opcode);
        else declare(s, opcode);
    }
}

void scan(Shader *shader) {
    if (shader->size < 4 * HEADER_WORDS) return;
    Scan s = {.shader = shader, .bound = MIN(MAX(shader->code[3], 1), MOST_IDS)};
    s.ids = zeroed(s.bound * sizeof *s.ids);
    walk(&s);
    walk(&s); /* an OpPhi may come before its operands */
    for (uint32_t id = 1; id < s.bound; id++) {
        if (!s.ids[id].is_used) continue;
        Binding found = s.ids[id].binding, *same = NULL;
        EACH(each, shader->bindings)
            if (each->set == found.set && each->binding == found.binding) same = each;
        if (same) same->is_written |= found.is_written;
        else APPEND(shader->bindings, {found.set, found.binding, found.is_written});
    }
    free(s.ids);
}
