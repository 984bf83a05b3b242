/* Unix sockets, datagrams, names, the host's own descriptors, and trying once. */

#include "harness.h"

#include <fcntl.h>

static char address[SAPWOOD_UNIX_ADDRESS_SIZE], other[SAPWOOD_UNIX_ADDRESS_SIZE];
static char bytes[1 << 20];

static void await_input(sapwood_handle object) {
    int fd;
    OK(sapwood_fd_borrow(object, &fd));
    OK(sapwood_wait_ready(fd, SAPWOOD_READABLE, FOREVER));
}

static void a_timeout_of_0_tries_once(void) {
    sapwood_handle listener, near, far;
    sapwood_deadline outer;
    size_t count;
    OK(sapwood_tcp_listen("127.0.0.1:0", &listener));
    OK(sapwood_local_address(listener, address, sizeof address));
    IS(TIMED_OUT, sapwood_accept(listener, 0, &far));
    OK(sapwood_tcp_connect(address, FOREVER, &near));
    await_input(listener);
    OK(sapwood_accept(listener, 0, &far));
    IS(TIMED_OUT, sapwood_read(far, bytes, 9, 0, &count));
    OK(sapwood_write(near, "ab", 2, 0, &count));
    await_input(far);
    /* As with a channel, what is ready is taken even after the enclosing deadline. */
    outer = sapwood_deadline_begin(0);
    OK(sapwood_read(far, bytes, 9, 0, &count));
    sapwood_deadline_restore(outer);
    CHECK(count == 2 && !memcmp(bytes, "ab", 2));
    IS(TIMED_OUT, sapwood_tcp_connect("localhost:1", 0, &near));

    OK(sapwood_unix_pair(&near, &far));
    IS(TIMED_OUT, sapwood_write(near, bytes, sizeof bytes, 0, &count));
    CHECK(0 < count && count < sizeof bytes);
    for (size_t got; count > 0; count -= got) OK(sapwood_read(far, bytes, sizeof bytes, 0, &got));
    IS(TIMED_OUT, sapwood_read(far, bytes, 1, 0, &count));
}

static void unix_streams(const char *name) {
    sapwood_handle listener, near, far;
    OK(sapwood_unix_listen(name, &listener));
    IS(IO, sapwood_unix_listen(name, &near));
    CHECK(sapwood_last_os_error() == EADDRINUSE);
    OK(sapwood_unix_connect(name, 0, &near));
    OK(sapwood_accept(listener, FOREVER, &far));
    OK(sapwood_local_address(listener, address, sizeof address));
    OK(sapwood_peer_address(near, other, sizeof other));
    CHECK(!strcmp(address, name) && !strcmp(other, name));
    OK(sapwood_local_address(near, address, sizeof address));
    CHECK(!*address);
    put(near, "hello");
    OK(sapwood_finish(near));
    CHECK(holds(far, "hello"));
    OK(sapwood_close(near));
    IS(IO, sapwood_write(far, "x", 1, FOREVER, NULL));
    IS(WRONG_KIND, sapwood_tcp_set_nodelay(far, true));
    IS(WRONG_KIND, sapwood_finish(listener));
    OK(sapwood_close(listener));
    IS(IO, sapwood_unix_connect(name, FOREVER, &near));
}

static void datagrams(sapwood_handle near, sapwood_handle far) {
    char sender[SAPWOOD_UNIX_ADDRESS_SIZE];
    size_t count;
    OK(sapwood_local_address(near, address, sizeof address));
    OK(sapwood_local_address(far, other, sizeof other));
    IS(IO, sapwood_datagram_send(near, "x", 1, NULL, FOREVER));
    OK(sapwood_datagram_send(near, "too long", 8, other, 0));
    OK(sapwood_datagram_connect(near, other, 0));
    OK(sapwood_datagram_send(near, NULL, 0, NULL, FOREVER));
    IS(INVALID, sapwood_datagram_recv(far, bytes, 3, FOREVER, &count, sender, 8));
    await_input(far);
    OK(sapwood_datagram_recv(far, bytes, 3, 0, &count, sender, sizeof sender));
    CHECK(count == 3 && !memcmp(bytes, "too", 3) && !strcmp(sender, address));
    OK(sapwood_datagram_recv(far, bytes, 3, FOREVER, &count, NULL, 0));
    CHECK(count == 0);
    OK(sapwood_peer_address(near, sender, sizeof sender));
    CHECK(!strcmp(sender, other));
    IS(WRONG_KIND, sapwood_read(far, bytes, 1, 0, &count));
    IS(NULL_POINTER, sapwood_datagram_recv(far, bytes, 1, 0, NULL, NULL, 0));
    IS(NULL_POINTER, sapwood_datagram_send(near, NULL, 1, NULL, 0));
    IS(NULL_POINTER, sapwood_datagram_connect(near, NULL, 0));
}

static void count_matches(void *count, const char *text) {
    *(int *)count += !strcmp(text, "127.0.0.1:80") || !strcmp(text, "[::1]:80");
}

static void names_are_looked_up(void) {
    int count = 0;
    OK(sapwood_lookup("::1", 80, 0, count_matches, &count));
    IS(TIMED_OUT, sapwood_lookup("localhost", 80, 0, count_matches, &count));
    CHECK(count == 1 && last_error_has("localhost"));
    OK(sapwood_lookup("localhost", 80, FOREVER, count_matches, &count));
    CHECK(count > 1);
    IS(INVALID, sapwood_lookup("\xff", 80, FOREVER, count_matches, &count));
    IS(NULL_POINTER, sapwood_lookup(NULL, 80, FOREVER, count_matches, &count));
    IS(NULL_POINTER, sapwood_lookup("::1", 80, FOREVER, NULL, NULL));
}

/* Releases a handle's descriptor, and adopts it again. */
static sapwood_handle readopted(sapwood_handle object) {
    int borrowed, released;
    OK(sapwood_fd_borrow(object, &borrowed));
    OK(sapwood_fd_release(object, &released));
    CHECK(borrowed == released && !(fcntl(released, F_GETFL) & O_NONBLOCK));
    IS(BAD_HANDLE, sapwood_fd_borrow(object, &borrowed));
    OK(sapwood_fd_adopt(released, &object));
    return object;
}

static void *write_a_lot(void *stream) {
    OK(sapwood_write(*(sapwood_handle *)stream, bytes, sizeof bytes, FOREVER, NULL));
    return NULL;
}

static void descriptors_change_hands(void) {
    static char got[sizeof bytes];
    sapwood_handle listener, near, far, writer;
    size_t count;
    int fd;
    OK(sapwood_tcp_listen("127.0.0.1:0", &listener));
    listener = readopted(listener);
    OK(sapwood_local_address(listener, address, sizeof address));
    OK(sapwood_tcp_connect(address, FOREVER, &near));
    OK(sapwood_accept(listener, FOREVER, &far));
    near = readopted(near);
    OK(sapwood_tcp_set_nodelay(near, true));
    put(near, "still connected");
    OK(sapwood_fd_borrow(near, &fd));
    OK(sapwood_close(near));
    CHECK(holds(far, "still connected"));
    IS(IO, sapwood_fd_adopt(1 << 20, &near));
    CHECK(sapwood_last_os_error() == EBADF);
    IS(INVALID, sapwood_fd_adopt(-1, &near));

    OK(sapwood_pipe_new(&far, &near));
    near = readopted(near), far = readopted(far);
    IS(WRONG_KIND, sapwood_read(near, got, 1, 0, &count));
    IS(WRONG_KIND, sapwood_write(far, "x", 1, 0, NULL));
    IS(WRONG_KIND, sapwood_local_address(far, address, sizeof address));
    writer = spawn(write_a_lot, &near);
    await_input(far);
    IS(INVALID, sapwood_fd_release(near, &fd));
    CHECK(last_error_has("another call"));
    IS(WRONG_KIND, sapwood_fd_release(writer, &fd));
    for (size_t left = sizeof got; left > 0; left -= count) OK(sapwood_read(far, got, left, FOREVER, &count));
    join(writer);
    OK(sapwood_close(far));
    /* SIGPIPE is at its default here, and would end the program. */
    IS(IO, sapwood_write(near, "x", 1, FOREVER, NULL));
    CHECK(sapwood_last_os_error() == EPIPE);

    IS(NULL_POINTER, sapwood_fd_release(near, NULL));
    IS(NULL_POINTER, sapwood_fd_borrow(near, NULL));
    OK(sapwood_fd_borrow(near, &fd));
    IS(NULL_POINTER, sapwood_fd_adopt(fd, NULL));
    IS(NULL_POINTER, sapwood_pipe_new(&far, NULL));
    IS(NULL_POINTER, sapwood_unix_pair(NULL, &far));
}

static sapwood_handle builder;

static void greet(void *greeting, sapwood_handle peer) {
    CHECK(sapwood_slot() == &builder && sapwood_stack_remaining() > 7 << 20);
    put(peer, (const char *)greeting);
}

static void *serve(void *server) {
    static char greeting[] = "hi";
    OK(sapwood_server_run_with(*(sapwood_handle *)server, builder, greet, greeting, NULL));
    return NULL;
}

static void a_server_takes_a_listener_and_task_options(void) {
    sapwood_server_options none = {0, NULL, 0}, two = {2, NULL, 0};
    sapwood_handle listener, server, serving, peer;
    OK(sapwood_unix_listen("server", &listener));
    listener = readopted(listener);
    IS(INVALID, sapwood_server_adopt(listener, &none, &server));
    IS(NULL_POINTER, sapwood_server_adopt(listener, NULL, &server));
    OK(sapwood_server_adopt(listener, &two, &server));
    IS(BAD_HANDLE, sapwood_close(listener));
    OK(sapwood_task_builder_new(NULL, &builder));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_SLOT, (uintptr_t)&builder));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_STACK_SIZE, UINT64_MAX));
    IS(INVALID, sapwood_server_run_with(server, builder, greet, NULL, NULL));
    IS(WRONG_KIND, sapwood_server_run_with(server, server, greet, NULL, NULL));
    OK(sapwood_task_builder_set(builder, SAPWOOD_TASK_STACK_SIZE, 8 << 20));
    serving = spawn(serve, &server);
    OK(sapwood_local_address(server, address, sizeof address));
    for (int i = 0; i < 3; i++) {
        OK(sapwood_unix_connect(address, FOREVER, &peer));
        IS(WRONG_KIND, sapwood_server_adopt(peer, &two, &listener));
        CHECK(holds(peer, "hi"));
        OK(sapwood_close(peer));
    }
    OK(sapwood_close(server));
    join(serving);
}

static void *tests(void *arg) {
    char name[200];
    sapwood_handle near, far;
    a_timeout_of_0_tries_once();
    unix_streams("stream");
#ifdef __linux__
    snprintf(name, sizeof name, "@sapwood-test-%d", (int)getpid());
    unix_streams(name);
#endif
    memset(name, 'x', sizeof name - 1);
    name[sizeof name - 1] = 0;
    IS(INVALID, sapwood_unix_listen(name, &near));
    IS(INVALID, sapwood_unix_listen("", &near));
    IS(NULL_POINTER, sapwood_unix_connect(NULL, 0, &near));

    OK(sapwood_udp_bind("127.0.0.1:0", &near));
    OK(sapwood_udp_bind("127.0.0.1:0", &far));
    datagrams(near, readopted(far));
    OK(sapwood_unix_bind("near", &near));
    OK(sapwood_unix_bind("far", &far));
    datagrams(near, readopted(far));
    IS(NULL_POINTER, sapwood_udp_bind(NULL, &near));

    names_are_looked_up();
    descriptors_change_hands();
    a_server_takes_a_listener_and_task_options();
    CHECK(!unlink("stream") && !unlink("near") && !unlink("far") && !unlink("server"));
    return arg;
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_DFL);
    return run_in_a_new_directory(argc, argv, tests);
}
