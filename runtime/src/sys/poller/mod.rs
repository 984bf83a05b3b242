//! Waiting for events on descriptors.
//!
//! `portable` uses only the `polling` crate, and works wherever that has edge-triggered events.
//! `epoll` is a fast path around it for Linux, which the feature `portable-poller` turns off.

#[cfg(all(target_os = "linux", not(feature = "portable-poller")))]
mod epoll;
mod portable;

#[cfg(all(target_os = "linux", not(feature = "portable-poller")))]
pub(crate) use epoll::{Events, Poller};
#[cfg(not(all(target_os = "linux", not(feature = "portable-poller"))))]
pub(crate) use portable::{Events, Poller};

use std::io;
use std::time::Duration;

/// The most events that one wait returns.
const BATCH: usize = 256;

/// When a wait must end.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    /// `Duration::MAX` is for ever.
    pub(crate) left: Duration,
    /// The same in nanoseconds on the caller's clock, by which one wait's limit is compared with another's.
    #[allow(dead_code, reason = "only the fast path has an alarm")]
    pub(crate) moment: u64,
}

/// What a poller saw happen to a descriptor.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) key: usize,
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    /// The poller is sure that no end of stream, error or urgent mark lies behind the data.
    pub(crate) only_data: bool,
}

/// Names the limit behind an error from [`Poller::add`], which epoll reports as a full disk.
pub(crate) fn explain_watch_error(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ENOSPC) => io::Error::new(
            io::ErrorKind::OutOfMemory,
            "cannot watch another descriptor: fs.epoll.max_user_watches is reached",
        ),
        _ => error,
    }
}
