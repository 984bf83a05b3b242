//! What the runtimes owe a process that is exiting.

use crate::scheduler::Scheduler;
use crate::{debug, sys};

/// On OS threads, the thread-locals of every task that has ended would have been destroyed by now,
/// and one may hold a buffer to flush.
pub(crate) fn destroy_thread_locals_of_ended_tasks() {
    for runtime in debug::running() {
        if runtime.config().glibc.is_none() || runtime.is_simulated() || runtime.is_inherited() {
            continue;
        }
        runtime.stacks.run_destructors();
    }
}

/// Has the main thread do that as it exits, if it is the caller. Its thread-locals are destroyed before
/// any static is, unlike a handler from `atexit`.
pub(super) fn watch_for(scheduler: &Scheduler) {
    struct AtExit;
    impl Drop for AtExit {
        fn drop(&mut self) {
            destroy_thread_locals_of_ended_tasks();
        }
    }
    thread_local!(static AT_EXIT: AtExit = const { AtExit });
    if scheduler.config().glibc.is_some() && sys::is_main_thread() {
        let _ = AT_EXIT.try_with(|_| ());
    }
}
