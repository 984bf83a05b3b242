/* After a park a task sees its own slot, last error and errno, on whichever thread it is. */

#include "harness.h"

#include <fcntl.h>

static int rounds, stop;
static __thread char *local;

static void *wander(void *odd) {
    char own;
    uint64_t id = sapwood_current_id();
    bool has_own;
    OK(sapwood_runtime_has_own_thread_locals(0, &has_own));
    CHECK(has_own == (mode == BY_DEFAULT));
    if (has_own) local = &own;
    sapwood_set_slot(&own);
    while (!LOAD(stop)) {
        CHECK((odd ? sapwood_close(0) : sapwood_mutex_new(NULL)) != SAPWOOD_OK);
        sapwood_park(MS / 10);
        CHECK(!has_own || local == &own);
        CHECK((odd ? close(-1) : open("", O_RDONLY)) == -1);
        /* Uneven work leaves some workers idle, and they steal. */
        for (volatile int i = 0; i < (odd ? 20000 : 0); i++) {
        }
        CHECK(sapwood_errno() == (odd ? EBADF : ENOENT));
        CHECK(sapwood_slot() == &own && sapwood_current_id() == id);
        CHECK(last_error_has(odd ? "handle 0x0" : "`out`"));
        ADD(rounds, 1);
    }
    return NULL;
}

static uint64_t migrations(void) {
    uint64_t count;
    OK(sapwood_runtime_counter(0, SAPWOOD_COUNTER_MIGRATIONS, &count));
    return count;
}

static void *tests(void *arg) {
    sapwood_handle tasks[16];
    for (int i = 0; i < 16; i++) tasks[i] = spawn(wander, i % 2 ? arg : NULL);
    bool moves = mode != SHARED && options.workers > 1;
    UNTIL(LOAD(rounds) > 1000 && (!moves || migrations() >= 20));
    ADD(stop, 1);
    for (int i = 0; i < 16; i++) join(tasks[i]);
    CHECK(moves || migrations() == 0);
    return NULL;
}

int main(int argc, char **argv) { return run(argc, argv, tests); }
