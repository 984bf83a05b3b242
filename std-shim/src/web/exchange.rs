//! One request and its response: what a handler's types need from either version of HTTP.
//!
//! ```text
//! RequestBody, Responder, ResponseBody, Upgraded -> Exchange -> dyn Wire -> hyper or h2
//! ```

use std::future::poll_fn;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};
use hyper::upgrade::OnUpgrade;

use super::budget::Share;
use super::departure::Watched;
use super::errors::{body_cut_short, client_gone, is_routine};
use super::message::{self, plain_response};
use super::service::{Service, poll_once};
use super::{RequestBody, Responder, Response, StreamingRequest};
use crate::future::block_on_within;
use crate::io::stderr;
use crate::{Deadline, WaitError, cancel};

/// A piece of a request's body.
pub(super) enum Chunk {
    Data(Bytes),
    /// With the trailers.
    End(Option<HeaderMap>),
}

/// A version of HTTP, as one request sees it.
///
/// One task may read while another writes. The callers see to it that there is at most one of each.
/// Reads are polled, and the caller gives them a deadline. Writes park, until the write timeout.
///
/// A response is one call of `send`; or `start` or `upgrade`, any number of `write`, and `finish`. If the
/// last call is never made or fails, the wire makes sure that the client can tell. After an upgrade, the
/// other protocol's bytes take the place of both bodies.
pub(super) trait Wire: Sync {
    fn poll_body(&self, cx: &mut Context) -> Poll<io::Result<Chunk>>;
    fn has_unread_body(&self) -> bool;
    /// Discards the rest of the request's body as it arrives. Never waits.
    fn ignore_body(&self);
    /// Fails if the client is known to have gone.
    fn check_client(&self) -> io::Result<()> {
        Ok(())
    }

    fn send(&self, response: Response) -> io::Result<()>;

    fn start(&self, head: Response<()>) -> io::Result<()>;
    /// Returns once most of `data` has left memory.
    fn write(&self, data: &[u8]) -> io::Result<()>;
    /// Hurries what has been written to the client.
    fn flush(&self) {}
    fn finish(&self, data: Bytes, trailers: Option<HeaderMap>) -> io::Result<()>;

    fn upgrade(&self, head: Response<()>) -> io::Result<()>;
}

/// What a request's head says about the responses that it can have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ordinary,
    Head,
    Connect,
    /// HTTP/1.1 with an `Upgrade` field, which hyper marks.
    Upgrade,
}

pub(super) struct Exchange<'a> {
    pub(super) wire: &'a dyn Wire,
    pub(super) service: &'a Service,
    watched: Option<&'a Watched>,
    pub(super) kind: Kind,
    pub(super) buffered: Share<'a>,
    /// Whether a response has been given to the wire.
    answered: AtomicBool,
    /// The status that says what is wrong with the request, or zero.
    rejection: AtomicU16,
}

/// Calls the handler, which may park, and answers for it if it does not. `length` is that of the
/// request's body, if it is known. Returns whether the request was rejected.
pub(super) fn run(
    wire: &dyn Wire,
    service: &Service,
    watched: Option<&Watched>,
    mut head: Parts,
    length: Option<u64>,
) -> bool {
    let kind = match head.method {
        Method::HEAD => Kind::Head,
        Method::CONNECT => Kind::Connect,
        _ if head.extensions.get::<OnUpgrade>().is_some() => Kind::Upgrade,
        _ => Kind::Ordinary,
    };
    let exchange = Exchange {
        wire,
        service,
        watched,
        kind,
        buffered: service.budget.empty_share(),
        answered: AtomicBool::new(false),
        rejection: AtomicU16::new(0),
    };
    match message::normalize_request(&mut head, length, service.limits.head_bytes) {
        Ok(()) => {
            let request = StreamingRequest::from_parts(head, RequestBody::new(&exchange, length));
            let handler = || (service.handler)(request, Responder::new(&exchange));
            exchange.tell_watcher(Watched::begin_request);
            let outcome = panic::catch_unwind(AssertUnwindSafe(handler));
            exchange.stop_watching();
            if let Ok(Err(error)) = outcome
                && !is_routine(&error)
            {
                report(service, &error);
            }
        }
        Err(status) => exchange.set_rejection(Some(status)),
    }
    let rejection = exchange.rejection();
    if !exchange.answered.load(Relaxed) {
        let mut response = plain_response(match rejection {
            Some(status) => status,
            None if cancel::requested() => StatusCode::SERVICE_UNAVAILABLE,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        });
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            let seconds = HeaderValue::from_static("1");
            response.headers_mut().insert(RETRY_AFTER, seconds);
        }
        let _ = Responder::new(&exchange).send(response);
    }
    rejection.is_some()
}

#[cold]
fn report(service: &Service, error: &io::Error) {
    match &service.on_error {
        Some(hook) => _ = panic::catch_unwind(AssertUnwindSafe(|| hook(error))),
        None => {
            // Quoted, since it may have a client's text in it.
            let text = error.to_string();
            _ = writeln!(stderr(), "sapwood: a handler failed: {text:?}");
        }
    }
}

impl Exchange<'_> {
    pub(super) fn tell_watcher(&self, tell: impl FnOnce(&Watched)) {
        self.watched.map(tell);
    }

    /// Comes before the last write of a response, on seeing which a client may well leave.
    pub(super) fn stop_watching(&self) {
        self.tell_watcher(|watched| watched.owes_answer.store(false, Relaxed));
    }

    fn is_abandoned(&self) -> bool {
        self.watched.is_some_and(Watched::is_abandoned)
    }

    /// Parks until `poll` has input. A handler that was cancelled for its client's leaving is told that.
    pub(super) fn receive<T>(
        &self,
        deadline: impl FnOnce() -> Deadline,
        mut poll: impl FnMut(&mut Context) -> Poll<io::Result<T>>,
    ) -> Result<io::Result<T>, WaitError> {
        sapwood_runtime::reactor::spend_budget();
        self.tell_watcher(|watched| _ = watched.progress.fetch_add(2, Relaxed));
        if cancel::check().is_ok()
            && let Poll::Ready(input) = poll_once(&mut poll)
        {
            return Ok(input);
        }
        match block_on_within(deadline(), poll_fn(&mut poll)) {
            Err(WaitError::Cancelled) if self.is_abandoned() => Ok(match poll_once(poll) {
                Poll::Ready(input) => input,
                Poll::Pending => Err(body_cut_short()),
            }),
            outcome => outcome,
        }
    }

    /// Makes a write, which may park.
    pub(super) fn transmit<T>(
        &self,
        write: impl FnOnce(&dyn Wire) -> io::Result<T>,
    ) -> io::Result<T> {
        sapwood_runtime::reactor::spend_budget();
        let count = |watched: &Watched| _ = watched.progress.fetch_add(1, Relaxed);
        self.tell_watcher(count);
        let written = write(self.wire);
        self.tell_watcher(count);
        written.map_err(|error| match WaitError::of(&error) {
            Some(WaitError::Cancelled) => self.check_client().err().unwrap_or(error),
            _ => error,
        })
    }

    pub(super) fn set_rejection(&self, status: Option<StatusCode>) {
        let code = status.map_or(0, |status| status.as_u16());
        self.rejection.store(code, Relaxed);
    }

    fn rejection(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.rejection.load(Relaxed)).ok()
    }

    /// Fails if the client has gone, or the task has been cancelled.
    pub(super) fn check_client(&self) -> io::Result<()> {
        if self.is_abandoned() {
            return self.wire.check_client().and(Err(client_gone()));
        }
        cancel::check()?;
        self.wire.check_client()
    }

    /// Makes `response` the answer, which the caller must then give to the wire.
    pub(super) fn commit<B>(&self, mut response: Response<B>) -> Response<B> {
        self.answered.store(true, Relaxed);
        if response.version() != Version::HTTP_10 {
            *response.version_mut() = Version::HTTP_11;
        }
        if self.rejection().is_some() {
            message::ask_to_close(response.headers_mut());
        }
        response
    }
}
