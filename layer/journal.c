/* A process's two files: a line of JSON for each event, and the bytes that those lines point into.
 * spvdbg/record/journal.py reads them, as far as they are whole. */
#include <inttypes.h>
#include <stdarg.h>
#include <time.h>

#include "layer.h"

static FILE *lines, *data;
static uint64_t stored, most_stored;
static long owner;
static bool has_stopped;

uint64_t setting(const char *variable, uint64_t otherwise) {
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

/* The names sort by time. */
static FILE *create_own(struct timespec now, const char *suffix) {
    char name[96];
    snprintf(name, sizeof name, "%012lld%09ld-%ld.%s", (long long)now.tv_sec, (long)now.tv_nsec, owner, suffix);
    return create_file("SPVDBG_JOURNALS", name);
}

void open_journal(void) {
    if (owner == process_id()) return;
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    owner = process_id();
    data = create_own(now, "data");
    lines = create_own(now, "jsonl");
    stored = 0;
    most_stored = setting("SPVDBG_MOST_BYTES", UINT64_MAX);
    has_stopped = !data || !lines;
}

bool is_recording(void) { return !has_stopped; }

/* The line break ends any line that was left unfinished. */
void stop_recording(const char *reason) {
    if (has_stopped) return;
    has_stopped = true;
    fflush(data);
    fprintf(lines, "\n{\"event\": \"stopped\", \"reason\": \"%s\"}\n", reason);
    fflush(lines);
}

void flush_journal(void) {
    if (!has_stopped && (fflush(data) || fflush(lines) || ferror(lines))) stop_recording("disk");
}

void put(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!has_stopped) vfprintf(lines, format, arguments);
    va_end(arguments);
}

void begin_line(const char *event) { put("{\"event\": \"%s\"", event); }

void end_line(void) { put("}\n"); }

void put_number(const char *key, uint64_t number) { put(", \"%s\": %" PRIu64, key, number); }

/* Byte by byte, since a name need not be UTF-8. */
void put_quoted(const char *text) {
    put("\"");
    for (const unsigned char *each = (const unsigned char *)text; *each; each++)
        if (*each < ' ' || *each > '~' || *each == '"' || *each == '\\') put("\\u%04x", *each);
        else put("%c", *each);
    put("\"");
}

void put_text(const char *key, const char *text) {
    if (!text) return;
    put(", \"%s\": ", key);
    put_quoted(text);
}

void put_hex(const char *key, const uint8_t *bytes, size_t size) {
    put(", \"%s\": \"", key);
    for (size_t i = 0; i < size; i++) put("%02x", bytes[i]);
    put("\"");
}

void put_stored(const void *bytes, size_t size) {
    if (has_stopped) return;
    if (stored + size > most_stored) stop_recording("size");
    else if (fwrite(bytes, 1, size, data) < size) stop_recording("disk");
    put_number("at", stored);
    put_number("size", size);
    stored += size;
}
