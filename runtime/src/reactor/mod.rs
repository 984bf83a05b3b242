//! Waiting for a descriptor to become ready.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::reactor::{Interest, wait_ready};
//! use std::io::{ErrorKind, Write};
//! use std::time::Duration;
//!
//! let (reader, mut writer) = std::io::pipe()?;
//! let silent = wait_ready(&reader, Interest::Read, Duration::from_millis(5));
//! assert_eq!(silent.unwrap_err().kind(), ErrorKind::TimedOut);
//! writer.write_all(b"x")?;
//! wait_ready(&reader, Interest::Read, Duration::from_secs(60))?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod driver;
mod readiness;
mod ready;
pub(crate) mod segmented;
pub(crate) mod simulated;
mod source;
mod table;
mod watch;

pub(crate) use driver::{Driver, OpenPoller, PollGuard, wake_after, with_timers};
pub use readiness::{Interest, Readiness};
pub use ready::{Ready, ready, wait_ready};
pub use source::Source;
pub use watch::closed_error;
pub(crate) use watch::has_waiters;

/// Charges the calling task for one system call that did not wait, and yields when its turn is
/// used up. Call it before each operation on a [`Source`], or an always-ready one starves the rest.
#[inline]
pub fn spend_budget() {
    spend_budget_until(crate::Deadline::NEVER);
}

/// [`spend_budget`] for a call that waits until `limit` at most, and so perhaps not at all.
#[inline]
pub(crate) fn spend_budget_until(limit: crate::Deadline) {
    crate::task::current::with_task(|task| task.spend(8, limit));
}
