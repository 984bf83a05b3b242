//! A connection's bytes, with or without TLS. One task may read while another writes.
//!
//! Nothing parks in a `poll_` call, because h2 holds an OS lock while it writes.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::Deadline;
use crate::future::{Sleep, block_on_within};
use crate::serve::{Peer, Shutdown};

/// How long a server that wants to close waits for bytes that may already be on their way.
pub(super) const IN_TRANSIT: Duration = Duration::from_millis(900);

/// The provided methods are those of a connection without TLS.
pub(super) trait Transport: Sync {
    fn peer(&self) -> &Peer;

    /// Under TLS, an end without `close_notify` is `UnexpectedEof`.
    fn poll_read(&self, cx: &mut Context, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        self.peer().poll_read(cx, buf)
    }

    /// Whether bytes have arrived that no read has given yet.
    fn has_input(&self) -> bool {
        self.peer().has_input()
    }

    /// TLS accepts more than it can write at once, so a flush must follow.
    fn poll_write(&self, cx: &mut Context, bufs: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.peer().poll_write(cx, bufs)
    }

    fn poll_flush(&self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Parks until the peer has been sent the end of the stream.
    fn finish_output(&self) -> io::Result<()> {
        self.peer().finish_output()
    }
}

impl Transport for Peer {
    fn peer(&self) -> &Peer {
        self
    }
}

/// Waits for input that no request depends on yet, such as a handshake, until `deadline`. A drain
/// brings that forward to [`IN_TRANSIT`] from its start, for as long as `has_begun` returns false.
pub(super) fn await_peer<T>(
    deadline: Deadline,
    shutdown: &Shutdown,
    has_begun: impl Fn() -> bool,
    mut poll: impl FnMut(&mut Context) -> Poll<Option<T>>,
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
