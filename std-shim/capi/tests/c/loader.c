/* Loads the library that its argument names with `dlopen`, and runs a task on it. Other libraries do
 * not see Sapwood's versions of libc's calls then, so the task gets an OS thread. */

#define _GNU_SOURCE
#include <sapwood.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOAD(name) __typeof__(name) *loaded_##name = (__typeof__(name) *)dlsym(library, #name)

/* Returns `arg` if libc knows where the caller's stack is. */
static void *identity(void *arg) {
    pthread_attr_t attributes;
    char *low;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes)) return NULL;
    pthread_attr_getstack(&attributes, (void **)&low, &size);
    pthread_attr_destroy(&attributes);
    return low < (char *)&size && (char *)&size < low + size && size >= 2 << 20 ? arg : NULL;
}

static void find_dlopen(void *found, const char *reason) { *(bool *)found = strstr(reason, "dlopen"); }

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW), *result = NULL;
    char version[32];
    sapwood_handle task;
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    LOAD(sapwood_version);
    LOAD(sapwood_version_string);
    LOAD(sapwood_spawn);
    LOAD(sapwood_join);
    sprintf(version, "%d.%d.%d", SAPWOOD_VERSION_MAJOR, SAPWOOD_VERSION_MINOR, SAPWOOD_VERSION_PATCH);
    if (loaded_sapwood_version() != SAPWOOD_VERSION || strcmp(loaded_sapwood_version_string(), version)) return 2;
    if (loaded_sapwood_spawn(0, NULL, identity, &task, &task) != SAPWOOD_OK) return 3;
    if (loaded_sapwood_join(task, SAPWOOD_FOREVER, &result) != SAPWOOD_OK || result != &task) return 4;
    LOAD(sapwood_runtime_backend);
    LOAD(sapwood_runtime_fallback_reason);
    uint32_t backend;
    bool is_explained = false;
    if (loaded_sapwood_runtime_backend(0, &backend) != SAPWOOD_OK || backend != SAPWOOD_BACKEND_THREADS) return 5;
    if (loaded_sapwood_runtime_fallback_reason(0, find_dlopen, &is_explained) != SAPWOOD_OK) return 6;
    if (!is_explained && !getenv("SAPWOOD_GREEN")) return 7;
    puts(version);
    return dlclose(library);
}
