//! An open descriptor: who shares it, its mode and its limits. [`calls`] has what waits on it.

mod calls;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use sapwood_runtime::Deadline;
use sapwood_runtime::internal::simulation;
use sapwood_runtime::reactor::{Interest, Readiness, Source, closed_error};
use scopeguard::ScopeGuard;

use crate::mode::{Control, Mode};
use crate::sys;

/// A descriptor with its timeouts, deadlines and mode. Clones share all of it.
pub(crate) struct Descriptor<T: AsFd>(Arc<ScopeGuard<OpenDescriptor<T>, OnLastDrop<T>>>);

type OnLastDrop<T> = Box<dyn FnOnce(OpenDescriptor<T>) + Send + Sync>;

struct OpenDescriptor<T: AsFd> {
    source: Source<T>,
    mode: Mode,
    /// For each direction.
    deadlines: [AtomicCell<Deadline>; 2],
    /// The `errno` that a write has taken from the socket, and could not report as it had a count to give.
    unreported: AtomicI32,
    /// Whether this was made by [`Descriptor::with_closer`].
    has_closer: bool,
    written: AtomicBool,
    exposed: AtomicBool,
    /// A read that would wait finds the end of the stream.
    stopped_reading: AtomicBool,
}

/// What had been done with a server's connection when its last clone was dropped.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) write_timeout: Option<Duration>,
    /// The user has had the descriptor, and may have written to it or duplicated it.
    pub(crate) was_exposed: bool,
}

impl<T: AsFd> Descriptor<T> {
    /// Takes over `io`, which is new and has `O_NONBLOCK` set.
    pub(crate) fn as_it_is(io: T) -> Self {
        Self::new(io, Control::Private, None)
    }

    /// Takes over `io`, which nobody else has seen, and sets `O_NONBLOCK`.
    pub(crate) fn private(io: T) -> Self {
        match sys::set_nonblocking(io.as_fd(), true) {
            Ok(()) => Self::as_it_is(io),
            Err(_) => Self::shared(io),
        }
    }

    /// Takes over `io`, of which others may have duplicates.
    pub(crate) fn shared(io: T) -> Self {
        Self::new(io, Control::Shared, None)
    }

    /// [`as_it_is`](Self::as_it_is) for a server's connection. If anything may have been written
    /// by the time the last clone is dropped, `closer` is given `io`.
    pub(crate) fn with_closer(
        io: T,
        closer: impl FnOnce(T, Usage) + Send + Sync + 'static,
    ) -> Self {
        let on_last_drop = |shared: OpenDescriptor<T>| {
            let was_exposed = shared.exposed.into_inner();
            if shared.written.into_inner() || was_exposed {
                let io = shared.source.into_inner();
                let write_timeout = shared.mode.timeout(io.as_fd(), Interest::Write);
                closer(
                    io,
                    Usage {
                        write_timeout,
                        was_exposed,
                    },
                );
            }
        };
        Self::new(io, Control::Private, Some(Box::new(on_last_drop)))
    }

    pub(crate) fn has_closer(&self) -> bool {
        self.0.has_closer
    }

    pub(crate) fn note_exposure(&self) {
        self.0.exposed.store(true, Relaxed);
    }

    /// Has reads, parked ones too, act as they do after `shutdown(SHUT_RD)`.
    pub(crate) fn stop_reading(&self) {
        self.0.stopped_reading.store(true, Relaxed);
        self.0.source.wake_all();
    }

    pub(crate) fn source(&self) -> &Source<T> {
        &self.0.source
    }

    fn new(io: T, control: Control, on_last_drop: Option<OnLastDrop<T>>) -> Self {
        let shared = OpenDescriptor {
            source: Source::new(io),
            mode: Mode::new(control),
            deadlines: [Deadline::NEVER; 2].map(AtomicCell::new),
            unreported: AtomicI32::new(0),
            has_closer: on_last_drop.is_some(),
            written: AtomicBool::new(false),
            exposed: AtomicBool::new(false),
            stopped_reading: AtomicBool::new(false),
        };
        let on_last_drop = on_last_drop.unwrap_or_else(|| Box::new(|_| {}));
        Descriptor(Arc::new(scopeguard::guard(shared, on_last_drop)))
    }

    /// Lets the caller's simulation use the descriptor. It must hold the other end too.
    pub(crate) fn admitted(self) -> Self {
        simulation::admit(&self.0.source);
        self
    }

    pub(crate) fn get_ref(&self) -> &T {
        self.0.source.get_ref()
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.get_ref().as_fd()
    }

    pub(crate) fn mode(&self) -> &Mode {
        &self.0.mode
    }

    /// The descriptor for the user, who may duplicate it or change its flags.
    pub(crate) fn expose(&self) -> BorrowedFd<'_> {
        // The kernel rounds a timeout to its own ticks, which no seed decides.
        if self.mode().control() == Control::Private && !simulation::is_active() {
            let is_private = |control| control == Control::Private;
            self.mode()
                .hand_over(self.fd(), is_private, Control::Shared);
        }
        self.fd()
    }

    pub(crate) fn hand_over(&self, to: Control) {
        self.mode().hand_over(self.fd(), |_| true, to);
    }

    /// The descriptor, for a call that never waits, unless it has been closed.
    pub(crate) fn open(&self) -> io::Result<&T> {
        self.observe_open().map(|_| self.get_ref())
    }

    /// Runs a call that never waits, such as one that sets an option.
    #[inline(never)]
    pub(crate) fn with<R>(&self, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        call(self.open()?)
    }

    /// Deregisters the descriptor and gives it up in the user's mode, unless a clone still uses it.
    pub(crate) fn try_unwrap(self) -> Result<T, Self> {
        let shared = ScopeGuard::into_inner(Arc::try_unwrap(self.0).map_err(Descriptor)?);
        let io = shared.source.into_inner();
        shared.mode.hand_over(io.as_fd(), |_| true, Control::Shared);
        Ok(io)
    }

    /// Fails every present and future call. The number stays reserved. True the first time.
    pub(crate) fn close(&self) -> bool {
        self.0.source.close()
    }

    pub(crate) fn timeout(&self, interest: Interest) -> Option<Duration> {
        self.mode().timeout(self.fd(), interest)
    }

    pub(crate) fn set_timeout(&self, interest: Interest, to: Option<Duration>) -> io::Result<()> {
        self.mode().set_timeout(self.fd(), interest, to)
    }

    /// Applies at once, to parked calls too. They find a later deadline when their old one passes.
    pub(crate) fn set_deadline(&self, interest: Interest, deadline: Deadline) {
        if self.0.deadlines[interest as usize].swap(deadline) > deadline {
            self.0.source.wake_all();
        }
    }

    pub(crate) fn is_nonblocking(&self) -> bool {
        self.mode().is_nonblocking(self.fd())
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.mode().set_nonblocking(self.fd(), nonblocking)
    }

    fn observe_open(&self) -> io::Result<Readiness> {
        let seen = self.0.source.observe();
        if seen.is_closed() {
            Err(closed_error())
        } else {
            Ok(seen)
        }
    }
}

impl<T: AsFd> Clone for Descriptor<T> {
    fn clone(&self) -> Self {
        Descriptor(Arc::clone(&self.0))
    }
}

// No panic can leave the shared state half changed.
impl<T: AsFd + RefUnwindSafe> UnwindSafe for Descriptor<T> {}
impl<T: AsFd + RefUnwindSafe> RefUnwindSafe for Descriptor<T> {}
