/* What a collector finds beside the stacks that Sapwood made. */

#include "harness.h"

#include <ucontext.h>

enum { BUFFERED = 0x5a00, OFFERED, HANDED, ARGUMENT, RESULT, END };

static sapwood_handle full, hand, late;
static int seen[END - BUFFERED], stage;

static void note(void *unused, uint64_t word) {
    (void)unused;
    if (word >= BUFFERED && word < END) seen[word - BUFFERED]++;
}

static void count_words(void *unused, const sapwood_world *world) {
    memset(seen, 0, sizeof seen);
    OK(sapwood_world_visit_words(world, note, unused));
}

static bool is_held(int word) {
    OK(sapwood_stop_the_world(0, FOREVER, count_words, NULL));
    return seen[word - BUFFERED];
}

static void *offer(void *arg) {
    OK(sapwood_channel_send(full, OFFERED, FOREVER));
    return arg;
}

static void *receive(void *unused) {
    uint64_t word;
    (void)unused;
    OK(sapwood_channel_recv(hand, FOREVER, &word));
    CHECK(word == HANDED);
    return NULL;
}

static void *transform(void *arg) {
    CHECK(arg == (void *)ARGUMENT);
    return (void *)RESULT;
}

/* Neither the receiver nor the new task can run before the words are counted. */
static void hand_over(void *unused, const sapwood_world *world) {
    if (sapwood_channel_send(hand, HANDED, 0) != SAPWOOD_OK) return;
    OK(sapwood_close(hand));
    late = spawn(transform, (void *)ARGUMENT);
    count_words(unused, world);
}

static void words_are_held_until_they_are_taken(void) {
    sapwood_handle sender, receiver;
    uint64_t word;
    OK(sapwood_channel_new(1, &full));
    OK(sapwood_channel_new(0, &hand));
    OK(sapwood_channel_send(full, BUFFERED, FOREVER));
    sender = spawn(offer, NULL);
    receiver = spawn(receive, NULL);
    UNTIL(is_held(OFFERED));
    UNTIL(sapwood_stop_the_world(0, FOREVER, hand_over, NULL) == SAPWOOD_OK && late);
    for (int held = BUFFERED; held <= ARGUMENT; held++) CHECK(seen[held - BUFFERED] == 1);
    UNTIL(is_held(RESULT));
    CHECK(join(late) == (void *)RESULT);
    OK(sapwood_channel_recv(full, FOREVER, &word));
    join(sender);
    join(receiver);
    OK(sapwood_close(full));
    for (int held = BUFFERED; held < END; held++) CHECK(!is_held(held));
}

static size_t own_stack[1 << 15];
static size_t own_low, own_high;
static ucontext_t outside, inside;
static size_t outer_local, inner_local;
static int covered, announced, threads;

static void coroutine(void) {
    size_t low, high;
    inner_local = (size_t)&low;
    ADD(stage, 1);
    UNTIL(LOAD(stage) == 2);
    OK(sapwood_stack_bounds(&low, &high));
    CHECK(low == own_low && high == own_high);
}

static void resume(void *unused) {
    (void)unused;
    CHECK(swapcontext(&outside, &inside) == 0);
}

static void *run_coroutine(void *arg) {
    size_t low, high;
    outer_local = (size_t)&low;
    CHECK(getcontext(&inside) == 0);
    inside.uc_stack.ss_sp = own_stack;
    inside.uc_stack.ss_size = sizeof own_stack;
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    IS(INVALID, sapwood_declare_stack(own_high, own_low, 0, resume, NULL));
    OK(sapwood_declare_stack(own_low, own_high, 0, resume, NULL));
    OK(sapwood_stack_bounds(&low, &high));
    CHECK(low < outer_local && outer_local < high);
    return arg;
}

static void cover(void *unused, const sapwood_stopped_task *task) {
    (void)unused;
    for (size_t i = 0; i < task->segment_count; i++) {
        size_t start = (size_t)task->segments[i].start, end = (size_t)task->segments[i].end;
        CHECK(end - start < 1 << 20);
        covered += (start <= outer_local && outer_local < end) + (start <= inner_local && inner_local < end);
    }
}

static void scan(void *arg, const sapwood_world *world) { OK(sapwood_world_visit(world, cover, arg)); }

static void a_declared_stack_is_scanned(void) {
    sapwood_handle task = spawn(run_coroutine, NULL);
    UNTIL(LOAD(stage) == 1);
    OK(sapwood_stop_the_world(0, FOREVER, scan, NULL));
    CHECK(covered == 2 && LOAD(announced) > 0);
    ADD(stage, 1);
    join(task);
}

static void on_thread_start(void *count) { ADD(*(int *)count, 1); }
static void on_thread_end(void *count) { ADD(*(int *)count, -1); }
static void on_switch(void *count, size_t low, size_t high) { ADD(*(int *)count, low == own_low && high == own_high); }

static void *tests(void *arg) {
    CHECK(LOAD(threads) > 0);
    words_are_held_until_they_are_taken();
    a_declared_stack_is_scanned();
    return arg;
}

int main(int argc, char **argv) {
    sapwood_handle builder, runtime;
    own_low = (size_t)own_stack;
    own_high = own_low + sizeof own_stack;
    configure(argc, argv);
    builder = new_builder();
    OK(sapwood_builder_on_thread(builder, on_thread_start, on_thread_end, &threads));
    OK(sapwood_builder_on_switch_stack(builder, on_switch, &announced));
    OK(sapwood_builder_start(builder, &runtime));
    run_on(runtime, tests);
    CHECK(LOAD(threads) == 0);
    return 0;
}
