/* A host's plain calls of libc, fortified, under a library with the feature `intercept`. */
#define _FORTIFY_SOURCE 2
#include "harness.h"

#include <errno.h>
#include <sys/socket.h>

static volatile size_t one = 1;

static void read_for_ever(void *error) {
    int ends[2];
    char bytes[8];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    sapwood_deadline outer = sapwood_deadline_begin(5 * 1000 * 1000);
    CHECK(read(ends[0], bytes, one) == -1);
    *(int *)error = errno;
    sapwood_deadline_restore(outer);
}

static void *one_call(void *unused) {
    int error = 0;
    OK(sapwood_intercept(read_for_ever, &error));
    CHECK(error == ETIMEDOUT);
    return unused;
}

static void *every_call(void *unused) {
    int error = 0;
    read_for_ever(&error);
    CHECK(error == ETIMEDOUT);
    return unused;
}

int main(int argc, char **argv) {
    sapwood_handle builder, runtime;
    run(argc, argv, one_call);
    builder = new_builder();
    OK(sapwood_builder_set(builder, SAPWOOD_OPTION_INTERCEPT, 1));
    OK(sapwood_builder_start(builder, &runtime));
    run_on(runtime, every_call);
    return 0;
}
