//! A connection of either family, for a protocol that says why it ends.
//!
//! It keeps the record that decides how it ends: what has been written, and whether the peer takes
//! it. No `poll_` call parks. One task at a time writes, so the atomics need no ordering.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use sapwood_runtime::Deadline;
use sapwood_runtime::future::{Sleep, block_on_within};
use sapwood_runtime::internal::out_of_line;
use sapwood_runtime::reactor::Interest;

use super::closer::Closer;
use super::linger::{Ending, LingerOptions};
use super::stall::StallTimer;
use crate::descriptor::Descriptor;
use crate::raw_socket::{Hangup, Socket};
use crate::socket;

/// Pieces that come to no more than this are joined, since the kernel takes one buffer faster.
const SMALL_WRITE: usize = 512;

/// A server's connection. For `web`; not a stable interface.
#[expect(missing_debug_implementations, reason = "never shown to a program")]
pub struct Peer {
    pub(super) socket: Descriptor<Socket>,
    pub(super) closer: Arc<Closer>,
    /// A copy of the closer's, so that a read touches no cache line of that.
    is_tcp: bool,
    /// How long it may take none of its output.
    pub write_timeout: Duration,
    output: Output,
}

#[derive(Default)]
struct Output {
    written: AtomicU64,
    /// How many bytes had been written when the last response ended.
    response_end: AtomicU64,
    is_blocked: AtomicBool,
    /// Runs while a write is blocked.
    timer: Mutex<Option<StallTimer>>,
    has_stalled: AtomicBool,
    resets: AtomicBool,
}

impl Peer {
    pub(super) fn new(socket: Socket, is_tcp: bool) -> Self {
        let (socket, closer) = Closer::wrap(socket, is_tcp);
        Self {
            socket,
            closer,
            is_tcp,
            write_timeout: LingerOptions::DEFAULT.write_timeout,
            output: Output::default(),
        }
    }

    /// Its address, if it is on TCP.
    pub fn addr(&self) -> Option<SocketAddr> {
        self.socket.get_ref().peer_addr().ok()?.as_socket()
    }

    /// Reads on behalf of a future.
    pub fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let drained_below = if self.is_tcp { buf.len() } else { 0 };
        (self.socket).poll_read(drained_below, cx, |socket| socket.recv(buf))
    }

    /// Whether bytes are waiting, whatever the reactor has heard.
    pub fn has_input(&self) -> bool {
        self.socket.get_ref().has_input()
    }

    /// Has a pending read and a pending write try again, whatever the reactor has heard.
    pub fn try_again(&self) {
        self.socket.source().wake_all();
    }

    /// Something that hears when it hangs up, and that keeps the connection open.
    pub fn onlooker(&self) -> Onlooker {
        Onlooker(self.socket.clone())
    }

    /// Writes on behalf of a future.
    pub fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.socket.poll_io(Interest::Write, cx, |socket| {
            if bufs.iter().map(|buf| buf.len()).sum::<usize>() > SMALL_WRITE {
                return socket::send_vectored(socket, bufs);
            }
            let mut joined = [0; SMALL_WRITE];
            let length = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
            socket::send(socket, &joined[..length])
        });
        if let Poll::Ready(Ok(length)) = outcome {
            self.output
                .written
                .store(self.written() + length as u64, Relaxed);
        }
        let is_blocked = outcome.is_pending();
        if is_blocked != self.is_blocked() {
            let start = || StallTimer::new(self.write_timeout, self.acknowledged());
            *self.output.timer.lock() = is_blocked.then(start);
            self.output.is_blocked.store(is_blocked, Relaxed);
        }
        outcome
    }

    /// How many bytes the kernel has been given since the connection began.
    #[inline]
    pub fn written(&self) -> u64 {
        self.output.written.load(Relaxed)
    }

    /// How many of those have reached the peer, for all that is known. Makes a system call.
    pub fn acknowledged(&self) -> u64 {
        let on_tcp = self.is_tcp.then(|| self.socket.get_ref().unacknowledged());
        self.written().saturating_sub(on_tcp.flatten().unwrap_or(0))
    }

    /// Whether the last write found the kernel's buffer full.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.output.is_blocked.load(Relaxed)
    }

    /// Whether a write has been given up on at the write timeout.
    #[inline]
    pub fn has_stalled(&self) -> bool {
        self.output.has_stalled.load(Relaxed)
    }

    /// Pending while a write is blocked, and fails at the write timeout. The caller must have
    /// registered its waker with that write.
    pub fn poll_unblocked(
        &self,
        cx: &mut Context<'_>,
        timeout: &mut Sleep,
    ) -> Poll<io::Result<()>> {
        while self.is_blocked()
            && let Some(timer) = &mut *self.output.timer.lock()
        {
            timeout.reset(timer.next_sample());
            ready!(Pin::new(&mut *timeout).poll(cx));
            if timer.has_expired(self.acknowledged()) {
                self.output.has_stalled.store(true, Relaxed);
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            // Where acknowledgements cannot be seen, room for a write is the only sign of them.
            self.try_again();
        }
        Poll::Ready(Ok(()))
    }

    /// Parks until `poll`, which writes, is ready. Gives up at the write timeout. The first try is
    /// made even if the task has been cancelled.
    pub fn wait_for_write(
        &self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<()>>,
    ) -> io::Result<()> {
        let try_once = || poll(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(outcome) = out_of_line(try_once) {
            return outcome;
        }
        let mut timeout = Sleep::until(Deadline::NEVER);
        let written = poll_fn(|cx| {
            let polled = poll(cx);
            if polled.is_pending() {
                ready!(self.poll_unblocked(cx, &mut timeout))?;
            }
            polled
        });
        block_on_within(Deadline::NEVER, written)?
    }

    /// Records that all the bytes written so far must be delivered before the socket is closed. Those
    /// after the last such mark only announce the end, as a TLS `close_notify` does.
    #[inline]
    pub fn mark_response_end(&self) {
        self.output.response_end.store(self.written(), Relaxed);
    }

    /// How many bytes had been written at the last mark.
    pub fn response_end(&self) -> u64 {
        self.output.response_end.load(Relaxed)
    }

    /// While this is set, any end of the connection is a reset, even if it is the process that ends.
    /// It is for output that only the end of the connection delimits, until that is complete.
    pub fn set_resets(&self, resets: bool) {
        if resets != self.output.resets.load(Relaxed) {
            self.output.resets.store(resets, Relaxed);
            // This fails only on a connection that has already ended.
            let _ = (self.socket.get_ref().kernel()).set_linger(resets.then_some(Duration::ZERO));
        }
    }

    /// Lets it read the end of the stream.
    pub fn finish_output(&self) -> io::Result<()> {
        self.socket.get_ref().shutdown(Shutdown::Write)
    }

    /// Says why the connection ends, which it does once this is dropped. If it is to end in good order,
    /// `say_goodbye` is called first.
    pub fn end(&self, ending: Ending, say_goodbye: impl FnOnce()) {
        let resets = self.output.resets.load(Relaxed);
        if !resets && !self.has_stalled() {
            say_goodbye();
        }
        self.closer.set_options(LingerOptions {
            trailing_bytes: self.written() - self.response_end(),
            resets,
            has_stalled: self.has_stalled(),
            ..LingerOptions::after(ending, self.write_timeout, self.response_end())
        });
    }
}

/// See [`Peer::onlooker`].
#[expect(missing_debug_implementations, reason = "never shown to a program")]
pub struct Onlooker(Descriptor<Socket>);

impl Onlooker {
    /// Ready once the peer has hung up. Until then `cx` is seldom woken, whatever data moves.
    pub fn poll_hangup(&self, cx: &mut Context<'_>) -> Poll<io::Result<Hangup>> {
        let source = self.0.source();
        loop {
            let seen = source.observe();
            if let Some(hangup) = source.get_ref().hangup() {
                return Poll::Ready(Ok(hangup));
            }
            ready!(source.poll_more_than_data(cx, seen))?;
        }
    }
}
