#include "commands/unfollowed.h"

#include "base/journal.h"
#include "base/trampolines.h"

static LIST(Command) offered; /* by the index of their trampolines */

/* In a run of draws, the first says all. */
static bool follows_gap(const Commands *commands) {
    size_t count = commands->steps.count;
    return count > segment_at(commands, segment_count(commands) - 1).first_step && commands->steps.items[count - 1].gap;
}

VkCommandBuffer note_unfollowed(Commands *commands, const char *what, Effects effects) {
    commands->effects |= effects;
    commands->has_any_effect |= effects & ORDERS && effects & ALTERS;
    if (effects & SETS_STATE) keep_whole(commands);
    VkCommandBuffer handle = effects ? segment_with_state(commands) : current_segment(commands);
    if (effects & ALTERS && !commands->gap) commands->gap = what;
    if (effects & ORDERS) add_step(commands, BARRIER, what)->scopes = full_scopes();
    if (effects & LAUNCHES) add_step(commands, LAUNCH, what)->gap = what;
    else if (effects & WRITES && !follows_gap(commands)) add_step(commands, OTHER, what)->gap = what;
    if (effects & (LAUNCHES | WRITES)) commands->should_split = true;
    return handle;
}

VkCommandBuffer note_chain(Commands *commands, const void *chain) {
    const char *gap = gap_in_chain(chain);
    return note_unfollowed(commands, gap, gap ? SETS_STATE | WRITES | ORDERS | ALTERS : NO_EFFECT);
}

static void do_nothing(void) {}

/* A command of an instance's extension may be known only to the instance, as it is without the layer. */
static PFN_vkVoidFunction next_function(Device *device, const char *name) {
    PFN_vkVoidFunction found = device->function(device->handle, name);
    if (!found) found = device->instance_function(device->instance, name);
    return found ? found : do_nothing;
}

static PFN_vkVoidFunction resolve(VkCommandBuffer *handle, uint32_t index) {
    LOCKED(*handle);
    Command command = offered.items[index];
    *handle = note_unfollowed(FIND(COMMAND_BUFFER, *handle), command.name, command.effects);
    if (!device->unfollowed[index]) device->unfollowed[index] = next_function(device, command.name);
    return device->unfollowed[index];
}

PFN_vkVoidFunction stand_in_for(const char *name) {
    EACH(each, offered)
        if (!strcmp(each->name, name)) return trampoline((uint32_t)(each - offered.items), resolve);
    if (offered.count == MOST_UNFOLLOWED) {
        stop_recording(UNFOLLOWED);
        return NULL;
    }
    const Command *known = command_named(name);
    APPEND(offered, {duplicate_text(name), NULL, known ? known->effects : ANY_EFFECT});
    return trampoline((uint32_t)offered.count - 1, resolve);
}

/* It takes the state of a second command buffer, which is in that one's last segment. */
void on_CmdPreprocessGeneratedCommands(VkCommandBuffer handle, const void *info, VkCommandBuffer with_state) {
    RECORDING(handle);
    Commands *other = FIND(COMMAND_BUFFER, with_state);
    if (other) with_state = segment_with_state(other);
    handle = note_unfollowed(commands, "vkCmdPreprocessGeneratedCommandsEXT", WRITES);
    device->next.CmdPreprocessGeneratedCommands(handle, info, with_state);
}
