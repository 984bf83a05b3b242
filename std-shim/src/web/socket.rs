//! A connection's socket, with a record of what the peer has sent and how much it has taken.
//!
//! ```text
//! hyper or h2 -> Transport -> (rustls) -> &PeerSocket -> TcpStream::poll_*
//! ```
//!
//! Nothing on that path may park or yield, because h2 holds an OS lock while it writes.
//! One task at a time is on it, so the atomics here need no ordering.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use parking_lot::Mutex;
use socket2::SockRef;

use crate::future::{Sleep, block_on_within};
use crate::net::TcpStream;
use crate::serve::{self, Closer, LingerOptions, StallTimer, unacknowledged};
use crate::{Deadline, WaitError};

/// How long a server that wants to close waits for bytes that may already be on their way.
pub(super) const IN_TRANSIT: Duration = Duration::from_millis(900);

/// After this many reads in a row find bytes, one reports none. That returns control to the
/// connection's task, which can then look at its deadlines however fast the peer sends.
const MAX_READS_IN_A_ROW: u32 = 32;

/// Pieces that come to no more than this are joined, since the kernel takes one buffer faster.
const SMALL_WRITE: usize = 512;

/// A peer that keeps sending after the end may be reading what is in its own buffer. It is given
/// time to do that at this many bytes a second, up to [`MAX_READING_TIME`].
const SLOWEST_READER: u64 = 16 << 10;
const MAX_READING_TIME: Duration = Duration::from_secs(30);

/// Why a connection is ending, as far as that matters to its lingering close.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The peer closed, or it or the server asked to close after a response.
    Finished,
    /// A request was answered without being read to its end, and the peer may send the rest.
    Rejected,
    /// No request came in time, or the server is draining.
    Idle,
    /// An HTTP/2 peer may be reading the last responses, and sends frames as it does.
    Reading,
    /// The peer has stopped taking its response, so there is no use in waiting again.
    WriteTimeout,
}

/// The peer has taken nothing for the whole write timeout.
pub(super) struct Stalled;

impl From<Stalled> for io::Error {
    fn from(Stalled: Stalled) -> Self {
        let cause = "the client has taken nothing for the write timeout";
        Self::new(io::ErrorKind::TimedOut, cause)
    }
}

pub(super) struct PeerSocket<'a> {
    stream: &'a TcpStream,
    closer: &'a Closer,
    write_timeout: Duration,
    written: AtomicU64,
    blocked: AtomicBool,
    /// Runs while a write is blocked.
    write_timer: Mutex<Option<StallTimer>>,
    /// How many bytes had been written when the last response ended.
    response_end: AtomicU64,
    received: AtomicBool,
    reads_in_a_row: AtomicU32,
    input_ended: AtomicBool,
    resets: AtomicBool,
    stalled: AtomicBool,
    cancelled: AtomicBool,
}

impl<'a> PeerSocket<'a> {
    pub(super) fn new(stream: &'a TcpStream, closer: &'a Closer, write_timeout: Duration) -> Self {
        Self {
            stream,
            closer,
            write_timeout,
            written: AtomicU64::new(0),
            blocked: AtomicBool::new(false),
            write_timer: Mutex::new(None),
            response_end: AtomicU64::new(0),
            received: AtomicBool::new(false),
            reads_in_a_row: AtomicU32::new(0),
            input_ended: AtomicBool::new(false),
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
        self.written().saturating_sub(unacknowledged(self.stream))
    }

    /// Whether the last write found the kernel's buffer full.
    pub(super) fn is_blocked(&self) -> bool {
        self.blocked.load(Relaxed)
    }

    /// Whether any bytes have been read since the last call.
    pub(super) fn take_received(&self) -> bool {
        let received = self.received.load(Relaxed);
        self.received.store(false, Relaxed);
        received
    }

    /// Records that the peer has closed its sending side, by TCP or by TLS.
    pub(super) fn mark_input_ended(&self) {
        self.input_ended.store(true, Relaxed);
    }

    pub(super) fn has_input_ended(&self) -> bool {
        self.input_ended.load(Relaxed)
    }

    /// Whether the peer has reset the connection after the end of its input, which no read reports.
    pub(super) fn is_reset(&self) -> bool {
        self.has_input_ended() && self.stream.peer_addr().is_err()
    }

    /// While this is set, any end of the connection is a reset, even if it is the process that ends.
    /// It is for output that only the end of the connection delimits, until that is complete.
    pub(super) fn set_resets(&self, resets: bool) {
        self.resets.store(resets, Relaxed);
        // This fails only on a connection that has already ended.
        let _ = SockRef::from(self.stream).set_linger(resets.then_some(Duration::ZERO));
    }

    pub(super) fn resets(&self) -> bool {
        self.resets.load(Relaxed)
    }

    /// Whether bytes are waiting. This asks the kernel, which knows before the reactor does.
    pub(super) fn has_unread(&self) -> bool {
        self.stream.has_input()
    }

    /// While a write is blocked, when to call [`write_has_timed_out`](Self::write_has_timed_out).
    fn next_write_check(&self) -> Option<Deadline> {
        let next_sample = || self.write_timer.lock().map(|timer| timer.next_sample());
        self.is_blocked().then(next_sample).flatten()
    }

    /// Whether a write is blocked, and the peer has taken nothing for the whole write timeout.
    fn write_has_timed_out(&self) -> bool {
        let mut timer = self.write_timer.lock();
        (timer.as_mut()).is_some_and(|timer| timer.has_expired(self.acknowledged()))
    }

    /// Pending while a write is blocked, and fails at the write timeout. The caller must have
    /// registered its waker with that write.
    pub(super) fn poll_unblocked(
        &self,
        cx: &mut Context<'_>,
        timeout: &mut Sleep,
    ) -> Poll<Result<(), Stalled>> {
        while let Some(next_check) = self.next_write_check() {
            timeout.reset(next_check);
            ready!(Pin::new(&mut *timeout).poll(cx));
            if self.write_has_timed_out() {
                self.stalled.store(true, Relaxed);
                return Poll::Ready(Err(Stalled));
            }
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
            true => Stalled.into(),
            false if self.is_cancelled() => WaitError::Cancelled.into(),
            false => io::Error::new(io::ErrorKind::BrokenPipe, "the client has gone"),
        }
    }

    /// Parks until `poll`, which writes, is ready. Gives up at the write timeout.
    pub(super) fn wait_for_write<T>(
        &self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<Result<T, Stalled>, WaitError> {
        let mut timeout = Sleep::until(Deadline::NEVER);
        let written = poll_fn(|cx| {
            if let Poll::Ready(outcome) = poll(cx) {
                return Poll::Ready(Ok(outcome));
            }
            ready!(self.poll_unblocked(cx, &mut timeout))?;
            // Another task has finished the write, and the event that let it do so wakes this one.
            Poll::Pending
        });
        block_on_within(Deadline::NEVER, written)
    }

    /// Records that all the bytes written so far must be delivered before the socket is closed.
    pub(super) fn mark_response_end(&self) {
        self.response_end.store(self.written(), Relaxed);
    }

    pub(super) fn response_end(&self) -> u64 {
        self.response_end.load(Relaxed)
    }

    /// Sets how the accept loop is to close the socket, which it does once the stream is dropped.
    pub(super) fn set_ending(&self, ending: Ending) {
        let reading_time = IN_TRANSIT + Duration::from_secs(self.response_end() / SLOWEST_READER);
        let mut options = LingerOptions {
            write_timeout: self.write_timeout,
            trailing_bytes: self.written() - self.response_end(),
            expect_input: matches!(ending, Ending::Rejected | Ending::Reading),
            max_input_time: reading_time.min(MAX_READING_TIME),
            resets: self.resets(),
            ..LingerOptions::default()
        };
        match ending {
            Ending::Finished | Ending::Rejected => {
                let sending_time = LingerOptions::default()
                    .max_input_time
                    .min(self.write_timeout);
                options.max_input_time = options.max_input_time.max(sending_time);
            }
            Ending::WriteTimeout => options.write_timeout = Duration::ZERO,
            Ending::Idle | Ending::Reading => {}
        }
        self.closer.set_options(options);
    }

    /// Runs a TLS or HTTP/2 handshake until `deadline`. A drain brings that forward to
    /// [`IN_TRANSIT`] from its start, for as long as `has_begun` returns false.
    pub(super) fn handshake<T>(
        &self,
        deadline: Deadline,
        shutdown: &serve::Shutdown,
        mut has_begun: impl FnMut() -> bool,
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
        let outcome = block_on_within(Deadline::NEVER, in_time).ok().flatten();
        if outcome.is_none() {
            self.set_ending(Ending::Idle);
        }
        outcome
    }

    /// Reads from the socket itself, into memory that may be uninitialised.
    pub(super) fn poll_read_uninit(
        &self,
        cx: &mut Context<'_>,
        buf: &mut [MaybeUninit<u8>],
    ) -> Poll<io::Result<usize>> {
        self.record_read(cx, |cx| self.stream.poll_read_uninit(cx, buf))
    }

    fn record_read(
        &self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let reads = self.reads_in_a_row.load(Relaxed);
        self.reads_in_a_row.store(0, Relaxed);
        if reads == MAX_READS_IN_A_ROW {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let length = ready!(read(cx))?;
        self.reads_in_a_row.store(reads + 1, Relaxed);
        self.received.store(true, Relaxed);
        Poll::Ready(Ok(length))
    }

    fn record_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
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
}

impl AsyncRead for &PeerSocket<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.record_read(cx, |cx| self.stream.poll_read(cx, buf))
    }
}

impl AsyncWrite for &PeerSocket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.record_write(self.stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = bufs.iter().map(|buf| buf.len()).sum();
        if length > SMALL_WRITE {
            return self.record_write(self.stream.poll_write_vectored(cx, bufs));
        }
        let mut joined = [0; SMALL_WRITE];
        let mut end = 0;
        for buf in bufs {
            joined[end..end + buf.len()].copy_from_slice(buf);
            end += buf.len();
        }
        self.record_write(self.stream.poll_write(cx, &joined[..end]))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}
