//! The poller that uses only `polling`.
#![allow(dead_code, reason = "the fast path replaces some of these methods")]

use super::{BATCH, Event, Limit};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

/// kqueue rejects very long timeouts.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// Room for one batch of events.
pub(crate) struct Events(polling::Events);

impl Events {
    pub(crate) fn new() -> Events {
        let capacity = const { NonZeroUsize::new(BATCH).unwrap() };
        Events(polling::Events::with_capacity(capacity))
    }
}

/// An epoll instance or a kqueue.
pub(crate) struct Poller(polling::Poller);

impl Poller {
    /// The descriptors that one takes. With epoll, `polling` adds an eventfd and a timerfd.
    pub(crate) const DESCRIPTORS: usize = if cfg!(target_os = "linux") { 3 } else { 1 };

    pub(crate) fn new() -> io::Result<Poller> {
        polling::Poller::new().map(Poller)
    }

    /// Watches both directions, edge-triggered. What is ready already is reported as an edge.
    pub(crate) fn add(&self, fd: RawFd, key: usize) -> io::Result<()> {
        let (interest, mode) = (polling::Event::all(key), polling::PollMode::Edge);
        // SAFETY: a registration is deleted before its descriptor is closed.
        let added = unsafe { self.0.add_with_mode(fd, interest, mode) };
        // With kqueue, `polling` lists the descriptor first, and keeps it if the kernel refuses.
        added.inspect_err(|_| drop(self.delete(fd)))
    }

    pub(crate) fn delete(&self, fd: RawFd) -> io::Result<()> {
        // SAFETY: a registration is deleted before its descriptor is closed.
        self.0.delete(unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Ends the current `wait`, or else the next.
    pub(crate) fn notify(&self) {
        // Neither of `polling`'s backends reports a failure here.
        let _ = self.0.notify();
    }

    /// Waits for events until `limit` at most, and perhaps for less.
    pub(crate) fn wait(
        &self,
        events: &mut Events,
        limit: Limit,
        mut report: impl FnMut(Event),
    ) -> io::Result<()> {
        let timeout = (limit.left != Duration::MAX).then(|| limit.left.min(LONGEST_WAIT));
        events.0.clear();
        self.0.wait(&mut events.0, timeout)?;
        for event in events.0.iter() {
            report(Event {
                key: event.key,
                readable: event.readable,
                writable: event.writable,
                only_data: false,
            });
        }
        Ok(())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
