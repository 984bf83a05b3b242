//! The three ways to answer a request.

use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use super::errors::{client_fault, misuse};
use super::exchange::{Exchange, Kind};
use super::{Response, ResponseBody, Upgraded, message};

/// The right to answer one request, once: whole, as a stream, or by switching protocols.
///
/// Every write fails with `TimedOut` if the client takes nothing for the
/// [write timeout](super::Builder::write_timeout). It also obeys cancellation, which is how the end
/// of a drain reaches a handler. A call that is given a response it cannot send fails with
/// `InvalidInput`.
#[must_use = "the client gets a 500 unless this is used"]
pub struct Responder<'a> {
    exchange: &'a Exchange<'a>,
}

impl<'a> Responder<'a> {
    pub(super) fn new(exchange: &'a Exchange<'a>) -> Self {
        Self { exchange }
    }

    /// Sends a whole response.
    pub fn send(self, response: Response<impl Into<Bytes>>) -> io::Result<()> {
        self.send_bytes(response.map(Into::into))
    }

    /// Sends `head`, with the body that `write` writes.
    ///
    /// The response is complete only if `write` returns `Ok` and no write has failed. Otherwise the
    /// client sees it fail, or gets `500` if none of it has been sent. If `head` has a
    /// `Content-Length`, the body must have that length.
    ///
    /// `write` is not called for a response that has no body: one to `HEAD`, or with the status
    /// `204`, `205` or `304`.
    ///
    /// ```
    /// use std::io::{self, Write};
    /// use std::time::Duration;
    /// use sapwood::{serve::Shutdown, web};
    ///
    /// fn ticks(responder: web::Responder) -> io::Result<()> {
    ///     responder.stream(web::Response::new(()), |body| {
    ///         while Shutdown::global().wait_within(Duration::from_secs(1)).is_err() {
    ///             writeln!(body, "tick")?;
    ///             body.flush()?;
    ///         }
    ///         writeln!(body, "goodbye")
    ///     })
    /// }
    /// ```
    pub fn stream(
        self,
        mut head: Response<()>,
        write: impl FnOnce(&mut ResponseBody<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.check_final(head.status())?;
        let length = message::content_length(head.headers())?;
        head.headers_mut().remove(TRANSFER_ENCODING);
        if let Some(length) = length {
            head.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        if self.exchange.kind == Kind::Head || !message::allows_body(head.status()) {
            return self.send(head.map(|()| Bytes::new()));
        }
        let is_event_stream = message::is_event_stream(head.headers());
        (self.exchange)
            .tell_watcher(|watched| watched.is_event_stream.store(is_event_stream, Relaxed));
        let mut body = ResponseBody::new(self.exchange, head, length);
        write(&mut body)?;
        body.finish()
    }

    /// Sends `head`, and then gives the connection to `run`, to speak another protocol on.
    ///
    /// The status must be `101` for an HTTP/1.1 request with an `Upgrade` field, or `2xx` for a
    /// `CONNECT`. On HTTP/2, `run` gets that request's stream. A body must have been read first.
    ///
    /// The connection keeps its slot in the cap, and a drain waits for it. It ends in good order if
    /// `run` returns `Ok`, and with a reset if `run` fails or panics before it has finished the
    /// output itself.
    ///
    /// ```
    /// use std::io;
    /// use sapwood::{net::{Shutdown, TcpStream}, thread, web};
    ///
    /// fn tunnel(target: TcpStream, responder: web::Responder) -> io::Result<()> {
    ///     responder.upgrade(web::Response::new(()), |client| {
    ///         thread::scope(|scope| {
    ///             let download = scope.spawn(|| {
    ///                 let copied = io::copy(&mut &target, &mut { client });
    ///                 copied.and_then(|_| client.finish()).inspect_err(|_| scope.cancel())
    ///             });
    ///             let upload = scope.spawn(|| {
    ///                 let copied = io::copy(&mut { client }, &mut &target);
    ///                 copied.and_then(|_| target.shutdown(Shutdown::Write)).inspect_err(|_| scope.cancel())
    ///             });
    ///             download.join().unwrap().and(upload.join().unwrap())
    ///         })
    ///     })
    /// }
    /// ```
    pub fn upgrade(
        self,
        mut head: Response<()>,
        run: impl FnOnce(&Upgraded<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let status = head.status();
        match self.exchange.kind {
            Kind::Upgrade if status == StatusCode::SWITCHING_PROTOCOLS => {}
            Kind::Connect if status.is_success() => {}
            Kind::Upgrade => return Err(misuse(format!("an upgrade needs 101, not {status}"))),
            Kind::Connect => return Err(misuse(format!("a tunnel needs 2xx, not {status}"))),
            Kind::Ordinary | Kind::Head => {
                return Err(misuse("the client asked for no upgrade or tunnel"));
            }
        }
        if self.exchange.wire.has_unread_body() {
            self.exchange.set_rejection(Some(StatusCode::BAD_REQUEST));
            let cause = "the request's body must be read before an upgrade";
            return Err(client_fault(io::ErrorKind::InvalidInput, cause));
        }
        head.headers_mut().remove(CONTENT_LENGTH);
        head.headers_mut().remove(TRANSFER_ENCODING);
        self.exchange
            .transmit(|wire| wire.upgrade(self.exchange.commit(head)))?;
        let stream = Upgraded::new(self.exchange);
        run(&stream)?;
        stream.finish()
    }

    /// Fails if there is no use in preparing an answer.
    pub(super) fn check_client(&self) -> io::Result<()> {
        self.exchange.check_client()
    }

    fn send_bytes(self, mut response: Response) -> io::Result<()> {
        self.check_final(response.status())?;
        message::normalize_response(&mut response, self.exchange.kind == Kind::Head);
        self.exchange.stop_watching();
        self.exchange.wire.send(self.exchange.commit(response))
    }

    /// Refuses a status after which the client would wait for another response, or another protocol.
    fn check_final(&self, status: StatusCode) -> io::Result<()> {
        if status.is_success() && self.exchange.kind == Kind::Connect {
            (self.exchange).set_rejection(Some(StatusCode::NOT_IMPLEMENTED));
            let cause = "only `Responder::upgrade` can accept a CONNECT";
            Err(client_fault(io::ErrorKind::InvalidInput, cause))
        } else if status.is_informational() {
            Err(misuse(format!("{status} is not a final status")))
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for Responder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}
