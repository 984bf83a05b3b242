//! Whether a descriptor's calls wait, and for how long: who decides, and where that is kept.
//!
//! `O_NONBLOCK` and the timeouts belong to all duplicates of a descriptor, in every process. So we set
//! the flag, and keep the user's choices in memory, only until anybody else can see the descriptor.
//! From then on the kernel holds the user's choices, as it does for std's types, and no call of ours
//! may count on the flag.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use sapwood_runtime::reactor::Interest;
use socket2::SockRef;

use crate::sys;

/// Who has the say over a descriptor's `O_NONBLOCK`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Control {
    /// Nobody else has seen the descriptor, and we have set the flag.
    Private,
    /// The flag and the timeouts are the user's.
    Shared,
    /// The flag stays set, whoever sees it. An accept loop must never block.
    Forced,
    /// The flag is left alone and means nothing to us. A call from C says itself how long it waits.
    Ignored,
}

pub(crate) struct Mode {
    control: AtomicCell<Control>,
    /// The user's choices. While the descriptor is shared, they are only the last that we were told.
    nonblocking: AtomicBool,
    /// In nanoseconds, for each direction. Zero is no timeout.
    timeouts: [AtomicU64; 2],
    changing: Mutex<()>,
    /// Held, for each direction, during a call that depends on the flag.
    calls: [Mutex<()>; 2],
}

impl Mode {
    pub(crate) fn new(control: Control) -> Mode {
        Mode {
            control: AtomicCell::new(control),
            nonblocking: AtomicBool::new(false),
            timeouts: Default::default(),
            changing: Mutex::new(()),
            calls: Default::default(),
        }
    }

    pub(crate) fn control(&self) -> Control {
        self.control.load()
    }

    /// Hands the flag over, from one of the controls that `from` accepts.
    ///
    /// The system calls fail only on a descriptor that has no such setting, or on a socket that is
    /// dead, whose first transfer says so.
    #[inline(never)]
    pub(crate) fn hand_over(&self, fd: BorrowedFd<'_>, from: fn(Control) -> bool, to: Control) {
        let _changing = self.changing.lock();
        if !from(self.control()) {
            return;
        }
        // A call that does not count on the flag may be blocked, and need not be waited for.
        let _calls = self
            .is_flag_ours()
            .then(|| self.calls.each_ref().map(Mutex::lock));
        if self.control() == Control::Shared {
            for interest in [Interest::Read, Interest::Write] {
                self.keep_timeout(interest, self.timeout(fd, interest));
            }
            self.nonblocking.store(false, Relaxed);
        }
        if to == Control::Forced {
            let _ = sys::set_nonblocking(fd, true);
        } else if to == Control::Shared && self.is_flag_ours() {
            let _ = sys::set_nonblocking(fd, self.was_nonblocking());
            for interest in [Interest::Read, Interest::Write] {
                if let timeout @ Some(_) = self.kept_timeout(interest) {
                    let _ = set_kernel_timeout(fd, interest, timeout);
                }
            }
        }
        self.control.store(to);
    }

    fn is_flag_ours(&self) -> bool {
        matches!(self.control(), Control::Private | Control::Forced)
    }

    /// Makes a call that has no argument for not waiting. It is told whether the flag is set for it.
    /// If not, it must first ask whether it would block, and no other task comes in between.
    pub(crate) fn call<R>(&self, interest: Interest, call: impl FnOnce(bool) -> R) -> R {
        let _alone = self.calls[interest as usize].lock();
        call(self.is_flag_ours())
    }

    /// The last choice that we were told of. It makes no system call.
    pub(crate) fn was_nonblocking(&self) -> bool {
        self.nonblocking.load(Relaxed)
    }

    pub(crate) fn is_nonblocking(&self, fd: BorrowedFd<'_>) -> bool {
        match self.control() {
            Control::Shared => sys::is_nonblocking(fd),
            _ => self.was_nonblocking(),
        }
    }

    #[inline(never)]
    pub(crate) fn set_nonblocking(&self, fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<()> {
        let _changing = self.changing.lock();
        if self.control() == Control::Shared {
            sys::set_nonblocking(fd, nonblocking)?;
        }
        self.nonblocking.store(nonblocking, Relaxed);
        Ok(())
    }

    pub(crate) fn timeout(&self, fd: BorrowedFd<'_>, interest: Interest) -> Option<Duration> {
        match self.control() {
            Control::Shared => kernel_timeout(fd, interest),
            _ => self.kept_timeout(interest),
        }
    }

    #[inline(never)]
    pub(crate) fn set_timeout(
        &self,
        fd: BorrowedFd<'_>,
        interest: Interest,
        to: Option<Duration>,
    ) -> io::Result<()> {
        if to == Some(Duration::ZERO) {
            let why = "a timeout must be longer than zero";
            return Err(io::Error::new(ErrorKind::InvalidInput, why));
        }
        let _changing = self.changing.lock();
        if self.control() == Control::Shared {
            set_kernel_timeout(fd, interest, to)?;
        }
        self.keep_timeout(interest, to);
        Ok(())
    }

    fn kept_timeout(&self, interest: Interest) -> Option<Duration> {
        match self.timeouts[interest as usize].load(Relaxed) {
            0 => None,
            u64::MAX => Some(Duration::MAX),
            nanos => Some(Duration::from_nanos(nanos)),
        }
    }

    fn keep_timeout(&self, interest: Interest, timeout: Option<Duration>) {
        let nanos = timeout.unwrap_or_default().as_nanos();
        self.timeouts[interest as usize].store(nanos.try_into().unwrap_or(u64::MAX), Relaxed);
    }
}

#[inline(never)]
fn kernel_timeout(fd: BorrowedFd<'_>, interest: Interest) -> Option<Duration> {
    match interest {
        Interest::Read => SockRef::from(&fd).read_timeout().ok()?,
        Interest::Write => SockRef::from(&fd).write_timeout().ok()?,
    }
}

fn set_kernel_timeout(
    fd: BorrowedFd<'_>,
    interest: Interest,
    to: Option<Duration>,
) -> io::Result<()> {
    // The kernel counts in microseconds and takes zero for no timeout.
    let to = to.map(|timeout| timeout.max(Duration::from_micros(1)));
    match interest {
        Interest::Read => SockRef::from(&fd).set_read_timeout(to),
        Interest::Write => SockRef::from(&fd).set_write_timeout(to),
    }
}
