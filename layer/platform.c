#include "platform.h"

#include <stdlib.h>

enum { LONGEST_PATH = 4096 };

#ifdef _WIN32
#include <windows.h>

static SRWLOCK mutex = SRWLOCK_INIT;

void lock(void) { AcquireSRWLockExclusive(&mutex); }
void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
void sleep_briefly(void) { Sleep(1); }
long process_id(void) { return (long)GetCurrentProcessId(); }

FILE *create_file(const char *variable, const char *name) {
    wchar_t wide[LONGEST_PATH], path[LONGEST_PATH];
    swprintf(wide, LONGEST_PATH, L"%hs", variable);
    const wchar_t *folder = _wgetenv(wide);
    return folder && swprintf(path, LONGEST_PATH, L"%ls\\%hs", folder, name) > 0 ? _wfopen(path, L"wbN") : NULL;
}

#else
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }
void sleep_briefly(void) { usleep(1000); }
long process_id(void) { return getpid(); }

FILE *create_file(const char *variable, const char *name) {
    char path[LONGEST_PATH];
    const char *folder = getenv(variable);
    return folder && snprintf(path, sizeof path, "%s/%s", folder, name) < LONGEST_PATH ? fopen(path, "wbe") : NULL;
}
#endif
