/* Every call that waits for the outside world ends in the same ways. */

#include "harness.h"

static char bytes[1 << 20];

/* An object on which a call would wait for ever, and what keeps it so. */
typedef struct {
    sapwood_handle object, other;
} stuck;

static stuck tcp_listener(void) {
    stuck it = {0, 0};
    OK(sapwood_tcp_listen("127.0.0.1:0", &it.object));
    return it;
}

static stuck tcp_stream(void) {
    char address[SAPWOOD_ADDRESS_SIZE];
    stuck it = {0, tcp_listener().object};
    OK(sapwood_local_address(it.other, address, sizeof address));
    OK(sapwood_tcp_connect(address, FOREVER, &it.object));
    return it;
}

static stuck unix_listener(void) {
    stuck it = {0, 0};
    OK(sapwood_unix_listen("socket", &it.object));
    CHECK(unlink("socket") == 0);
    return it;
}

static stuck unix_stream(void) {
    stuck it;
    OK(sapwood_unix_pair(&it.object, &it.other));
    return it;
}

static stuck udp_socket(void) {
    stuck it = {0, 0};
    OK(sapwood_udp_bind("127.0.0.1:0", &it.object));
    return it;
}

static stuck unix_datagram(void) {
    stuck it = {0, 0};
    OK(sapwood_unix_bind(NULL, &it.object));
    return it;
}

static stuck empty_pipe(void) {
    stuck it;
    OK(sapwood_pipe_new(&it.object, &it.other));
    return it;
}

static stuck adopted_pipe(void) {
    stuck it;
    int ends[2];
    CHECK(pipe(ends) == 0);
    OK(sapwood_fd_adopt(ends[0], &it.object));
    OK(sapwood_fd_adopt(ends[1], &it.other));
    return it;
}

static stuck filled(stuck it) {
    while (sapwood_write(it.object, bytes, sizeof bytes, 0, NULL) == SAPWOOD_OK) {
    }
    return it;
}

static stuck full_pipe(void) {
    stuck it;
    OK(sapwood_pipe_new(&it.other, &it.object));
    return filled(it);
}

static stuck full_unix_stream(void) { return filled(unix_stream()); }

static stuck full_datagram_queue(void) {
    stuck it = unix_datagram();
    OK(sapwood_unix_bind("socket", &it.other));
    OK(sapwood_datagram_connect(it.object, "socket", 0));
    CHECK(unlink("socket") == 0);
    while (sapwood_datagram_send(it.object, bytes, 1, NULL, 0) == SAPWOOD_OK) {
    }
    return it;
}

/* The child exits when `other` is closed. */
static stuck child(void) {
    const char *argv[] = {"cat", NULL};
    sapwood_handle command;
    stuck it = empty_pipe();
    OK(sapwood_command_new(argv, &command));
    OK(sapwood_command_stdio(command, SAPWOOD_STDIN, it.object));
    OK(sapwood_command_spawn(command, &it.object));
    return it;
}

static stuck subscription(void) {
    stuck it = {0, 0};
    OK(sapwood_signal_new(SIGUSR1, &it.object));
    return it;
}

static stuck channel(void) {
    stuck it = {0, 0};
    OK(sapwood_channel_new(0, &it.object));
    return it;
}

static sapwood_status do_accept(sapwood_handle object, sapwood_timeout timeout) {
    sapwood_handle stream;
    return sapwood_accept(object, timeout, &stream);
}

static sapwood_status do_read(sapwood_handle object, sapwood_timeout timeout) {
    size_t count;
    return sapwood_read(object, bytes, 1, timeout, &count);
}

static sapwood_status do_write(sapwood_handle object, sapwood_timeout timeout) {
    return sapwood_write(object, bytes, sizeof bytes, timeout, NULL);
}

static sapwood_status do_recv(sapwood_handle object, sapwood_timeout timeout) {
    size_t count;
    return sapwood_datagram_recv(object, bytes, 1, timeout, &count, NULL, 0);
}

static sapwood_status do_send(sapwood_handle object, sapwood_timeout timeout) {
    return sapwood_datagram_send(object, bytes, 1, NULL, timeout);
}

static sapwood_status do_wait(sapwood_handle object, sapwood_timeout timeout) {
    return sapwood_process_wait(object, timeout, NULL, NULL);
}

typedef struct {
    const char *name;
    stuck (*make)(void);
    /* If null, the call is a select with one case of this kind. */
    sapwood_status (*call)(sapwood_handle, sapwood_timeout);
    uint32_t kind;
} row;

#define CALL(make, call) {#call " on " #make, make, call, 0}
#define SELECT(make, kind) {#kind " on " #make, make, NULL, SAPWOOD_CASE_##kind}

static const row rows[] = {
    CALL(tcp_listener, do_accept),      CALL(unix_listener, do_accept),
    CALL(tcp_stream, do_read),          CALL(unix_stream, do_read),
    CALL(empty_pipe, do_read),          CALL(adopted_pipe, do_read),
    CALL(full_pipe, do_write),          CALL(full_unix_stream, do_write),
    CALL(udp_socket, do_recv),          CALL(unix_datagram, do_recv),
    CALL(full_datagram_queue, do_send), CALL(child, do_wait),
    CALL(subscription, sapwood_signal_wait),
    SELECT(channel, RECV),              SELECT(channel, SEND),
    SELECT(tcp_listener, READABLE),     SELECT(tcp_stream, READABLE),
    SELECT(udp_socket, READABLE),       SELECT(adopted_pipe, READABLE),
    SELECT(full_pipe, WRITABLE),        SELECT(child, PROCESS),
    SELECT(subscription, SIGNAL),
};

static const row *current;
static stuck subject;

static sapwood_status call(sapwood_handle object, sapwood_timeout timeout) {
    sapwood_case only = {current->kind, -1, object, 0};
    size_t chosen;
    return current->call ? current->call(object, timeout) : sapwood_select_any(&only, 1, timeout, &chosen);
}

static void *wait_for_ever(void *started) {
    ADD(*(int *)started, 1);
    return (void *)(uintptr_t)call(subject.object, FOREVER);
}

static sapwood_handle start_waiting(void) {
    int started = 0;
    sapwood_handle task = spawn(wait_for_ever, &started);
    UNTIL(LOAD(started));
    IS(TIMED_OUT, sapwood_join(task, MS, NULL));
    return task;
}

static sapwood_status outcome(sapwood_handle task) { return (sapwood_status)(uintptr_t)join(task); }

static void ends_in_every_way(sapwood_handle mutex) {
    sapwood_handle task;
    sapwood_deadline outer;
    subject = current->make();
    IS(TIMED_OUT, call(subject.object, 0));
    IS(TIMED_OUT, call(subject.object, MS));
    CHECK(sapwood_deadline_remaining() == FOREVER);
    outer = sapwood_deadline_begin(MS);
    IS(TIMED_OUT, call(subject.object, FOREVER));
    sapwood_deadline_restore(outer);
    task = start_waiting();
    OK(sapwood_cancel(task));
    IS(CANCELLED, outcome(task));
    IS(WRONG_KIND, call(mutex, 0));

    /* A task that has yet to make its call when the handle is closed shows nothing. */
    for (bool both_waited = false;; subject = current->make()) {
        sapwood_handle tasks[2] = {start_waiting(), start_waiting()};
        OK(sapwood_close(subject.object));
        both_waited = true;
        for (int i = 0; i < 2; i++) {
            sapwood_status status = outcome(tasks[i]);
            CHECK(status == SAPWOOD_CLOSED || status == SAPWOOD_BAD_HANDLE);
            both_waited &= status == SAPWOOD_CLOSED;
        }
        if (subject.other) OK(sapwood_close(subject.other));
        if (both_waited) break;
    }
    IS(BAD_HANDLE, call(subject.object, 0));
}

static void *tests(void *arg) {
    sapwood_handle mutex;
    OK(sapwood_mutex_new(&mutex));
    for (current = rows; current < rows + sizeof rows / sizeof *rows; current++) {
        fprintf(stderr, "%s\n", current->name);
        ends_in_every_way(mutex);
    }
    return arg;
}

int main(int argc, char **argv) { return run_in_a_new_directory(argc, argv, tests); }
