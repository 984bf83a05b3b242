/* Where the library must do what the system's own calls do. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "harness.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* The peer never reads, so the kernel gives the connection up. */
static void a_dead_connection_is_no_timeout(void) {
    static char bytes[1 << 20];
    char address[SAPWOOD_ADDRESS_SIZE];
    sapwood_handle listener, near;
    int fd, millis = 50;
    size_t count;
    OK(sapwood_tcp_listen("127.0.0.1:0", &listener));
    OK(sapwood_local_address(listener, address, sizeof address));
    OK(sapwood_tcp_connect(address, FOREVER, &near));
    while (sapwood_write(near, bytes, sizeof bytes, 0, NULL) == SAPWOOD_OK) continue;
    OK(sapwood_fd_borrow(near, &fd));
    CHECK(setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &millis, sizeof millis) == 0);
    IS(IO, sapwood_read(near, bytes, 1, FOREVER, &count));
    CHECK(sapwood_last_os_error() == ETIMEDOUT);
    OK(sapwood_close(near));
    OK(sapwood_close(listener));
}

static void an_adopted_socket_keeps_its_mode_and_waits(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
    sapwood_handle handles[2];
    for (int end = 0; end < 2; end++) {
        char byte;
        size_t count;
        OK(sapwood_fd_adopt(ends[end], &handles[end]));
        IS(TIMED_OUT, sapwood_read(handles[end], &byte, 1, MS, &count));
        CHECK(!!(fcntl(ends[end], F_GETFL) & O_NONBLOCK) == end);
    }
    for (int end = 0; end < 2; end++) OK(sapwood_close(handles[end]));
}

static void clean_up_late(void *unused) {
    sapwood_handle file;
    (void)unused;
    OK(sapwood_file_open("paid", O_WRONLY | O_CREAT, 0600, FOREVER, &file));
    put(file, "paid");
    OK(sapwood_close(file));
    OK(sapwood_fs_rename("paid", "kept", FOREVER));
}

static void a_change_is_never_refused(void) {
    sapwood_handle file;
    OK(sapwood_with_deadline(0, clean_up_late, NULL));
    OK(sapwood_file_open("kept", O_RDONLY, 0, FOREVER, &file));
    CHECK(holds(file, "paid") && unlink("kept") == 0);
    OK(sapwood_close(file));
}

static void *all(void *unused) {
    a_dead_connection_is_no_timeout();
    an_adopted_socket_keeps_its_mode_and_waits();
    a_change_is_never_refused();
    return unused;
}

static int is_over;
static sapwood_handle inherited;

static void use_handles(void) {
    sapwood_handle channel;
    size_t length;
    OK(sapwood_channel_new(1, &channel));
    OK(sapwood_close(channel));
    IS(WRONG_KIND, sapwood_channel_length(inherited, &length));
}

static void *churn(void *unused) {
    while (!LOAD(is_over)) use_handles();
    return unused;
}

static void a_forked_child_finds_no_table_locked(void) {
    pthread_t threads[2];
    CHECK(pthread_atfork(use_handles, use_handles, use_handles) == 0);
    OK(sapwood_mutex_new(&inherited));
    use_handles();
    for (int i = 0; i < 2; i++) CHECK(pthread_create(&threads[i], NULL, churn, NULL) == 0);
    for (int round = 0; round < 40; round++) {
        int status;
        pid_t child = fork();
        if (child == 0) alarm(20), use_handles(), _exit(0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    ADD(is_over, 1);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

static void *close_own_runtime(void *runtime) {
    IS(INVALID, sapwood_close(*(sapwood_handle *)runtime));
    return NULL;
}

static void a_refused_close_leaves_the_handle(void) {
    sapwood_handle runtime;
    OK(sapwood_local_new(0, &runtime));
    OK(sapwood_local_run(runtime, close_own_runtime, &runtime, NULL));
    OK(sapwood_close(runtime));
}

/* glibc reads /proc to find this stack. */
static void the_main_stack_is_known_with_no_descriptor_free(void) {
    struct rlimit files, none, stack;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0 && getrlimit(RLIMIT_STACK, &stack) == 0);
    none = files, none.rlim_cur = 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &none) == 0);
    size_t left = sapwood_stack_remaining();
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    CHECK(left < stack.rlim_cur && (stack.rlim_cur == RLIM_INFINITY || left > stack.rlim_cur / 2));
}

int main(int argc, char **argv) {
    configure(argc, argv);
    if (!strcmp(argv[1], "local")) {
        the_main_stack_is_known_with_no_descriptor_free();
        a_forked_child_finds_no_table_locked();
        a_refused_close_leaves_the_handle();
    }
    return run_in_a_new_directory(argc, argv, all);
}
