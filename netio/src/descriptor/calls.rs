//! Calls that wait as blocking ones do, without blocking: try, park, try again.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::simulation;
use sapwood_runtime::internal::{count_nonblocking_call, tries_once};
use sapwood_runtime::reactor::{Interest, Readiness, spend_budget};
use sapwood_runtime::{Deadline, WaitError, cancel};

use super::Descriptor;
use crate::mode::Control;
use crate::sys;

impl<T: AsFd> Descriptor<T> {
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
