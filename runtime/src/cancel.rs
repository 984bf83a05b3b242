//! Cancellation, as the cancelled task sees it.
//!
//! Cancelling a task unwinds nothing. From then on each of its waits that can report an error
//! reports [`WaitError::Cancelled`], and the task returns by its ordinary error paths. Waits with
//! std's signature that cannot (`lock`, `join`, `sleep`, `recv`) carry on.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::{WaitError, cancel, thread};
//! use std::time::Duration;
//!
//! let task = thread::spawn(|| {
//!     let work = thread::try_sleep(Duration::MAX);
//!     let clean_up = cancel::shield(|| thread::try_sleep(Duration::from_millis(1)));
//!     (work, clean_up)
//! });
//! task.cancel();
//! assert_eq!(task.join().unwrap(), (Err(WaitError::Cancelled), Ok(())));
//! ```

use crate::task::current::with_task;
use crate::{Deadline, WaitError};

/// Whether the caller has been cancelled and is not inside a [`shield`].
#[inline]
pub fn requested() -> bool {
    with_task(|task| task.must_stop())
}

/// Fails if the caller has been cancelled or its enclosing deadline has passed. For loops that
/// never wait.
pub fn check() -> Result<(), WaitError> {
    with_task(|task| {
        if task.must_stop() {
            Err(WaitError::Cancelled)
        } else if task.limits.deadline().has_passed() {
            Err(WaitError::TimedOut)
        } else {
            Ok(())
        }
    })
}

/// Runs clean-up code out of reach of cancellation and of the enclosing deadline.
///
/// Both apply again afterwards. To bound the clean-up, call
/// [`deadline::within`](crate::deadline::within) inside it.
pub fn shield<R>(f: impl FnOnce() -> R) -> R {
    with_task(|task| {
        let _no_deadline = task.limits.set_deadline(Deadline::NEVER);
        let _shield = task.limits.shield();
        f()
    })
}
