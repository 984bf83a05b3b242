/* What the C tests share. Each program is both C11 and C++17, and is run as
 * `program BACKEND WORKERS MODE`. To `run`, the backend `local` means a local runtime. */

#ifndef _GNU_SOURCE
#define _XOPEN_SOURCE 700
#endif
#include <sapwood.h>

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MS INT64_C(1000000)
#define FOREVER SAPWOOD_FOREVER
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define ADD(place, n) __atomic_add_fetch(&(place), n, __ATOMIC_SEQ_CST)
#define CHECK(holds) check(holds, #holds, __FILE__, __LINE__)
#define IS(status, call) CHECK((call) == SAPWOOD_##status)
#define OK(call) IS(OK, call)
#define UNTIL(holds) while (!(holds)) OK(sapwood_sleep(MS))

static sapwood_runtime_options options;
static enum mode { BY_DEFAULT, SHARED_AND_MIGRATING, SHARED } mode;

static inline void check(bool holds, const char *text, const char *file, int line) {
    char why[512];
    if (holds) return;
    sapwood_last_error(why, sizeof why);
    fprintf(stderr, "%s:%d: not true: %s (last error: %s)\n", file, line, text, why);
    _exit(1);
}

static inline bool last_error_has(const char *part) {
    char why[512];
    sapwood_last_error(why, sizeof why);
    return strstr(why, part) != NULL;
}

static inline sapwood_handle spawn_named(const char *name, sapwood_work body, void *arg) {
    sapwood_task_options named = {name, 0, false, NULL, NULL};
    sapwood_handle task;
    OK(sapwood_spawn(0, &named, body, arg, &task));
    return task;
}

static inline sapwood_handle spawn(sapwood_work body, void *arg) {
    return spawn_named(NULL, body, arg);
}

static inline void *join(sapwood_handle task) {
    void *result;
    OK(sapwood_join(task, FOREVER, &result));
    return result;
}

static inline void put(sapwood_handle sink, const char *text) {
    OK(sapwood_write(sink, text, strlen(text), FOREVER, NULL));
}

/* Whether `text` is all that is left to read. */
static inline bool holds(sapwood_handle source, const char *text) {
    char all[256];
    size_t length = 0, count;
    do {
        OK(sapwood_read(source, all + length, sizeof all - length, FOREVER, &count));
        length += count;
    } while (count > 0);
    return length == strlen(text) && !memcmp(all, text, length);
}

/* Fills in `options`. The alarm turns a hang into a failure. */
static inline void configure(int argc, char **argv) {
    alarm(120);
    CHECK(argc == 4);
    options.backend = strcmp(argv[1], "threads") ? SAPWOOD_BACKEND_GREEN : SAPWOOD_BACKEND_THREADS;
    options.workers = (size_t)atoi(argv[2]);
    mode = (enum mode)atoi(argv[3]);
    options.migrate = mode == SHARED_AND_MIGRATING;
    options.env_prefix = "C_TEST";
}

static inline sapwood_handle new_builder(void) {
    sapwood_handle builder;
    OK(sapwood_builder_new(&options, &builder));
    if (mode == SHARED) OK(sapwood_builder_set(builder, SAPWOOD_OPTION_OWN_THREAD_LOCALS, 0));
    return builder;
}

/* Runs `body` as a task, and then shuts the runtime down. */
static inline void run_on(sapwood_handle runtime, sapwood_work body) {
    sapwood_handle task;
    size_t unfinished;
    OK(sapwood_spawn(runtime, NULL, body, &runtime, &task));
    join(task);
    OK(sapwood_runtime_shutdown(runtime, FOREVER, &unfinished));
    CHECK(unfinished == 0);
    IS(BAD_HANDLE, sapwood_spawn(runtime, NULL, body, NULL, NULL));
}

static inline int run(int argc, char **argv, sapwood_work body) {
    sapwood_handle runtime;
    configure(argc, argv);
    if (!strcmp(argv[1], "local")) {
        OK(sapwood_local_new(0, &runtime));
        OK(sapwood_local_run(runtime, body, &runtime, NULL));
        OK(sapwood_close(runtime));
        return 0;
    }
    OK(mode == SHARED ? sapwood_builder_start(new_builder(), &runtime) : sapwood_runtime_new(&options, &runtime));
    run_on(runtime, body);
    return 0;
}

/* `body` must leave the directory empty. */
static inline int run_in_a_new_directory(int argc, char **argv, sapwood_work body) {
    char path[] = "/tmp/sapwood-c-XXXXXX";
    CHECK(mkdtemp(path) && chdir(path) == 0);
    run(argc, argv, body);
    CHECK(rmdir(path) == 0);
    return 0;
}
