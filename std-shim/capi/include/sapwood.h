/* Sapwood: green threads for C and C++. The manual is docs/c-abi.md.
 * Generated from the Rust sources by `UPDATE_HEADER=1 cargo test -p sapwood-capi --test header`. */

#ifndef SAPWOOD_H
#define SAPWOOD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of this header. `sapwood_version` gives that of the library.
#define SAPWOOD_VERSION_MAJOR 0
#define SAPWOOD_VERSION_MINOR 1
#define SAPWOOD_VERSION_PATCH 0
#define SAPWOOD_VERSION (SAPWOOD_VERSION_MAJOR << 16 | SAPWOOD_VERSION_MINOR << 8 | SAPWOOD_VERSION_PATCH)

// Non-zero when some thread of the process should call `sapwood_safepoint`. Unlike the word of
// `sapwood_safepoint_flag`, it has one address, which compiled code can link against.
extern const volatile uint32_t sapwood_safepoint_pending;

// Enough bytes for the address of any TCP or UDP socket as text.
#define SAPWOOD_ADDRESS_SIZE 64

// Enough bytes for the address of any socket as text, a Unix socket included.
#define SAPWOOD_UNIX_ADDRESS_SIZE 112

// Green tasks on a few worker threads.
#define SAPWOOD_BACKEND_GREEN 1

// An OS thread for each task.
#define SAPWOOD_BACKEND_THREADS 2

// Key of `sapwood_builder_set`: the number of worker threads.
#define SAPWOOD_OPTION_WORKERS 1

// Key of `sapwood_builder_set`: the bytes in a task's stack.
#define SAPWOOD_OPTION_STACK_SIZE 2

// Key of `sapwood_builder_set`: the nanoseconds that a task runs before its safepoints give way.
#define SAPWOOD_OPTION_TIME_SLICE 3

// Key of `sapwood_builder_set`: the most threads that stand in for workers that are stuck.
// The default is 4,096, or 0 if one worker was asked for.
#define SAPWOOD_OPTION_MAX_SPARE_WORKERS 4

// Key of `sapwood_builder_set`: unless 0, the process prints its tasks and aborts once every task
// and thread waits in Sapwood with no deadline, and nothing could wake one. It needs Linux.
#define SAPWOOD_OPTION_REPORT_DEADLOCK 5

// Key of `sapwood_builder_set`: unless 0, each task has its own thread-locals and moves between
// workers. With 0, tasks share their worker's and are pinned, so no code may rely on having a
// thread-local to itself across a call into Sapwood. The default is 1 unless there are hooks.
#define SAPWOOD_OPTION_OWN_THREAD_LOCALS 6

// Key of `sapwood_builder_set`: like `SAPWOOD_OPTION_STACK_SIZE`, but the environment overrides it.
#define SAPWOOD_OPTION_DEFAULT_STACK_SIZE 7

// Key of `sapwood_builder_set`: with 0, a task that keeps others waiting for seconds is not named on
// standard error.
#define SAPWOOD_OPTION_REPORT_STALLS 8

// Key of `sapwood_builder_set`: unless 0, every task runs as if inside `sapwood_intercept`.
#define SAPWOOD_OPTION_INTERCEPT 9

// The capacity of a channel whose senders never wait.
#define SAPWOOD_UNBOUNDED -1

// A child's standard input, for `sapwood_command_stdio`.
#define SAPWOOD_STDIN 1

// A child's standard output, for `sapwood_command_stdio`.
#define SAPWOOD_STDOUT 2

// A child's standard error, for `sapwood_command_stdio`.
#define SAPWOOD_STDERR 4

// Key of `sapwood_command_set`: the child's process group, or 0 for a new one.
#define SAPWOOD_COMMAND_GROUP 1

// Key of `sapwood_command_set`: the id of the child's user.
#define SAPWOOD_COMMAND_UID 2

// Key of `sapwood_command_set`: the id of the child's group.
#define SAPWOOD_COMMAND_GID 3

// Wait until a descriptor can be read.
#define SAPWOOD_READABLE 1

// Wait until a descriptor can be written.
#define SAPWOOD_WRITABLE 2

// Kind of case: receives `value` from the channel `handle`.
#define SAPWOOD_CASE_RECV 1

// Kind of case: sends `value` to the channel `handle`.
#define SAPWOOD_CASE_SEND 2

// Kind of case: the socket, pipe or file `handle` can be read, or the listener has a connection.
#define SAPWOOD_CASE_READABLE 3

// Kind of case: the socket, pipe or file `handle` can be written.
#define SAPWOOD_CASE_WRITABLE 4

// Kind of case: the host's descriptor `fd`, which must stay open, can be read.
#define SAPWOOD_CASE_FD_READABLE 5

// Kind of case: the host's descriptor `fd`, which must stay open, can be written.
#define SAPWOOD_CASE_FD_WRITABLE 6

// Kind of case: the task `handle` has ended. Never ready for a thread that Sapwood did not spawn.
#define SAPWOOD_CASE_TASK 7

// Kind of case: the child process `handle` has exited.
#define SAPWOOD_CASE_PROCESS 8

// Kind of case: the signal of the subscription `handle` has arrived.
#define SAPWOOD_CASE_SIGNAL 9

// Key of `sapwood_runtime_counter`: tasks spawned.
#define SAPWOOD_COUNTER_SPAWNS 1

// Key of `sapwood_runtime_counter`: times that a task gave way to wait.
#define SAPWOOD_COUNTER_PARKS 2

// Key of `sapwood_runtime_counter`: wakes on the waker's own worker.
#define SAPWOOD_COUNTER_LOCAL_WAKES 3

// Key of `sapwood_runtime_counter`: wakes that crossed to another thread.
#define SAPWOOD_COUNTER_REMOTE_WAKES 4

// Key of `sapwood_runtime_counter`: times that a worker took another's tasks.
#define SAPWOOD_COUNTER_STEALS 5

// Key of `sapwood_runtime_counter`: times that a started task changed workers.
#define SAPWOOD_COUNTER_MIGRATIONS 6

// Key of `sapwood_runtime_counter`: times that a worker asked its poller for events.
#define SAPWOOD_COUNTER_POLLS 7

// Key of `sapwood_runtime_counter`: safepoints at which a task gave way.
#define SAPWOOD_COUNTER_PREEMPTIONS 8

// Key of `sapwood_runtime_counter`: tasks that have not ended.
#define SAPWOOD_COUNTER_LIVE_TASKS 9

// Key of `sapwood_runtime_counter`: stacks that are mapped and unused.
#define SAPWOOD_COUNTER_POOLED_STACKS 10

// Key of `sapwood_runtime_counter`: spare workers that have a thread.
#define SAPWOOD_COUNTER_SPARE_WORKERS 11

// Key of `sapwood_task_builder_set`: the bytes in the task's stack, or 0 for the runtime's default.
#define SAPWOOD_TASK_STACK_SIZE 1

// Key of `sapwood_task_builder_set`: unless 0, the task stays on the worker that starts it.
#define SAPWOOD_TASK_PINNED 2

// Key of `sapwood_task_builder_set`: the task's first `sapwood_slot`.
#define SAPWOOD_TASK_SLOT 3

// Key of `sapwood_task_builder_set`: the task's first `sapwood_root`.
#define SAPWOOD_TASK_ROOT 4

// Key of `sapwood_task_builder_set`: the task is pinned to this worker, modulo their number. The
// thread backend ignores it.
#define SAPWOOD_TASK_WORKER 5

// Key of `sapwood_task_builder_set`: the handle of a task to whose worker the new one is pinned, or
// 0 to leave the choice to the runtime. Of this and `SAPWOOD_TASK_WORKER`, the last one set counts.
// The handle may be closed afterwards. The thread backend ignores it.
#define SAPWOOD_TASK_BESIDE 6

// Key of `sapwood_task_builder_set`: unless 0, the task has an OS thread to itself, in any runtime.
// That is for code that needs the kernel's idea of a thread, such as `gettid` or a signal mask.
#define SAPWOOD_TASK_OWN_THREAD 7

// The timeout that never passes.
#define SAPWOOD_FOREVER -1

// The outcome of a call. `sapwood_last_error` has the details of a failure.
typedef enum sapwood_status {
  // Success.
  SAPWOOD_OK = 0,
  // The timeout or the enclosing deadline passed.
  SAPWOOD_TIMED_OUT = 1,
  // The calling task was cancelled.
  SAPWOOD_CANCELLED = 2,
  // The channel, socket or other object is closed.
  SAPWOOD_CLOSED = 3,
  // The handle is closed, or was never issued.
  SAPWOOD_BAD_HANDLE = 4,
  // The handle is for another kind of object.
  SAPWOOD_WRONG_KIND = 5,
  // A required pointer is null.
  SAPWOOD_NULL_POINTER = 6,
  // An argument is out of range, or the object's state does not allow the call.
  SAPWOOD_INVALID = 7,
  // The system refused. See `sapwood_last_os_error`.
  SAPWOOD_IO = 8,
  // Sapwood panicked, and the panic was caught.
  SAPWOOD_PANICKED = 9,
} sapwood_status;

// A stopped runtime.
typedef struct sapwood_world sapwood_world;

// Names an object until `sapwood_close`. Never 0, and never issued twice.
typedef uint64_t sapwood_handle;

// Nanoseconds from now. Any negative number means no limit.
typedef int64_t sapwood_timeout;

// Receives text that is valid until it returns.
typedef void (*sapwood_text_callback)(void *arg, const char *text);

// A `sapwood_callback` with a result.
typedef void *(*sapwood_work)(void *arg);

// A function that is called with the `arg` given beside it. It must return: no `longjmp` or C++
// exception may leave it.
typedef void (*sapwood_callback)(void *arg);

// Calls around each turn of each task, made as the task, with its slot. Any may be null.
typedef struct sapwood_hooks {
  // The task is about to call its function.
  sapwood_callback start;
  // It is about to wait, yield or make a native call.
  sapwood_callback suspend;
  // It runs again, perhaps on another thread.
  sapwood_callback resume;
  // Its function has returned.
  sapwood_callback exit;
} sapwood_hooks;

// A runtime's settings. A zero or null field leaves the choice to the environment or the default.
typedef struct sapwood_runtime_options {
  // A `SAPWOOD_BACKEND_` constant.
  uint32_t backend;
  // The number of worker threads.
  size_t workers;
  // The bytes in a task's stack. The default is 2 MiB.
  size_t stack_size;
  // The bytes below each stack that catch an overflow. It must exceed the largest C frame.
  size_t guard_size;
  // Replaces `SAPWOOD` in the names of the environment variables.
  const char *env_prefix;
  // Has tasks share their worker's thread-locals and still change threads. No task may then keep a
  // thread-local's address, that of `errno` included, or hold an OS lock across a call into Sapwood.
  bool migrate;
  // Leaves `SIGSEGV` and `SIGBUS` alone, at the price of the stack overflow report.
  bool no_overflow_handler;
  // The nanoseconds that a task runs before its safepoints give way.
  uint64_t time_slice;
  // The hooks, which are copied. With any hook, tasks share their worker's thread-locals and are
  // pinned, unless `SAPWOOD_OPTION_OWN_THREAD_LOCALS` is set.
  const struct sapwood_hooks *hooks;
  // Told, on the monitor thread, of a task that keeps its worker for `stall_after`. Must not wait.
  sapwood_text_callback on_stall;
  // The `arg` of `on_stall`.
  void *stall_arg;
  // In nanoseconds. The default is a second.
  uint64_t stall_after;
} sapwood_runtime_options;

// Told of the stack that the calling thread changes to. Both bounds are 0 for the thread's own.
typedef void (*sapwood_stack_hook)(void *arg, size_t low, size_t high);

// A time, counted from the start of 1970.
typedef struct sapwood_file_time {
  // Whole seconds.
  int64_t seconds;
  // The nanoseconds after those.
  int64_t nanoseconds;
} sapwood_file_time;

// What `stat(2)` tells of a file.
typedef struct sapwood_metadata {
  // The device that holds it.
  uint64_t device;
  // Its number on that device.
  uint64_t inode;
  // Its type and permissions, for `S_ISDIR` and the like.
  uint32_t mode;
  // Its owner.
  uint32_t uid;
  // Its group.
  uint32_t gid;
  // The size in which it is best read and written.
  uint32_t block_size;
  // The number of its names.
  uint64_t links;
  // The device that it stands for, if it is one.
  uint64_t special_device;
  // Its length in bytes.
  uint64_t size;
  // The room that it takes, in units of 512 bytes.
  uint64_t blocks;
  // When it was last read.
  struct sapwood_file_time accessed;
  // When it was last written.
  struct sapwood_file_time modified;
  // When its metadata last changed.
  struct sapwood_file_time changed;
} sapwood_metadata;

// Receives the name of a directory's entry, which is valid until it returns, and its type as the
// `S_IFMT` bits of a mode, or 0 if that cannot be learnt.
typedef void (*sapwood_entry_visitor)(void *arg, const char *name, uint32_t kind);

// The body of a scope, which is given the scope's handle.
typedef void (*sapwood_scope_callback)(void *arg, sapwood_handle scope);

// One operation of `sapwood_select_any`. A field that its kind does not name may be left unset.
typedef struct sapwood_case {
  // A `SAPWOOD_CASE_` constant.
  uint32_t kind;
  // A descriptor of the host's.
  int fd;
  // The object to wait for.
  sapwood_handle handle;
  // What to send, or what was received.
  uint64_t value;
} sapwood_case;

// A server's settings.
typedef struct sapwood_server_options {
  // The most connections that are served at once. At least 1.
  size_t max_connections;
  // Text for a peer over the limit, which is then dropped. If null, such peers wait their turn.
  const char *refusal;
  // The nanoseconds that connections get to finish after a stop. 0 means the default.
  uint64_t grace;
} sapwood_server_options;

// Serves one connection, as a task of its own. `stream` is closed when it returns, and what
// was written to it is still delivered.
typedef void (*sapwood_handler)(void *arg, sapwood_handle stream);

// A task's settings. Zero or null means the default.
typedef struct sapwood_task_options {
  // The name in dumps and reports, which is copied.
  const char *name;
  // The bytes in its stack.
  size_t stack_size;
  // Keeps it on one thread even if the runtime migrates tasks.
  bool pinned;
  // Its first `sapwood_slot`.
  void *slot;
  // Its first `sapwood_root`.
  void *root;
} sapwood_task_options;

// An enclosing deadline that has been saved. It is not a time, but 0 stands for no deadline.
typedef uint64_t sapwood_deadline;

// Runs while the world is stopped. `world` is valid until it returns.
typedef void (*sapwood_collector)(void *arg, const struct sapwood_world *world);

// Words of a stack or of saved registers. Read them with volatile loads.
typedef struct sapwood_segment {
  // The first word.
  const size_t *start;
  // One past the last.
  const size_t *end;
} sapwood_segment;

// What a collector sees of one task.
typedef struct sapwood_stopped_task {
  // Its `sapwood_current_id`.
  uint64_t id;
  // Its `sapwood_slot`.
  void *slot;
  // Its `sapwood_root`.
  void *root;
  // Every place where its frames can hold a value.
  const struct sapwood_segment *segments;
  // 0 before it starts and after it ends.
  size_t segment_count;
} sapwood_stopped_task;

// Receives a task, which is valid until it returns.
typedef void (*sapwood_visitor)(void *arg, const struct sapwood_stopped_task *task);

// Receives a word, which may be an integer, a pointer or a handle.
typedef void (*sapwood_word_visitor)(void *arg, uint64_t word);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Stores the address of a socket or server, in the form that connecting takes. It is empty for a
// Unix socket that has none.
enum sapwood_status sapwood_local_address(sapwood_handle socket, char *buffer, size_t size);

// Stores the address of the peer of a stream, or of a datagram socket that is connected.
enum sapwood_status sapwood_peer_address(sapwood_handle stream, char *buffer, size_t size);

// Looks up `host`, a name or an IP address, and then gives `report` each of its addresses, best
// first, with `port` and in the form that `sapwood_tcp_connect` takes. A name is looked up on
// another thread, so with a timeout of 0 it is `SAPWOOD_TIMED_OUT`.
enum sapwood_status sapwood_lookup(const char *host,
                                   uint16_t port,
                                   sapwood_timeout timeout,
                                   sapwood_text_callback report,
                                   void *arg);

// Runs `work(arg)` on a pool thread, parks until it ends whatever happens, and stores what it
// returned unless `result` is null. `arg` may point into the caller's stack.
enum sapwood_status sapwood_blocking(sapwood_work work, void *arg, void **result);

// Runs `work(arg)` on a pool thread, and can give up waiting for it. After success `arg` is the
// caller's again. After any failure `work` may still be running: `release(arg)`, unless null, is
// called once, on any thread, when `arg` is no longer in use.
enum sapwood_status sapwood_blocking_within(sapwood_timeout timeout,
                                            sapwood_callback work,
                                            sapwood_callback release,
                                            void *arg);

// Makes a builder, which takes the settings that `sapwood_runtime_options` has no field for.
// `options` may be null, and is copied. Start the builder or close it.
enum sapwood_status sapwood_builder_new(const struct sapwood_runtime_options *options,
                                        sapwood_handle *out);

// Sets the option `key`, a `SAPWOOD_OPTION_` constant. A key that this library does not know is
// `SAPWOOD_INVALID` and changes nothing. The value's range is checked at the start.
enum sapwood_status sapwood_builder_set(sapwood_handle builder, uint32_t key, uint64_t value);

// Has each thread that runs tasks, a worker or a thread of the thread backend, call `start(arg)`
// before its first and `end(arg)` after its last. Either may be null. They run on the thread's own
// stack, in no task, and never in a stopped world.
enum sapwood_status sapwood_builder_on_thread(sapwood_handle builder,
                                              sapwood_callback start,
                                              sapwood_callback end,
                                              void *arg);

// Has a thread call `hook` whenever it changes stacks: as it takes up and leaves a task, and on both
// sides of `sapwood_with_stack` and `sapwood_declare_stack`. In a stopped world each thread is on
// the stack that it named last, unless it calls `sapwood_declare_stack` in a native call.
enum sapwood_status sapwood_builder_on_switch_stack(sapwood_handle builder,
                                                    sapwood_stack_hook hook,
                                                    void *arg);

// Makes a channel of words, each an integer, pointer or handle, for any number of senders and
// receivers. With a capacity of 0 a sender waits for a receiver; a negative one is unbounded.
enum sapwood_status sapwood_channel_new(int64_t capacity, sapwood_handle *out);

// Sends `value`. After a failure it has not been sent.
enum sapwood_status sapwood_channel_send(sapwood_handle channel,
                                         uint64_t value,
                                         sapwood_timeout timeout);

// Receives a value. `SAPWOOD_CLOSED` once the channel is finished and empty.
enum sapwood_status sapwood_channel_recv(sapwood_handle channel,
                                         sapwood_timeout timeout,
                                         uint64_t *out);

// Ends sending. The handle stays open, and what is queued can still be received.
enum sapwood_status sapwood_channel_finish(sapwood_handle channel);

// Stores how many values a channel has buffered. Those of waiting senders do not count.
enum sapwood_status sapwood_channel_length(sapwood_handle channel, size_t *out);

// Stores a channel's capacity, or `SAPWOOD_UNBOUNDED`.
enum sapwood_status sapwood_channel_capacity(sapwood_handle channel, int64_t *out);

// Stores whether `sapwood_channel_finish` has been called. Values may still be buffered.
enum sapwood_status sapwood_channel_is_finished(sapwood_handle channel, bool *out);

// Describes a child process. `argv` ends with a null pointer and is copied. Its first string is the
// program, which is looked for in `PATH` unless it has a slash. The child inherits the environment,
// the working directory and the standard streams, unless they are set. Spawn the command or close it.
enum sapwood_status sapwood_command_new(const char *const *argv,
                                        sapwood_handle *out);

// Sets a variable of the child's environment, or removes it if `value` is null.
enum sapwood_status sapwood_command_env(sapwood_handle command,
                                        const char *name,
                                        const char *value);

// Empties the child's environment, of the variables that were set so far too.
enum sapwood_status sapwood_command_clear_env(sapwood_handle command);

// Sets the child's working directory.
enum sapwood_status sapwood_command_directory(sapwood_handle command, const char *path);

// Connects `streams`, any of `SAPWOOD_STDIN`, `SAPWOOD_STDOUT` and `SAPWOOD_STDERR` joined with `|`,
// to the pipe, file or socket `target`, or to `/dev/null` if that is 0. The command takes the
// descriptor as `sapwood_fd_release` does, so that the child will be its only holder.
enum sapwood_status sapwood_command_stdio(sapwood_handle command,
                                          uint32_t streams,
                                          sapwood_handle target);

// Sets the option `key`, a `SAPWOOD_COMMAND_` constant. A key that this library does not know is
// `SAPWOOD_INVALID` and changes nothing.
enum sapwood_status sapwood_command_set(sapwood_handle command, uint32_t key, uint64_t value);

// Starts the child. Unless `out` is null, the command is closed whatever the result. Closing the
// child's handle does not kill it, and it is reaped when it exits.
enum sapwood_status sapwood_command_spawn(sapwood_handle command, sapwood_handle *out);

// Makes a UDP socket that receives at `address`, which is as for `sapwood_tcp_listen`.
enum sapwood_status sapwood_udp_bind(const char *address, sapwood_handle *out);

// Makes `address` the peer of a UDP or Unix datagram socket: the only sender that it hears, and
// where it sends by default. The timeout is for looking up a name.
enum sapwood_status sapwood_datagram_connect(sapwood_handle socket,
                                             const char *address,
                                             sapwood_timeout timeout);

// Sends `size` bytes as one datagram to `address`, or to the peer if that is null.
enum sapwood_status sapwood_datagram_send(sapwood_handle socket,
                                          const void *data,
                                          size_t size,
                                          const char *address,
                                          sapwood_timeout timeout);

// Receives one datagram and stores its length. What does not fit in `size` bytes is dropped.
// `sender`, unless null, gets its address, and `sender_size` must then be at least
// `SAPWOOD_ADDRESS_SIZE` for UDP and `SAPWOOD_UNIX_ADDRESS_SIZE` for a Unix socket.
enum sapwood_status sapwood_datagram_recv(sapwood_handle socket,
                                          void *buffer,
                                          size_t size,
                                          sapwood_timeout timeout,
                                          size_t *count,
                                          char *sender,
                                          size_t sender_size);

// Waits until `fd` is `SAPWOOD_READABLE`, or else `SAPWOOD_WRITABLE`. Keep it open meanwhile.
enum sapwood_status sapwood_wait_ready(int fd, uint32_t interest, sapwood_timeout timeout);

// Makes a handle that owns `fd`, which no other handle may own. After a failure it is still the
// caller's.
//
// A TCP, UDP or Unix socket becomes a stream, listener or datagram socket. A regular file,
// directory or block device becomes a file. Anything else, such as a terminal, is read and written
// as a pipe. A listener is made non-blocking. Any other keeps its mode, and calls wait even so.
enum sapwood_status sapwood_fd_adopt(int fd, sapwood_handle *out);

// Stores the descriptor of a socket, pipe or file, for calls such as `setsockopt`. It lasts until
// the handle is closed, and may be duplicated. Neither close it nor change its `O_NONBLOCK`.
enum sapwood_status sapwood_fd_borrow(sapwood_handle handle, int *out);

// Closes the handle of a socket, pipe or file, and stores its descriptor, which is now the caller's.
// It is in blocking mode, unless it was adopted in another. Unlike with `sapwood_close`, a socket is
// not shut down.
// `SAPWOOD_INVALID` while another call uses the handle.
enum sapwood_status sapwood_fd_release(sapwood_handle handle,
                                       int *out);

// Opens `path` with the `O_` flags and the mode of `open(2)`, and always with `O_CLOEXEC`. A FIFO or
// a character device gives a handle that is read and written as a pipe.
enum sapwood_status sapwood_file_open(const char *path,
                                      int flags,
                                      uint32_t mode,
                                      sapwood_timeout timeout,
                                      sapwood_handle *out);

// `sapwood_read` at `offset`. The file's position is neither used nor moved.
enum sapwood_status sapwood_file_read_at(sapwood_handle file,
                                         void *buffer,
                                         size_t size,
                                         uint64_t offset,
                                         sapwood_timeout timeout,
                                         size_t *count);

// `sapwood_write` at `offset`. The file's position is neither used nor moved.
enum sapwood_status sapwood_file_write_at(sapwood_handle file,
                                          const void *data,
                                          size_t size,
                                          uint64_t offset,
                                          sapwood_timeout timeout,
                                          size_t *count);

// Moves a file's position to `offset` bytes from `whence`, which is `SEEK_SET`, `SEEK_CUR` or
// `SEEK_END`. `position`, unless null, gets the new one.
enum sapwood_status sapwood_file_seek(sapwood_handle file,
                                      int64_t offset,
                                      int whence,
                                      sapwood_timeout timeout,
                                      uint64_t *position);

// Cuts a file short, or extends it with zeros, to `size` bytes.
enum sapwood_status sapwood_file_truncate(sapwood_handle file,
                                          uint64_t size,
                                          sapwood_timeout timeout);

// Waits until a file's contents and metadata are on the disk.
enum sapwood_status sapwood_file_sync(sapwood_handle file, sapwood_timeout timeout);

// Describes an open file.
enum sapwood_status sapwood_file_stat(sapwood_handle file,
                                      sapwood_timeout timeout,
                                      struct sapwood_metadata *out);

// Describes what `path` leads to. Unless `follow` is set, a final symbolic link is itself described.
enum sapwood_status sapwood_fs_stat(const char *path,
                                    bool follow,
                                    sapwood_timeout timeout,
                                    struct sapwood_metadata *out);

// Reads the whole directory at `path`, and then calls `visit` for each entry but `.` and `..`, in
// no order. `visit` may wait, and may change the directory.
enum sapwood_status sapwood_fs_list(const char *path,
                                    sapwood_timeout timeout,
                                    sapwood_entry_visitor visit,
                                    void *arg);

// Makes a directory, as `mkdir(2)` does.
enum sapwood_status sapwood_fs_mkdir(const char *path, uint32_t mode, sapwood_timeout timeout);

// Removes an empty directory.
enum sapwood_status sapwood_fs_rmdir(const char *path, sapwood_timeout timeout);

// Removes a file's name.
enum sapwood_status sapwood_fs_unlink(const char *path, sapwood_timeout timeout);

// Sets the permissions of what `path` leads to.
enum sapwood_status sapwood_fs_chmod(const char *path, uint32_t mode, sapwood_timeout timeout);

// Moves a file or directory, replacing what is at `to`.
enum sapwood_status sapwood_fs_rename(const char *from, const char *to, sapwood_timeout timeout);

// Copies a file's contents and permissions, replacing those of `to`, which must be another file.
enum sapwood_status sapwood_fs_copy(const char *from, const char *to, sapwood_timeout timeout);

// Gives the file at `from` the second name `to`.
enum sapwood_status sapwood_fs_link(const char *from, const char *to, sapwood_timeout timeout);

// Makes `to` a symbolic link whose text is `from`.
enum sapwood_status sapwood_fs_symlink(const char *from, const char *to, sapwood_timeout timeout);

// Stores the text of a symbolic link.
enum sapwood_status sapwood_fs_readlink(const char *path,
                                        sapwood_timeout timeout,
                                        char *buffer,
                                        size_t size);

// Stores the absolute path, free of symbolic links, of what `path` leads to.
enum sapwood_status sapwood_fs_realpath(const char *path,
                                        sapwood_timeout timeout,
                                        char *buffer,
                                        size_t size);

// Releases a handle of any kind. A task is detached, and a runtime is shut down with a short limit.
// Calls that wait on a channel, socket, pipe, child process or signal end with `SAPWOOD_CLOSED`, and
// those on a file run to their end. Those that wait on a lock, condition variable, semaphore or wait
// group stay until their timeout or cancellation.
enum sapwood_status sapwood_close(sapwood_handle handle);

// Calls `body(arg)`, in which libc's waits on sockets, its sleeps and `getaddrinfo` park the task. At
// the task's deadline or on its cancellation, such a call fails with `ETIMEDOUT`; a sleep runs to its
// end. In a library that was built without the feature `intercept`, this is `SAPWOOD_INVALID`.
enum sapwood_status sapwood_intercept(sapwood_callback body,
                                      void *arg);

// Makes a key, under which each task and thread keeps a pointer of its own, at first null.
//
// As a task ends, and before it can be joined, `destructor` is called in it with its value unless
// either is null. It may wait and use keys. While destructors set values, they get up to four rounds.
// Once the key is closed it is no longer called.
enum sapwood_status sapwood_key_new(sapwood_callback destructor,
                                    sapwood_handle *out);

// Sets the caller's value. The destructor is not called for the old one. `SAPWOOD_INVALID` once the
// caller's destructors have all run.
enum sapwood_status sapwood_key_set(sapwood_handle key, void *value);

// Stores the caller's value.
enum sapwood_status sapwood_key_get(sapwood_handle key, void **value);

// Makes a runtime whose tasks all run on the calling thread, one at a time, whatever the options
// and the environment say of backends and workers. `builder` is 0 for the defaults, and is closed
// as by `sapwood_builder_start`.
//
// Any thread may spawn on it, stop it or dump it. Only this one may run it, shut it down or close
// it, and must do one of the last two before it ends.
enum sapwood_status sapwood_local_new(sapwood_handle builder, sapwood_handle *out);

// Runs `body(arg)` as a task of a local runtime, and the other tasks with it, until it returns.
// `result` may be null. Tasks that have not ended by then go on at the next run or turn.
enum sapwood_status sapwood_local_run(sapwood_handle runtime,
                                      sapwood_work body,
                                      void *arg,
                                      void **result);

// Runs the ready tasks of a local runtime until none is left or `time` has passed, which is looked
// at between tasks. It never sleeps. Call it when `sapwood_local_fd` is readable, and when
// `sapwood_local_timeout` has passed.
enum sapwood_status sapwood_local_turn(sapwood_handle runtime, sapwood_timeout time);

// A descriptor that is readable while a local runtime has work. Watch it level-triggered, and
// neither read nor close it. It lasts as long as the runtime.
enum sapwood_status sapwood_local_fd(sapwood_handle runtime, int *out);

// The time until a local runtime needs its next turn even if its descriptor stays quiet, or
// `SAPWOOD_FOREVER`. Ask again after each turn.
enum sapwood_status sapwood_local_timeout(sapwood_handle runtime, sapwood_timeout *out);

// Waits until a child has exited. `code`, unless null, gets its exit code, or -1 if a signal ended
// it. `signal`, unless null, gets that signal, or 0. The handle stays open and gives the same again.
enum sapwood_status sapwood_process_wait(sapwood_handle process,
                                         sapwood_timeout timeout,
                                         int *code,
                                         int *signal);

// Sends `signal` to a child. If it has exited, this does nothing, and so never reaches another
// process that has been given its id.
enum sapwood_status sapwood_process_kill(sapwood_handle process, int signal);

// Stores a child's process id.
enum sapwood_status sapwood_process_id(sapwood_handle process, int *out);

// Starts a runtime. `options` may be null.
enum sapwood_status sapwood_runtime_new(const struct sapwood_runtime_options *options,
                                        sapwood_handle *out);

// Starts a runtime from `builder`. Unless `out` is null, the builder is closed whatever the result.
enum sapwood_status sapwood_builder_start(sapwood_handle builder, sapwood_handle *out);

// Stores the `SAPWOOD_BACKEND_` constant of `runtime`, or of the caller's runtime for 0.
enum sapwood_status sapwood_runtime_backend(sapwood_handle runtime, uint32_t *out);

// Stores whether each task of `runtime` (0 for the caller's) has thread-locals of its own.
enum sapwood_status sapwood_runtime_has_own_thread_locals(sapwood_handle runtime, bool *out);

// Gives `report` the reason why green tasks cannot have their own thread-locals in this process, if
// `runtime` (0 for the caller's) wanted that. Otherwise it is not called.
enum sapwood_status sapwood_runtime_fallback_reason(sapwood_handle runtime,
                                                    sapwood_text_callback report,
                                                    void *arg);

// Cancels every task, waits for them until `timeout` and closes the handle. `unfinished`, unless
// null, gets the number that are left, which keep running unless the runtime is local.
enum sapwood_status sapwood_runtime_shutdown(sapwood_handle runtime,
                                             sapwood_timeout timeout,
                                             size_t *unfinished);

// Gives `report` a list of the tasks of `runtime` (0 for the caller's), with the backtraces of those
// that answer within `timeout`.
enum sapwood_status sapwood_dump(sapwood_handle runtime,
                                 sapwood_timeout timeout,
                                 sapwood_text_callback report,
                                 void *arg);

// Prints a dump of `runtime` (0 for the caller's) to standard error each time that `signal` arrives,
// from now until the process ends. A thread of its own does that, so it works when every worker is
// stuck. The signal's default action stops, and a handler that was installed earlier still runs.
enum sapwood_status sapwood_dump_on_signal(sapwood_handle runtime,
                                           int signal);

// Calls `body` with the handle of a new scope, waits for every task that is spawned in it, and
// closes the handle. No timeout or cancellation ends that wait, so the tasks may use the caller's
// local variables. Cancelling the caller cancels them too, unless it is in `sapwood_shield`.
enum sapwood_status sapwood_scope(sapwood_scope_callback body, void *arg);

// `sapwood_spawn_with` in a scope, on the runtime of the task that opened it. Anybody may call this
// until the scope's body and all its tasks have returned. The task inherits the caller's enclosing
// deadline. Its handle may outlive the scope.
enum sapwood_status sapwood_scope_spawn(sapwood_handle scope,
                                        sapwood_handle builder,
                                        sapwood_work body,
                                        void *arg,
                                        sapwood_handle *out);

// Cancels the scope's tasks, present and future, but not the task that opened it.
enum sapwood_status sapwood_scope_cancel(sapwood_handle scope);

// Waits until one of `cases` is ready, chooses at random among those that are, and stores its index.
// Only the chosen case sends or receives. The other kinds take nothing: follow them with the read,
// join or wait that they stand for, with a timeout of 0, since readiness can pass.
//
// A case whose channel is finished, or whose channel, descriptor, process or subscription is closed
// meanwhile, is ready too: its index is stored and the status is `SAPWOOD_CLOSED`.
enum sapwood_status sapwood_select_any(struct sapwood_case *cases,
                                       size_t count,
                                       sapwood_timeout timeout,
                                       size_t *chosen);

// Makes a server that listens on `address`.
enum sapwood_status sapwood_server_new(const char *address,
                                       const struct sapwood_server_options *options,
                                       sapwood_handle *out);

// Makes a server of a TCP or Unix listener, and closes the listener's handle. `SAPWOOD_INVALID`
// while another call uses that.
enum sapwood_status sapwood_server_adopt(sapwood_handle listener,
                                         const struct sapwood_server_options *options,
                                         sapwood_handle *out);

// Serves until the server is stopped or closed, then frees the port and drains. `unfinished`,
// unless null, gets the number of connections that were lost in the drain or outlasted the grace
// period. The latter are cancelled and, as after a failure, may still be using `arg`.
enum sapwood_status sapwood_server_run(sapwood_handle server,
                                       sapwood_handler handler,
                                       void *arg,
                                       size_t *unfinished);

// `sapwood_server_run`, where each connection's task has the settings that the task builder has at
// this call, or the defaults if `builder` is 0.
enum sapwood_status sapwood_server_run_with(sapwood_handle server,
                                            sapwood_handle builder,
                                            sapwood_handler handler,
                                            void *arg,
                                            size_t *unfinished);

// Tells a server to stop accepting and drain. Not for use in a signal handler.
enum sapwood_status sapwood_server_stop(sapwood_handle server);

// Subscribes to `signal`. Each subscription sees every arrival, and a handler that was installed
// earlier still runs. The signal's default action stops until its last subscription is closed.
// `SIGKILL`, `SIGSTOP`, `SIGILL`, `SIGFPE`, `SIGSEGV` and `SIGBUS` are `SAPWOOD_INVALID`.
enum sapwood_status sapwood_signal_new(int signal, sapwood_handle *out);

// Takes an arrival of a subscription's signal. Those since the last was taken count as one.
enum sapwood_status sapwood_signal_wait(sapwood_handle subscription, sapwood_timeout timeout);

// Reads the counter `key`, a `SAPWOOD_COUNTER_` constant, of `runtime` (0 for the caller's). A key
// that this library does not know is `SAPWOOD_INVALID`.
enum sapwood_status sapwood_runtime_counter(sapwood_handle runtime, uint32_t key, uint64_t *out);

// A static description of a `sapwood_status`. Never null.
const char *sapwood_status_message(int status);

// Describes the calling task's latest failure. As with `snprintf`, the text is cut to fit `size`
// and its full length is returned.
size_t sapwood_last_error(char *buffer, size_t size);

// The system's code (`ECONNREFUSED`, say) for the calling task's latest failure, or 0.
int sapwood_last_os_error(void);

// The `errno` of the thread that the caller is on now. A task that can migrate reads it with this,
// because C compilers keep the address of `errno` across calls.
int sapwood_errno(void);

// Reads up to `size` bytes from a stream, pipe or file, and stores how many: 0 at its end. After a
// timeout or cancellation nothing has been taken. `buffer` need not be initialised.
enum sapwood_status sapwood_read(sapwood_handle source,
                                 void *buffer,
                                 size_t size,
                                 sapwood_timeout timeout,
                                 size_t *count);

// Writes all `size` bytes to a stream, pipe or file. `count`, unless null, gets how many were
// written, even after a failure. With no reader left it fails with `EPIPE`, and raises no signal.
//
// A write to a file is never refused or given up for a timeout or a cancellation.
enum sapwood_status sapwood_write(sapwood_handle sink,
                                  const void *data,
                                  size_t size,
                                  sapwood_timeout timeout,
                                  size_t *count);

// Ends the writing half of a TCP or Unix stream, so that the peer reads its end.
enum sapwood_status sapwood_finish(sapwood_handle stream);

// Takes the next connection of a TCP or Unix listener.
enum sapwood_status sapwood_accept(sapwood_handle listener,
                                   sapwood_timeout timeout,
                                   sapwood_handle *out);

// Makes a pipe. `reader` reads its end once `writer` is closed.
enum sapwood_status sapwood_pipe_new(sapwood_handle *reader, sapwood_handle *writer);

// Makes an unlocked mutex. It is not recursive.
enum sapwood_status sapwood_mutex_new(sapwood_handle *out);

// Locks a mutex, which may then be held across waits.
enum sapwood_status sapwood_mutex_lock(sapwood_handle mutex, sapwood_timeout timeout);

// Unlocks a mutex, from any task. `SAPWOOD_INVALID` if it is not locked.
enum sapwood_status sapwood_mutex_unlock(sapwood_handle mutex);

// Makes a condition variable.
enum sapwood_status sapwood_cond_new(sapwood_handle *out);

// Unlocks `mutex`, waits for a signal and locks `mutex` again. It is locked also after a timeout or
// cancellation, however long that takes. `SAPWOOD_INVALID` if it was not locked.
enum sapwood_status sapwood_cond_wait(sapwood_handle cond,
                                      sapwood_handle mutex,
                                      sapwood_timeout timeout);

// Wakes the caller of `sapwood_cond_wait` that has waited longest, if there is one.
enum sapwood_status sapwood_cond_signal(sapwood_handle cond);

// Wakes all who are waiting now.
enum sapwood_status sapwood_cond_broadcast(sapwood_handle cond);

// Makes a lock for many readers or one writer. Waiters enter in the order they came, so a reader
// waits behind a waiting writer even if it has the lock already.
enum sapwood_status sapwood_rwlock_new(sapwood_handle *out);

// Locks it as a reader.
enum sapwood_status sapwood_rwlock_read(sapwood_handle lock, sapwood_timeout timeout);

// Locks it as the writer.
enum sapwood_status sapwood_rwlock_write(sapwood_handle lock, sapwood_timeout timeout);

// Unlocks it for the writer or for one reader, from any task. `SAPWOOD_INVALID` if it is not locked.
enum sapwood_status sapwood_rwlock_unlock(sapwood_handle lock);

// Makes a semaphore.
enum sapwood_status sapwood_semaphore_new(size_t permits, sapwood_handle *out);

// Takes one permit.
enum sapwood_status sapwood_semaphore_acquire(sapwood_handle semaphore, sapwood_timeout timeout);

// Adds permits.
enum sapwood_status sapwood_semaphore_release(sapwood_handle semaphore, size_t permits);

// Makes a wait group whose count is zero.
enum sapwood_status sapwood_wait_group_new(sapwood_handle *out);

// Counts `count` more pieces of work.
enum sapwood_status sapwood_wait_group_add(sapwood_handle group, size_t count);

// Ends one piece of work. `SAPWOOD_INVALID` if the count is zero.
enum sapwood_status sapwood_wait_group_done(sapwood_handle group);

// Waits until the count is zero.
enum sapwood_status sapwood_wait_group_wait(sapwood_handle group, sapwood_timeout timeout);

// Runs `body(arg)` as a task of `runtime`, or of the caller's runtime for 0. `options` may be null.
// If `out` is null the task is detached; otherwise join or close the handle.
enum sapwood_status sapwood_spawn(sapwood_handle runtime,
                                  const struct sapwood_task_options *options,
                                  sapwood_work body,
                                  void *arg,
                                  sapwood_handle *out);

// Waits for a task, stores what it returned unless `result` is null, and closes the handle. After a
// timeout or cancellation the handle is still open.
enum sapwood_status sapwood_join(sapwood_handle task, sapwood_timeout timeout, void **result);

// Makes a handle for the caller, with which others can unpark or cancel it. Close it afterwards.
enum sapwood_status sapwood_current(sapwood_handle *out);

// The caller's id, as dumps and stopped worlds show it. It is not a handle.
uint64_t sapwood_current_id(void);

// Makes the task's current and later waits fail with `SAPWOOD_CANCELLED`.
enum sapwood_status sapwood_cancel(sapwood_handle task);

// Lets other tasks run.
void sapwood_yield(void);

// Waits for `sapwood_unpark` or `timeout`, and ignores cancellation. It may return early, so call
// it in a loop that tests a condition.
void sapwood_park(sapwood_timeout timeout);

// Ends the task's current `sapwood_park`, or else its next.
enum sapwood_status sapwood_unpark(sapwood_handle task);

// Makes a task builder, which takes the settings that `sapwood_task_options` has no field for.
// `options` may be null, and is copied. It serves any number of spawns, until it is closed.
enum sapwood_status sapwood_task_builder_new(const struct sapwood_task_options *options,
                                             sapwood_handle *out);

// Sets the option `key`, a `SAPWOOD_TASK_` constant, for later spawns. A key that this library does
// not know is `SAPWOOD_INVALID` and changes nothing. The value's range is checked at the spawn.
enum sapwood_status sapwood_task_builder_set(sapwood_handle builder, uint32_t key, uint64_t value);

// Has dumps and reports say that later tasks were spawned at `site`, such as a line of the VM's own
// language, and not at the call that did it. It is copied.
enum sapwood_status sapwood_task_builder_site(sapwood_handle builder, const char *site);

// `sapwood_spawn` with the settings of a task builder, or with the defaults if `builder` is 0.
enum sapwood_status sapwood_spawn_with(sapwood_handle runtime,
                                       sapwood_handle builder,
                                       sapwood_work body,
                                       void *arg,
                                       sapwood_handle *out);

// Listens on `address`, such as `"127.0.0.1:0"`, `"[::1]:80"` or `"localhost:80"`.
enum sapwood_status sapwood_tcp_listen(const char *address, sapwood_handle *out);

// Connects to `address`. The timeout includes looking up a name.
enum sapwood_status sapwood_tcp_connect(const char *address,
                                        sapwood_timeout timeout,
                                        sapwood_handle *out);

// Sets `TCP_NODELAY`.
enum sapwood_status sapwood_tcp_set_nodelay(sapwood_handle stream, bool nodelay);

// Sleeps for `time`, unless cancellation or the enclosing deadline comes first.
enum sapwood_status sapwood_sleep(sapwood_timeout time);

// Calls `body` under a deadline that bounds each wait in it. Of nested ones, the earliest holds.
enum sapwood_status sapwood_with_deadline(sapwood_timeout timeout,
                                          sapwood_callback body,
                                          void *arg);

// Starts a deadline as `sapwood_with_deadline` does, and returns the enclosing one for
// `sapwood_deadline_restore`. `longjmp` and exceptions may pass between the two. With
// `SAPWOOD_FOREVER` it only saves, which is what a VM does on entry to a protected call.
sapwood_deadline sapwood_deadline_begin(sapwood_timeout timeout);

// Makes `saved` the caller's enclosing deadline again, which ends all that have begun since.
void sapwood_deadline_restore(sapwood_deadline saved);

// The time until the enclosing deadline, or `SAPWOOD_FOREVER`.
sapwood_timeout sapwood_deadline_remaining(void);

// Fails if the caller is cancelled or its enclosing deadline has passed.
enum sapwood_status sapwood_check(void);

// Calls `body` with cancellation and the enclosing deadline held back, so that clean-up can wait.
enum sapwood_status sapwood_shield(sapwood_callback body, void *arg);

// Listens on a Unix socket. `address` is a path that does not exist yet and that closing does not
// remove, or on Linux `@` and an abstract name.
enum sapwood_status sapwood_unix_listen(const char *address, sapwood_handle *out);

// Connects to the Unix listener at `address`.
enum sapwood_status sapwood_unix_connect(const char *address,
                                         sapwood_timeout timeout,
                                         sapwood_handle *out);

// Makes two Unix streams that are connected to each other.
enum sapwood_status sapwood_unix_pair(sapwood_handle *first, sapwood_handle *second);

// Makes a Unix datagram socket that receives at `address`, which is as for `sapwood_unix_listen`.
// If that is null the socket has no address.
enum sapwood_status sapwood_unix_bind(const char *address, sapwood_handle *out);

// The version of the library that is loaded, in the form of `SAPWOOD_VERSION`. It has all that the
// header declares if it is no less than that.
uint32_t sapwood_version(void);

// The version of the library that is loaded, as static text such as `"0.1.0"`.
const char *sapwood_version_string(void);

// Gives way if the task's time slice is over or a collector is waiting.
void sapwood_safepoint(void);

// A word that is non-zero when the caller should call `sapwood_safepoint`. Read it with a relaxed
// atomic load. A task may keep the address until it ends.
const uint32_t *sapwood_safepoint_flag(void);

// Has dumps and reports call the `size` bytes of generated code at `start` by `name`, which is copied,
// until `out` is closed. Ranges may nest, and the innermost counts.
//
// Wherever it makes a call, the code must have an unwind table or a frame pointer. That points to the
// saved one and the return address, at the top of the frame.
enum sapwood_status sapwood_name_code(const void *start,
                                      size_t size,
                                      const char *name,
                                      sapwood_handle *out);

// Calls `body` with safepoints turned off.
enum sapwood_status sapwood_without_preemption(sapwood_callback body, void *arg);

// Calls `body`, which must not touch the VM's heap, with the task counted as stopped.
enum sapwood_status sapwood_native(sapwood_callback body, void *arg);

// Calls `body` on a fresh stack of at least `size` bytes, up to 1 GiB.
enum sapwood_status sapwood_with_stack(size_t size, sapwood_callback body, void *arg);

// Calls `enter`, in which the host switches to its own stack from `low` to `high` and later comes
// back. `guard_size` is the size of the protected range below `low`, or 0. Meanwhile the task may wait
// on that stack, and its bounds, overflow report and segments cover it. Calls nest.
//
// `enter` calls Sapwood only while it is on that stack, and each such call returns before `enter`
// does. The frames of `enter` itself are not scanned, nor is the stack once `enter` has returned.
enum sapwood_status sapwood_declare_stack(size_t low,
                                          size_t high,
                                          size_t guard_size,
                                          sapwood_callback enter,
                                          void *arg);

// Stores the addresses of the caller's stack, which grows down from `high`.
enum sapwood_status sapwood_stack_bounds(size_t *low, size_t *high);

// The bytes of stack that the caller has left, or 0 if the system cannot tell.
size_t sapwood_stack_remaining(void);

// The calling task's word for the embedder. It follows the task from thread to thread.
void *sapwood_slot(void);

// Sets `sapwood_slot`.
void sapwood_set_slot(void *slot);

// The pointer that a collector sees for the calling task even before it starts, and between its
// end and its join.
void *sapwood_root(void);

// Sets `sapwood_root`.
void sapwood_set_root(void *root);

// Stops the other tasks and attached threads of `runtime` (0 for the caller's), calls `collect`
// and resumes them. After a timeout, `sapwood_last_error` names those that did not stop.
//
// Like any wait, it obeys the caller's enclosing deadline and cancellation, so a collection that
// must happen belongs in `sapwood_shield`. If the hooks take an interpreter lock, make the call
// inside `sapwood_native`, which releases the lock to the tasks that wait for it.
enum sapwood_status sapwood_stop_the_world(sapwood_handle runtime,
                                           sapwood_timeout timeout,
                                           sapwood_collector collect,
                                           void *arg);

// Calls `visit` for each task. `sapwood_world_visit_words` gives what belongs to no stack.
enum sapwood_status sapwood_world_visit(const struct sapwood_world *world,
                                        sapwood_visitor visit,
                                        void *arg);

// Calls `visit` for each word but 0 that Sapwood holds for the host, in any runtime: those in
// channels, whether buffered or with a waiting sender or receiver, the arguments of tasks that have
// not started, the results that await their join, the values of keys, and the slots and roots of task builders. A word may
// come more than once. Blocking jobs are not covered.
enum sapwood_status sapwood_world_visit_words(const struct sapwood_world *world,
                                              sapwood_word_visitor visit,
                                              void *arg);

// Calls `body` with the calling plain thread taking part in the stops of `runtime`.
enum sapwood_status sapwood_attached(sapwood_handle runtime, sapwood_callback body, void *arg);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SAPWOOD_H */
