//! The transport, behind the I/O traits that h2 takes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::web::read_buffer::ReadBuffer;
use crate::web::transport::Transport;

/// The most that h2 is given in one round. It reads all that it can before it hands over a request,
/// so this bounds what piles up meanwhile, and lets the connection keep its deadlines.
pub(super) const INPUT_PER_ROUND: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Inbound {
    pub(super) buffer: ReadBuffer,
    pub(super) in_this_round: usize,
    /// Whether any has been read since this was last cleared.
    pub(super) has_received: bool,
    pub(super) has_ended: bool,
}

pub(super) struct Port<'a>(pub(super) &'a dyn Transport, pub(super) &'a Mutex<Inbound>);

/// h2 takes the end of input for the end of every stream, even those that await only an answer. So
/// the end is recorded, and hidden from h2.
impl AsyncRead for Port<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inbound = &mut *self.1.lock();
        let room = buf.remaining().min(INPUT_PER_ROUND - inbound.in_this_round);
        if room == 0 {
            cx.waker().wake_by_ref();
        } else if !inbound.has_ended {
            match ready!(inbound.buffer.poll_fill(self.0, cx)) {
                // HTTP's own framing shows whether anything was cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                filled => filled?,
            }
            let bytes = inbound.buffer.take(room);
            buf.put_slice(bytes);
            inbound.in_this_round += bytes.len();
            (inbound.has_ended, inbound.has_received) = (bytes.is_empty(), true);
            if !inbound.has_ended {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }
}

impl AsyncWrite for Port<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll_write(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_write(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_flush(cx)
    }
}
