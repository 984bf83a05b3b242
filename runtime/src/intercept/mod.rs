//! Makes the waits of libc into waits of ours, for code that knows nothing of Sapwood.
//!
//! The program defines libc's symbols, and the linker exports them, so every library calls these. Each
//! tests a flag of the calling task, and otherwise passes the call on. With the flag, it makes the call
//! in a way that cannot wait, and only if that would have waited does a [`Waiter`](waiter::Waiter) park.
//!
//! | File | Covers |
//! |---|---|
//! | [`symbols`] | The functions that are defined, and how each reaches libc's |
//! | [`waiter`] | Who may park, and the wait itself |
//! | [`transfer`], [`connection`] | Calls on a socket |
//! | [`readiness`] | `poll`, `select`, `epoll_wait` and the sleeps |
//! | [`names`] | `getaddrinfo` |
//!
//! Locks, futexes, files and pipes are left alone. They block the worker, and a spare takes over.
#![allow(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static")
)))]
compile_error!("the feature `intercept` needs Linux and a glibc that is linked dynamically");

mod connection;
mod names;
mod readiness;
mod symbols;
mod transfer;
mod waiter;

use crate::task::current::with_task;
use crate::task::interception::Setting;
use libc::c_int;

/// A count, or an `errno`.
type Outcome = Result<usize, c_int>;

/// Reads what a call of libc has just returned.
fn outcome(returned: impl TryInto<usize>) -> Outcome {
    returned.try_into().map_err(|_| errno())
}

fn errno() -> c_int {
    // SAFETY: it has no preconditions.
    unsafe { *libc::__errno_location() }
}

fn set_errno(number: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = number };
}

/// Runs `f` with libc's waits on sockets, its sleeps and its look-ups of names made into Sapwood's.
///
/// A library that `f` calls, in any language, then parks the task and not its thread. At the enclosing
/// [deadline](crate::deadline) or on [cancellation](crate::cancel) its call fails with `ETIMEDOUT`.
/// Sleeps and `epoll_wait`, whose callers expect no error, run to their end.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::{deadline, intercept};
/// use std::io::{ErrorKind, Read};
/// use std::time::Duration;
///
/// let (mut socket, _silent) = std::os::unix::net::UnixStream::pair()?;
/// let read = deadline::within(Duration::from_millis(5), || intercept(|| socket.read(&mut [0])));
/// assert_eq!(read.unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It applies to the [`blocking`](crate::blocking) jobs that `f` starts, but not to tasks or threads.
/// In a job, such a call also fails once whoever waits for the job has given up, or should.
pub fn intercept<R>(f: impl FnOnce() -> R) -> R {
    // The linker takes from a static library only what is referred to.
    std::hint::black_box(&symbols::FIND_ALL);
    with_task(|task| {
        let _restore = task.interception.set(Setting::on());
        f()
    })
}
