/* Options and counters that are named by key. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "harness.h"

#include <sys/syscall.h>

static void *kernel_thread(void) { return (void *)(uintptr_t)syscall(SYS_gettid); }

static void *inspect(void *arg) {
    CHECK(sapwood_slot() == arg && sapwood_root() == &options);
    CHECK(sapwood_stack_remaining() > 7 << 20);
    return kernel_thread();
}

static void *thread_of_spawn(sapwood_handle builder, void *slot) {
    sapwood_handle task;
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_SLOT, (uintptr_t)slot));
    OK(sapwood_spawn_with(0, builder, inspect, slot, &task));
    return join(task);
}

static void *task_builders(void *arg) {
    sapwood_task_options first = {"built", 0, false, NULL, &options};
    sapwood_handle builder, self;
    bool green = options.backend == SAPWOOD_BACKEND_GREEN;
    void *threads[8];
    OK(sapwood_task_builder_new(&first, &builder));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_STACK_SIZE, 8 << 20));
    for (int i = 0; i < 8; i++) {
        OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_WORKER, (uint64_t)i));
        threads[i] = thread_of_spawn(builder, &threads[i]);
        if (green && i > 0) CHECK((threads[i] == threads[i - 1]) == (options.workers == 1));
        if (green && i >= 4) CHECK(threads[i] == threads[i - 4]);
    }
    OK(sapwood_current(&self));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_BESIDE, self));
    OK(sapwood_close(self));
    for (int i = 0; i < 8; i++)
        CHECK((thread_of_spawn(builder, NULL) == kernel_thread()) == green);
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_OWN_THREAD, 1));
    CHECK(thread_of_spawn(builder, NULL) != kernel_thread());

    IS(BAD_HANDLE, sapwood_task_builder_set(builder, SAPWOOD_TASK_BESIDE, self));
    IS(WRONG_KIND, sapwood_task_builder_set(builder, SAPWOOD_TASK_BESIDE, builder));
    IS(INVALID, sapwood_task_builder_set(builder, 9999, 1));
    IS(NULL_POINTER, sapwood_spawn_with(0, builder, NULL, NULL, NULL));
    IS(NULL_POINTER, sapwood_task_builder_new(NULL, NULL));
    OK(sapwood_close(builder));
    IS(BAD_HANDLE, sapwood_spawn_with(0, builder, inspect, NULL, NULL));
    return arg;
}

static void *tests(void *arg) {
    uint64_t count = 0;
    CHECK(sapwood_stack_remaining() > 3 << 20);
    OK(sapwood_runtime_counter(0, SAPWOOD_COUNTER_SPAWNS, &count));
    CHECK(count == 1);
    IS(INVALID, sapwood_runtime_counter(0, 9999, &count));
    CHECK(last_error_has("9999 is not a counter"));

    sapwood_handle builder, task;
    OK(sapwood_task_builder_new(NULL, &builder));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_PINNED, 1));
    OK(sapwood_spawn_with(0, builder, task_builders, NULL, &task));
    join(task);
    return arg;
}

int main(int argc, char **argv) {
    sapwood_handle builder, runtime;
    configure(argc, argv);
    builder = new_builder();
    OK(sapwood_builder_set(builder, mode == SHARED ? SAPWOOD_OPTION_DEFAULT_STACK_SIZE : SAPWOOD_OPTION_STACK_SIZE, 4 << 20));
    IS(INVALID, sapwood_builder_set(builder, 9999, 1));
    IS(NULL_POINTER, sapwood_builder_start(builder, NULL));
    OK(sapwood_builder_start(builder, &runtime));
    IS(BAD_HANDLE, sapwood_builder_start(builder, &runtime));
    IS(WRONG_KIND, sapwood_builder_start(runtime, &builder));
    run_on(runtime, tests);

    OK(sapwood_builder_new(NULL, &builder));
    OK(sapwood_builder_set(builder, SAPWOOD_OPTION_WORKERS, 0));
    IS(INVALID, sapwood_builder_start(builder, &runtime));
    CHECK(last_error_has("workers is 0"));
    return 0;
}
