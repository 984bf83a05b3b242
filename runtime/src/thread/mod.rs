//! Tasks, with the interface of [`std::thread`].
//!
//! Whatever waits here parks the calling task and leaves its OS thread to other tasks. All of it
//! also works from a plain thread.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::thread;
//! use std::time::Duration;
//!
//! let tasks: Vec<_> = (1..=100)
//!     .map(|n| {
//!         thread::spawn(move || {
//!             thread::sleep(Duration::from_millis(1));
//!             n
//!         })
//!     })
//!     .collect();
//! let sum: u32 = tasks.into_iter().map(|task| task.join().unwrap()).sum();
//! assert_eq!(sum, 5050);
//! ```

mod builder;
mod join;
mod local;
mod on_runtime;
mod scope;

pub use crate::task::{Thread, ThreadId};
pub use builder::Builder;
pub(crate) use builder::{run_on, spawn_in_place_of_thread};
pub use join::{JoinFuture, JoinHandle, LocalJoinHandle, ScopedJoinHandle};
pub use local::{AccessError, LocalKey};
pub use scope::{Scope, scope};
#[doc(no_inline)]
pub use std::thread::{Result, available_parallelism};

use crate::task::Carrier;
use crate::task::current::with_task;
use crate::task::state::Mark;
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};
use std::time::Duration;

/// Runs `f` as a new task of the caller's runtime, or of the default runtime if it has none.
///
/// The task has no enclosing deadline and is not cancelled with its spawner. For that, use
/// [`scope()`].
///
/// # Panics
///
/// If the task cannot be made. [`Builder::spawn`] returns the error instead.
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    spawned(Builder::new().spawn(f))
}

/// Runs `f`, which need not be `Send`, as a new task of the caller's
/// [`LocalRuntime`](crate::LocalRuntime).
///
/// # Panics
///
/// If the caller is neither a task of a local runtime nor inside its
/// [`enter`](crate::LocalRuntime::enter), or if the task cannot be made. [`Builder::spawn_local`]
/// returns the error instead.
#[track_caller]
pub fn spawn_local<F, T>(f: F) -> LocalJoinHandle<T>
where
    F: FnOnce() -> T + 'static,
    T: 'static,
{
    spawned(Builder::new().spawn_local(f))
}

/// For spawns that cannot return their error: panics with its message.
#[inline]
#[track_caller]
fn spawned<T>(task: std::io::Result<T>) -> T {
    match task {
        Ok(task) => task,
        Err(error) => panic!("failed to spawn a task: {error}"),
    }
}

/// The calling task. A plain thread counts as a task of its own.
#[must_use]
pub fn current() -> Thread {
    with_task(|task| Thread(task.clone()))
}

/// The number of the worker that is running the caller, from zero up to
/// [`Handle::workers`](crate::Handle::workers). A
/// [spare worker](crate::RuntimeBuilder::max_spare_workers) has a higher number. It is `None` on the thread backend and on a plain
/// thread. For a migrating task it can change at any wait.
#[must_use]
#[inline]
pub fn worker_index() -> Option<usize> {
    Carrier::current_worker()
}

/// Lets other tasks run before the caller goes on.
#[inline(always)]
pub fn yield_now() {
    with_task(
        #[inline(always)]
        |task| task.yield_now(),
    );
}

/// Whether the calling task is unwinding from a panic. It is what [`std::thread::panicking`] says.
#[must_use]
// A task that shares its thread-locals may be on another thread at the next call.
#[inline(never)]
pub fn panicking() -> bool {
    std::thread::panicking()
}

/// Parks the caller for at least `dur`. A sleep of zero yields.
///
/// Neither cancellation nor the enclosing deadline cuts it short: see [`try_sleep`].
pub fn sleep(dur: Duration) {
    if dur.is_zero() {
        return yield_now();
    }
    wait::spend_budget();
    // Timing out is the only way for this wait to end.
    let _ = Wait::plain(&"sleep", Deadline::after(dur)).until(|| false);
}

/// [`sleep`], in milliseconds.
#[deprecated(note = "use `sleep`")]
pub fn sleep_ms(ms: u32) {
    sleep(Duration::from_millis(ms.into()));
}

/// Parks the caller until `limit`. If that has passed already, it yields.
///
/// # Errors
///
/// If the caller is cancelled, or its enclosing deadline comes before `limit`.
pub fn try_sleep(limit: impl Into<Deadline>) -> std::result::Result<(), WaitError> {
    let limit = limit.into();
    let wait = Wait::fallible(&"sleep", limit);
    wait.begin()?;
    if limit.has_passed() {
        yield_now();
        return Ok(());
    }
    match wait.until(|| false) {
        Err(WaitError::TimedOut) if limit <= crate::deadline::current() => Ok(()),
        cut_short => cut_short,
    }
}

/// Waits for the caller's token, which [`Thread::unpark`] provides, and uses it up.
///
/// Locks, channels, sleeps and sockets neither take the token nor provide it.
#[inline(always)]
pub fn park() {
    park_until(Deadline::NEVER);
}

/// Like [`park`], but gives up after `dur`.
pub fn park_timeout(dur: Duration) {
    park_until(Deadline::after(dur));
}

/// [`park_timeout`], in milliseconds.
#[deprecated(note = "use `park_timeout`")]
pub fn park_timeout_ms(ms: u32) {
    park_timeout(Duration::from_millis(ms.into()));
}

#[inline(always)]
fn park_until(deadline: Deadline) {
    with_task(
        #[inline(always)]
        |task| {
            task.spend(1, deadline);
            // The caller is not told which of the token and the deadline came.
            let _ = Wait::plain(&"park", deadline).until_as(task, || task.state.take(Mark::Token));
        },
    );
}
