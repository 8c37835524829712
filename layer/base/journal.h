/* A process's two files: a line of JSON for each event, and the bytes that those lines point into.
 * spvdbg/record/journal.py reads them, as far as they are whole. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* spvdbg/case/recording.py has their names. */
typedef enum { SIZE, DISK, MEMORY, LOST, MANY_STEPS, MANY_LAUNCHES, SELECTION, HOST_ACCESSES, UNFOLLOWED } Reason;

uint64_t setting(const char *variable, uint64_t otherwise);
/* For objects, in the order in which they are made. */
uint64_t new_id(void);
/* The number that the journal's next step will have. */
uint64_t next_step(void);

void open_journal(void);
bool is_recording(void);
/* For good. It says why on stderr. */
void stop_recording(Reason reason);
/* The recording lacks something, but goes on. It says why on stderr, once. */
void note_partial(Reason reason);
/* On stderr, the first time that each gap is met. */
void say_gap(const char *gap);
/* Call it before the driver does what may never return, and before the program goes on. */
void flush_journal(void);

void begin_line(const char *event);
/* Gives the step's number. */
uint64_t begin_step(const char *event);
void put(const char *format, ...) __attribute__((format(printf, 1, 2)));
void put_number(const char *key, uint64_t number);
void put_three(const char *key, uint32_t x, uint32_t y, uint32_t z);
void put_quoted(const char *text);
void put_text(const char *key, const char *text);
void put_hex(const char *key, const uint8_t *bytes, size_t size);
void put_stored(const void *bytes, size_t size);
void end_line(void);
/* A line with one number. */
void tell(const char *event, const char *key, uint64_t number);
