//! Linux's fast path: direct calls on the portable poller's epoll instance.
//!
//! `polling::Poller::wait` makes five system calls where one will do. It also hides `EPOLLRDHUP`,
//! without which a short read cannot prove that a socket is drained. So it serves only short
//! sleeps, for which its timerfd is more precise than the timeout of `epoll_wait`.

use super::{BATCH, Event, portable};
use crate::sys::unix::check;
use libc::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

/// Keys from here up are the poller's own: our eventfd, and `polling`'s timer.
const OWN_KEYS: usize = usize::MAX - 1;

/// A shorter sleep goes through `polling`'s timerfd, which has neither rounding nor slack.
const PRECISE_BELOW: Duration = Duration::from_millis(50);

/// Room for one batch of events.
pub(crate) struct Events {
    direct: Box<[libc::epoll_event; BATCH]>,
    timed: portable::Events,
    /// Whether the last wait was ended by an event, as the next is then likely to be.
    is_busy: bool,
}

impl Events {
    pub(crate) fn new() -> Events {
        Events {
            direct: Box::new([libc::epoll_event { events: 0, u64: 0 }; BATCH]),
            timed: portable::Events::new(),
            is_busy: false,
        }
    }
}

/// An epoll instance.
pub(crate) struct Poller {
    epoll: portable::Poller,
    /// An edge-triggered eventfd: each write is an event, and it never needs reading.
    notifier: OwnedFd,
    reports_half_close: bool,
}

/// Whether the kernel has `EPOLLRDHUP`. Some that imitate Linux, such as an old gVisor, accept the flag
/// and never report it.
fn reports_half_close() -> bool {
    let probe = || {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        far.shutdown(std::net::Shutdown::Write)?;
        let mut entry = libc::pollfd {
            fd: near.as_raw_fd(),
            events: libc::POLLRDHUP,
            revents: 0,
        };
        // SAFETY: the pointer is to one entry.
        check(unsafe { libc::poll(&mut entry, 1, 0) })?;
        io::Result::Ok(entry.revents & libc::POLLRDHUP != 0)
    };
    probe().unwrap_or(false)
}

impl Poller {
    pub(crate) const DESCRIPTORS: usize = portable::Poller::DESCRIPTORS + 1;

    pub(crate) fn new() -> io::Result<Poller> {
        let reports_half_close = reports_half_close();
        let epoll = portable::Poller::new()?;
        // SAFETY: the descriptor is new, so it is ours to own.
        let notifier = unsafe {
            OwnedFd::from_raw_fd(check(libc::eventfd(
                0,
                libc::EFD_CLOEXEC | libc::EFD_NONBLOCK,
            ))?)
        };
        let poller = Poller {
            epoll,
            notifier,
            reports_half_close,
        };
        poller.control(
            libc::EPOLL_CTL_ADD,
            poller.notifier.as_raw_fd(),
            libc::EPOLLIN,
            OWN_KEYS,
        )?;
        Ok(poller)
    }

    /// Watches both directions, edge-triggered. What is ready already is reported as an edge.
    pub(crate) fn add(&self, fd: RawFd, key: usize) -> io::Result<()> {
        let flags = libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLRDHUP | libc::EPOLLPRI;
        self.control(libc::EPOLL_CTL_ADD, fd, flags, key)
    }

    pub(crate) fn delete(&self, fd: RawFd) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, fd, 0, 0)
    }

    fn control(&self, operation: c_int, fd: RawFd, flags: c_int, key: usize) -> io::Result<()> {
        let mut event = libc::epoll_event {
            events: (flags | libc::EPOLLET) as u32,
            u64: key as u64,
        };
        // SAFETY: `event` is valid for the call, and the kernel checks the descriptors.
        check(unsafe { libc::epoll_ctl(self.as_fd().as_raw_fd(), operation, fd, &mut event) })
            .map(drop)
    }

    /// Ends the current `wait`, or else the next.
    pub(crate) fn notify(&self) {
        // SAFETY: the descriptor is our eventfd. Its counter cannot fill in 2^64 writes.
        unsafe { libc::eventfd_write(self.notifier.as_raw_fd(), 1) };
    }

    /// Waits for events for at most `timeout`, and perhaps for less.
    pub(crate) fn wait(
        &self,
        events: &mut Events,
        timeout: Duration,
        mut report: impl FnMut(Event),
    ) -> io::Result<()> {
        let millis = if timeout.is_zero() {
            0
        } else if timeout < PRECISE_BELOW && !(events.is_busy && timeout.as_millis() >= 2) {
            return self.epoll.wait(&mut events.timed, timeout, |event| {
                if event.key < OWN_KEYS {
                    events.is_busy = true;
                    report(event);
                }
            });
        } else {
            // The kernel may be late by 0.5%, so stop short and sleep the rest precisely.
            c_int::try_from(timeout.as_millis()).map_or(-1, |millis| millis - millis / 128 - 1)
        };
        let (epoll, list) = (self.as_fd().as_raw_fd(), events.direct.as_mut_ptr());
        // SAFETY: `list` has room for BATCH events.
        let count = check(unsafe { libc::epoll_wait(epoll, list, BATCH as c_int, millis) })?;
        events.is_busy = count > 0 || (millis == 0 && events.is_busy);
        for event in &events.direct[..count as usize] {
            let (key, flags) = (event.u64 as usize, event.events as c_int);
            let broken = libc::EPOLLHUP | libc::EPOLLERR;
            let more_than_data = broken | libc::EPOLLRDHUP | libc::EPOLLPRI;
            if key < OWN_KEYS {
                report(Event {
                    key,
                    readable: flags & (libc::EPOLLIN | more_than_data) != 0,
                    writable: flags & (libc::EPOLLOUT | broken) != 0,
                    only_data: self.reports_half_close && flags & more_than_data == 0,
                });
            }
        }
        Ok(())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
