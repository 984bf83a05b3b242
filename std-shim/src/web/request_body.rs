//! The body of a request, read as it arrives or whole.

use std::io::{self, BufRead, ErrorKind, Read};
use std::task::{Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, StatusCode};

use super::errors::{Failure, client_fault};
use super::exchange::{Chunk, Exchange};
use crate::{Deadline, cancel};

/// The body of a request, which arrives as it is read.
///
/// A client cannot send much more than the handler has read. One that sent `Expect: 100-continue` is
/// told to go on by the first read, so answering without reading spares it the upload.
///
/// Reading has no limit on length: [`Read::take`] sets one. A body that ends early is an error, never
/// a short one. A read fails with:
///
/// | Kind | When |
/// |---|---|
/// | `TimedOut` | Nothing came for the [body timeout](super::Builder::body_timeout). It can be tried again |
/// | `UnexpectedEof` | The client went away, or reset its HTTP/2 stream |
/// | `InvalidData` | The body is malformed |
///
/// What is left of a body is discarded when this is dropped, or when the response ends.
///
/// | When the body is dropped, or the response ends, before it is read | What happens |
/// |---|---|
/// | HTTP/1.1, at most 256 KiB left of a declared length | It is discarded within `body_timeout`, and the connection goes on |
/// | HTTP/1.1, otherwise, or the client awaits `100 Continue` | The connection closes after the response. Input is discarded meanwhile |
/// | HTTP/2 | It is discarded, and the stream is reset with no error 0.9 s after the handler returns |
pub struct RequestBody<'a> {
    exchange: &'a Exchange<'a>,
    /// How much has yet to arrive, if the client said.
    expected: Option<u64>,
    chunk: Bytes,
    has_ended: bool,
    trailers: Option<HeaderMap>,
    failure: Failure,
}

impl<'a> RequestBody<'a> {
    pub(super) fn new(exchange: &'a Exchange<'a>, length: Option<u64>) -> Self {
        Self {
            exchange,
            expected: length,
            chunk: Bytes::new(),
            has_ended: length == Some(0),
            trailers: None,
            failure: Failure::default(),
        }
    }

    /// Reads the rest of the body into memory, within the server's limits.
    ///
    /// # Errors
    ///
    /// Those of a read, and these. A handler that passes the error on has the status sent for it.
    ///
    /// | Kind | When | Status |
    /// |---|---|---|
    /// | `FileTooLarge` | The body is over [`max_body_bytes`](super::Builder::max_body_bytes) | `413` |
    /// | `OutOfMemory` | The server is at [`max_buffered_bytes`](super::Builder::max_buffered_bytes) | `503` |
    /// | `TimedOut` | The whole of it took longer than the body timeout | `408` |
    ///
    /// After an error, what had been read is gone, and every later read fails.
    pub fn read_whole(&mut self) -> io::Result<Bytes> {
        if self.has_ended {
            return Ok(Bytes::new());
        }
        self.failure.check()?;
        let body = self.collect();
        if body.is_err() {
            self.chunk = Bytes::new();
            self.exchange.buffered.release();
        }
        self.failure.record(body)
    }

    /// The fields that followed the body, once it has been read to its end.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }

    fn collect(&mut self) -> io::Result<Bytes> {
        let service = self.exchange.service;
        let limit = service.limits.body_bytes.min(service.budget.total);
        // Before the first read, which invites the body with `100 Continue`.
        let declared = (self.chunk.len() as u64).saturating_add(self.expected.unwrap_or(0));
        if declared > limit as u64 {
            return Err(self.too_large(limit));
        } else if declared > service.budget.free() as u64 {
            return Err(self.no_room());
        }
        let deadline = Deadline::after(service.limits.body_timeout);
        // A body of one chunk is never copied.
        let mut body = BytesMut::new();
        loop {
            self.fill(|| deadline)?;
            let chunk = mem::take(&mut self.chunk);
            if chunk.len() > limit - body.len() {
                return Err(self.too_large(limit));
            } else if !self.exchange.buffered.grow(chunk.len()) {
                return Err(self.no_room());
            } else if self.has_ended {
                return Ok(body.freeze());
            } else if body.is_empty() && self.expected == Some(0) {
                self.fill(|| deadline)?;
                return Ok(chunk);
            }
            body.extend_from_slice(&chunk);
        }
    }

    fn too_large(&self, limit: usize) -> io::Error {
        let cause = format!("the request's body is over the limit of {limit} bytes");
        self.reject(
            StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::FileTooLarge,
            &cause,
        )
    }

    fn no_room(&self) -> io::Error {
        let total = self.exchange.service.budget.total;
        let cause = format!("the server's {total} bytes for buffered bodies are in use");
        self.reject(
            StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::OutOfMemory,
            &cause,
        )
    }

    fn reject(&self, status: StatusCode, kind: ErrorKind, cause: &str) -> io::Error {
        self.exchange.set_rejection(Some(status));
        client_fault(kind, cause)
    }

    /// Waits until there is a chunk, or the body has ended.
    fn fill(&mut self, deadline: impl FnOnce() -> Deadline) -> io::Result<()> {
        if !self.chunk.is_empty() || self.has_ended {
            return Ok(());
        }
        self.failure.check()?;
        // An empty chunk would still keep its buffer from being used for the next.
        self.chunk = Bytes::new();
        let next = self.exchange.receive(deadline, |cx| {
            loop {
                match ready!(self.exchange.wire.poll_body(cx)) {
                    Ok(Chunk::Data(data)) if data.is_empty() => {}
                    next => return Poll::Ready(next),
                }
            }
        });
        let Ok(next) = next else {
            cancel::check()?;
            let cause = "the request's body did not arrive within the body timeout";
            return Err(self.reject(StatusCode::REQUEST_TIMEOUT, ErrorKind::TimedOut, cause));
        };
        let rejection = next.is_err().then_some(StatusCode::BAD_REQUEST);
        self.exchange.set_rejection(rejection);
        match self.failure.record(next)? {
            Chunk::Data(data) => {
                self.expected = (self.expected).map(|left| left.saturating_sub(data.len() as u64));
                self.chunk = data;
            }
            Chunk::End(trailers) => (self.has_ended, self.trailers) = (true, trailers),
        }
        Ok(())
    }
}

impl BufRead for RequestBody<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let timeout = self.exchange.service.limits.body_timeout;
        self.fill(|| Deadline::after(timeout))?;
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount.min(self.chunk.len()));
    }
}

impl Read for RequestBody<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        let length = self.fill_buf()?.read(buf)?;
        self.consume(length);
        Ok(length)
    }
}

impl Drop for RequestBody<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.exchange.wire.ignore_body();
        }
    }
}

impl fmt::Debug for RequestBody<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
