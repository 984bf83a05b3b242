//! A connection's socket as hyper and rustls see it, with a record of what the peer has done.
//!
//! ```text
//! hyper -> Io -> (rustls) -> &Wire -> TcpStream::poll_*
//! ```
//!
//! Nothing that they call may park or yield, because h2 holds an OS lock while it writes.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::ReadBufCursor;
use socket2::SockRef;

use super::server::Limits;
use crate::Deadline;
use crate::future::block_on_within;
use crate::net::TcpStream;

/// How long a closing server waits for a peer that may be just about to speak.
pub(super) const LAST_CALL: Duration = Duration::from_millis(900);

/// After this many reads in a row find bytes, one reports none. That returns control to the
/// connection's task, which can then look at its deadlines however fast the peer sends.
const READ_STREAK: u32 = 32;

const FIRST_READ_SIZE: usize = 2 << 10;
const LARGEST_READ_SIZE: usize = 64 << 10;

/// A byte stream that is either a [`Wire`] or TLS over one.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

pub(super) struct Wire<'a> {
    stream: &'a TcpStream,
    write_timeout: Duration,
    write_deadline: Cell<Option<Deadline>>,
    heard: Cell<bool>,
    streak: Cell<u32>,
}

impl<'a> Wire<'a> {
    pub(super) fn new(stream: &'a TcpStream, limits: &Limits) -> Self {
        Self {
            stream,
            write_timeout: limits.write_timeout,
            write_deadline: Cell::new(None),
            heard: Cell::new(false),
            streak: Cell::new(0),
        }
    }

    /// Whether any bytes have been read since the last call.
    pub(super) fn take_heard(&self) -> bool {
        self.heard.take()
    }

    /// Whether bytes are waiting. This asks the kernel, which knows before the reactor does.
    pub(super) fn has_unread(&self) -> bool {
        matches!(
            SockRef::from(self.stream).peek(&mut [MaybeUninit::uninit()]),
            Ok(1..)
        )
    }

    /// While a write is stalled, when to give up on it.
    pub(super) fn write_deadline(&self) -> Option<Deadline> {
        self.write_deadline.get()
    }

    /// Reads until the peer closes, for a short while. Closing on a peer that is still sending
    /// would reset the connection, and could destroy the end of what it was sent.
    pub(super) fn linger(mut self: &Self) {
        let deadline = Deadline::after(LAST_CALL);
        let mut scratch = vec![0; LARGEST_READ_SIZE];
        while !deadline.has_passed() {
            let read = poll_fn(|cx| Pin::new(&mut self).poll_read(cx, &mut scratch));
            if !matches!(block_on_within(deadline, read), Ok(Ok(1..))) {
                return;
            }
        }
    }

    fn timed(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.write_deadline.set(None);
        } else if self.write_deadline.get().is_none() {
            self.write_deadline
                .set(Some(Deadline::after(self.write_timeout)));
        }
        written
    }
}

impl AsyncRead for &Wire<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let streak = self.streak.take();
        if streak == READ_STREAK {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let length = ready!(self.stream.poll_read(cx, buf))?;
        self.streak.set(streak + 1);
        self.heard.set(true);
        Poll::Ready(Ok(length))
    }
}

impl AsyncWrite for &Wire<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.timed(self.stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.timed(self.stream.poll_write_vectored(cx, bufs))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}

/// A transport behind hyper's I/O traits.
pub(super) struct Io<'a, T> {
    transport: T,
    /// hyper's buffer is uninitialised. Copying what arrives costs less than zeroing what might.
    scratch: Vec<u8>,
    unread: Bytes,
    /// If set, the end of input is recorded here and hidden from hyper.
    ended: Option<&'a Cell<bool>>,
}

impl<'a, T: Transport> Io<'a, T> {
    pub(super) fn new(transport: T, ended: Option<&'a Cell<bool>>) -> Self {
        Self {
            transport,
            scratch: vec![0; FIRST_READ_SIZE],
            unread: Bytes::new(),
            ended,
        }
    }

    /// Puts back bytes that hyper read and did not use.
    pub(super) fn unread(&mut self, bytes: Bytes) {
        self.unread = bytes;
    }

    /// Tells the peer that nothing more will be sent, if that can be done without waiting.
    pub(super) fn close(&mut self) {
        let _ = Pin::new(&mut self.transport).poll_close(&mut Context::from_waker(Waker::noop()));
    }
}

impl<T: Transport> hyper::rt::Read for Io<'_, T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let Io {
            transport,
            scratch,
            unread,
            ended,
        } = self.get_mut();
        if !unread.is_empty() {
            buf.put_slice(&unread.split_to(unread.len().min(buf.remaining())));
            return Poll::Ready(Ok(()));
        }
        if ended.is_some_and(Cell::get) {
            return Poll::Pending;
        }
        let room = scratch.len().min(buf.remaining());
        let length = match ready!(Pin::new(transport).poll_read(cx, &mut scratch[..room])) {
            // TLS closed without notice. HTTP's own framing shows whether anything was cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            result => result?,
        };
        if let (0, Some(ended)) = (length, ended) {
            ended.set(true);
            return Poll::Pending;
        }
        buf.put_slice(&scratch[..length]);
        if length == scratch.len() && length < LARGEST_READ_SIZE {
            scratch.resize(2 * length, 0);
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Transport> hyper::rt::Write for Io<'_, T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_close(cx)
    }
}
