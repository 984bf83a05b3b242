//! What a connection's task shares with the tasks of its streams.
//!
//! After a peer has closed its sending side, a stream may be waiting for a body or for window that
//! can no longer come. But it may also be waiting for the connection's task, which has yet to pass
//! on the last input or to write what is queued. To tell these apart, the connection numbers its
//! polls of h2, called *rounds*. A stream gives up once a round that began after its wait did has
//! ended with no input left and all output written.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{FlowControl, RecvStream, StreamId};
use http::HeaderValue;
use parking_lot::Mutex;

use crate::WaitError;
use crate::reactor::Interest;
use crate::serve::Peer;
use crate::web::departure::{Watched, Watcher};
use crate::web::errors::{client_gone, write_timed_out};
use crate::web::service::{Service, out_of_line};

/// Handlers may go on after they have answered. A connection can have this many of those, besides
/// one for each stream, before it refuses new streams.
const SPARE_HANDLERS: usize = 64;
/// h2 keeps a slot of about 200 bytes for each frame that has ever waited at one time. A connection on
/// which this many small frames have had to wait is closed as soon as it is idle.
const MANY_FRAMES: usize = 1024;
const SMALL_FRAME: usize = 256;

pub(super) type Head = Arc<Mutex<SendResponse<Bytes>>>;
type WatchedStream = (Head, FlowControl, Arc<Watched>);

pub(super) struct Streams<'a> {
    pub(super) service: &'a Service,
    pub(super) socket: &'a Peer,
    watcher: Option<Watcher>,
    /// The streams of streaming handlers. h2 wakes only a writer for a reset, so the connection looks.
    watched: Mutex<HashMap<StreamId, WatchedStream>>,
    small_frames: AtomicUsize,
    /// The connection's task has been cancelled. Its streams may notice the end before their own
    /// cancellation, and must not blame the client for it.
    pub(super) is_cancelled: AtomicBool,
    /// Each request whose handler has yet to answer holds a clone. A peer can reset a stream and open
    /// another, so HTTP/2's own limit on streams does not bound these.
    unanswered: Arc<()>,
    /// Likewise each handler that has yet to return, whether or not it has answered.
    handlers: Arc<()>,
    state: Mutex<State>,
    /// The bodies that handlers have dropped. Left unread, they would use up the connection's window.
    ignored: Mutex<HashMap<StreamId, RecvStream>>,
}

#[derive(Default)]
struct State {
    tasks: u32,
    /// How many times a stream that was waiting for window has been given some.
    window_grants: u64,
    round: u64,
    /// The last round that ended with no input left and all output written, or zero.
    round_without_input: u64,
    connection: Option<Waker>,
    waiting: HashMap<(StreamId, Interest), Waker>,
    /// The `Date` field, and the second for which it was formatted.
    date: Option<(u64, HeaderValue)>,
}

impl<'a> Streams<'a> {
    pub(super) fn new(service: &'a Service, socket: &'a Peer) -> Self {
        Self {
            service,
            socket,
            watcher: service.watcher(socket),
            watched: Mutex::default(),
            small_frames: AtomicUsize::new(0),
            is_cancelled: AtomicBool::new(false),
            unanswered: Arc::default(),
            handlers: Arc::default(),
            state: Mutex::default(),
            ignored: Mutex::default(),
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// The error for a handler whose response can no longer be sent.
    pub(super) fn client_gone(&self) -> std::io::Error {
        match self.socket.has_stalled() {
            true => write_timed_out(),
            false if self.is_cancelled() => WaitError::Cancelled.into(),
            false => client_gone(),
        }
    }

    /// Returns the round's number, and whether any stream has a task. The caller is woken when the
    /// last task ends.
    pub(super) fn begin_round(&self, cx: &Context) -> (u64, bool) {
        let mut state = self.state.lock();
        state.connection = Some(cx.waker().clone());
        state.round += 1;
        (state.round, state.tasks > 0)
    }

    pub(super) fn end_round_without_input(&self, round: u64) {
        let mut state = self.state.lock();
        state.round_without_input = round;
        let waiting: Vec<_> = state.waiting.values().cloned().collect();
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }

    /// Has the connection begin another round, and returns the number of the latest.
    pub(super) fn request_round(&self) -> u64 {
        let state = self.state.lock();
        let (round, connection) = (state.round, state.connection.clone());
        drop(state);
        connection.into_iter().for_each(Waker::wake);
        round
    }

    pub(super) fn round(&self) -> u64 {
        self.state.lock().round
    }

    pub(super) fn poll_tasks_ended(&self, cx: &Context) -> Poll<()> {
        match self.begin_round(cx) {
            (_, true) => Poll::Pending,
            (_, false) => Poll::Ready(()),
        }
    }

    /// Counts a new stream as a task, a handler and unanswered, unless too many handlers are running.
    pub(super) fn admit(&'a self) -> Option<(TaskGuard<'a>, Arc<()>, Arc<()>)> {
        let streams = self.service.limits.streams as usize;
        let has_room = Arc::strong_count(&self.unanswered) <= streams
            && Arc::strong_count(&self.handlers) <= 2 * streams + SPARE_HANDLERS;
        has_room.then(|| {
            self.state.lock().tasks += 1;
            let (handler, unanswered) = (self.handlers.clone(), self.unanswered.clone());
            (TaskGuard(self), handler, unanswered)
        })
    }

    /// Has the caller cancelled when its client leaves, until [`unwatch`](Self::unwatch).
    pub(super) fn watch(
        &self,
        stream: StreamId,
        head: &Head,
        body: &mut RecvStream,
    ) -> Option<Arc<Watched>> {
        let watched = self.watcher.as_ref()?.add_caller();
        // From now, so that a reset that comes before the handler is called is not missed.
        watched.owes_answer.store(true, Relaxed);
        self.watched.lock().insert(
            stream,
            (head.clone(), body.flow_control().clone(), watched.clone()),
        );
        if body.flow_control().used_capacity() > 0 {
            self.request_round();
        }
        Some(watched)
    }

    pub(super) fn unwatch(&self, stream: StreamId) {
        out_of_line(|| self.watched.lock().remove(&stream));
    }

    pub(super) fn abandon_streams(&self, is_gone: fn(&Head) -> bool) {
        let streams = self.watched.lock();
        let gone = streams
            .values()
            .filter(|(head, _, watched)| watched.owes_answer.load(Relaxed) && is_gone(head));
        gone.for_each(|(.., watched)| watched.abandon());
    }

    /// What has arrived for streaming handlers, and has yet to be read.
    pub(super) fn unread_bytes(&self) -> usize {
        out_of_line(|| {
            self.watched
                .lock()
                .values()
                .map(|(_, body, _)| body.used_capacity())
                .sum()
        })
    }

    /// Gives the window that a frame of `body` has used back to the client.
    pub(super) fn release(&self, body: &mut RecvStream, length: usize) {
        let _ = body.flow_control().release_capacity(length);
        if length < SMALL_FRAME && body.flow_control().used_capacity() > 8 * length {
            self.small_frames.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn has_grown(&self) -> bool {
        self.small_frames.load(Relaxed) >= MANY_FRAMES
    }

    /// Has the connection's task discard the body, until it is [taken back](Self::take_ignored).
    pub(super) fn ignore(&self, stream: StreamId, body: RecvStream) {
        self.ignored.lock().insert(stream, body);
        self.request_round();
    }

    /// Returns `None` if the body has ended, or was never ignored.
    pub(super) fn take_ignored(&self, stream: StreamId) -> Option<RecvStream> {
        self.ignored.lock().remove(&stream)
    }

    pub(super) fn discard_ignored_bodies(&self, cx: &mut Context) {
        let mut is_unfinished = |body: &mut RecvStream| loop {
            match body.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) => self.release(body, data.len()),
                polled => return polled.is_pending(),
            }
        };
        out_of_line(|| self.ignored.lock().retain(|_, body| is_unfinished(body)));
    }

    pub(super) fn tasks(&self) -> u32 {
        self.state.lock().tasks
    }

    pub(super) fn window_grants(&self) -> u64 {
        self.state.lock().window_grants
    }

    pub(super) fn record_window_grant(&self) {
        self.state.lock().window_grants += 1;
    }

    pub(super) fn date(&self) -> HeaderValue {
        let now = SystemTime::now().max(UNIX_EPOCH);
        let second = now
            .duration_since(UNIX_EPOCH)
            .map_or(0, |age| age.as_secs());
        let cached = &mut self.state.lock().date;
        cached.take_if(|(formatted_for, _)| *formatted_for != second);
        let format =
            || HeaderValue::try_from(httpdate::fmt_http_date(now)).expect("a date is ASCII");
        cached.get_or_insert_with(|| (second, format())).1.clone()
    }

    pub(super) fn peer_wait(&'a self, stream: StreamId, interest: Interest) -> PeerWait<'a> {
        PeerWait {
            shared: self,
            key: (stream, interest),
            began_in: None,
        }
    }
}

pub(super) struct TaskGuard<'a>(&'a Streams<'a>);

impl Drop for TaskGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.tasks -= 1;
        let connection = (state.tasks == 0).then(|| state.connection.clone());
        drop(state);
        if let Some(connection) = connection.flatten() {
            connection.wake();
        }
    }
}

/// One stream's wait for something that its peer must send.
pub(super) struct PeerWait<'a> {
    pub(super) shared: &'a Streams<'a>,
    key: (StreamId, Interest),
    /// The round during or after which the wait began.
    began_in: Option<u64>,
}

impl PeerWait<'_> {
    /// Passes on the result of `poll`, or gives `None` once that can never be ready.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context,
        poll: impl FnOnce(&mut Context) -> Poll<T>,
    ) -> Poll<Option<T>> {
        // Read before `poll`, so that `poll` sees everything that the round did.
        let is_last_try = self
            .began_in
            .is_some_and(|round| self.shared.state.lock().round_without_input > round);
        match poll(cx) {
            Poll::Ready(value) => {
                self.end();
                return Poll::Ready(Some(value));
            }
            Poll::Pending if is_last_try => return Poll::Ready(None),
            Poll::Pending => {}
        }
        let mut state = self.shared.state.lock();
        self.began_in.get_or_insert(state.round);
        state.waiting.insert(self.key, cx.waker().clone());
        // With its input ended, nothing else may make the connection start another round.
        let input_ended = state.round_without_input > 0;
        drop(state);
        if input_ended {
            self.shared.request_round();
        }
        Poll::Pending
    }

    /// Returns the waker of the task that was waiting, if one was.
    pub(super) fn end(&mut self) -> Option<Waker> {
        self.began_in.take()?;
        self.shared.state.lock().waiting.remove(&self.key)
    }
}

impl Drop for PeerWait<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
