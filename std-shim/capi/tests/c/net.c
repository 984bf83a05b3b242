/* Descriptors, TCP and the accept loop. */

#include "harness.h"

static char address[SAPWOOD_ADDRESS_SIZE];

static void expect(sapwood_handle stream, const char *text) {
    char byte;
    size_t count;
    for (; *text; text++) {
        OK(sapwood_read(stream, &byte, 1, FOREVER, &count));
        CHECK(count == 1 && byte == *text);
    }
}

static void a_pipe_becomes_ready(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    IS(TIMED_OUT, sapwood_wait_ready(ends[0], SAPWOOD_READABLE, MS));
    OK(sapwood_wait_ready(ends[1], SAPWOOD_WRITABLE, FOREVER));
    CHECK(write(ends[1], "x", 1) == 1);
    OK(sapwood_wait_ready(ends[0], SAPWOOD_READABLE, FOREVER));
    IS(INVALID, sapwood_wait_ready(-1, SAPWOOD_READABLE, 0));
    IS(INVALID, sapwood_wait_ready(ends[0], 9, 0));
}

static void *read_until_closed(void *stream) {
    char byte;
    size_t count;
    sapwood_status status = sapwood_read(*(sapwood_handle *)stream, &byte, 1, FOREVER, &count);
    CHECK(status == SAPWOOD_CLOSED || status == SAPWOOD_BAD_HANDLE);
    return NULL;
}

static void streams_time_out_and_close(void) {
    sapwood_handle listener, near, far, reader;
    char peer[SAPWOOD_ADDRESS_SIZE];
    size_t count;
    sapwood_status status;
    IS(INVALID, sapwood_tcp_listen("no port", &listener));
    OK(sapwood_tcp_listen("127.0.0.1:0", &listener));
    IS(INVALID, sapwood_local_address(listener, address, 4));
    OK(sapwood_local_address(listener, address, sizeof address));
    IS(IO, sapwood_tcp_listen(address, &far));
    CHECK(sapwood_last_os_error() == EADDRINUSE);
    IS(TIMED_OUT, sapwood_accept(listener, MS, &far));
    OK(sapwood_tcp_connect(address, FOREVER, &near));
    OK(sapwood_accept(listener, FOREVER, &far));
    OK(sapwood_peer_address(near, peer, sizeof peer));
    CHECK(!strcmp(peer, address));
    OK(sapwood_tcp_set_nodelay(near, true));
    IS(TIMED_OUT, sapwood_read(far, peer, 1, MS, &count));
    IS(NULL_POINTER, sapwood_read(far, NULL, 1, MS, &count));
    OK(sapwood_write(near, "hello", 5, FOREVER, &count));
    CHECK(count == 5);
    OK(sapwood_finish(near));
    expect(far, "hello");
    OK(sapwood_read(far, peer, 1, FOREVER, &count));
    CHECK(count == 0);

    reader = spawn(read_until_closed, &near);
    IS(TIMED_OUT, sapwood_join(reader, 10 * MS, NULL));
    OK(sapwood_close(near));
    join(reader);
    /* SIGPIPE is at its default here, and would end the program. */
    while ((status = sapwood_write(far, "x", 1, FOREVER, NULL)) == SAPWOOD_OK) sapwood_yield();
    IS(IO, status);
}

static void greet_twice(void *arg, sapwood_handle peer) {
    OK(sapwood_write(peer, arg, 2, FOREVER, NULL));
    expect(peer, "?");
    OK(sapwood_write(peer, arg, 2, FOREVER, NULL));
}

static void *serve(void *server) {
    static char greeting[] = "hi";
    size_t unfinished = 9;
    OK(sapwood_server_run(*(sapwood_handle *)server, greet_twice, greeting, &unfinished));
    CHECK(unfinished == 0);
    return NULL;
}

static void a_server_refuses_and_drains(void) {
    sapwood_server_options one = {1, "busy", 100000 * MS};
    sapwood_handle server, serving, first, second;
    OK(sapwood_server_new("127.0.0.1:0", &one, &server));
    OK(sapwood_local_address(server, address, sizeof address));
    serving = spawn(serve, &server);
    OK(sapwood_tcp_connect(address, FOREVER, &first));
    expect(first, "hi");
    OK(sapwood_tcp_connect(address, FOREVER, &second));
    expect(second, "busy");
    OK(sapwood_close(second));
    OK(sapwood_server_stop(server));
    IS(TIMED_OUT, sapwood_join(serving, 10 * MS, NULL));
    OK(sapwood_write(first, "?", 1, FOREVER, NULL));
    expect(first, "hi");
    join(serving);
    IS(INVALID, sapwood_server_run(server, greet_twice, NULL, NULL));
}

static char large[1 << 20];

static void answer_without_reading_all(void *arg, sapwood_handle peer) {
    expect(peer, "?");
    OK(sapwood_write(peer, arg, sizeof large, FOREVER, NULL));
}

static void *serve_large(void *server) {
    OK(sapwood_server_run(*(sapwood_handle *)server, answer_without_reading_all, large, NULL));
    return NULL;
}

static void unread_input_does_not_destroy_an_answer(void) {
    sapwood_server_options one = {1, NULL, 100000 * MS};
    sapwood_handle server, serving, peer;
    char piece[1024];
    size_t count, total = 0;
    OK(sapwood_server_new("127.0.0.1:0", &one, &server));
    OK(sapwood_local_address(server, address, sizeof address));
    serving = spawn(serve_large, &server);
    OK(sapwood_tcp_connect(address, FOREVER, &peer));
    OK(sapwood_write(peer, "?unread", 7, FOREVER, NULL));
    do {
        OK(sapwood_read(peer, piece, sizeof piece, FOREVER, &count));
        total += count;
    } while (count > 0);
    CHECK(total == sizeof large);
    OK(sapwood_close(peer));
    OK(sapwood_close(server));
    join(serving);
}

static void *tests(void *arg) {
    a_pipe_becomes_ready();
    streams_time_out_and_close();
    a_server_refuses_and_drains();
    unread_input_does_not_destroy_an_answer();
    return arg;
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_DFL);
    return run(argc, argv, tests);
}
