/* An echo server with a cap on its connections, an idle timeout and a drain.
 *
 * Usage: echo_server [ADDRESS]. It stops when its standard input ends (Ctrl-D). */

#include <sapwood.h>
#include <stdio.h>
#include <stdlib.h>

#define SECOND INT64_C(1000000000)

static void must(sapwood_status status) {
    if (status != SAPWOOD_OK) {
        char why[256];
        sapwood_last_error(why, sizeof why);
        fprintf(stderr, "echo_server: %s\n", why);
        exit(1);
    }
}

static void echo(void *unused, sapwood_handle peer) {
    char buffer[4096];
    size_t count;
    (void)unused;
    while (sapwood_read(peer, buffer, sizeof buffer, 60 * SECOND, &count) == SAPWOOD_OK &&
           count > 0 && sapwood_write(peer, buffer, count, 10 * SECOND, NULL) == SAPWOOD_OK) {
    }
}

static void *serve(void *server) {
    size_t unfinished;
    must(sapwood_server_run(*(sapwood_handle *)server, echo, NULL, &unfinished));
    printf("stopped with %zu unfinished\n", unfinished);
    return NULL;
}

int main(int argc, char **argv) {
    sapwood_handle runtime, server, serving;
    sapwood_server_options options = {1000, "busy\n", 5 * SECOND};
    char address[SAPWOOD_ADDRESS_SIZE];

    must(sapwood_runtime_new(NULL, &runtime));
    must(sapwood_server_new(argc > 1 ? argv[1] : "127.0.0.1:0", &options, &server));
    must(sapwood_local_address(server, address, sizeof address));
    printf("listening on %s\n", address);
    fflush(stdout);
    must(sapwood_spawn(runtime, NULL, serve, &server, &serving));

    while (getchar() != EOF) {
    }

    must(sapwood_server_stop(server));
    must(sapwood_join(serving, SAPWOOD_FOREVER, NULL));
    must(sapwood_close(server));
    must(sapwood_runtime_shutdown(runtime, SECOND, NULL));
    return 0;
}
