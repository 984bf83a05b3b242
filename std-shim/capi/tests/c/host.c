/* A host that loads Sapwood with dlopen, and has faults of its own.
 * It is run as `program LIBRARY CASE`, and does not link to the library. */

#define _GNU_SOURCE
#include <sapwood.h>

#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define CALL(name) (__extension__(__typeof__(&name)) dlsym(library, #name))

static const char *path;
static void *library;
static char *page;
static volatile sig_atomic_t handled;
/* Only the thread that holds the lock would deadlock. Any other may allocate meanwhile. */
static __thread volatile sig_atomic_t heap_is_locked;

#ifdef __GLIBC__
/* Where the real allocator would wait for its own lock for ever, this one exits. */
void *__libc_malloc(size_t);
void *malloc(size_t size) {
    if (heap_is_locked) _exit(3);
    return __libc_malloc(size);
}
#endif

static void on_a_new_thread(void *(*body)(void *)) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, body, NULL) == 0);
    assert(pthread_join(thread, NULL) == 0);
}

static void *nothing(void *arg) { return arg; }

static void run_task(sapwood_work body) {
    sapwood_handle task;
    assert(CALL(sapwood_spawn)(0, NULL, body, NULL, &task) == SAPWOOD_OK);
    assert(CALL(sapwood_join)(task, SAPWOOD_FOREVER, NULL) == SAPWOOD_OK);
}

static void *load(void *arg) {
    assert((library = dlopen(path, RTLD_NOW)));
    run_task(nothing);
    return arg;
}

static void *load_and_shut_down(void *arg) {
    sapwood_handle runtime;
    size_t unfinished;
    assert((library = dlopen(path, RTLD_NOW)));
    assert(CALL(sapwood_runtime_new)(NULL, &runtime) == SAPWOOD_OK);
    assert(CALL(sapwood_runtime_shutdown)(runtime, SAPWOOD_FOREVER, &unfinished) == SAPWOOD_OK);
    return arg;
}

static void *load_and_use_the_pool(void *arg) {
    assert((library = dlopen(path, RTLD_NOW)));
    assert(CALL(sapwood_blocking)(nothing, NULL, NULL) == SAPWOOD_OK);
    return arg;
}

static void fault(void) {
    assert(mprotect(page, 1, PROT_NONE) == 0);
    *(volatile char *)page = 1;
}

static bool is_blocked(int number) {
    sigset_t now;
    pthread_sigmask(SIG_BLOCK, NULL, &now);
    return sigismember(&now, number);
}

static bool blocked_itself, blocked_usr1;

static void repair(int number) {
    blocked_itself = is_blocked(number);
    blocked_usr1 = is_blocked(SIGUSR1);
    mprotect(page, 1, PROT_READ | PROT_WRITE);
    handled++;
}

/* macOS reports a protected page with SIGBUS. */
static void handle_faults(void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigemptyset(&action.sa_mask);
    sigaddset(&action.sa_mask, SIGUSR1);
    assert(sigaction(SIGSEGV, &action, NULL) == 0 && sigaction(SIGBUS, &action, NULL) == 0);
}

static void *crash_in_malloc(void *arg) {
    heap_is_locked = true;
    fault();
    return arg;
}

static void *overflow(void *arg) {
    volatile char frame[1024];
    frame[0] = 1;
    if (page) overflow((void *)frame);
    return frame[0] ? arg : NULL;
}

static void ignore(int number) { (void)number; }

/* Takes a signal with too little stack left for its frame, so that the kernel sends SIGSEGV. */
static void *lose_a_signal(void *arg) {
    struct sigaction action = {.sa_handler = ignore};
    size_t size = 1 << 20;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    stack_t alternate = {.ss_sp = memory, .ss_size = size};
    assert(sigaltstack(&alternate, NULL) == 0 && sigaction(SIGUSR2, &action, NULL) == 0);
    /* Binding a function at its first call takes more stack than there will be. */
    assert(raise(SIGUSR2) == 0 && mprotect(page, 1, PROT_NONE) == 0);
    /* Use the stack up to 700 bytes above a page boundary, and forbid what lies below that. */
    char *limit = (char *)(((uintptr_t)&action - 1024) & -(uintptr_t)getpagesize());
    volatile char padding[(char *)&action - limit - 700];
    padding[0] = 0;
    assert(mprotect(limit - (64 << 10), 64 << 10, PROT_NONE) == 0);
    raise(SIGUSR2);
    assert(mprotect(limit - (64 << 10), 64 << 10, PROT_READ | PROT_WRITE) == 0);
    return padding[0] ? NULL : arg;
}

int main(int argc, char **argv) {
    struct rlimit no_core = {0, 0};
    assert(argc == 3 && setrlimit(RLIMIT_CORE, &no_core) == 0);
    alarm(120);
    path = argv[1];
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
#define CASE(name) if (strcmp(argv[2], name) == 0)

    CASE("crash in malloc") {
        load(NULL);
        on_a_new_thread(crash_in_malloc);
    }
    CASE("fault after unloading") {
        handle_faults(repair, 0);
        on_a_new_thread(load_and_shut_down);
        assert(dlclose(library) == 0);
        fault();
        assert(handled == 1);
    }
    CASE("unloading under a pool thread") {
        on_a_new_thread(load_and_use_the_pool);
        assert(dlclose(library) == 0 && dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    }
    CASE("flags and mask") {
        struct sigaction now;
        handle_faults(repair, SA_NODEFER | SA_RESTART);
        load(NULL);
        errno = EDOM;
        fault();
        assert(errno == EDOM && handled == 1 && blocked_usr1 && !blocked_itself);
        assert(sigaction(SIGSEGV, NULL, &now) == 0 && now.sa_flags & SA_RESTART);
    }
    CASE("second fault with a one-shot handler") {
        handle_faults(repair, SA_RESETHAND);
        load(NULL);
        fault();
        assert(handled == 1);
        fault();
    }
    CASE("overflow after a one-shot handler") {
        handle_faults(repair, SA_RESETHAND);
        load(NULL);
        fault();
        run_task(overflow);
    }
    CASE("overflow with every signal blocked") {
        sigset_t all;
        sigfillset(&all);
        sigdelset(&all, SIGALRM);
        pthread_sigmask(SIG_BLOCK, &all, NULL);
        load(NULL);
        run_task(overflow);
    }
    CASE("sent") {
        load(NULL);
        raise(SIGSEGV);
    }
    CASE("sent and ignored") {
        handle_faults(SIG_IGN, 0);
        load(NULL);
        raise(SIGSEGV);
        raise(SIGBUS);
    }
    CASE("fault and ignored") {
        handle_faults(SIG_IGN, 0);
        load(NULL);
        fault();
    }
    CASE("no room for a signal") {
        load(NULL);
        on_a_new_thread(lose_a_signal);
    }
    return 0;
}
