//! Cancels a streaming handler whose client has gone, since it may be waiting for anything.
//!
//! No task watches for that. The reactor wakes the [`Watcher`] when the peer hangs up, and from then on
//! a timer does, and the look is made inside the wake. A connection that is in use pays nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use crate::future::Sleep;
use crate::serve::{Hangup, Onlooker, Peer, StallTimer};
use crate::thread::{self, Thread};

/// A handler may start, or start an event stream, after its client has hung up.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A task that runs handlers, one at a time.
pub(super) struct Watched {
    task: Thread,
    /// From the call of a handler until its response is complete.
    pub(super) owes_answer: AtomicBool,
    pub(super) is_event_stream: AtomicBool,
    /// Grows with each read and write, and is odd during a write, which has its own timeout.
    pub(super) progress: AtomicU64,
    is_abandoned: AtomicBool,
}

impl Watched {
    pub(super) fn begin_request(&self) {
        (self.progress).store(self.progress.load(Relaxed) + 2, Relaxed);
        self.is_event_stream.store(false, Relaxed);
        self.owes_answer.store(true, Relaxed);
    }

    /// Cancels the handler, unless it has answered. What it does after that is its own business.
    pub(super) fn abandon(&self) {
        if self.owes_answer.load(Relaxed) && !self.is_abandoned.swap(true, AcqRel) {
            self.task.cancel();
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Acquire)
    }
}

/// Watches one connection until it is dropped.
pub(super) struct Watcher(Arc<Lookout>);

struct Lookout(Mutex<Option<State>>);

struct State {
    peer: Onlooker,
    idle_timeout: Duration,
    timer: Sleep,
    /// Each with the time for which it has made no progress since the end of input.
    tasks: Vec<(Arc<Watched>, Option<StallTimer>)>,
}

impl Watcher {
    pub(super) fn new(peer: &Peer, idle_timeout: Duration) -> Self {
        let lookout = Arc::new(Lookout(Mutex::new(Some(State {
            peer: peer.onlooker(),
            idle_timeout,
            timer: Sleep::until(Duration::ZERO),
            tasks: Vec::new(),
        }))));
        lookout.wake_by_ref();
        Self(lookout)
    }

    /// Watches over the calling task, for as long as it keeps the result.
    pub(super) fn add_caller(&self) -> Arc<Watched> {
        let watched = Arc::new(Watched {
            task: thread::current(),
            owes_answer: AtomicBool::new(false),
            is_event_stream: AtomicBool::new(false),
            progress: AtomicU64::new(0),
            is_abandoned: AtomicBool::new(false),
        });
        if let Some(State { tasks, .. }) = &mut *self.0.0.lock() {
            if tasks.len() == tasks.capacity() {
                tasks.retain(|(watched, _)| Arc::strong_count(watched) > 1);
            }
            tasks.push((Arc::clone(&watched), None));
        }
        watched
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // The socket holds the waker, which must not keep the socket open in turn.
        let _state = self.0.0.lock().take();
    }
}

impl Wake for Lookout {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(Arc::clone(&self));
        let cx = &mut Context::from_waker(&waker);
        let mut state = self.0.lock();
        let Some(state) = &mut *state else { return };
        match state.peer.poll_hangup(cx) {
            Poll::Pending => return,
            Poll::Ready(Ok(hangup)) => state.judge(hangup),
            Poll::Ready(Err(_)) => {}
        }
        while Pin::new(&mut state.timer).poll(cx).is_ready() {
            state.timer.reset(LOOK_EVERY);
        }
    }
}

impl State {
    fn judge(&mut self, hangup: Hangup) {
        for (watched, silence) in &mut self.tasks {
            let progress = watched.progress.load(Relaxed);
            silence.take_if(|_| progress % 2 == 1);
            let silence =
                silence.get_or_insert_with(|| StallTimer::new(self.idle_timeout, progress));
            // The end of input alone may be a half-close, by a client that awaits its answer.
            if hangup == Hangup::Gone
                || watched.is_event_stream.load(Relaxed)
                || silence.has_expired(progress)
            {
                watched.abandon();
            }
        }
    }
}
