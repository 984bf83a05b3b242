/* A host for AddressSanitizer. Run as `program MODE BACKEND WORKERS MIGRATE`, where the backend may
 * also be `local`. Only the modes `overflow` and `leak` have anything to report. */

#include "harness.h"

#include <setjmp.h>

static const char *misdeed;
static int parked;

__attribute__((noinline)) static void fill(char *buffer, size_t size) {
    memset(buffer, 1, size);
    __asm__ volatile("" : : "r"(buffer) : "memory");
}

/* Calls `last` below frames that are full of red zones. */
__attribute__((noinline)) static void descend(int depth, void (*last)(void *), void *arg) {
    char small[9], other[33];
    fill(small, sizeof small);
    sapwood_yield();
    if (depth) descend(depth - 1, last, arg); else last(arg);
    fill(other, sizeof other);
}

/* Has the sanitizer check the stack below the caller, without first marking it as a frame's. */
__attribute__((noinline, no_sanitize_address)) static void sweep(void) {
    char wide[32 << 10];
    fill(wide, sizeof wide);
}

static void jump(void *target) { longjmp(*(jmp_buf *)target, 1); }

static void toss(void *) { throw 7; }

static void leave_frames(void *) {
    jmp_buf target;
    if (!setjmp(target)) descend(20, jump, &target);
    sweep();
    try {
        descend(20, toss, NULL);
    } catch (int) {
        OK(sapwood_sleep(MS));
    }
    sweep();
}

/* A jump that the sanitizer does not hear of, as a JIT's may be. */
__attribute__((noinline, no_sanitize_address)) static void jump_unseen(void *target) {
    __builtin_longjmp((void **)target, 1);
}

/* Its frame is large, so that the poison lies below whatever still runs on this stack. */
__attribute__((noinline, no_sanitize_address)) static void descend_far(void *target) {
    char gap[16 << 10];
    fill(gap, sizeof gap);
    descend(20, jump_unseen, target);
    fill(gap, sizeof gap);
}

__attribute__((noinline, no_sanitize_address)) static void leave_poison(void *) {
    void *target[5];
    sweep();
    if (!__builtin_setjmp(target)) descend_far(target);
}

static void *use_stacks(void *arg) {
    leave_frames(NULL);
    for (int i = 0; i < 2; i++) OK(sapwood_with_stack(256 << 10, leave_frames, NULL));
    for (int i = 0; i < 2; i++) OK(sapwood_with_stack(256 << 10, leave_poison, NULL));
    leave_frames(NULL);
    leave_poison(NULL);
    return arg;
}

/* Its caller's only pointer to a block is in a local whose address is taken, as on a fake stack. */
static void holding_a_block(void (*then)(void *), void *arg) {
    void *block = malloc(4321);
    __asm__ volatile("" : : "r"(&block) : "memory");
    then(arg);
    free(block);
}

static void wait_for_ever(void *) {
    ADD(parked, 1);
    for (;;) sapwood_park(FOREVER);
}

static void wait_on_another_stack(void *) {
    OK(sapwood_with_stack(64 << 10, [](void *) { holding_a_block(wait_for_ever, NULL); }, NULL));
}

static void *stay(void *deeper) {
    holding_a_block(deeper ? wait_on_another_stack : wait_for_ever, NULL);
    return NULL;
}

static void *misbehave(void *) {
    char buffer[16];
    volatile size_t size = sizeof buffer + !strcmp(misdeed, "overflow");
    OK(sapwood_sleep(MS));
    fill(buffer, size);
    if (!strcmp(misdeed, "leak")) fill((char *)malloc(1234), 1234);
    return NULL;
}

static void ignore(void *, const char *) {}

static void *all(void *) {
    for (int round = 0; round < 3; round++) {
        sapwood_handle tasks[4];
        for (sapwood_handle &task : tasks) task = spawn(use_stacks, NULL);
        for (sapwood_handle task : tasks) join(task);
    }
    join(spawn(misbehave, NULL));
    spawn(stay, NULL);
    spawn(stay, &parked);
    UNTIL(LOAD(parked) == 2);
    OK(sapwood_dump(0, FOREVER, ignore, NULL));
    sweep();
    /* The leak detector runs in a task, while others are parked. */
    holding_a_block([](void *) { exit(0); }, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    misdeed = argv[1];
    configure(argc - 1, argv + 1);
    holding_a_block([](void *backend) {
        sapwood_handle runtime;
        if (strcmp((char *)backend, "local")) {
            OK(sapwood_runtime_new(&options, &runtime));
            run_on(runtime, all);
        } else {
            OK(sapwood_local_new(0, &runtime));
            OK(sapwood_local_run(runtime, all, NULL, NULL));
        }
    }, argv[2]);
    return 1;
}
