/* Imitates a kernel that takes `EPOLLRDHUP` and never reports it. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "harness.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event) {
    if (event) event->events &= ~EPOLLRDHUP;
    return (int)syscall(SYS_epoll_ctl, epoll, operation, fd, event);
}

int poll(struct pollfd *entries, nfds_t count, int millis) {
    struct timespec limit = {millis / 1000, millis % 1000 * 1000000L};
    for (nfds_t index = 0; index < count; index++) entries[index].events &= ~POLLRDHUP;
    return ppoll(entries, count, millis < 0 ? NULL : &limit, NULL);
}

static void *the_end_follows_a_short_read(void *unused) {
    char address[SAPWOOD_ADDRESS_SIZE], bytes[64];
    sapwood_handle listener, near, far;
    size_t count;
    OK(sapwood_tcp_listen("127.0.0.1:0", &listener));
    OK(sapwood_local_address(listener, address, sizeof address));
    OK(sapwood_tcp_connect(address, FOREVER, &near));
    OK(sapwood_accept(listener, FOREVER, &far));
    IS(TIMED_OUT, sapwood_read(near, bytes, sizeof bytes, 60 * MS, &count));
    /* The bytes and the end arrive as one event. A long wait takes the poller's fast path. */
    put(far, "last");
    OK(sapwood_finish(far));
    CHECK(holds(near, "last"));
    return unused;
}

int main(int argc, char **argv) {
    return run(argc, argv, the_end_follows_a_short_read);
}
