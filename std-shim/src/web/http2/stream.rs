//! One HTTP/2 stream, from its request to the last byte of its response, on a task of its own.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, StreamId};
use http::header::{CONTENT_LENGTH, DATE};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use super::output::{MAX_RESERVATION, Output};
use super::streams::{Head, PeerWait, Streams};
use crate::future::block_on_within;
use crate::reactor::Interest;
use crate::thread::{self, Scope};
use crate::web::errors::{body_cut_short, body_discarded, body_malformed};
use crate::web::exchange::{self, Chunk, Wire};
use crate::web::service::{CLIENT, out_of_line, poll_once};
use crate::web::transport::IN_TRANSIT;
use crate::web::{Response, message};
use crate::{Deadline, WaitError};

/// Starts the stream's task, or refuses the stream if too many handlers are running.
pub(super) fn start<'scope, 'env>(
    scope: &'scope Scope<'scope, 'env>,
    shared: &'env Streams<'env>,
    request: http::Request<RecvStream>,
    reply: SendResponse<Bytes>,
) {
    let reply = Arc::new(Mutex::new(reply));
    if is_reset(&reply) {
        return out_of_line(move || drop((request, reply)));
    }
    let Some((task, handler, unanswered)) = shared.admit() else {
        return out_of_line(move || {
            reply.lock().send_reset(Reason::REFUSED_STREAM);
            drop((request, reply));
        });
    };
    let client = CLIENT.with(|client| client.borrow().clone());
    // If no task can be started, dropping the stream resets it.
    let spawned = thread::Builder::new().spawn_scoped(scope, move || {
        let _task = task;
        CLIENT.with(|own| own.replace(client));
        let (head, body) = request.into_parts();
        let stream = out_of_line(|| Stream::new(shared, &head, body, reply, unanswered));
        stream.run(head, handler);
        out_of_line(|| drop(stream));
    });
    if spawned.is_err() {
        shared.service.shutdown.record_loss();
    }
}

/// Once the head has been sent this says that it is the wrong call to make, unless there is a reset. So
/// it never displaces the waker of a writer.
pub(super) fn is_reset(head: &Head) -> bool {
    match poll_once(|cx| head.lock().poll_reset(cx)) {
        Poll::Ready(Err(error)) => error.is_io() || error.reason().is_some(),
        polled => polled.is_ready(),
    }
}

/// The locks are never held during a wait. `input` is locked before `reply`.
struct Stream<'a> {
    shared: &'a Streams<'a>,
    id: StreamId,
    head: Head,
    is_head: bool,
    is_connect: bool,
    input: Mutex<Input<'a>>,
    reply: Mutex<Reply<'a>>,
}

struct Input<'a> {
    /// Unless the connection's task has it, to discard.
    body: Option<RecvStream>,
    wait: PeerWait<'a>,
}

struct Reply<'a> {
    awaits_continue: bool,
    /// From the head to the end of the response, except while the writer has taken it.
    output: Option<Output<'a>>,
    unanswered: Option<Arc<()>>,
    is_tunnel: bool,
}

impl<'a> Stream<'a> {
    fn new(
        shared: &'a Streams<'a>,
        head: &Parts,
        body: RecvStream,
        reply: Head,
        unanswered: Arc<()>,
    ) -> Self {
        let id = reply.lock().stream_id();
        Self {
            shared,
            id,
            head: reply,
            is_head: head.method == Method::HEAD,
            is_connect: head.method == Method::CONNECT,
            reply: Mutex::new(Reply {
                awaits_continue: message::expects_continue(head) && !body.is_end_stream(),
                output: None,
                unanswered: Some(unanswered),
                is_tunnel: false,
            }),
            input: Mutex::new(Input {
                body: Some(body),
                wait: shared.peer_wait(id, Interest::Read),
            }),
        }
    }

    fn run(&self, head: Parts, handler: Arc<()>) {
        // The data of a `CONNECT` is meant for a tunnel. A declared length of zero is not passed on,
        // since trailers may still follow.
        let declared = message::content_length(&head.headers).unwrap_or(None);
        let length = match self.has_unread_body() {
            true => declared.filter(|&length| length > 0),
            false => Some(0),
        };
        let watched = out_of_line(|| {
            self.input
                .lock()
                .body
                .as_mut()
                .and_then(|body| self.shared.watch(self.id, &self.head, body))
        });
        if self.check_client().is_ok() {
            exchange::run(self, self.shared.service, watched.as_deref(), head, length);
        }
        self.shared.unwatch(self.id);
        drop(handler);

        let mut reply = self.reply.lock();
        let (unfinished, is_tunnel) = (reply.output.take(), reply.is_tunnel);
        reply.unanswered = None;
        drop(reply);
        let ignored = self.shared.take_ignored(self.id);
        let body = ignored.or_else(|| self.input.lock().body.take());
        match (unfinished, body) {
            (Some(mut output), body) => {
                let _ = output.flush();
                output.reset(match is_tunnel {
                    true => Reason::CONNECT_ERROR,
                    false => Reason::INTERNAL_ERROR,
                });
                out_of_line(|| drop(body));
            }
            (None, Some(body)) => {
                self.input.lock().body = Some(body);
                if is_tunnel || !self.is_connect {
                    self.discard_body();
                }
            }
            (None, None) => {}
        }
    }

    /// Reads an unwanted body for a short while. Dropping it would reset the stream, and although that
    /// is allowed after a whole response, curl then reports the reset and not the response.
    fn discard_body(&self) {
        if self.has_input_ended() {
            return;
        }
        let deadline = Deadline::after(IN_TRANSIT);
        while !deadline.has_passed() {
            let chunk = poll_fn(|cx| self.input.lock().poll(cx));
            if !matches!(block_on_within(deadline, chunk), Ok(Ok(Chunk::Data(_)))) {
                return;
            }
        }
    }

    fn has_input_ended(&self) -> bool {
        out_of_line(|| (self.input.lock().body.as_ref()).is_some_and(RecvStream::is_end_stream))
    }

    fn send_head(&self, head: Response<()>, is_last: bool) -> io::Result<()> {
        let (mut head, ()) = head.into_parts();
        message::adapt_fields_to_http2(&mut head.headers);
        head.headers
            .entry(DATE)
            .or_insert_with(|| self.shared.date());
        out_of_line(|| {
            let mut reply = self.reply.lock();
            reply.awaits_continue = false;
            let sent = self
                .head
                .lock()
                .send_response(Response::from_parts(head, ()), is_last);
            let stream = sent.map_err(|_| self.shared.client_gone())?;
            reply.output = (!is_last).then(|| Output::new(self.shared, stream));
            Ok(())
        })
    }

    /// Runs `send`, which may park, and resets the stream if it fails.
    fn with_output(
        &self,
        is_last: bool,
        send: impl FnOnce(&mut Output<'a>) -> io::Result<()>,
    ) -> io::Result<()> {
        let output = self.reply.lock().output.take();
        let mut output = output.ok_or_else(|| self.shared.client_gone())?;
        let sent = send(&mut output);
        match sent {
            Err(_) => output.reset(Reason::CANCEL),
            Ok(()) if is_last => out_of_line(|| drop(output)),
            Ok(()) => self.reply.lock().output = Some(output),
        }
        sent
    }

    fn invite_body(&self) {
        let mut reply = self.reply.lock();
        if std::mem::take(&mut reply.awaits_continue) {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            let _ = out_of_line(|| self.head.lock().send_informational(interim));
        }
    }

    /// Comes before the response's last frame, on seeing which the peer may open another stream.
    fn begin_last_write(&self) {
        self.reply.lock().unanswered = None;
        self.ignore_body();
    }
}

impl Input<'_> {
    fn poll(&mut self, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        let body = self.body.as_mut().ok_or_else(body_discarded)?;
        let shared = self.wait.shared;
        let next = self.wait.poll(cx, |cx| match ready!(body.poll_data(cx)) {
            Some(data) => Poll::Ready(data.map(|data| {
                shared.release(body, data.len());
                Chunk::Data(data)
            })),
            None => (body.poll_trailers(cx)).map_ok(Chunk::End),
        });
        Poll::Ready(match ready!(next) {
            Some(Ok(chunk)) => Ok(chunk),
            Some(Err(error)) if error.is_reset() && error.is_library() => {
                Err(body_malformed(error))
            }
            _ if shared.is_cancelled() => Err(WaitError::Cancelled.into()),
            Some(Err(_)) | None => Err(body_cut_short()),
        })
    }
}

impl Wire for Stream<'_> {
    fn poll_body(&self, cx: &mut Context) -> Poll<io::Result<Chunk>> {
        self.invite_body();
        self.input.lock().poll(cx)
    }

    fn has_unread_body(&self) -> bool {
        !self.is_connect && !self.has_input_ended()
    }

    fn ignore_body(&self) {
        if !self.has_unread_body() {
            return;
        }
        self.reply.lock().awaits_continue = false;
        let mut input = self.input.lock();
        let (body, reader) = (input.body.take(), input.wait.end());
        drop(input);
        if let Some(body) = body {
            self.shared.ignore(self.id, body);
        }
        reader.into_iter().for_each(Waker::wake);
    }

    fn check_client(&self) -> io::Result<()> {
        if is_reset(&self.head) {
            return Err(self.shared.client_gone());
        }
        Ok(())
    }

    fn send(&self, response: Response) -> io::Result<()> {
        self.begin_last_write();
        let (mut head, mut body) = response.into_parts();
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        if self.is_head {
            body.clear();
        }
        self.send_head(Response::from_parts(head, ()), body.is_empty())?;
        if body.is_empty() {
            return Ok(());
        }
        self.with_output(true, |output| output.send(body, true))
    }

    fn start(&self, head: Response<()>) -> io::Result<()> {
        if head.status().is_success() {
            // The handler may yet read the body, and `100 Continue` cannot follow the head.
            self.invite_body();
        }
        self.send_head(head, false)
    }

    fn write(&self, data: &[u8]) -> io::Result<()> {
        let mut copies = data.chunks(MAX_RESERVATION).map(Bytes::copy_from_slice);
        self.with_output(false, |to| copies.try_for_each(|copy| to.send(copy, false)))
    }

    /// The connection's task does the writing, and it may be waiting for this worker.
    fn flush(&self) {
        thread::yield_now();
    }

    fn finish(&self, data: Bytes, trailers: Option<HeaderMap>) -> io::Result<()> {
        self.begin_last_write();
        self.with_output(true, |output| {
            output.send(data, trailers.is_none())?;
            trailers.map_or(Ok(()), |mut trailers| {
                message::adapt_fields_to_http2(&mut trailers);
                output.send_trailers(trailers)
            })
        })
    }

    fn upgrade(&self, head: Response<()>) -> io::Result<()> {
        self.reply.lock().is_tunnel = true;
        self.send_head(head, false)
    }
}
