//! A descriptor whose calls wait as blocking ones do, without blocking: try, park, try again.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::simulation;
use sapwood_runtime::internal::{count_nonblocking_call, tries_once};
use sapwood_runtime::reactor::{Interest, Readiness, Source, closed_error, spend_budget};
use sapwood_runtime::{Deadline, WaitError, cancel};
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

    /// Runs `op` until it gives something other than `WouldBlock`, and parks in between.
    pub(crate) fn io<R>(
        &self,
        interest: Interest,
        op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.retry(Site::Transfer, interest, op)
            .map(|(value, _)| value)
    }

    /// [`io`](Self::io) for taking a connection from a listener.
    pub(crate) fn accept<R>(&self, op: impl Fn(&T) -> io::Result<R>) -> io::Result<R> {
        let attempt = |io: &T| {
            self.mode().call(Interest::Read, |_| {
                // Even a private listener asks, since a forked child may have cleared the flag.
                let is_sure = self.mode().control() == Control::Forced || simulation::is_active();
                if !is_sure && sys::poll(io.as_fd(), libc::POLLIN, 0)? == 0 {
                    return Err(ErrorKind::WouldBlock.into());
                }
                op(io)
            })
        };
        self.retry(Site::Accept, Interest::Read, attempt)
            .map(|(value, _)| value)
    }

    /// Writes all of `bufs` to a stream, as a blocking call does. If a limit or an error ends that
    /// after some bytes, the result is their count.
    pub(crate) fn write(
        &self,
        bufs: &[IoSlice<'_>],
        op: impl Fn(&T, &[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let total = bufs
            .iter()
            .map(|buf| buf.len())
            .fold(0, usize::saturating_add);
        let (mut written, mut rest) = (0, Vec::new());
        let outcome = self.io(Interest::Write, |io| {
            loop {
                let count = op(io, if written == 0 { bufs } else { &rest })?;
                written += count;
                if count == 0 || written == total {
                    return Ok(());
                } else if rest.is_empty() {
                    rest = bufs.to_vec();
                }
                let mut left = &mut rest[..];
                IoSlice::advance_slices(&mut left, count);
                let left = left.len();
                rest.drain(..rest.len() - left);
            }
        });
        match outcome {
            Err(error) if written == 0 => return Err(error),
            // The socket reports these only once, and a read would then find a clean end.
            Err(error) => {
                if let Some(errno @ (libc::ECONNRESET | libc::ETIMEDOUT)) = error.raw_os_error() {
                    self.0.unreported.store(errno, Relaxed);
                }
                self.0.written.store(true, Relaxed);
            }
            Ok(()) => {}
        }
        Ok(written)
    }

    /// [`io`](Self::io) for reading a stream, where a close must not pass for its end.
    ///
    /// A read of fewer than `drained_below` bytes is taken to have emptied the stream, which saves
    /// the next call an attempt. Pass zero where a short read proves nothing.
    pub(crate) fn read(
        &self,
        drained_below: usize,
        op: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let (count, seen) = self.retry(Site::Transfer, Interest::Read, self.until_stopped(op))?;
        self.after_read(count, drained_below, seen)
    }

    /// [`io`](Self::io) for a write that waits for room in another socket, of which no event tells.
    /// A close or a new deadline is noticed at the next try.
    pub(crate) fn write_on_a_timer<R>(
        &self,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(50);
        let may_wait = self.begin();
        let timeout_ends = self
            .timeout(Interest::Write)
            .map_or(Deadline::NEVER, Deadline::after);
        let mut pause = Duration::from_micros(100);
        loop {
            self.check_deadlines(Interest::Write)?;
            // Not `attempt`: a refusal says nothing about this socket's own readiness.
            match self.with(&mut op) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if !may_wait || self.is_nonblocking() || timeout_ends.has_passed() {
                return Err(io::Error::from_raw_os_error(libc::EAGAIN));
            }
            let end = timeout_ends.min(self.deadline(Interest::Write));
            sapwood_runtime::thread::try_sleep(pause.min(end.remaining()))?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// [`io`](Self::io) for futures. Timeouts, deadlines and the mode play no part.
    pub(crate) fn poll_io<R>(
        &self,
        interest: Interest,
        cx: &mut Context<'_>,
        op: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_retry(interest, cx, op).map_ok(|(value, _)| value)
    }

    /// [`read`](Self::read) for futures.
    pub(crate) fn poll_read(
        &self,
        drained_below: usize,
        cx: &mut Context<'_>,
        op: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (count, seen) = ready!(self.poll_retry(Interest::Read, cx, self.until_stopped(op)))?;
        Poll::Ready(self.after_read(count, drained_below, seen))
    }

    fn until_stopped(
        &self,
        mut read: impl FnMut(&T) -> io::Result<usize>,
    ) -> impl FnMut(&T) -> io::Result<usize> {
        move |io| match read(io) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && self.has_stopped_reading() => {
                Ok(0)
            }
            outcome => outcome,
        }
    }

    fn has_stopped_reading(&self) -> bool {
        self.0.stopped_reading.load(Relaxed)
    }

    fn after_read(&self, count: usize, drained_below: usize, seen: Readiness) -> io::Result<usize> {
        if (1..drained_below).contains(&count) && !self.has_stopped_reading() {
            self.0.source.clear_if_drained(seen);
        }
        self.unless_ended_by_close(count)
    }

    fn poll_retry<R>(
        &self,
        interest: Interest,
        cx: &mut Context<'_>,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<(R, Readiness)>> {
        loop {
            let seen = self.observe_open()?;
            if seen.is_ready(interest)
                && let Some(value) = self.attempt(Site::Transfer, interest, seen, &mut op)?
            {
                return Poll::Ready(Ok((value, seen)));
            }
            ready!(self.0.source.poll_changed(cx, interest, seen))?;
        }
    }

    /// Passes on the result of a read, unless it is an end of stream that `close` brought about.
    pub(crate) fn unless_ended_by_close(&self, count: usize) -> io::Result<usize> {
        if count == 0 {
            self.observe_open()?;
            self.take_unreported()?;
        }
        Ok(count)
    }

    pub(crate) fn take_unreported(&self) -> io::Result<()> {
        match self.0.unreported.swap(0, Relaxed) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn retry<R>(
        &self,
        site: Site,
        interest: Interest,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<(R, Readiness)> {
        let mut last_try = !self.begin();
        let mut timeout_ends: Option<Deadline> = None;
        loop {
            // Observing comes first: a deadline that is set after it makes the wait return.
            let seen = self.observe_open()?;
            self.check_deadlines(interest)?;
            // Cached readiness can lag behind the kernel, so never give up on its word alone.
            if (last_try || seen.is_ready(interest))
                && let Some(value) = self.attempt(site, interest, seen, &mut op)?
            {
                return Ok((value, seen));
            }
            if last_try {
                return Err(io::Error::from_raw_os_error(libc::EAGAIN));
            }
            let ends = match timeout_ends {
                Some(ends) if ends.has_passed() => {
                    last_try = true;
                    continue;
                }
                Some(ends) => ends,
                None if self.is_nonblocking() => {
                    last_try = true;
                    continue;
                }
                None => self
                    .timeout(interest)
                    .map_or(Deadline::NEVER, Deadline::after),
            };
            timeout_ends = Some(ends);
            // The next round finds out which limit has passed, or that it has been moved.
            if let Err(error) =
                self.0
                    .source
                    .wait(interest, seen, ends.min(self.deadline(interest)))
                && WaitError::of(&error) != Some(WaitError::TimedOut)
            {
                return Err(error);
            }
        }
    }

    /// One try, which gives `None` if it would block. It is never inlined, so that the address of
    /// `errno` is not kept across a park.
    #[inline(never)]
    fn attempt<R>(
        &self,
        site: Site,
        interest: Interest,
        seen: Readiness,
        op: &mut impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<Option<R>> {
        simulation::check_descriptor(self.get_ref().as_fd().as_raw_fd())?;
        loop {
            match fault::inject(site).and_then(|()| op(self.get_ref())) {
                Ok(value) => {
                    if matches!(interest, Interest::Write) {
                        self.0.written.store(true, Relaxed);
                    }
                    return Ok(Some(value));
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.0.source.clear(seen, interest);
                    return Ok(None);
                }
                Err(error) => {
                    self.observe_open()?;
                    return self.take_unreported().and(Err(error));
                }
            }
        }
    }

    /// Charges the task for a call, and says whether the call may wait. One that may not must not
    /// switch tasks either.
    fn begin(&self) -> bool {
        // Asking the kernel about a shared descriptor is left for a call that would wait.
        let is_nonblocking = self.mode().was_nonblocking() && self.is_nonblocking();
        let may_wait = !is_nonblocking && !tries_once();
        if may_wait {
            spend_budget();
        } else {
            count_nonblocking_call();
        }
        may_wait
    }

    fn observe_open(&self) -> io::Result<Readiness> {
        let seen = self.0.source.observe();
        if seen.is_closed() {
            Err(closed_error())
        } else {
            Ok(seen)
        }
    }

    fn deadline(&self, interest: Interest) -> Deadline {
        self.0.deadlines[interest as usize].load()
    }

    fn check_deadlines(&self, interest: Interest) -> Result<(), WaitError> {
        match cancel::check() {
            Err(WaitError::TimedOut) if tries_once() => {}
            outcome => outcome?,
        }
        if self.deadline(interest).has_passed() {
            return Err(WaitError::TimedOut);
        }
        Ok(())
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
