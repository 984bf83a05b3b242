//! Signals as a stream that a task can wait on.
//!
//! ```
//! # use sapwood_netio as sapwood;
//! use sapwood::signal::{SIGHUP, SIGTERM, Signals};
//!
//! let mut signals = Signals::new([SIGHUP, SIGTERM])?;
//! # std::process::Command::new("sh").args(["-c", "kill -HUP $PPID"]).status()?;
//! match signals.recv()? {
//!     SIGHUP => println!("reloading"),
//!     _ => println!("stopping"),
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

mod handler;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fmt, io};

use sapwood_runtime::reactor::{Interest, wait_ready};
use sapwood_runtime::{Deadline, Handle, WaitError, cancel};

pub(crate) use handler::is_ignored;
use handler::{LAST_SIGNAL, Subscription};

pub use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1,
    SIGUSR2, SIGWINCH,
};

/// The signals that cannot be caught, or after which the thread cannot go on.
const FORBIDDEN: [c_int; 6] = [
    libc::SIGKILL,
    libc::SIGSTOP,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGBUS,
];

/// A subscription to some of the process's signals.
///
/// Every subscription sees every signal that it names, and a handler that was installed earlier
/// still runs. Repeats of a signal that has not been received yet may be merged into one.
///
/// A signal's default action, such as ending the process, stops with its first subscription and
/// comes back when the last is dropped.
pub struct Signals {
    subscription: Subscription,
    /// The handler sends a byte to this after it has noted a signal.
    socket: UnixStream,
    /// The rest of the last batch. Finishing it first keeps a frequent signal from hiding another.
    arrived: VecDeque<c_int>,
}

impl Signals {
    /// Subscribes to `signals`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a number that is no signal, or for one that a task cannot handle:
    /// `SIGKILL`, `SIGSTOP`, `SIGILL`, `SIGFPE`, `SIGSEGV` and `SIGBUS`.
    #[inline(never)]
    pub fn new(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        let signals: Vec<c_int> = signals.into_iter().collect();
        let refused =
            |signal: &&c_int| !(1..=LAST_SIGNAL).contains(signal) || FORBIDDEN.contains(signal);
        if let Some(signal) = signals.iter().find(refused) {
            let message = format!("signal {signal} cannot be waited for");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        sapwood_runtime::internal::simulation::refuse("wait for signals")?;
        let (socket, sender) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        sender.set_nonblocking(true)?;
        sapwood_runtime::internal::keep_loaded();
        Ok(Self {
            subscription: Subscription::new(&signals, sender)?,
            socket,
            arrived: VecDeque::new(),
        })
    }

    /// Parks until a signal arrives and returns its number. Gives up at the enclosing deadline or
    /// on cancellation.
    pub fn recv(&mut self) -> io::Result<c_int> {
        self.recv_within(Deadline::NEVER)
    }

    /// Like [`recv`](Self::recv), but also gives up at `limit`.
    pub fn recv_within(&mut self, limit: impl Into<Deadline>) -> io::Result<c_int> {
        let limit = limit.into();
        if cancel::requested() {
            return Err(WaitError::Cancelled.into());
        }
        loop {
            if let Some(signal) = self.try_recv() {
                return Ok(signal);
            }
            wait_ready(&self.socket, Interest::Read, limit)?;
        }
    }

    /// Returns a signal that has already arrived.
    #[inline(never)]
    pub fn try_recv(&mut self) -> Option<c_int> {
        if self.arrived.is_empty() {
            while let Ok(1..) = self.socket.read(&mut [0; 256]) {}
            self.arrived.extend(self.subscription.take_arrived());
        }
        self.arrived.pop_front()
    }

    /// Becomes readable when a signal arrives, and stays so until a call to `try_recv` starts on
    /// the next batch. For the C interface; not a stable one.
    #[doc(hidden)]
    pub fn arrival_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Yields signals as they arrive, and ends when [`Signals::recv`] gives up.
impl Iterator for Signals {
    type Item = c_int;

    fn next(&mut self) -> Option<c_int> {
        self.recv().ok()
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").finish_non_exhaustive()
    }
}

/// Prints [`Handle::dump`] of `runtime` to standard error each time that `signal` arrives, for the
/// rest of the process's life.
///
/// A thread of its own does the work, so it answers when every worker is stuck. Tasks get one
/// second to give their backtraces.
///
/// # Errors
///
/// As for [`Signals::new`], or if the thread cannot be started.
pub fn dump_tasks_on(signal: c_int, runtime: Handle) -> io::Result<()> {
    let mut signals = Signals::new([signal])?;
    let report = move || {
        // Not `recv`: this must not depend on a reactor, which may be what is stuck.
        loop {
            let dormant = sapwood_runtime::internal::Dormant::begin();
            let _ = crate::sys::poll(signals.arrival_fd(), libc::POLLIN, -1);
            drop(dormant);
            while signals.try_recv().is_some() {
                let dump = runtime.dump(Duration::from_secs(1)).to_string();
                // A closed standard error leaves nobody to tell.
                let _ = writeln!(io::stderr(), "{dump}");
            }
        }
    };
    std::thread::Builder::new()
        .name("sapwood-dump".into())
        .spawn(report)
        .map(drop)
}
