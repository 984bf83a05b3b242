//! The streams of one HTTP/2 connection, and the tasks that answer them.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::Method;
use http::header::CONTENT_LENGTH;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

use super::Response;
use super::exchange::{Exchange, Service, poll_out_of_line};
use super::server::Limits;
use super::wire::LAST_CALL;
use crate::Deadline;
use crate::future::block_on_within;
use crate::thread::{self, Scope, ThreadId};

/// What a connection's task shares with the tasks of its streams.
#[derive(Clone, Default)]
pub(super) struct Streams(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    counts: [u32; 3],
    opened: bool,
    sent: bool,
    /// hyper makes a stream's future and then at once asks for it to be run. This carries the
    /// stream's exchange from the first call to the second. The task's id is kept because a stream
    /// whose handler accepts a `CONNECT` asks too, from its own task and at any moment.
    opening: Option<(ThreadId, Arc<Exchange>)>,
    connection: Option<Waker>,
}

#[derive(Clone, Copy)]
enum Count {
    /// Requests whose handlers have yet to return. A peer can reset a stream and open another, so
    /// HTTP/2's own limit on streams does not bound these.
    Requests,
    Tasks,
    /// Response bodies that h2 has yet to write. They can outlast their tasks.
    Bodies,
}

impl State {
    fn count(&self, count: Count) -> u32 {
        self.counts[count as usize]
    }

    fn busy(&self) -> bool {
        self.count(Count::Tasks) + self.count(Count::Bodies) > 0
    }
}

/// What the streams have done since the connection last looked.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    /// A stream is open, or was opened.
    pub(super) busy: bool,
    /// Part of a response body was written.
    pub(super) sent: bool,
    /// Part of a response body remains to be written.
    pub(super) unsent: bool,
}

impl Streams {
    /// Has the caller woken when the last stream ends, and returns whether any is open.
    pub(super) fn watch(&self, cx: &Context<'_>) -> bool {
        let mut state = self.0.lock();
        state.connection = Some(cx.waker().clone());
        state.busy()
    }

    pub(super) fn take_activity(&self) -> Activity {
        let mut state = self.0.lock();
        Activity {
            busy: mem::take(&mut state.opened) || state.busy(),
            sent: mem::take(&mut state.sent),
            unsent: state.count(Count::Bodies) > 0,
        }
    }

    pub(super) fn poll_tasks_ended(&self, cx: &Context<'_>) -> Poll<()> {
        self.watch(cx);
        if self.0.lock().count(Count::Tasks) == 0 {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Makes the future that answers a new stream, or refuses it if too many handlers are running.
    pub(super) fn open<'a>(
        &'a self,
        request: http::Request<Incoming>,
        limits: &'a Limits,
    ) -> impl Future<Output = Result<Response<ResponseBody>, h2::Error>> + Send + 'a {
        let has_room = self.0.lock().count(Count::Requests) < limits.streams;
        let admitted = has_room.then(|| {
            let exchange = Arc::<Exchange>::default();
            self.0.lock().opening = Some((thread::current().id(), Arc::clone(&exchange)));
            (exchange, self.hold(Count::Requests))
        });
        async move {
            let (exchange, _request) = admitted.ok_or(h2::Reason::REFUSED_STREAM)?;
            let head_only = request.method() == Method::HEAD;
            let (mut head, mut bytes) = exchange.respond(request, limits).await.into_parts();
            // hyper leaves out these bodies for HTTP/1.1, but not for HTTP/2.
            if matches!(head.status.as_u16(), 204 | 304) {
                bytes.clear();
            } else if head_only && !bytes.is_empty() {
                head.headers
                    .entry(CONTENT_LENGTH)
                    .or_insert(mem::take(&mut bytes).len().into());
            }
            let data = (!bytes.is_empty()).then(|| Data {
                bytes,
                held: self.hold(Count::Bodies),
            });
            Ok(Response::from_parts(head, ResponseBody(data)))
        }
    }

    fn hold(&self, count: Count) -> Held {
        self.0.lock().counts[count as usize] += 1;
        Held {
            streams: self.clone(),
            count,
        }
    }
}

/// One of a [`Count`].
struct Held {
    streams: Streams,
    count: Count,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = self.streams.0.lock();
        state.counts[self.count as usize] -= 1;
        let tasks_ended = state.count(Count::Tasks) == 0;
        let connection = state.connection.take_if(|_| tasks_ended);
        drop(state);
        if let Some(connection) = connection {
            connection.wake();
        }
    }
}

/// Runs each of hyper's stream futures as a task.
#[derive(Clone)]
pub(super) struct Spawner<'scope, 'env> {
    pub(super) scope: &'scope Scope<'scope, 'env>,
    pub(super) streams: &'env Streams,
    pub(super) service: &'env Service,
}

impl<'scope, F> hyper::rt::Executor<F> for Spawner<'scope, '_>
where
    F: Future<Output = ()> + Send + 'scope,
{
    fn execute(&self, stream: F) {
        let caller = thread::current().id();
        let mut state = self.streams.0.lock();
        let opening = state.opening.take_if(|(opener, _)| *opener == caller);
        state.opened |= opening.is_some();
        drop(state);
        let Some((_, exchange)) = opening else {
            // A refusal, which is ready at once, or a CONNECT tunnel, which is not offered.
            let _ = poll_out_of_line(pin!(stream), &mut Context::from_waker(Waker::noop()));
            return;
        };
        let (service, peer) = (self.service, super::peer_addr());
        let task = self.streams.hold(Count::Tasks);
        // If no task can be started, dropping the future resets the stream.
        let _ = thread::Builder::new().spawn_scoped(self.scope, move || {
            let _task = task;
            super::set_peer_addr(peer);
            let mut stream = pin!(stream);
            let answered = poll_fn(|cx| exchange.poll_with(service, stream.as_mut(), cx));
            let _ = block_on_within(Deadline::NEVER, answered);
            if let Some(body) = exchange.take_rejected() {
                discard(body);
            }
        });
    }
}

/// Reads a rejected body for a short while. Dropping it would reset the stream, and although that
/// is allowed after a whole response, curl then reports the reset and not the response.
fn discard(mut body: Incoming) {
    let deadline = Deadline::after(LAST_CALL);
    while !deadline.has_passed() {
        let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx));
        if !matches!(block_on_within(deadline, frame), Ok(Some(Ok(_)))) {
            return;
        }
    }
}

/// A response's body: one piece of [`Data`], or none.
pub(super) struct ResponseBody(Option<Data>);

impl Body for ResponseBody {
    type Data = Data;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Data>, Infallible>>> {
        Poll::Ready(self.0.take().map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_ref().map_or(0, |data| data.remaining() as u64))
    }
}

/// Bytes that report being written. Nothing else shows whether flow control lets a response out.
pub(super) struct Data {
    bytes: Bytes,
    held: Held,
}

impl Buf for Data {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, length: usize) {
        self.bytes.advance(length);
        self.held.streams.0.lock().sent = true;
    }
}
