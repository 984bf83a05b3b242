//! A connection's bytes, with or without TLS. One task may read while another writes.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::task::{Context, Poll, ready};

use super::socket::Socket;
#[cfg(feature = "tls")]
use super::tls::Session;
use crate::serve::Ending;

/// Enough for most requests.
const SMALLEST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 256 << 10;

pub(super) struct Transport {
    pub(super) socket: Socket,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Box<Session>>,
}

impl Transport {
    /// Reads as a stream does. Under TLS, an end without `close_notify` is `UnexpectedEof`.
    pub(super) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.poll_read(&self.socket, cx, buf);
        }
        self.socket.peer.poll_read(cx, buf)
    }

    /// TLS accepts more than it can write at once, so a flush must follow.
    pub(super) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.poll_write(&self.socket, cx, bufs);
        }
        self.socket.poll_write(cx, bufs)
    }

    pub(super) fn poll_flush(&self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.poll_flush(&self.socket, _cx);
        }
        Poll::Ready(Ok(()))
    }

    /// Parks until the peer has been sent the end of the stream.
    pub(super) fn finish_output(&self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            tls.queue_close_notify();
        }
        self.socket.wait_for_write(|cx| self.poll_flush(cx))?;
        self.socket.peer.finish_output()
    }

    /// Every HTTP connection ends here.
    pub(super) fn close(&self, ending: Ending) {
        if !self.socket.has_stalled() && !self.socket.resets() {
            let _ = self.finish_output();
        }
        self.socket.end(ending);
    }
}

/// What has been read and not yet used. It grows while reads fill it, and unlike the buffers of hyper
/// and h2 it can shrink again.
#[derive(Default)]
pub(super) struct ReadBuffer {
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl ReadBuffer {
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    /// Uses up at most `length` bytes.
    pub(super) fn take(&mut self, length: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += length.min(self.unread.len());
        &self.bytes[start..self.unread.start]
    }

    /// Reads if nothing is unread. If nothing is unread afterwards either, the input has ended.
    pub(super) fn poll_fill(
        &mut self,
        transport: &Transport,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            if self.unread.end == self.bytes.len() && self.bytes.len() < LARGEST_READ {
                self.bytes = vec![0; SMALLEST_READ.max(4 * self.bytes.len())];
            }
            self.unread = 0..0;
            self.unread.end = ready!(transport.poll_read(cx, &mut self.bytes))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Gives the buffer up if it is larger than `size`, and not in use.
    pub(super) fn shrink(&mut self, size: usize) {
        if self.bytes.len() > size && self.unread.is_empty() {
            *self = Self::default();
        }
    }
}
