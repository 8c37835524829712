/* Brings shadows up to date, through the program's mappings or by having the device copy. */
#pragma once
#include "commands/steps.h"
#include "queues/queues.h"

typedef LIST(Range) Ranges;

/* What these steps read of buffers, or all that they touch. Neighbours are joined. Steps with a gap have none. */
Ranges ranges_of(const Step *first, const Step *stop, bool only_inputs);
void read_inputs(Queue *queue, const Step *first, const Step *stop);
/* Of a step that starts its segment, just before that runs. */
void read_images(Queue *queue, const Step *step);
/* Of a step that ends its segment. `number` is its number in the journal, or 0. */
void read_results(Queue *queue, const Step *step, uint64_t number);
