#include "base/journal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <time.h>

#include "base/heap.h"
#include "base/platform.h"

static const struct {
    const char *name, *words;
} REASONS[] = {
    [SIZE] = {"size", "it has reached --max-size"},
    [DISK] = {"disk", "its files can't be written, perhaps because the disk is full"},
    [MEMORY] = {"memory", "the layer is out of memory"},
    [LOST] = {"lost", "the device was lost"},
    [MANY_STEPS] = {"steps", "it has reached the limit on the number of steps"},
    [MANY_LAUNCHES] = {"launches", "it has reached the limit on the number of launches"},
    [SELECTION] = {"selection", "the program makes launches that --launches or --kernel didn't choose"},
    [HOST_ACCESSES] = {"host-accesses", "the host has made over 100,000 accesses beside work in flight"},
    [UNFOLLOWED] = {"unfollowed", "the program submits its work in a way that the layer can't follow"},
};

/* It is open only between a write and the next flush, as the program may close descriptors that aren't its own. */
typedef struct {
    char name[96];
    FILE *stream;
} File;

static File lines, data;
static uint64_t stored, most_stored, steps, pieces, most_steps;
static long owner;
static bool has_stopped;

uint64_t setting(const char *variable, uint64_t otherwise) {
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

uint64_t new_id(void) {
    static uint64_t last;
    return ++last;
}

uint64_t next_step(void) { return steps + 1; }

/* The names sort by time. */
static bool create(File *file, struct timespec now, const char *suffix) {
    snprintf(file->name, sizeof file->name, "%012lld%09ld-%ld.%s", (long long)now.tv_sec, (long)now.tv_nsec, owner,
             suffix);
    return (file->stream = open_file("SPVDBG_JOURNALS", file->name, true));
}

static FILE *opened(File *file) {
    if (!file->stream) file->stream = open_file("SPVDBG_JOURNALS", file->name, false);
    return file->stream;
}

/* Whether all was written. */
static bool close_file(File *file) {
    FILE *stream = file->stream;
    file->stream = NULL;
    if (!stream) return true;
    bool has_failed = ferror(stream);
    return !fclose(stream) && !has_failed;
}

/* The first line always has this length, so that it can be written again when the disk is full. */
static void put_ending(const char *reason) {
    if (!opened(&lines) || fseek(lines.stream, 0, SEEK_SET)) return;
    fprintf(lines.stream, "{\"event\": \"stopped\", \"reason\": \"%s\"%*s}\n", reason, 24 - (int)strlen(reason), "");
}

void open_journal(void) {
    if (owner == process_id()) return;
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    owner = process_id();
    stored = steps = pieces = 0;
    most_stored = setting("SPVDBG_MOST_BYTES", UINT64_MAX);
    most_steps = setting("SPVDBG_MOST_STEPS", UINT64_MAX);
    has_stopped = false;
    if (!create(&data, now, "data") || !create(&lines, now, "jsonl")) stop_recording(DISK);
    else put_ending("");
    flush_journal();
}

bool is_recording(void) { return !has_stopped; }

void stop_recording(Reason reason) {
    if (has_stopped) return;
    has_stopped = true;
    fprintf(stderr, "spvdbg: the recording stops here, because %s.\n", REASONS[reason].words);
    close_file(&data);
    close_file(&lines);
    put_ending(REASONS[reason].name);
    close_file(&lines);
}

void note_partial(Reason reason) {
    static bool is_said[LENGTH(REASONS)];
    if (has_stopped || is_said[reason]) return;
    is_said[reason] = true;
    fprintf(stderr, "spvdbg: the recording is partial, because %s.\n", REASONS[reason].words);
    begin_line("partial");
    put_text("reason", REASONS[reason].name);
    end_line();
}

void say_gap(const char *gap) {
    static LIST(char *) said;
    EACH(each, said)
        if (!strcmp(*each, gap)) return;
    APPEND(said, {duplicate_text(gap)});
    fprintf(stderr, "spvdbg: the layer can't follow %s.\n", gap);
}

void flush_journal(void) {
    if (!close_file(&data) || !close_file(&lines)) stop_recording(DISK);
}

static bool can_write(File *file) {
    if (!has_stopped && !opened(file)) stop_recording(DISK);
    return !has_stopped;
}

void put(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (can_write(&lines)) vfprintf(lines.stream, format, arguments);
    va_end(arguments);
}

void begin_line(const char *event) { put("{\"event\": \"%s\"", event); }

uint64_t begin_step(const char *event) {
    if (steps + pieces >= most_steps) stop_recording(MANY_STEPS);
    begin_line(event);
    put_number("step", ++steps);
    return steps;
}

void end_line(void) { put("}\n"); }

void put_number(const char *key, uint64_t number) { put(", \"%s\": %" PRIu64, key, number); }

void put_three(const char *key, uint32_t x, uint32_t y, uint32_t z) { put(", \"%s\": [%u, %u, %u]", key, x, y, z); }

/* Byte by byte, since a name need not be UTF-8. */
void put_quoted(const char *text) {
    if (!can_write(&lines)) return;
    putc('"', lines.stream);
    for (const unsigned char *each = (const unsigned char *)text; *each; each++)
        if (*each < ' ' || *each > '~' || *each == '"' || *each == '\\') put("\\u%04x", *each);
        else putc(*each, lines.stream);
    putc('"', lines.stream);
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

/* Each piece takes as much room in the case as a step does, so it counts as one. */
void put_stored(const void *bytes, size_t size) {
    if (stored + size > most_stored) stop_recording(SIZE);
    if (steps + pieces++ >= most_steps) stop_recording(MANY_STEPS);
    if (can_write(&data) && fwrite(bytes, 1, size, data.stream) < size) stop_recording(DISK);
    put_number("at", stored);
    put_number("size", size);
    stored += size;
}

void tell(const char *event, const char *key, uint64_t number) {
    begin_line(event);
    put_number(key, number);
    end_line();
}
