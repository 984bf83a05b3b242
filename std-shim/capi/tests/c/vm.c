/* The hooks for a language VM. */

#include "harness.h"

#include <setjmp.h>

static int started, suspended, resumed, exited, spinning, stop, found, dumped, stops;
static char object, hooked;

static void on_start(void *slot) { ADD(started, slot == &hooked); }
static void on_suspend(void *slot) { ADD(suspended, slot == &hooked); }
static void on_resume(void *slot) { ADD(resumed, slot == &hooked); }
static void on_exit_task(void *slot) { ADD(exited, slot == &hooked); }

static void while_suspended(void *unused) {
    (void)unused;
    CHECK(LOAD(suspended) == LOAD(resumed) + 1);
}

static void *go_native(void *arg) {
    CHECK(sapwood_slot() == &hooked && sapwood_root() == &object);
    OK(sapwood_native(while_suspended, NULL));
    return arg;
}

static void hooks_bracket_a_task(void) {
    sapwood_task_options with_slot = {NULL, 0, true, &hooked, &object};
    sapwood_handle task;
    OK(sapwood_spawn(0, &with_slot, go_native, NULL, &task));
    join(task);
    UNTIL(LOAD(exited) == 1);
    CHECK(started == 1 && suspended >= 1 && suspended == resumed);
}

static void measure(void *remaining) {
    size_t low, high;
    OK(sapwood_sleep(MS));
    OK(sapwood_stack_bounds(&low, &high));
    CHECK(low < (size_t)&low && (size_t)&low < high);
    *(size_t *)remaining = sapwood_stack_remaining();
}

static void a_larger_stack_can_wait(void) {
    size_t remaining = 0;
    OK(sapwood_with_stack(8 << 20, measure, &remaining));
    CHECK(remaining > 7 << 20);
    IS(INVALID, sapwood_with_stack(SIZE_MAX, measure, &remaining));
}

static void *spin(void *arg) {
    char *volatile only_reference = &object;
    sapwood_set_slot(&spinning);
    ADD(spinning, 1);
    while (!LOAD(stop))
        if (__atomic_load_n(sapwood_safepoint_flag(), __ATOMIC_RELAXED)) sapwood_safepoint();
    CHECK(only_reference == &object);
    return arg;
}

static void scan(void *unused, const sapwood_stopped_task *task) {
    (void)unused;
    if (task->slot != &spinning) return;
    for (size_t i = 0; i < task->segment_count; i++)
        for (const volatile size_t *word = task->segments[i].start; word < task->segments[i].end; word++)
            found += *word == (size_t)&object;
}

static void collect(void *arg, const sapwood_world *world) {
    OK(sapwood_world_visit(world, scan, arg));
    IS(INVALID, sapwood_stop_the_world(0, FOREVER, collect, arg));
}

static void read_dump(void *name, const char *text) { dumped = strstr(text, (char *)name) != NULL; }

static void a_collector_finds_a_preempted_local(void) {
    static char name[] = "spinner";
    sapwood_handle spinner = spawn_named(name, spin, NULL);
    UNTIL(LOAD(spinning));
    OK(sapwood_stop_the_world(0, FOREVER, collect, NULL));
    CHECK(found > 0);
    OK(sapwood_dump(0, 100 * MS, read_dump, name));
    CHECK(dumped);
    ADD(stop, 1);
    join(spinner);
}

static void collect_nothing(void *unused, const sapwood_world *world) {
    (void)unused;
    stops += world != NULL;
}

static void hog(void *unused) {
    (void)unused;
    ADD(spinning, 1);
    while (!LOAD(stop)) sapwood_safepoint();
}

static void *hog_the_worker(void *arg) {
    OK(sapwood_without_preemption(hog, NULL));
    return arg;
}

static void on_stall(void *count, const char *task) { ADD(*(int *)count, strstr(task, "hog") != NULL); }

static void stop_from_inside(void *runtime) {
    OK(sapwood_stop_the_world(*(sapwood_handle *)runtime, FOREVER, collect_nothing, NULL));
}

/* Runs on the main thread, since the hog leaves no worker for a task. */
static void a_hog_is_named(void) {
    sapwood_runtime_options watched = options;
    sapwood_task_options named = {"hog", 0, false, NULL, NULL};
    sapwood_handle runtime, task;
    static int stalls;
    watched.on_stall = on_stall;
    watched.stall_arg = &stalls;
    watched.stall_after = 10 * MS;
    spinning = stop = 0;
    OK(sapwood_runtime_new(&watched, &runtime));
    OK(sapwood_spawn(runtime, &named, hog_the_worker, NULL, &task));
    UNTIL(LOAD(spinning) && (LOAD(stalls) || options.backend == SAPWOOD_BACKEND_THREADS));
    IS(TIMED_OUT, sapwood_stop_the_world(runtime, 10 * MS, collect_nothing, NULL));
    CHECK(last_error_has("hog"));
    ADD(stop, 1);
    join(task);
    OK(sapwood_attached(runtime, stop_from_inside, &runtime));
    CHECK(stops == 1);
    OK(sapwood_close(runtime));
}

static void *nothing(void *arg) { return arg; }

static void never_called(void *unused) { CHECK(unused != NULL); }

static void never_collects(void *unused, const sapwood_world *world) { CHECK(unused == world); }

static void never_shown(void *unused, const char *text) { CHECK(unused == text); }

static void *spawn_from_a_job(void *unused) { return join(spawn(nothing, unused)); }

static void *run_a_job(void *unused) {
    OK(sapwood_blocking(spawn_from_a_job, unused, NULL));
    return NULL;
}

/* Runs on the main thread, which has no runtime of its own. */
static void runtime_0_is_not_a_new_empty_runtime(void) {
    sapwood_handle runtime, task;
    uint64_t spawns;
    OK(sapwood_runtime_new(&options, &runtime));
    OK(sapwood_spawn(runtime, NULL, run_a_job, NULL, &task));
    join(task);
    OK(sapwood_runtime_counter(runtime, SAPWOOD_COUNTER_SPAWNS, &spawns));
    CHECK(spawns == 2);
    IS(INVALID, sapwood_stop_the_world(0, FOREVER, never_collects, NULL));
    CHECK(last_error_has("name the runtime"));
    IS(INVALID, sapwood_dump(0, FOREVER, never_shown, NULL));
    IS(INVALID, sapwood_runtime_counter(0, SAPWOOD_COUNTER_SPAWNS, &spawns));
    IS(INVALID, sapwood_attached(0, never_called, NULL));

    /* Once the default runtime has been given work, 0 names it. */
    join(spawn(nothing, NULL));
    OK(sapwood_runtime_counter(0, SAPWOOD_COUNTER_SPAWNS, &spawns));
    CHECK(spawns == 1);
    OK(sapwood_close(runtime));
}

static void *spin_on_the_linked_word(void *arg) {
    ADD(spinning, 1);
    while (!LOAD(stop))
        if (sapwood_safepoint_pending) sapwood_safepoint();
    return arg;
}

static void end_the_spin(void *unused, const sapwood_world *world) { ADD(stop, unused != world); }

static void compiled_code_can_be_stopped(void) {
    sapwood_handle spinner;
    spinning = stop = 0;
    spinner = spawn(spin_on_the_linked_word, NULL);
    UNTIL(LOAD(spinning));
    OK(sapwood_stop_the_world(0, FOREVER, end_the_spin, NULL));
    join(spinner);
}

static void a_deadline_ends_where_a_longjmp_lands(void) {
    jmp_buf protected_call;
    const sapwood_deadline none = sapwood_deadline_begin(3600000 * MS);
    const sapwood_deadline hour = sapwood_deadline_begin(FOREVER);
    if (!setjmp(protected_call)) {
        sapwood_deadline_begin(MS);
        sapwood_deadline_begin(7200000 * MS);
        IS(TIMED_OUT, sapwood_sleep(FOREVER));
        longjmp(protected_call, 1);
    }
    sapwood_deadline_restore(hour);
    CHECK(sapwood_deadline_remaining() > 3000000 * MS);
    sapwood_deadline_restore(none);
    CHECK(none == 0 && sapwood_deadline_remaining() == FOREVER);
}

static void *has_a_large_stack(void *arg) {
    size_t low, high;
    OK(sapwood_stack_bounds(&low, &high));
    CHECK(high - low == 2 << 20);
    return arg;
}

static bool shows_the_vms_words;

static void look_for_words(void *unused, const char *text) {
    (void)unused;
    shows_the_vms_words = strstr(text, "spawned at a.twig:7") && strstr(text, ": nap at a.twig:2");
}

static __attribute__((noinline)) void *nap(void *arg) {
    sapwood_sleep(SAPWOOD_FOREVER);
    __asm__ volatile("");
    return arg;
}

static void a_dump_uses_the_vms_words(void) {
    sapwood_handle builder, name, task;
    OK(sapwood_task_builder_new(NULL, &builder));
    OK(sapwood_task_builder_site(builder, "a.twig:7"));
    IS(NULL_POINTER, sapwood_task_builder_site(builder, NULL));
    OK(sapwood_name_code((const void *)(uintptr_t)nap, 64, "nap at a.twig:2", &name));
    OK(sapwood_spawn_with(0, builder, nap, NULL, &task));
    while (!shows_the_vms_words) {
        OK(sapwood_sleep(MS));
        OK(sapwood_dump(0, FOREVER, look_for_words, NULL));
    }
    OK(sapwood_cancel(task));
    join(task);
    OK(sapwood_close(name));
    OK(sapwood_close(builder));
}

static void *tests(void *runtime) {
    has_a_large_stack(NULL);
    a_deadline_ends_where_a_longjmp_lands();
    hooks_bracket_a_task();
    a_larger_stack_can_wait();
    a_collector_finds_a_preempted_local();
    compiled_code_can_be_stopped();
    a_dump_uses_the_vms_words();
    CHECK(sapwood_attached(*(sapwood_handle *)runtime, never_called, NULL) != SAPWOOD_OK);
    return NULL;
}

int main(int argc, char **argv) {
    sapwood_hooks hooks = {on_start, on_suspend, on_resume, on_exit_task};
    options.hooks = &hooks;
    run(argc, argv, tests);
    a_hog_is_named();
    runtime_0_is_not_a_new_empty_runtime();
    join(spawn(has_a_large_stack, NULL));
    return 0;
}
