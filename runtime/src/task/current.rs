//! The task that the calling OS thread is running.
//!
//! It is a word of the [thread's state](thread_state), and comes from `Arc::as_ptr`. Whoever sets it
//! keeps the `Arc` until it is unset.
#![allow(unsafe_code)]

use super::{Task, spawn};
use crate::sys::thread_state::{self, Word};
use crate::sys::{HandlerPointer, caller};
use crate::world::Membership;
use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;

thread_local! {
    static PLAIN: RefCell<Option<PlainThread>> = const { RefCell::new(None) };
    static EXIT_GUARD: ExitGuard = const { ExitGuard };
}

/// A worker's thread-locals are destroyed in the middle of a task only if that task shares them and
/// has called `exit`. This is the oldest, so it goes last, just before the `atexit` handlers run. If one of
/// those waits, it must not resume a task that has borrowed a destroyed thread-local.
struct ExitGuard;

impl Drop for ExitGuard {
    fn drop(&mut self) {
        if_task(|task| mem::forget(task.vm.hold_thread()));
    }
}

/// Called by a worker before it runs any task.
pub(crate) fn guard_against_exit() {
    EXIT_GUARD.with(|_| ());
}

#[inline(always)]
fn task_pointer() -> *const Task {
    thread_state::load(Word::Task).cast()
}

/// The task of a thread that Sapwood did not start, which ends with the thread.
struct PlainThread {
    task: Arc<Task>,
    _exposed: HandlerPointer,
}

impl PlainThread {
    fn new(name: Option<&str>) -> PlainThread {
        let task = Arc::new(spawn::plain_thread(name));
        thread_state::replace(Word::Task, Arc::as_ptr(&task).cast());
        PlainThread {
            task,
            _exposed: thread_state::expose_to_signal_handlers(),
        }
    }
}

impl Drop for PlainThread {
    fn drop(&mut self) {
        // `exit` runs this on a worker that is in the middle of a green task. Leave that alone.
        if task_pointer() == Arc::as_ptr(&self.task) {
            self.task.locals.drop_all();
            Membership::end();
            thread_state::replace(Word::Task, ptr::null());
        }
    }
}

/// Gives a plain thread a task, and returns it.
///
/// A thread that is ending may have destroyed `PLAIN` already. It gets a new task, which is kept
/// until the very end, because a wait leaves its waker in one call and parks in the next.
#[cold]
#[inline(never)]
fn adopt_thread() -> *const Task {
    let adopt =
        |plain: &RefCell<_>| plain.replace(Some(PlainThread::new(std::thread::current().name())));
    // An allocator may call us in a relay, under thread-locals that the thread will outlive.
    crate::sys::on_kernel_thread(|| {
        if PLAIN.try_with(adopt).is_err() {
            let late = PlainThread::new(None);
            crate::sys::at_thread_exit(move || drop(late));
        }
    });
    task_pointer()
}

/// Calls `f` with the caller's task. `f` may park.
#[inline(always)]
pub(crate) fn with_task<R>(f: impl FnOnce(&Arc<Task>) -> R) -> R {
    let mut pointer = task_pointer();
    if pointer.is_null() {
        pointer = adopt_thread();
    }
    // SAFETY: the pointer is the running task's, which lives while any of its code is running or
    // suspended. The count is left as it was.
    f(&ManuallyDrop::new(unsafe { Arc::from_raw(pointer) }))
}

/// Calls `f` with the caller's task if it has one.
pub(super) fn if_task(f: impl FnOnce(&Task)) {
    if !task_pointer().is_null() {
        with_task(|task| f(task));
    }
}

/// Calls `f` with the caller's task if it has one. Safe in a signal handler, since it does not
/// look up a thread-local.
pub(crate) fn peek_task<R>(f: impl FnOnce(&Task) -> R) -> Option<R> {
    // SAFETY: as in `with_task`.
    unsafe { thread_state::peek(Word::Task).cast::<Task>().as_ref() }.map(f)
}

/// Tells the functions of libc that we define how to ask about their caller.
pub(crate) fn answer_for_libc() {
    caller::set_answers(caller::Tasks {
        stack: || {
            // A task on its thread's own stack first asks libc where that is.
            let is_known = |task: &Task| task.scheduler().is_some() && task.frames.has_started();
            peek_task(|task| is_known(task).then(|| task.frames.guard_and_usable()))?
        },
        set_holds_kernel_mutex: |holds| _ = peek_task(|task| task.hold_kernel_mutex(holds)),
    });
}

/// Makes `task` current while `f` runs. `f` must return on the thread that called it.
#[inline(always)]
pub(super) fn run_as<R>(task: &Arc<Task>, f: impl FnOnce() -> R) -> R {
    let outer = thread_state::replace_task(Arc::as_ptr(task).cast());
    let _restore = scopeguard::guard((), |()| _ = thread_state::replace_task(outer));
    f()
}
