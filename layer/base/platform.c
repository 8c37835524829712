#define _GNU_SOURCE /* for dladdr */
#include "base/platform.h"

#include <stdlib.h>

enum { LONGEST_PATH = 4096 };

#ifdef _WIN32
#include <windows.h>

static SRWLOCK mutex = SRWLOCK_INIT;

void lock(void) { AcquireSRWLockExclusive(&mutex); }
void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
void sleep_briefly(void) { Sleep(1); }
long process_id(void) { return (long)GetCurrentProcessId(); }

void stay_loaded(void) {
    HMODULE own;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (LPCWSTR)&mutex, &own);
}

FILE *open_file(const char *variable, const char *name, bool is_new) {
    wchar_t wide[LONGEST_PATH], path[LONGEST_PATH];
    swprintf(wide, LONGEST_PATH, L"%hs", variable);
    const wchar_t *folder = _wgetenv(wide);
    if (!folder || swprintf(path, LONGEST_PATH, L"%ls\\%hs", folder, name) <= 0) return NULL;
    FILE *file = _wfopen(path, is_new ? L"wbN" : L"r+bN");
    if (file) _fseeki64(file, 0, SEEK_END);
    return file;
}

#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }
void sleep_briefly(void) { usleep(1000); }
long process_id(void) { return getpid(); }

void stay_loaded(void) {
    Dl_info own;
    if (dladdr(&mutex, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

FILE *open_file(const char *variable, const char *name, bool is_new) {
    char path[LONGEST_PATH];
    const char *folder = getenv(variable);
    if (!folder || snprintf(path, sizeof path, "%s/%s", folder, name) >= LONGEST_PATH) return NULL;
    FILE *file = fopen(path, is_new ? "wbe" : "r+be");
    if (file) fseek(file, 0, SEEK_END);
    return file;
}
#endif
