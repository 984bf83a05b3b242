/* Handles, tasks, locks, channels and the blocking pool. */

#include "harness.h"

static sapwood_handle mutex, semaphore, group, channel;
static int total, released, may_finish;

static void *identity(void *arg) { return arg; }

static void misuse_is_an_error_code(void) {
    sapwood_handle first, second, runtime;
    sapwood_runtime_options bad = options;
    char cut[4];
    OK(sapwood_mutex_new(&first));
    IS(INVALID, sapwood_mutex_unlock(first));
    CHECK(sapwood_last_error(cut, sizeof cut) > 3 && !strcmp(cut, "the"));
    IS(WRONG_KIND, sapwood_channel_send(first, 1, 0));
    IS(WRONG_KIND, sapwood_unpark(first));
    OK(sapwood_close(first));
    OK(sapwood_mutex_new(&second));
    CHECK((uint32_t)first == (uint32_t)second); /* The slot is reused. */
    IS(BAD_HANDLE, sapwood_mutex_lock(first, 0));
    IS(BAD_HANDLE, sapwood_close(first));
    OK(sapwood_close(second));
    IS(BAD_HANDLE, sapwood_close(0));
    IS(BAD_HANDLE, sapwood_close(UINT64_MAX));
    IS(NULL_POINTER, sapwood_mutex_new(NULL));
    IS(NULL_POINTER, sapwood_spawn(0, NULL, NULL, NULL, NULL));
    CHECK(last_error_has("`body`"));
    IS(INVALID, sapwood_semaphore_new(SIZE_MAX, &first));
    bad.stack_size = 1;
    IS(INVALID, sapwood_runtime_new(&bad, &runtime));
    CHECK(!strcmp(sapwood_status_message(SAPWOOD_TIMED_OUT), "timed out"));
    CHECK(!strcmp(sapwood_status_message(-7), "unknown status"));
}

static void sleep_briefly(void *status) { *(sapwood_status *)status = sapwood_sleep(MS); }

static void sleep_past_the_deadline(void *status) {
    CHECK(sapwood_deadline_remaining() >= 0 && sapwood_deadline_remaining() <= MS);
    *(sapwood_status *)status = sapwood_sleep(FOREVER);
}

static void *sleep_until_cancelled(void *arg) {
    sapwood_status shielded = SAPWOOD_INVALID;
    IS(CANCELLED, sapwood_sleep(FOREVER));
    OK(sapwood_shield(sleep_briefly, &shielded));
    OK(shielded);
    IS(CANCELLED, sapwood_check());
    return arg;
}

static void *unpark(void *task) {
    ADD(total, 1);
    OK(sapwood_unpark(*(sapwood_handle *)task));
    return NULL;
}

static void waits_end(void) {
    sapwood_status status = SAPWOOD_OK;
    sapwood_handle self, task = spawn(sleep_until_cancelled, &status);
    IS(TIMED_OUT, sapwood_join(task, MS, NULL));
    OK(sapwood_cancel(task));
    CHECK(join(task) == &status);
    IS(BAD_HANDLE, sapwood_join(task, 0, NULL));
    OK(sapwood_with_deadline(MS, sleep_past_the_deadline, &status));
    IS(TIMED_OUT, status);
    CHECK(sapwood_deadline_remaining() == FOREVER);

    OK(sapwood_current(&self));
    task = spawn(unpark, &self);
    while (!LOAD(total)) sapwood_park(FOREVER);
    join(task);
    IS(INVALID, sapwood_join(self, 0, NULL));
    OK(sapwood_close(self));
}

static void *add_under_the_lock(void *arg) {
    int seen;
    OK(sapwood_semaphore_acquire(semaphore, FOREVER));
    OK(sapwood_mutex_lock(mutex, FOREVER));
    seen = total;
    sapwood_yield();
    total = seen + 1;
    OK(sapwood_mutex_unlock(mutex));
    OK(sapwood_semaphore_release(semaphore, 1));
    OK(sapwood_wait_group_done(group));
    return arg;
}

static void locks_exclude(void) {
    total = 0;
    OK(sapwood_mutex_new(&mutex));
    OK(sapwood_semaphore_new(0, &semaphore));
    OK(sapwood_wait_group_new(&group));
    OK(sapwood_wait_group_add(group, 100));
    for (int i = 0; i < 100; i++) OK(sapwood_spawn(0, NULL, add_under_the_lock, NULL, NULL));
    IS(TIMED_OUT, sapwood_wait_group_wait(group, MS));
    IS(TIMED_OUT, sapwood_semaphore_acquire(semaphore, 0));
    OK(sapwood_semaphore_release(semaphore, 5));
    OK(sapwood_wait_group_wait(group, FOREVER));
    CHECK(total == 100);
    IS(INVALID, sapwood_wait_group_done(group));
    OK(sapwood_mutex_lock(mutex, 0));
    IS(TIMED_OUT, sapwood_mutex_lock(mutex, MS));
}

static void *produce(void *arg) {
    for (uint64_t i = 1; i <= 100; i++) OK(sapwood_channel_send(channel, i, FOREVER));
    OK(sapwood_channel_finish(channel));
    return arg;
}

static void channels_carry_words(void) {
    sapwood_handle other, producer;
    uint64_t sum = 0, word;
    size_t chosen;
    sapwood_status status;
    OK(sapwood_channel_new(INT64_MAX, &other));
    OK(sapwood_close(other));
    OK(sapwood_channel_new(0, &channel));
    OK(sapwood_channel_new(1, &other));
    sapwood_case cases[] = {{SAPWOOD_CASE_SEND, 0, other, 7}, {SAPWOOD_CASE_RECV, 0, channel, 0}};
    OK(sapwood_select_any(cases, 2, 0, &chosen));
    CHECK(chosen == 0);
    IS(TIMED_OUT, sapwood_select_any(cases, 2, MS, &chosen));
    IS(NULL_POINTER, sapwood_select_any(NULL, 2, 0, &chosen));
    producer = spawn(produce, NULL);
    while ((status = sapwood_select_any(cases, 2, FOREVER, &chosen)) == SAPWOOD_OK) sum += cases[1].value;
    CHECK(status == SAPWOOD_CLOSED && chosen == 1 && sum == 5050);
    join(producer);
    OK(sapwood_channel_finish(other));
    IS(CLOSED, sapwood_channel_send(other, 8, 0));
    OK(sapwood_channel_recv(other, 0, &word));
    CHECK(word == 7);
    IS(CLOSED, sapwood_channel_recv(other, FOREVER, &word));
}

static void dawdle(void *count) {
    UNTIL(LOAD(may_finish));
    CHECK(LOAD(*(int *)count) == 0);
}

static void release(void *count) { ADD(*(int *)count, 1); }

static void the_pool_releases_only_what_was_given_up(void) {
    void *result;
    int kept = 0;
    OK(sapwood_blocking(identity, &kept, &result));
    CHECK(result == &kept);
    IS(TIMED_OUT, sapwood_blocking_within(5 * MS, dawdle, release, &released));
    ADD(may_finish, 1);
    UNTIL(LOAD(released) == 1);
    OK(sapwood_blocking_within(FOREVER, dawdle, release, &kept));
    CHECK(kept == 0);
}

static void *tests(void *arg) {
    misuse_is_an_error_code();
    waits_end();
    locks_exclude();
    channels_carry_words();
    the_pool_releases_only_what_was_given_up();
    return arg;
}

int main(int argc, char **argv) { return run(argc, argv, tests); }
