/* Files, directories, child processes and signals. */

#include "harness.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

static sapwood_handle opened(const char *path, int flags, sapwood_timeout timeout) {
    sapwood_handle file;
    OK(sapwood_file_open(path, flags, 0600, timeout, &file));
    return file;
}

static void files(sapwood_timeout timeout) {
    static char large[3 << 20], back[sizeof large];
    sapwood_handle file = opened("file", O_RDWR | O_CREAT | O_EXCL, timeout), other;
    sapwood_metadata found;
    struct stat real;
    uint64_t position;
    size_t count;
    int fd;
    IS(IO, sapwood_file_open("file", O_RDWR | O_CREAT | O_EXCL, 0, timeout, &other));
    CHECK(sapwood_last_os_error() == EEXIST && last_error_has("file: "));
    OK(sapwood_write(file, "0123456789", 10, timeout, NULL));
    OK(sapwood_file_write_at(file, "ab", 2, 4, timeout, &count));
    OK(sapwood_file_read_at(file, back, 4, 3, timeout, &count));
    CHECK(count == 4 && !memcmp(back, "3ab6", 4));
    OK(sapwood_file_seek(file, -3, SEEK_CUR, timeout, &position));
    OK(sapwood_file_truncate(file, 9, timeout));
    CHECK(position == 7 && holds(file, "78"));
    OK(sapwood_file_stat(file, timeout, &found));
    CHECK(stat("file", &real) == 0 && found.inode == real.st_ino && found.mode == real.st_mode);
    CHECK(found.size == 9 && found.links == 1 && found.uid == getuid() && (found.mode & 0777) == 0600);
    CHECK(found.modified.seconds == real.st_mtime);
    IS(IO, sapwood_file_seek(file, -1, SEEK_SET, timeout, NULL));
    IS(INVALID, sapwood_file_seek(file, 0, 99, timeout, NULL));
    IS(INVALID, sapwood_file_write_at(file, "x", 1, UINT64_MAX, timeout, NULL));
    IS(NULL_POINTER, sapwood_file_stat(file, timeout, NULL));
    IS(NULL_POINTER, sapwood_file_read_at(file, NULL, 1, 0, timeout, &count));

    other = opened("file", O_WRONLY | O_APPEND, timeout);
    OK(sapwood_file_sync(other, timeout));
    put(other, "!");
    IS(IO, sapwood_read(other, back, 1, timeout, &count));
    OK(sapwood_fd_release(other, &fd));
    CHECK(!(fcntl(fd, F_GETFL) & O_NONBLOCK) && fcntl(fd, F_GETFD) & FD_CLOEXEC);
    OK(sapwood_fd_adopt(fd, &other));
    OK(sapwood_file_seek(other, 0, SEEK_END, timeout, &position));
    CHECK(position == 10 && holds(opened("file", O_RDONLY, timeout), "0123ab678!"));

    for (size_t i = 0; i < sizeof large; i += 1000) large[i] = (char)(i % 251);
    OK(sapwood_file_write_at(file, large, sizeof large, 1, timeout, &count));
    for (size_t done = 0; done < sizeof back; done += count)
        OK(sapwood_file_read_at(file, back + done, sizeof back - done, done + 1, timeout, &count));
    CHECK(!memcmp(large, back, sizeof large));
    OK(sapwood_close(file));
    IS(BAD_HANDLE, sapwood_file_sync(file, timeout));
    OK(sapwood_fs_unlink("file", timeout));
}

static void a_fifo_is_a_pipe(void) {
    sapwood_handle reader, writer, both;
    char byte;
    size_t count;
    CHECK(mkfifo("fifo", 0600) == 0);
    IS(IO, sapwood_file_open("fifo", O_WRONLY, 0, 0, &writer));
    CHECK(sapwood_last_os_error() == ENXIO);
    reader = opened("fifo", O_RDONLY, 0);
    both = opened("fifo", O_RDWR, FOREVER);
    IS(TIMED_OUT, sapwood_read(reader, &byte, 1, 0, &count));
    IS(TIMED_OUT, sapwood_read(both, &byte, 1, MS, &count));
    IS(WRONG_KIND, sapwood_file_sync(reader, 0));
    put(both, "ab");
    OK(sapwood_read(both, &byte, 1, FOREVER, &count));
    OK(sapwood_close(both));
    CHECK(byte == 'a' && holds(reader, "b"));
    CHECK(holds(opened("/dev/null", O_RDONLY, FOREVER), ""));
    OK(sapwood_fs_unlink("fifo", FOREVER));
}

static void remove_entry(void *links, const char *name, uint32_t kind) {
    char path[64];
    snprintf(path, sizeof path, "dir/%s", name);
    CHECK(S_ISLNK(kind) == !strcmp(name, "soft") && S_ISREG(kind) == !S_ISLNK(kind));
    OK(sapwood_fs_unlink(path, FOREVER));
    ++*(int *)links;
}

static void paths(void) {
    char text[PATH_MAX], real[PATH_MAX];
    sapwood_metadata found;
    int removed = 0;
    OK(sapwood_fs_mkdir("dir", 0700, FOREVER));
    put(opened("\xff", O_WRONLY | O_CREAT, FOREVER), "text");
    OK(sapwood_fs_rename("\xff", "dir/first", FOREVER));
    OK(sapwood_fs_link("dir/first", "dir/hard", FOREVER));
    OK(sapwood_fs_symlink("first", "dir/soft", 0));
    OK(sapwood_fs_chmod("dir/soft", 0640, FOREVER));
    OK(sapwood_fs_stat("dir/soft", true, 0, &found));
    CHECK(found.mode == (S_IFREG | 0640) && found.links == 2);
    OK(sapwood_fs_stat("dir/soft", false, FOREVER, &found));
    CHECK(S_ISLNK(found.mode));
    IS(INVALID, sapwood_fs_readlink("dir/soft", FOREVER, text, 5));
    CHECK(last_error_has("needs 6 bytes"));
    OK(sapwood_fs_readlink("dir/soft", FOREVER, text, 6));
    CHECK(!strcmp(text, "first"));
    OK(sapwood_fs_realpath("dir/soft", FOREVER, text, sizeof text));
    CHECK(realpath("dir/first", real) && !strcmp(text, real));
    IS(INVALID, sapwood_fs_copy("dir/first", "dir/hard", FOREVER));
    for (int i = 0; i < 70; i++) {
        snprintf(text, sizeof text, "dir/%d", i);
        OK((i ? sapwood_fs_link : sapwood_fs_copy)("dir/first", text, FOREVER));
    }
    CHECK(holds(opened("dir/0", O_RDONLY, FOREVER), "text"));
    IS(IO, sapwood_fs_rmdir("dir", FOREVER));
    OK(sapwood_fs_list("dir", FOREVER, remove_entry, &removed));
    CHECK(removed == 73);
    OK(sapwood_fs_rmdir("dir", FOREVER));
    IS(IO, sapwood_fs_list("dir", FOREVER, remove_entry, &removed));
    CHECK(sapwood_last_os_error() == ENOENT && last_error_has("dir: "));
    IS(NULL_POINTER, sapwood_fs_list(".", FOREVER, NULL, NULL));
    IS(NULL_POINTER, sapwood_fs_stat(NULL, true, FOREVER, &found));
    IS(NULL_POINTER, sapwood_fs_stat(".", true, FOREVER, NULL));
    IS(NULL_POINTER, sapwood_fs_rename(".", NULL, FOREVER));
    IS(NULL_POINTER, sapwood_fs_realpath(".", FOREVER, NULL, 9));
}

static sapwood_handle shell(const char *script) {
    const char *argv[] = {"/bin/sh", "-c", script, NULL};
    sapwood_handle command;
    OK(sapwood_command_new(argv, &command));
    return command;
}

static void ignore(void *unused, const char *text) { (void)unused, (void)text; }

/* These give up before they start. */
static void *give_up(void *unused) {
    sapwood_status expected = sapwood_check();
    sapwood_handle handle;
    CHECK(expected != SAPWOOD_OK);
    CHECK(sapwood_file_open(".", O_RDONLY, 0, FOREVER, &handle) == expected);
    CHECK(sapwood_lookup("localhost", 1, FOREVER, ignore, NULL) == expected);
    CHECK(sapwood_command_spawn(shell(": >never"), &handle) == expected);
    return unused;
}

static void *give_up_when_cancelled(void *arg) {
    IS(CANCELLED, sapwood_sleep(FOREVER));
    return give_up(arg);
}

static void deadlines_and_cancellation(void) {
    sapwood_handle task = spawn(give_up_when_cancelled, NULL);
    sapwood_deadline outer = sapwood_deadline_begin(0);
    give_up(NULL);
    sapwood_deadline_restore(outer);
    OK(sapwood_cancel(task));
    join(task);
}

static void a_child_is_piped(void) {
    sapwood_handle command = shell("read line; echo $line $A ${B-unset} ${C-unset}; pwd >&2; exit 3");
    sapwood_handle input[2], output[2], child, file;
    int code, ended_by;
    OK(sapwood_pipe_new(&input[0], &input[1]));
    OK(sapwood_pipe_new(&output[0], &output[1]));
    IS(INVALID, sapwood_command_stdio(command, 8, input[0]));
    IS(WRONG_KIND, sapwood_command_stdio(input[1], SAPWOOD_STDIN, input[0]));
    IS(WRONG_KIND, sapwood_command_stdio(command, SAPWOOD_STDIN, command));
    OK(sapwood_command_stdio(command, SAPWOOD_STDIN, input[0]));
    OK(sapwood_command_stdio(command, SAPWOOD_STDOUT | SAPWOOD_STDERR, output[1]));
    IS(BAD_HANDLE, sapwood_close(output[1]));
    OK(sapwood_command_env(command, "C", "cleared"));
    OK(sapwood_command_clear_env(command));
    OK(sapwood_command_env(command, "A", "set"));
    OK(sapwood_command_env(command, "B", "removed"));
    OK(sapwood_command_env(command, "B", NULL));
    IS(INVALID, sapwood_command_env(command, "A=B", ""));
    IS(NULL_POINTER, sapwood_command_env(command, NULL, ""));
    IS(NULL_POINTER, sapwood_command_directory(command, NULL));
    OK(sapwood_command_directory(command, "/"));
    IS(NULL_POINTER, sapwood_command_spawn(command, NULL));
    OK(sapwood_command_spawn(command, &child));
    IS(BAD_HANDLE, sapwood_command_spawn(command, &file));
    put(input[1], "hello\n");
    CHECK(holds(output[0], "hello set unset unset\n/\n"));
    for (int again = 0; again < 2; again++) {
        OK(sapwood_process_wait(child, again ? 0 : FOREVER, &code, &ended_by));
        CHECK(code == 3 && ended_by == 0);
    }
    OK(sapwood_process_kill(child, SIGKILL));

    command = shell("cat; echo written");
    OK(sapwood_command_stdio(command, SAPWOOD_STDIN, 0));
    OK(sapwood_command_stdio(command, SAPWOOD_STDOUT, opened("log", O_WRONLY | O_CREAT, 0)));
    OK(sapwood_command_spawn(command, &child));
    OK(sapwood_process_wait(child, FOREVER, NULL, NULL));
    CHECK(holds(opened("log", O_RDONLY, 0), "written\n"));
    OK(sapwood_fs_unlink("log", FOREVER));
}

static void *expect_sigterm(void *child) {
    int code, ended_by;
    OK(sapwood_process_wait(*(sapwood_handle *)child, FOREVER, &code, &ended_by));
    CHECK(code == -1 && ended_by == SIGTERM);
    return NULL;
}

static void children_end(void) {
    const char *missing[] = {"no such program", NULL};
    sapwood_handle command = shell("exec sleep 100"), child, waiters[2];
    int id;
    IS(INVALID, sapwood_command_set(command, 9999, 0));
    IS(INVALID, sapwood_command_set(command, SAPWOOD_COMMAND_UID, UINT64_MAX));
    OK(sapwood_command_set(command, SAPWOOD_COMMAND_GROUP, 0));
    OK(sapwood_command_set(command, SAPWOOD_COMMAND_GID, getgid()));
    OK(sapwood_command_spawn(command, &child));
    OK(sapwood_process_id(child, &id));
    CHECK(getpgid(id) == id);
    for (int i = 0; i < 2; i++) waiters[i] = spawn(expect_sigterm, &child);
    IS(TIMED_OUT, sapwood_join(waiters[1], MS, NULL));
    IS(IO, sapwood_process_kill(child, 9999));
    OK(sapwood_process_kill(child, SIGTERM));
    for (int i = 0; i < 2; i++) join(waiters[i]);
    IS(NULL_POINTER, sapwood_process_id(child, NULL));

    /* A closed child runs on, and leaves no zombie. */
    OK(sapwood_command_spawn(shell("exec sleep 100"), &child));
    OK(sapwood_process_id(child, &id));
    OK(sapwood_close(child));
    IS(BAD_HANDLE, sapwood_process_kill(child, SIGTERM));
    CHECK(kill(id, SIGTERM) == 0);
    UNTIL(kill(id, 0) != 0);

    /* Under qemu, posix_spawn reports success for a program that does not exist. */
    if (!getenv("C_RUNNER")) {
        OK(sapwood_command_new(missing, &command));
        IS(IO, sapwood_command_spawn(command, &child));
        CHECK(sapwood_last_os_error() == ENOENT && last_error_has("no such program"));
    }
    IS(NULL_POINTER, sapwood_command_new(missing + 1, &command));
    IS(NULL_POINTER, sapwood_command_new(NULL, &command));
}

static void *await_signal(void *subscription) {
    OK(sapwood_signal_wait(*(sapwood_handle *)subscription, FOREVER));
    return NULL;
}

static void each_subscription_sees_a_signal(void) {
    sapwood_handle first, second, unrelated, waiter;
    OK(sapwood_signal_new(SIGUSR1, &first));
    OK(sapwood_signal_new(SIGUSR1, &second));
    OK(sapwood_signal_new(SIGUSR2, &unrelated));
    waiter = spawn(await_signal, &first);
    IS(TIMED_OUT, sapwood_join(waiter, MS, NULL));
    CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0);
    join(waiter);
    OK(sapwood_signal_wait(second, 0));
    IS(TIMED_OUT, sapwood_signal_wait(second, 0));
    IS(TIMED_OUT, sapwood_signal_wait(unrelated, 0));
    IS(INVALID, sapwood_signal_new(SIGKILL, &first));
    IS(INVALID, sapwood_signal_new(0, &first));
    IS(NULL_POINTER, sapwood_signal_new(SIGHUP, NULL));
}

static void *tests(void *arg) {
    files(FOREVER);
    files(0);
    a_fifo_is_a_pipe();
    paths();
    deadlines_and_cancellation();
    a_child_is_piped();
    children_end();
    each_subscription_sees_a_signal();
    return arg;
}

int main(int argc, char **argv) { return run_in_a_new_directory(argc, argv, tests); }
