//! hyper as a codec: it parses and formats, and is given no socket, no timer and no waker.
//!
//! ```text
//!   ReadBuffer --a piece--> hyper --> a request, or a chunk of its body
//!   a response, or the length of a chunk --> hyper --> Output, with a gap for the data
//! ```
//!
//! So all that waits is ordinary blocking code outside it. A handler must not park inside hyper's
//! poll in any case: hyper uses a thread-local on both sides of a service's call, and where tasks move
//! without their thread-locals the second use could be on another thread's.
//!
//! hyper is given input only up to the end of a message. What has not been used, such as the start of
//! the next request or of another protocol, thus stays in the [`ReadBuffer`]. So between two requests a
//! codec that is not [private](Codec::is_private) holds nothing of its client's, and may serve any other.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::rt::ReadBufCursor;
use hyper::server::conn::http1::{Builder, Connection};
use sapwood_runtime::internal::{ShortLock, on_worker_stack};

use crate::web::Response;
use crate::web::read_buffer::ReadBuffer;
use crate::web::service::poll_once;
use crate::web::transport::Transport;

/// hyper's buffer doubles, and never shrinks, once a read fills it.
const HYPER_BUFFER: usize = 8 << 10;
const MAX_PIECE: usize = HYPER_BUFFER - 1;

/// What hyper and its caller leave for each other. They take turns, so the lock is never contended.
#[derive(Default)]
pub(super) struct Desk {
    pub(super) input: ReadBuffer,
    /// How much of the input hyper may take.
    offered: usize,
    last_offered: u8,
    pub(super) request: Option<http::Request<Incoming>>,
    pub(super) response: Option<Response<Outgoing>>,
    /// What a streamed body has next: so many bytes, then the trailers, then perhaps its end.
    pub(super) chunk: (usize, Option<HeaderMap>, bool),
    pub(super) output: Output,
}

/// How far the input is known to belong to the message that is being read.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Head,
    Length(u64),
    Chunks,
}

impl Desk {
    /// Lets hyper have as much of the input as is sure to be part of the message.
    pub(super) fn offer(&mut self, extent: Extent) {
        let input = self.input.unread();
        let input = &input[..input.len().min(MAX_PIECE)];
        // A head and a chunked body end with an empty line, whose start may have been given already.
        let empty_line = |before: u8, line: &[u8]| match (before, line) {
            (b'\n', [b'\r', b'\n', ..]) => Some(2),
            (b'\r', [b'\n', ..]) => Some(1),
            (b'\n', [b'\n', ..]) if matches!(extent, Extent::Head) => Some(1),
            _ => None,
        };
        let mut starts = memchr::memchr_iter(b'\n', input).map(|end| end + 1);
        self.offered = match extent {
            Extent::Length(left) => left.min(input.len() as u64) as usize,
            _ => empty_line(self.last_offered, input)
                .or_else(|| starts.find_map(|at| Some(at + empty_line(b'\n', &input[at..])?)))
                .unwrap_or(input.len()),
        };
        self.last_offered = input[..self.offered].last().copied().unwrap_or(0);
    }
}

/// What hyper has written and the socket has yet to take.
#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    /// Where in those the caller's data belongs, and how much of it.
    pub(super) gap: (usize, usize),
    written: usize,
}

impl Output {
    fn append(&mut self, buf: &[u8]) -> usize {
        if BLANK.as_ptr_range().contains(&buf.as_ptr()) {
            self.gap = (self.bytes.len(), self.gap.1 + buf.len());
        } else {
            self.bytes.extend_from_slice(buf);
        }
        buf.len()
    }

    /// Writes it all, with `data` in the gap.
    pub(super) fn poll_flush(
        &mut self,
        transport: &dyn Transport,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<()>> {
        let (start, length) = self.gap;
        let (before, after) = self.bytes.split_at(start);
        let mut parts = [before, &data[..length], after].map(IoSlice::new);
        let mut rest = &mut parts[..];
        IoSlice::advance_slices(&mut rest, self.written);
        while !rest.is_empty() {
            let count = ready!(transport.poll_write(cx, rest))?;
            self.written += count;
            IoSlice::advance_slices(&mut rest, count);
        }
        self.bytes.clear();
        (self.gap, self.written) = ((0, 0), 0);
        transport.poll_flush(cx)
    }
}

pub(in crate::web) struct Codec {
    hyper: Connection<Port, Port>,
    pub(super) desk: Arc<ShortLock<Desk>>,
    /// How hyper ended. It is not polled after that.
    pub(super) outcome: Option<hyper::Result<()>>,
    /// For good, after HTTP/1.0 or a chunked body. hyper would refuse the next head in that version. And
    /// it can report the end of such a body late, by when it has been given more.
    pub(super) is_private: bool,
}

impl Codec {
    #[inline(never)]
    pub(super) fn new(input: ReadBuffer, head_bytes: usize) -> Box<Self> {
        let desk = Arc::<ShortLock<Desk>>::default();
        desk.lock().input = input;
        let hyper = Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .writev(true)
            .max_header_size(head_bytes)
            .max_buf_size(head_bytes.saturating_add(2 * HYPER_BUFFER))
            .serve_connection(Port(desk.clone()), Port(desk.clone()));
        Box::new(Self {
            hyper,
            desk,
            outcome: None,
            is_private: false,
        })
    }

    /// Has hyper deal with all that is on the desk. Its frames are much of what a request would touch of the
    /// connection's own stack, which is cold.
    pub(super) fn turn(&mut self) {
        // hyper drops a response's extensions, and those are the program's own values.
        let is_plain = (self.desk.lock().response.iter()).all(|it| it.extensions().is_empty());
        let mut poll = || poll_once(|cx| Pin::new(&mut self.hyper).poll(cx));
        let polled = match self.outcome {
            Some(_) => return,
            None if is_plain => on_worker_stack(poll),
            None => poll(),
        };
        if let Poll::Ready(outcome) = polled {
            self.outcome = Some(outcome);
        }
    }
}

/// hyper's stream, its service, and the future of each call of that.
#[derive(Clone)]
struct Port(Arc<ShortLock<Desk>>);

impl hyper::rt::Read for Port {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut desk = self.0.lock();
        let length = desk.offered.min(cursor.remaining());
        if length == 0 {
            return Poll::Pending;
        }
        desk.offered -= length;
        cursor.put_slice(desk.input.take(length));
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Port {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let output = &mut self.0.lock().output;
        Poll::Ready(Ok(bufs.iter().map(|buf| output.append(buf)).sum()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl hyper::service::Service<http::Request<Incoming>> for Port {
    type Response = Response<Outgoing>;
    type Error = Infallible;
    type Future = Self;

    fn call(&self, request: http::Request<Incoming>) -> Self {
        self.0.lock().request = Some(request);
        self.clone()
    }
}

impl Future for Port {
    type Output = Result<Response<Outgoing>, Infallible>;

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<Self::Output> {
        let response = self.0.lock().response.take();
        response.map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}

/// Stands for so many bytes of a body. hyper takes only data that it can keep, and a copy of a
/// handler's would cost a third as much again as sending it.
pub(super) struct Blank(usize);

/// Known by its address, and never read.
static BLANK: [u8; 32 << 10] = [0; _];

impl Buf for Blank {
    fn remaining(&self) -> usize {
        self.0
    }

    fn chunk(&self) -> &[u8] {
        &BLANK[..self.0.min(BLANK.len())]
    }

    fn advance(&mut self, count: usize) {
        self.0 -= count;
    }
}

pub(super) enum Outgoing {
    Whole(usize),
    Streamed(Arc<ShortLock<Desk>>),
}

impl Body for Outgoing {
    type Data = Blank;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Blank>, Infallible>>> {
        let take =
            |length: &mut usize| (*length > 0).then(|| Frame::data(Blank(std::mem::take(length))));
        let frame = match self.get_mut() {
            Self::Whole(length) => take(length),
            Self::Streamed(desk) => {
                let (length, trailers, is_last) = &mut desk.lock().chunk;
                let frame = take(length).or_else(|| trailers.take().map(Frame::trailers));
                if frame.is_none() && !*is_last {
                    return Poll::Pending;
                }
                frame
            }
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(0))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(length) => SizeHint::with_exact(*length as u64),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}
