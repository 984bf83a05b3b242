/* One task holds a database's write lock while more tasks than there are workers wait for it inside
 * SQLite. It commits only after an echo server on the same runtime has answered, so the program
 * ends only if the blocked calls hold up no other task.
 *
 * Usage: sqlite declared|undeclared|pool DATABASE */

#include <sapwood.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORKERS = 2, WRITERS = 8, ECHOES = 200, ALARM_SECONDS = 30, BUSY_MS = 60000 };

/* How a task calls SQLite. Tasks migrate in the first two modes, and are pinned in the last. */
static enum { DECLARED, UNDECLARED, POOL, MODES } mode;
static const char *const mode_names[MODES] = {"declared", "undeclared", "pool"};
static const char *database;
/* The writers that have met the lock inside SQLite, and those that have got past it. */
static atomic_int blocked, finished;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "sqlite: %s: %s\n", mode_names[mode], what);
        _exit(1);
    }
}

static void ok(sapwood_status status) {
    char text[256] = "";
    if (status != SAPWOOD_OK) sapwood_last_error(text, sizeof text);
    require(status == SAPWOOD_OK, text);
}

typedef struct {
    sqlite3 *connection;
    const char *sql;
    bool has_waited;
    /* The last value that the statement returned. */
    int value;
} session;

/* A busy timeout that also counts the caller. It sleeps in SQLite, as sqlite3_busy_timeout does. */
static int on_busy(void *arg, int attempts) {
    session *own = arg;
    if (!own->has_waited) blocked++;
    own->has_waited = true;
    sqlite3_sleep(5);
    return attempts < BUSY_MS / 5;
}

static int on_row(void *arg, int count, char **values, char **names) {
    (void)count, (void)names;
    ((session *)arg)->value = atoi(values[0]);
    return 0;
}

static void execute_here(void *arg) {
    session *own = arg;
    if (!own->connection) {
        require(sqlite3_open(database, &own->connection) == SQLITE_OK, "cannot open the database");
        sqlite3_busy_handler(own->connection, on_busy, own);
    }
    int result = sqlite3_exec(own->connection, own->sql, on_row, own, NULL);
    require(result == SQLITE_OK, sqlite3_errmsg(own->connection));
}

static void *execute_on_pool(void *arg) {
    execute_here(arg);
    return NULL;
}

static void execute(session *own, const char *sql) {
    own->sql = sql;
    if (mode == DECLARED) ok(sapwood_native(execute_here, own));
    if (mode == UNDECLARED) execute_here(own);
    if (mode == POOL) ok(sapwood_blocking(execute_on_pool, own, NULL));
}

static void *write_row(void *arg) {
    session own = {0};
    execute(&own, "INSERT INTO rows VALUES (1)");
    finished++;
    sqlite3_close(own.connection);
    return arg;
}

static void *serve_echo(void *listener) {
    sapwood_handle stream;
    ok(sapwood_accept(*(sapwood_handle *)listener, SAPWOOD_FOREVER, &stream));
    for (;;) {
        char bytes[64];
        size_t count;
        ok(sapwood_read(stream, bytes, sizeof bytes, SAPWOOD_FOREVER, &count));
        if (count == 0) break;
        ok(sapwood_write(stream, bytes, count, SAPWOOD_FOREVER, NULL));
    }
    ok(sapwood_close(stream));
    return NULL;
}

static void echo(sapwood_handle stream, unsigned char sent) {
    unsigned char received;
    size_t count;
    ok(sapwood_write(stream, &sent, 1, SAPWOOD_FOREVER, NULL));
    ok(sapwood_read(stream, &received, 1, SAPWOOD_FOREVER, &count));
    require(count == 1 && received == sent, "the echo is wrong");
}

static void *hold_lock(void *arg) {
    sapwood_handle listener, server, client, writers[WRITERS];
    char address[SAPWOOD_ADDRESS_SIZE];
    ok(sapwood_tcp_listen("127.0.0.1:0", &listener));
    ok(sapwood_local_address(listener, address, sizeof address));
    ok(sapwood_spawn(0, NULL, serve_echo, &listener, &server));
    ok(sapwood_tcp_connect(address, SAPWOOD_FOREVER, &client));
    /* The server has now started, on a worker that is about to block. */
    echo(client, 0);

    session own = {0};
    execute(&own, "CREATE TABLE rows (value); BEGIN IMMEDIATE; INSERT INTO rows VALUES (1)");
    for (int i = 0; i < WRITERS; i++) ok(sapwood_spawn(0, NULL, write_row, NULL, &writers[i]));
    while (blocked < WRITERS) echo(client, 0);
    for (int i = 0; i < ECHOES; i++) echo(client, i);
    require(finished == 0, "a writer got past the lock");

    execute(&own, "COMMIT");
    for (int i = 0; i < WRITERS; i++) ok(sapwood_join(writers[i], SAPWOOD_FOREVER, NULL));
    execute(&own, "SELECT count(*) FROM rows");
    require(own.value == WRITERS + 1, "a row is missing");
    sqlite3_close(own.connection);
    ok(sapwood_close(client));
    ok(sapwood_join(server, SAPWOOD_FOREVER, NULL));
    return arg;
}

int main(int argc, char **argv) {
    while (argc == 3 && mode < MODES && strcmp(argv[1], mode_names[mode]) != 0) mode++;
    if (argc != 3 || mode == MODES) {
        fputs("usage: sqlite declared|undeclared|pool DATABASE\n", stderr);
        return 2;
    }
    database = argv[2];
    alarm(ALARM_SECONDS);

    sapwood_runtime_options options = {
        .backend = SAPWOOD_BACKEND_GREEN, .workers = WORKERS, .migrate = mode != POOL};
    sapwood_handle runtime, holder;
    size_t unfinished;
    ok(sapwood_runtime_new(&options, &runtime));
    ok(sapwood_spawn(runtime, NULL, hold_lock, NULL, &holder));
    ok(sapwood_join(holder, SAPWOOD_FOREVER, NULL));
    ok(sapwood_runtime_shutdown(runtime, SAPWOOD_FOREVER, &unfinished));
    require(unfinished == 0, "a task outlived the runtime");
    printf("sqlite: %s: %d echoes beside %d blocked writers ok\n", argv[1], ECHOES, WRITERS);
    return 0;
}
