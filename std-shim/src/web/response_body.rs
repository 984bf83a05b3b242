//! The body of a streamed response.

use std::io::{self, Write};
use std::time::Duration;
use std::{fmt, mem};

use bytes::BytesMut;
use http::HeaderMap;

use super::Response;
use super::errors::{Failure, misuse};
use super::exchange::Exchange;
use crate::Deadline;

/// Small writes are gathered until they come to this. One of half this size goes by itself.
const BATCH_SIZE: usize = 64 << 10;
/// The most that one write takes, so that other tasks get their turns. Below this, a system call is
/// much cheaper for each byte the more it sends.
pub(super) const MAX_WRITE: usize = 1 << 20;
/// A write is sent at once if nothing has been for this long. Only by sending does a slow writer
/// find out that its client has gone.
const MAX_SILENCE: Duration = Duration::from_millis(100);

/// The body of a response that is being [streamed](super::Responder::stream).
///
/// Small writes are buffered, as is the head, until [`flush`](Write::flush) or until there is enough to
/// send. A write waits while the client is behind, so a response takes little memory however long it
/// is. Once a write or a flush has failed, so do all later ones, and the response.
///
/// Writes fail after the client has gone, and the handler is [cancelled](super::Server::serve_streaming).
///
/// | What happens | The handler | The client |
/// |---|---|---|
/// | The handler fails, panics or returns before anything is sent | | `500`, or the status that says why its body could not be read |
/// | The closure fails or panics later, or writes more or less than its `Content-Length` | Gets the error from `stream` | What was flushed, and then no last chunk, or too few bytes. A reset on HTTP/2 and HTTP/1.0 |
/// | The client goes away | `UnexpectedEof` from a read, and `BrokenPipe` from a write | |
/// | The client takes nothing for `write_timeout` | `TimedOut` | As for a failure |
///
/// A handler that has flushed every declared byte has sent a complete response.
pub struct ResponseBody<'a> {
    exchange: &'a Exchange<'a>,
    /// Until it is sent.
    head: Option<Response<()>>,
    declared_length: Option<u64>,
    length: u64,
    /// Holds the last declared byte unless that is flushed, so that a handler that fails after
    /// writing it leaves a body that is too short.
    buffer: BytesMut,
    send_by: Deadline,
    trailers: Option<HeaderMap>,
    failure: Failure,
}

impl<'a> ResponseBody<'a> {
    pub(super) fn new(
        exchange: &'a Exchange<'a>,
        head: Response<()>,
        declared_length: Option<u64>,
    ) -> Self {
        Self {
            exchange,
            head: Some(head),
            declared_length,
            length: 0,
            buffer: BytesMut::new(),
            send_by: Deadline::after(MAX_SILENCE),
            trailers: None,
            failure: Failure::default(),
        }
    }

    /// Sets the fields that are to follow the body.
    ///
    /// HTTP/1.1 sends only those that the head names in `Trailer`, only if the head has no
    /// `Content-Length`, and only to a client that sent `TE: trailers`.
    pub fn set_trailers(&mut self, trailers: HeaderMap) {
        self.trailers = Some(trailers);
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.failure.check()?;
        if let Some(declared) = self.declared_length.filter(|&length| length != self.length) {
            let length = self.length;
            let cause =
                format!("the body has {length} bytes, but its Content-Length is {declared}");
            return Err(misuse(cause));
        }
        self.start()?;
        self.exchange.stop_watching();
        self.exchange
            .transmit(|wire| wire.finish(self.buffer.freeze(), self.trailers))
    }

    fn start(&mut self) -> io::Result<()> {
        match self.head.take() {
            Some(head) => self.exchange.wire.start(self.exchange.commit(head)),
            None => Ok(()),
        }
    }

    fn send(&mut self, data: &[u8]) -> io::Result<()> {
        self.start()?;
        self.exchange.transmit(|wire| wire.write(data))?;
        self.send_by = Deadline::after(MAX_SILENCE);
        Ok(())
    }

    fn append(&mut self, mut buf: &[u8]) -> io::Result<()> {
        self.exchange.check_client()?;
        self.length += buf.len() as u64;
        if let Some(declared) = self.declared_length.filter(|&length| length < self.length) {
            let cause = format!("the body is longer than its Content-Length of {declared}");
            return Err(misuse(cause));
        }
        let is_large = buf.len() >= BATCH_SIZE / 2;
        if !self.buffer.is_empty() && (is_large || self.buffer.len() + buf.len() > BATCH_SIZE) {
            let data = self.buffer.split();
            self.send(&data)?;
        }
        let is_last = self.declared_length == Some(self.length);
        if is_large {
            let now;
            (now, buf) = buf.split_at(buf.len() - usize::from(is_last));
            self.send(now)?;
        }
        self.buffer.extend_from_slice(buf);
        if !is_last && self.send_by.has_passed() {
            self.send_now()?;
        }
        Ok(())
    }

    /// Gives up the buffer too, since a handler that flushes may have nothing to say for a long time.
    fn send_now(&mut self) -> io::Result<()> {
        let data = mem::take(&mut self.buffer);
        if self.declared_length == Some(self.length) {
            self.exchange.stop_watching();
        }
        self.send(&data)?;
        self.exchange.wire.flush();
        Ok(())
    }
}

impl Write for ResponseBody<'_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.failure.check()?;
        let buf = &buf[..buf.len().min(MAX_WRITE)];
        let appended = self.append(buf);
        self.failure.record(appended).map(|()| buf.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.failure.check()?;
        let sent = self.exchange.check_client().and_then(|()| self.send_now());
        self.failure.record(sent)
    }
}

impl fmt::Debug for ResponseBody<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody")
            .field("length", &self.length)
            .finish_non_exhaustive()
    }
}
