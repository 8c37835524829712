/* Each memory has a shadow on the host: its bytes as the layer last saw them. Someone who reads the journal from its
 * start, beginning with zeros, has the same bytes in every block that is not marked as untold.
 * So a byte is stored only if it has changed, and only once a recorded step can reach it. */
#pragma once
#include "resources/memory.h"

bool has_shadow(Range range);
uint8_t *shadow_of(Range range);
/* What has changed while the device was idle, which is the host's doing. */
void shadow_take_input(Range range, const uint8_t *bytes);
/* What a step wrote. With 0, the journal doesn't have that step. */
void shadow_take_result(Range range, const uint8_t *bytes, uint64_t step);
void shadow_tell(Range range, uint64_t step);
/* Before a step that the journal has, and that replaces the whole range. */
void shadow_overwrite(Range range, uint64_t step);
void shadow_mark_untold(Range range);
/* After shadow_overwrite, once it has taken bytes that the journal gives in another way. */
void shadow_mark_told(Range range);

/* A range is watched while work that is given it is in flight. The host's accesses near it go in the journal. */
bool can_watch(Range range);
void shadow_watch(Range range);
void shadow_unwatch(Range range);
void tell_host_read(const Memory *memory, VkDeviceSize start, VkDeviceSize stop);
