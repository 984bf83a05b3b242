//! A connection's socket, with a record of how much the peer has taken.
//!
//! Nothing here parks in a `poll_` call, because h2 holds an OS lock while it writes. One task at a
//! time writes, so the atomics need no ordering.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;

use super::errors::{client_gone, write_timed_out};
use crate::future::{Sleep, block_on_within};
use crate::serve::{Ending, Peer, Shutdown, StallTimer};
use crate::{Deadline, WaitError};

/// How long a server that wants to close waits for bytes that may already be on their way.
pub(super) const IN_TRANSIT: Duration = Duration::from_millis(900);

/// Pieces that come to no more than this are joined, since the kernel takes one buffer faster.
const SMALL_WRITE: usize = 512;

pub(super) struct Socket {
    pub(super) peer: Peer,
    write_timeout: Duration,
    written: AtomicU64,
    blocked: AtomicBool,
    /// Runs while a write is blocked.
    write_timer: Mutex<Option<StallTimer>>,
    /// How many bytes had been written when the last response ended.
    response_end: AtomicU64,
    resets: AtomicBool,
    stalled: AtomicBool,
    cancelled: AtomicBool,
}

impl Socket {
    pub(super) fn new(peer: Peer, write_timeout: Duration) -> Self {
        Self {
            peer,
            write_timeout,
            written: AtomicU64::new(0),
            blocked: AtomicBool::new(false),
            write_timer: Mutex::new(None),
            response_end: AtomicU64::new(0),
            resets: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
        }
    }

    /// How many bytes the kernel has been given since the connection began.
    pub(super) fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// How many of those have reached the peer. Makes a system call.
    pub(super) fn acknowledged(&self) -> u64 {
        self.written().saturating_sub(self.peer.unacknowledged())
    }

    /// Whether the last write found the kernel's buffer full.
    pub(super) fn is_blocked(&self) -> bool {
        self.blocked.load(Relaxed)
    }

    /// For output that only the end of the connection delimits, until that output is complete.
    pub(super) fn set_resets(&self, resets: bool) {
        if resets != self.resets() {
            self.resets.store(resets, Relaxed);
            self.peer.set_resets(resets);
        }
    }

    pub(super) fn resets(&self) -> bool {
        self.resets.load(Relaxed)
    }

    pub(super) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = if bufs.iter().map(|buf| buf.len()).sum::<usize>() > SMALL_WRITE {
            self.peer.poll_write(cx, bufs)
        } else {
            let mut joined = [0; SMALL_WRITE];
            let length = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
            self.peer.poll_write(cx, &[IoSlice::new(&joined[..length])])
        };
        if let Poll::Ready(Ok(length)) = outcome {
            self.written.store(self.written() + length as u64, Relaxed);
        }
        let blocked = outcome.is_pending();
        if blocked != self.is_blocked() {
            *self.write_timer.lock() =
                blocked.then(|| StallTimer::new(self.write_timeout, self.acknowledged()));
            self.blocked.store(blocked, Relaxed);
        }
        outcome
    }

    /// Pending while a write is blocked, and fails at the write timeout. The caller must have
    /// registered its waker with that write.
    pub(super) fn poll_unblocked(
        &self,
        cx: &mut Context<'_>,
        timeout: &mut Sleep,
    ) -> Poll<io::Result<()>> {
        while self.is_blocked() {
            let mut timer = self.write_timer.lock();
            let Some(timer) = &mut *timer else { break };
            timeout.reset(timer.next_sample());
            ready!(Pin::new(&mut *timeout).poll(cx));
            if timer.has_expired(self.acknowledged()) {
                self.stalled.store(true, Relaxed);
                return Poll::Ready(Err(write_timed_out()));
            }
            // Where acknowledgements cannot be seen, room for a write is the only sign of them.
            self.peer.try_again();
        }
        Poll::Ready(Ok(()))
    }

    /// Whether a write has been given up on at the write timeout.
    pub(super) fn has_stalled(&self) -> bool {
        self.stalled.load(Relaxed)
    }

    /// Records that the connection is ending because its task was cancelled. Its streams may notice
    /// the end before their own cancellation, and must not blame the client for it.
    pub(super) fn mark_cancelled(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// The error for a handler whose response can no longer be sent.
    pub(super) fn client_gone(&self) -> io::Error {
        match self.has_stalled() {
            true => write_timed_out(),
            false if self.is_cancelled() => WaitError::Cancelled.into(),
            false => client_gone(),
        }
    }

    /// Parks until `poll`, which writes, is ready. Gives up at the write timeout. The first try is
    /// made even if the task has been cancelled.
    pub(super) fn wait_for_write<T>(
        &self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        if let Poll::Ready(outcome) = super::service::poll_once(&mut poll) {
            return outcome;
        }
        let mut timeout = Sleep::until(Deadline::NEVER);
        let written = poll_fn(|cx| match poll(cx) {
            Poll::Pending => match ready!(self.poll_unblocked(cx, &mut timeout)) {
                Ok(()) => Poll::Pending,
                Err(stalled) => Poll::Ready(Err(stalled)),
            },
            ready => ready,
        });
        block_on_within(Deadline::NEVER, written)?
    }

    /// Records that all the bytes written so far must be delivered before the socket is closed.
    pub(super) fn mark_response_end(&self) {
        self.response_end.store(self.written(), Relaxed);
    }

    pub(super) fn response_end(&self) -> u64 {
        self.response_end.load(Relaxed)
    }

    /// Tells the accept loop why the connection ends. How it does so is for the loop to decide.
    pub(super) fn end(&self, ending: Ending) {
        let ending = match ending {
            _ if self.has_stalled() => Ending::WriteTimeout,
            _ if self.resets() => Ending::CutShort,
            _ => ending,
        };
        let (response, all) = (self.response_end(), self.written());
        self.peer
            .end(ending, self.write_timeout, response, all - response);
    }
}

/// Waits for input that no request depends on yet, such as a handshake, until `deadline`. A drain
/// brings that forward to [`IN_TRANSIT`] from its start, for as long as `has_begun` returns false.
pub(super) fn await_peer<T>(
    deadline: Deadline,
    shutdown: &Shutdown,
    has_begun: impl Fn() -> bool,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Option<T>>,
) -> Option<T> {
    let mut drain = pin!(shutdown.when_requested());
    let mut timeout = pin!(Sleep::until(deadline));
    let mut drain_deadline = None;
    let in_time = poll_fn(|cx| {
        if let Poll::Ready(outcome) = poll(cx) {
            return Poll::Ready(outcome);
        }
        timeout.reset(if !has_begun() && drain.as_mut().poll(cx).is_ready() {
            deadline.min(*drain_deadline.get_or_insert_with(|| Deadline::after(IN_TRANSIT)))
        } else {
            deadline
        });
        timeout.as_mut().poll(cx).map(|()| None)
    });
    block_on_within(Deadline::NEVER, in_time).ok().flatten()
}
