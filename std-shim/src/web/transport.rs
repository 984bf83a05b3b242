//! A connection's bytes, with or without TLS. One task may read while another writes.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::socket::Socket;
#[cfg(feature = "tls")]
use super::tls::Session;
use crate::serve::Ending;

/// A server's large buffers for reading. Freed instead, their pages would become part of idle connections.
pub(super) type SpareBuffers = Arc<Mutex<Vec<Box<[u8]>>>>;

pub(super) struct Transport {
    pub(super) socket: Socket,
    pub(super) spares: SpareBuffers,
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
