/* Each stub loads its index. The common part saves every register that may hold an argument, asks the resolver,
 * and jumps on with the stack as the program left it. C has no way to say that. */
#include "base/trampolines.h"

enum { STUB_BYTES = 16 };
_Static_assert(MOST_UNFOLLOWED == 1024, "the assembly makes that many stubs");

static Resolver *chosen;

/* With these names, no system adds an underscore. */
extern void stubs(void) __asm__("spvdbg_stubs") __attribute__((visibility("hidden")));
Resolver resolve __asm__("spvdbg_resolve") __attribute__((used));

PFN_vkVoidFunction resolve(VkCommandBuffer *first_argument, uint32_t index) { return chosen(first_argument, index); }

PFN_vkVoidFunction trampoline(uint32_t index, Resolver *resolver) {
    chosen = resolver;
    return (PFN_vkVoidFunction)((uintptr_t)stubs + index * STUB_BYTES);
}

#define STUBS(instructions) \
    ".text\n.balign 16\nspvdbg_stubs:\n.set stub_index, 0\n.rept 1024\n" instructions \
    ".balign 16\n.set stub_index, stub_index + 1\n.endr\nspvdbg_common:\n"

#if defined(__x86_64__)
#ifdef _WIN32
#define RESOLVER_ARGUMENTS "lea 184(%rsp), %rcx\nmov %r11d, %edx\n"
#else
#define RESOLVER_ARGUMENTS "lea 160(%rsp), %rdi\nmov %r11d, %esi\n"
#endif
/* The lowest 32 bytes are for Windows, where they belong to the function called. */
__asm__(STUBS("endbr64\nmov $stub_index, %r11d\njmp spvdbg_common\n")
        "sub $216, %rsp\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\nmovups %xmm\\n, 32 + 16 * \\n(%rsp)\n.endr\n"
        "mov %rdi, 160(%rsp)\nmov %rsi, 168(%rsp)\nmov %rdx, 176(%rsp)\n"
        "mov %rcx, 184(%rsp)\nmov %r8, 192(%rsp)\nmov %r9, 200(%rsp)\n"
        RESOLVER_ARGUMENTS
        "call spvdbg_resolve\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\nmovups 32 + 16 * \\n(%rsp), %xmm\\n\n.endr\n"
        "mov 160(%rsp), %rdi\nmov 168(%rsp), %rsi\nmov 176(%rsp), %rdx\n"
        "mov 184(%rsp), %rcx\nmov 192(%rsp), %r8\nmov 200(%rsp), %r9\n"
        "add $216, %rsp\n"
        "jmp *%rax\n");

#elif defined(__aarch64__)
/* Hint 34 marks the target of an indirect call. */
__asm__(STUBS("hint #34\nmov w9, #stub_index\nb spvdbg_common\n")
        "stp x29, x30, [sp, #-208]!\n"
        "stp x0, x1, [sp, #16]\nstp x2, x3, [sp, #32]\nstp x4, x5, [sp, #48]\nstp x6, x7, [sp, #64]\n"
        "stp q0, q1, [sp, #80]\nstp q2, q3, [sp, #112]\nstp q4, q5, [sp, #144]\nstp q6, q7, [sp, #176]\n"
        "add x0, sp, #16\nmov w1, w9\n"
        "bl spvdbg_resolve\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, #16]\nldp x2, x3, [sp, #32]\nldp x4, x5, [sp, #48]\nldp x6, x7, [sp, #64]\n"
        "ldp q0, q1, [sp, #80]\nldp q2, q3, [sp, #112]\nldp q4, q5, [sp, #144]\nldp q6, q7, [sp, #176]\n"
        "ldp x29, x30, [sp], #208\n"
        "br x16\n");
#else
#error "The layer has no trampolines for this processor."
#endif
