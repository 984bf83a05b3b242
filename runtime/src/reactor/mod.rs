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
mod source;
mod table;
mod timer;

pub(crate) use driver::{Driver, Turn};
pub use readiness::{Interest, Readiness};
pub use ready::{Ready, ready, wait_ready};
pub use source::{Source, closed_error};
pub(crate) use timer::Timer;

/// A waker can be anybody's code, and its panic must not strand the waiters behind it.
fn wake_contained(waker: std::task::Waker) {
    crate::defer::contain_panic(|| waker.wake());
}

/// Charges the calling task for one system call that did not wait, and yields when its turn is
/// used up. Call it before each operation on a [`Source`], or an always-ready one starves the rest.
#[inline]
pub fn spend_budget() {
    crate::task::current::with_task(|task| task.spend(8));
}
