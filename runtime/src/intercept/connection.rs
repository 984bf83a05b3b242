//! `connect` and `accept`, and what all the calls on a socket ask of it.

use super::symbols::next;
use super::waiter::{Step, Waiter, entry, events_now, must_stop};
use super::{Outcome, outcome};
use crate::Deadline;
use crate::support::process_local::ProcessLocal;
use libc::{EAGAIN, EALREADY, EINPROGRESS, ETIMEDOUT, c_int, c_short, sockaddr, socklen_t};
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::mem;
use std::os::fd::RawFd;
use std::time::Duration;

/// An option of `SOL_SOCKET` whose type is made of integers. `None` if `fd` is no socket.
pub(super) fn option<T: Default>(fd: RawFd, name: c_int) -> Option<T> {
    let (mut value, mut size) = (T::default(), size_of::<T>() as socklen_t);
    // SAFETY: `value` has room for `size` bytes, and any are valid for it.
    let got = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            name,
            (&raw mut value).cast(),
            &mut size,
        )
    };
    (got == 0).then_some(value)
}

/// The status flags of a descriptor that is open and blocking.
fn blocking_flags(fd: RawFd) -> Option<c_int> {
    // SAFETY: the kernel checks the number.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
    (flags >= 0 && flags & libc::O_NONBLOCK == 0).then_some(flags)
}

/// The limits of a call on one socket that may wait.
pub(super) struct Blocking {
    fd: RawFd,
    events: c_short,
    timeout: Duration,
    limit: Cell<Deadline>,
    /// `None` in a signal handler.
    pub(super) waiter: Option<Waiter>,
}

impl Blocking {
    /// `None` unless `fd` is a blocking socket.
    pub(super) fn socket(fd: RawFd, events: c_short) -> Option<Blocking> {
        blocking_flags(fd)?;
        let name = if events == libc::POLLOUT {
            libc::SO_SNDTIMEO
        } else {
            libc::SO_RCVTIMEO
        };
        let timeout = match option::<[u64; 2]>(fd, name)? {
            [0, 0] => Duration::MAX,
            [seconds, micros] => Duration::new(seconds, micros as u32 * 1000),
        };
        Some(Blocking {
            fd,
            events,
            timeout,
            limit: Deadline::after(timeout).into(),
            waiter: Waiter::new(),
        })
    }

    pub(super) fn restart_timeout(&self) {
        self.limit.set(Deadline::after(self.timeout));
    }

    /// Goes on with a call whose last try gave `step`. `None` in a signal handler.
    pub(super) fn finish(&self, step: Step, attempt: impl FnMut(RawFd) -> Step) -> Option<Outcome> {
        let entries = [entry(self.fd, self.events)];
        Some((self.waiter.as_ref()?).until(&entries, (&self.limit, true), step, attempt))
    }
}

/// Whether a read must fail without a try. Otherwise a peer that keeps sending would outlast any deadline.
pub(super) fn is_too_late(fd: RawFd) -> bool {
    must_stop() && Blocking::socket(fd, libc::POLLIN).is_some_and(|it| it.waiter.is_some())
}

pub(super) fn is_unix(fd: RawFd) -> bool {
    option(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX)
}

/// Ends a handshake.
fn abandon(fd: RawFd, errno: c_int) -> Step {
    // SAFETY: it has no preconditions.
    unsafe { libc::shutdown(fd, libc::SHUT_RDWR) };
    Step::Done(Err(errno))
}

/// # Safety
///
/// As for libc's.
pub(super) unsafe fn connect(
    fd: RawFd,
    address: *const sockaddr,
    size: socklen_t,
) -> Option<Outcome> {
    let socket = Blocking::socket(fd, libc::POLLOUT).filter(|it| it.waiter.is_some())?;
    let (flags, mut began) = (blocking_flags(fd)?, None);
    // Only another `connect` tells how the handshake has ended and also leaves the socket as a blocking
    // one would. No flag spares one call its wait, so the mode is changed for that long.
    let mut attempt = |fd| {
        // SAFETY: it is the caller's own call.
        let tried = unsafe {
            libc::fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK);
            let tried = outcome(next::connect(fd, address, size));
            libc::fcntl(fd, libc::F_SETFL, flags);
            tried
        };
        match tried {
            // Somebody has shut the socket down, and this try has begun another handshake.
            Err(EINPROGRESS) if began.is_some() => abandon(fd, libc::ECONNRESET),
            Err(errno @ (EINPROGRESS | EALREADY)) if !must_stop() => {
                Step::Wait(*began.get_or_insert(errno))
            }
            Err(EINPROGRESS | EALREADY) => abandon(fd, ETIMEDOUT),
            // A Unix listener's backlog is full.
            Err(EAGAIN) => Step::Soon(EAGAIN),
            Err(libc::EISCONN) if began.is_some() => Step::Done(Ok(0)),
            tried => Step::Done(tried),
        }
    };
    socket.finish(attempt(fd), attempt)
}

/// # Safety
///
/// As for libc's `accept4`.
pub(super) unsafe fn accept(
    fd: RawFd,
    address: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Option<Outcome> {
    /// The listeners, by inode, from which somebody is taking a connection. The mode is shared with
    /// whoever else accepts, so it stays as it is, and of two that see one connection only one may try.
    static BUSY: ProcessLocal<Mutex<BTreeSet<u64>>> = ProcessLocal::new();

    let socket = Blocking::socket(fd, libc::POLLIN).filter(|it| it.waiter.is_some())?;
    option::<c_int>(fd, libc::SO_ACCEPTCONN).filter(|&listens| listens != 0)?;
    if must_stop() {
        return Some(Err(ETIMEDOUT));
    }
    // SAFETY: all zeroes is a valid `stat`, and the kernel checks the number.
    let inode = unsafe {
        let mut status: libc::stat = mem::zeroed();
        libc::fstat(fd, &mut status);
        status.st_ino
    };
    let Ok(busy) = BUSY.get_or_try_init(|| Ok::<_, Infallible>(Mutex::default()));
    let attempt = |fd| {
        if !busy.lock().insert(inode) {
            return Step::Soon(EAGAIN);
        }
        let step = match events_now(fd, libc::POLLIN) {
            0 => Step::Wait(EAGAIN),
            // SAFETY: it is the caller's own call.
            _ => Step::Done(outcome(unsafe { next::accept4(fd, address, size, flags) })),
        };
        busy.lock().remove(&inode);
        step
    };
    socket.finish(attempt(fd), attempt)
}
