//! One HTTP/1.1 request, as its handler sees it.
//!
//! The handler's own reads and writes turn the codec and use the socket. A write returns when the
//! kernel has all of it. The lock is held only for a poll, never for a wait.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Version};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::Link;
use super::codec::{Codec, Extent, Outgoing};
use crate::Deadline;
use crate::serve::Ending;
use crate::web::errors::{self, body_cut_short, body_discarded, body_malformed, client_fault};
use crate::web::exchange::{self, Chunk, Wire};
use crate::web::service::poll_once;
use crate::web::transport::await_peer;
use crate::web::{Response, message};

/// The most of an unread body that is worth discarding to keep the connection.
const MAX_DISCARD: u64 = 256 << 10;
/// After so many steps a poll returns to its caller, who can look at its deadline however fast the
/// peer sends.
const STEPS_PER_POLL: usize = 64;

struct Http1<'a> {
    link: &'a Link<'a>,
    is_http10: bool,
    state: Mutex<State<'a>>,
}

struct State<'a> {
    codec: &'a mut Codec,
    /// Until it has ended or failed.
    body: Option<Incoming>,
    /// Polling the body now would have hyper write `100 Continue`.
    awaits_continue: bool,
    is_ignored: bool,
    has_failed: bool,
    /// hyper has the response's head, and from now on only the writer flushes.
    has_begun: bool,
    is_upgraded: bool,
    is_complete: bool,
    /// No request can follow this one.
    closes: bool,
}

/// Has the request on the desk answered. Returns how the connection is to end, unless it can go on.
pub(super) fn answer(link: &Link, codec: &mut Codec) -> Option<Ending> {
    let (head, body) = codec.desk.lock().request.take()?.into_parts();
    let length = body.size_hint().exact();
    let (has_body, is_connect) = (length != Some(0), head.method == Method::CONNECT);
    let is_http10 = head.version == Version::HTTP_10;
    codec.is_private |= is_http10 || length.is_none();
    let wire = Http1 {
        link,
        is_http10,
        state: Mutex::new(State {
            codec,
            body: has_body.then_some(body),
            awaits_continue: has_body && message::expects_continue(&head),
            is_ignored: false,
            has_failed: false,
            has_begun: false,
            is_upgraded: false,
            is_complete: false,
            // What follows a `CONNECT` was meant for the tunnel, and must not be read as a request.
            closes: is_connect || has_body && message::asks_to_close(&head.headers),
        }),
    };
    let rejected = exchange::run(&wire, link.service, link.watched.as_deref(), head, length);

    let mut state = wire.state.into_inner();
    let goes_on = state.is_complete && !state.closes && state.codec.outcome.is_none();
    if goes_on && state.body.as_ref().is_some_and(is_worth_discarding) {
        let deadline = Deadline::after(link.service.limits.body_timeout);
        let discard = |cx: &mut Context| state.poll_discard(link, cx).map(Some);
        await_peer(deadline, &link.service.shutdown, || false, discard);
        state.codec.turn();
    }
    if state.body.is_some() || state.has_failed || !goes_on && (rejected || is_connect) {
        return Some(Ending::Rejected);
    }
    (!goes_on || state.codec.outcome.is_some()).then_some(Ending::Finished)
}

fn is_worth_discarding(body: &Incoming) -> bool {
    (body.size_hint().exact()).is_some_and(|left| left <= MAX_DISCARD)
}

impl State<'_> {
    fn poll_body(&mut self, link: &Link, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        let chunk = ready!(self.poll_frame(link, cx));
        if !matches!(chunk, Ok(Chunk::Data(_)))
            || self.body.as_ref().is_some_and(Body::is_end_stream)
        {
            (self.body, self.has_failed) = (None, chunk.is_err());
            self.codec.desk.lock().input.release();
        }
        Poll::Ready(chunk)
    }

    fn poll_frame(&mut self, link: &Link, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        self.invite_body();
        let body = match &mut self.body {
            Some(body) => body,
            None if self.has_failed => return Poll::Ready(Err(body_cut_short())),
            None => return Poll::Ready(Ok(Chunk::End(None))),
        };
        for _ in 0..STEPS_PER_POLL {
            let left = body.size_hint().exact();
            if left.is_none() {
                // hyper may hold more chunks of the last piece.
                self.codec.turn();
            }
            if let Poll::Ready(frame) = poll_once(|cx| Pin::new(&mut *body).poll_frame(cx)) {
                return Poll::Ready(match frame {
                    Some(Ok(frame)) if frame.is_data() => {
                        Ok(Chunk::Data(frame.into_data().unwrap_or_default()))
                    }
                    Some(Err(error)) => Err(body_malformed(error.source().unwrap_or(&error))),
                    end => Ok(Chunk::End(
                        end.and_then(|end| end.ok()?.into_trailers().ok()),
                    )),
                });
            }
            let mut desk = self.codec.desk.lock();
            if !self.has_begun {
                let _ = desk.output.poll_flush(link.transport, cx, &[]);
            }
            let filled = ready!(desk.input.poll_fill(link.transport, cx));
            if filled.is_err() || desk.input.unread().is_empty() || self.codec.outcome.is_some() {
                return Poll::Ready(Err(body_cut_short()));
            }
            desk.offer(left.map_or(Extent::Chunks, Extent::Length));
            drop(desk);
            self.codec.turn();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Has hyper write `100 Continue`, if the client is waiting for it and no head has been written.
    fn invite_body(&mut self) {
        if std::mem::take(&mut self.awaits_continue)
            && let Some(body) = &mut self.body
        {
            // It has been offered none of the body, so this takes nothing.
            let _ = poll_once(|cx| Pin::new(body).poll_frame(cx));
            self.codec.turn();
        }
    }

    fn poll_upgraded(&self, link: &Link, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        let input = &mut self.codec.desk.lock().input;
        let filled = ready!(input.poll_fill(link.transport, cx));
        filled.map_err(|error| client_fault(error.kind(), error))?;
        let data = Bytes::copy_from_slice(input.take(usize::MAX));
        input.release();
        let chunk = (!data.is_empty()).then_some(Chunk::Data(data));
        Poll::Ready(Ok(chunk.unwrap_or(Chunk::End(None))))
    }

    fn poll_discard(&mut self, link: &Link, cx: &mut Context) -> Poll<()> {
        for _ in 0..STEPS_PER_POLL {
            if self.body.is_none() {
                return Poll::Ready(());
            }
            drop(ready!(self.poll_body(link, cx)));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn ignore_body(&mut self, link: &Link) {
        if self.body.is_some() && !std::mem::replace(&mut self.is_ignored, true) {
            // A reader may be waiting for it, and a writer has to start discarding it.
            link.transport.peer().try_again();
        }
    }
}

impl Http1<'_> {
    /// Gives hyper the response, with `Connection: close` if no request can follow it.
    fn put(&self, state: &mut State, mut response: Response<Outgoing>) {
        // hyper does not end a chunked body with trailers that outlasts a response of declared length.
        let is_in_the_way = |body: &Incoming| match state.is_ignored {
            _ if self.is_http10 => true,
            true => !is_worth_discarding(body),
            false => {
                body.size_hint().exact().is_none()
                    && response.headers().contains_key(CONTENT_LENGTH)
            }
        };
        if state.closes
            || state.awaits_continue
            || self.link.service.shutdown.requested()
            || state.body.as_ref().is_some_and(is_in_the_way)
        {
            message::ask_to_close(response.headers_mut());
        }
        let closes = message::asks_to_close(response.headers());
        if closes && self.is_http10 {
            // Otherwise hyper adds `keep-alive` beside `close`, if the client asked for it.
            *response.version_mut() = Version::HTTP_10;
        }
        (state.closes, state.has_begun) = (closes, true);
        state.codec.desk.lock().response = Some(response);
    }

    /// Has hyper format what `give` leaves for it, and writes that with `data` in its place.
    fn transmit(
        &self,
        data: &[u8],
        is_last: bool,
        give: impl FnOnce(&mut State),
    ) -> io::Result<()> {
        let (transport, mut give) = (self.link.transport, Some(give));
        let sent = transport.peer().wait_for_write(|cx| {
            let state = &mut *self.state.lock();
            if let Some(give) = give.take() {
                if is_last {
                    state.ignore_body(self.link);
                }
                give(state);
                state.codec.turn();
                if let Some(Err(error)) = &state.codec.outcome {
                    return Poll::Ready(Err(errors::misuse(error.to_string())));
                }
            }
            let flushed = state
                .codec
                .desk
                .lock()
                .output
                .poll_flush(transport, cx, data);
            if flushed.is_pending() && state.is_ignored {
                // Many clients read nothing until they have sent everything.
                let _ = state.poll_discard(self.link, cx);
            }
            ready!(flushed).map_err(|_| errors::client_gone())?;
            state.is_complete = is_last;
            Poll::Ready(Ok(()))
        });
        match transport.peer().has_stalled() {
            true => Err(errors::write_timed_out()),
            false => sent,
        }
    }
}

impl Wire for Http1<'_> {
    fn poll_body(&self, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        match &mut *self.state.lock() {
            state if state.is_upgraded => state.poll_upgraded(self.link, cx),
            state if state.is_ignored => Poll::Ready(Err(body_discarded())),
            state => state.poll_body(self.link, cx),
        }
    }

    fn has_unread_body(&self) -> bool {
        let state = self.state.lock();
        state.body.is_some() || state.has_failed
    }

    fn ignore_body(&self) {
        self.state.lock().ignore_body(self.link);
    }

    fn send(&self, response: Response) -> io::Result<()> {
        let (head, data) = response.into_parts();
        let response = Response::from_parts(head, Outgoing::Whole(data.len()));
        self.transmit(&data, true, |state| self.put(state, response))
    }

    fn start(&self, mut head: Response<()>) -> io::Result<()> {
        let is_http10 = self.is_http10 || head.version() == Version::HTTP_10;
        if is_http10 && !head.headers().contains_key(CONTENT_LENGTH) {
            // Only the end of the connection can end this body.
            message::ask_to_close(head.headers_mut());
            self.link.transport.peer().set_resets(true);
        }
        let state = &mut *self.state.lock();
        if head.status().is_success() && !state.is_ignored {
            // The handler may yet read the body, and `100 Continue` cannot follow the head.
            state.invite_body();
        }
        state.codec.desk.lock().chunk = (0, None, false);
        let body = Outgoing::Streamed(state.codec.desk.clone());
        self.put(state, head.map(|()| body));
        state.codec.turn();
        Ok(())
    }

    fn write(&self, data: &[u8]) -> io::Result<()> {
        self.transmit(data, false, |state| match state.is_upgraded {
            true => state.codec.desk.lock().output.gap = (0, data.len()),
            false => state.codec.desk.lock().chunk.0 = data.len(),
        })
    }

    fn finish(&self, data: Bytes, trailers: Option<HeaderMap>) -> io::Result<()> {
        if self.state.lock().is_upgraded {
            let finished = self.link.transport.finish_output();
            finished.map_err(|error| client_fault(error.kind(), error))?;
        } else {
            let chunk = (data.len(), trailers, true);
            self.transmit(&data, true, |state| state.codec.desk.lock().chunk = chunk)?;
        }
        self.link.transport.peer().set_resets(false);
        Ok(())
    }

    fn upgrade(&self, head: Response<()>) -> io::Result<()> {
        self.transmit(&[], false, |state| {
            (state.closes, state.has_begun, state.is_upgraded) = (true, true, true);
            state.codec.desk.lock().response = Some(head.map(|()| Outgoing::Whole(0)));
        })?;
        self.link.transport.peer().set_resets(true);
        Ok(())
    }
}
