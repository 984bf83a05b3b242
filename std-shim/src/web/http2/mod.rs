//! An HTTP/2 connection: its deadlines, and how it ends in a drain.
//!
//! The connection's task moves frames. Each stream has a task of its own, in the connection's
//! scope, so the connection keeps its slot until its last handler has returned.
//!
//! This uses h2 directly. hyper's HTTP/2 server cannot reset one stream once its body is queued,
//! nor send `100 Continue`.

mod output;
mod port;
mod stream;
mod streams;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use parking_lot::Mutex;

use self::port::{INPUT_PER_ROUND, Inbound, Port};
use self::streams::Streams;
use super::budget::Share;
use super::idle::IdleTimer;
use super::service::{Service, out_of_line};
use super::transport::{IN_TRANSIT, Transport, await_peer};
use crate::Deadline;
use crate::future::{Sleep, block_on_within};
use crate::serve::{Ending, Peer};
use crate::thread::{self, Scope};

/// What a client may upload on one stream before its handler reads it.
const STREAM_WINDOW: u32 = 1 << 20;
/// The same for all the streams together, besides what the server's budget has been charged for.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// The fewest bytes that a request and its reset can take.
const SMALLEST_CANCELLED_REQUEST: usize = 22;
/// What unread frames may take besides their data, by h2's count of up to 256 bytes each. Past it h2
/// closes the connection, so it must let a stream of small frames fill its window.
const FRAME_OVERHEAD: usize = 16 << 20;
/// A client that has been sent more than this may have some of it still to read.
const LARGE_OUTPUT: u64 = 64 << 10;

#[inline(never)]
pub(super) fn serve(transport: &dyn Transport, service: &Service) -> Ending {
    let (socket, limits) = (transport.peer(), &service.limits);
    let inbound = Mutex::<Inbound>::default();
    inbound.lock().buffer = service.read_buffer.clone();
    let head_deadline = Deadline::after(limits.head_timeout);
    // Not far past its own limit on a head h2 closes the connection, so ours is checked separately.
    let head_bytes = limits.head_bytes.max(64 << 10).saturating_mul(4);
    let mut preface = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .data_frame_budget(FRAME_OVERHEAD)
        .max_pending_accept_reset_streams(INPUT_PER_ROUND / SMALLEST_CANCELLED_REQUEST)
        .max_send_buffer_size(output::MAX_QUEUED)
        .max_concurrent_streams(limits.streams)
        .max_header_list_size(head_bytes.try_into().unwrap_or(u32::MAX))
        .handshake(Port(transport, &inbound));
    let poll_preface = |cx: &mut Context| match out_of_line(|| Pin::new(&mut preface).poll(cx)) {
        Poll::Pending if inbound.lock().has_ended => Poll::Ready(None),
        polled => polled.map(Result::ok),
    };
    let h2 = await_peer(head_deadline, &service.shutdown, || false, poll_preface);
    drop(preface);

    let shared = Streams::new(service, socket);
    let mut ending = Ending::Idle;
    thread::scope(|scope| {
        if let Some(h2) = h2 {
            let connection = Connection {
                h2,
                socket,
                inbound: &inbound,
                shared: &shared,
                scope,
                unread: service.budget.empty_share(),
                phase: Phase::Open,
                idle_timeout: limits.idle_timeout,
                idle_deadline: Some(head_deadline),
                served: false,
                responding: false,
                acknowledged: 0,
            };
            ending = connection.run();
            if !shared.is_cancelled() {
                shared.abandon_streams(|_| true);
            }
        }
        if block_on_within(Deadline::NEVER, poll_fn(|cx| shared.poll_tasks_ended(cx))).is_err() {
            scope.cancel();
        }
    });
    ending
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// GOAWAY has been sent, with a ping. h2 closes once the ping is answered and no stream is left.
    GoingAway,
    /// No stream is left, and the last GOAWAY is being written without waiting for the ping's answer.
    Closing,
}

struct Connection<'scope, 'env> {
    h2: h2::server::Connection<Port<'env>, Bytes>,
    socket: &'env Peer,
    inbound: &'env Mutex<Inbound>,
    shared: &'env Streams<'env>,
    scope: &'scope Scope<'scope, 'env>,
    unread: Share<'env>,
    phase: Phase,
    idle_timeout: Duration,
    /// Set while no stream has a task. Pings and settings do not put it off.
    idle_deadline: Option<Deadline>,
    /// Whether there has ever been a request.
    served: bool,
    /// Whether part of a response may still be in h2's buffers.
    responding: bool,
    /// How much the peer had acknowledged when the idle deadline last passed.
    acknowledged: u64,
}

impl Connection<'_, '_> {
    fn run(mut self) -> Ending {
        let (socket, service) = (self.socket, self.shared.service);
        let mut drain = pin!(service.shutdown.when_requested());
        let mut timeout = Sleep::until(Deadline::NEVER);
        let mut idle = IdleTimer::new();
        let driven = poll_fn(|cx| {
            loop {
                if self.phase == Phase::Open && drain.as_mut().poll(cx).is_ready() {
                    self.go_away(IN_TRANSIT);
                }
                // A task that ends during the poll may leave frames unwritten, so the connection is
                // idle only if it had no task beforehand either.
                let (round, had_tasks) = self.shared.begin_round(cx);
                let (mut busy, was_blocked) = (had_tasks, socket.is_blocked());
                self.inbound.lock().in_this_round = 0;
                let closed = self.poll_frames(cx, &mut busy).is_ready();
                self.record_activity(busy);
                if closed {
                    return Poll::Ready(self.ending());
                }
                self.shared.discard_ignored_bodies(cx);
                let has_ended = self.inbound.lock().has_ended;
                // While it cannot write, h2 may put off frames that it has read.
                if was_blocked || self.inbound.lock().in_this_round > 0 {
                    self.shared.abandon_streams(stream::is_reset);
                }
                if self.make_room_beside_unread_bodies() {
                    continue;
                }
                if has_ended
                    && busy
                    && let Some(mut pings) = out_of_line(|| self.h2.ping_pong())
                {
                    // A peer that has closed, and not only finished sending, answers these with a reset.
                    // h2 holds back either while one of its kind is unanswered, as a drain's ping is.
                    let _ = pings.send_ping(h2::Ping::opaque());
                    let _ = out_of_line(|| self.h2.set_initial_window_size(STREAM_WINDOW));
                    continue;
                }

                if ready!(socket.poll_unblocked(cx, &mut timeout)).is_err() {
                    return Poll::Ready(Ending::Finished);
                }
                if has_ended {
                    self.shared.end_round_without_input(round);
                }
                if self.phase == Phase::Closing {
                    return Poll::Ready(self.ending());
                } else if busy {
                    // The streams keep their own deadlines.
                    idle.record_activity();
                    return Poll::Pending;
                } else if has_ended {
                    self.close();
                } else {
                    let deadline = self.idle_deadline();
                    ready!(idle.poll(cx, deadline));
                    self.on_idle_timeout();
                }
            }
        });
        let ending = block_on_within(Deadline::NEVER, driven).unwrap_or_else(|_| {
            self.shared.is_cancelled.store(true, Relaxed);
            Ending::Idle
        });
        // This fails whatever the streams are waiting for.
        out_of_line(|| drop(self));
        ending
    }

    /// Moves frames and starts the new streams, setting `busy` if there are any. Ready when h2 has
    /// closed the connection.
    fn poll_frames(&mut self, cx: &mut Context, busy: &mut bool) -> Poll<()> {
        while let Some(Ok((request, reply))) = ready!(out_of_line(|| self.h2.poll_accept(cx))) {
            *busy = true;
            stream::start(self.scope, self.shared, request, reply);
        }
        Poll::Ready(())
    }

    /// Widens the window by what handlers have left unread, so that they hold up no other upload, as
    /// far as the budget allows. Returns whether the window has changed.
    fn make_room_beside_unread_bodies(&mut self) -> bool {
        let windows = self.shared.unread_bytes().div_ceil(STREAM_WINDOW as usize);
        let wanted = windows.saturating_sub(2).min(1024) * STREAM_WINDOW as usize;
        let before = self.unread.bytes();
        if wanted < before {
            self.unread.release();
        }
        self.unread.grow(wanted - self.unread.bytes());
        let granted = self.unread.bytes();
        if granted != before {
            out_of_line(|| {
                self.h2
                    .set_target_window_size(CONNECTION_WINDOW + granted as u32)
            });
        }
        granted != before
    }

    fn record_activity(&mut self, busy: bool) {
        if busy {
            (self.served, self.responding, self.idle_deadline) = (true, true, None);
        }
        if self.responding {
            self.socket.mark_response_end();
            // With no task left, it has some if the peer shrank a window after data was queued for it.
            let has_streams = out_of_line(|| self.h2.has_streams());
            self.responding = busy || self.socket.is_blocked() || has_streams;
        }
    }

    fn idle_deadline(&mut self) -> Deadline {
        let limit = match self.responding {
            true => self
                .idle_timeout
                .max(self.shared.service.limits.write_timeout),
            false if self.shared.has_grown() => self.idle_timeout.min(IN_TRANSIT),
            false => self.idle_timeout,
        };
        *self
            .idle_deadline
            .get_or_insert_with(|| Deadline::after(limit))
    }

    fn on_idle_timeout(&mut self) {
        if self.phase == Phase::Open && self.served {
            return self.go_away(self.idle_timeout.min(IN_TRANSIT));
        }
        // The peer cannot answer the ping until it has read the responses that were sent before it.
        let before = std::mem::replace(&mut self.acknowledged, self.socket.acknowledged());
        if before < self.acknowledged && self.acknowledged < self.socket.response_end() {
            self.idle_deadline = None;
            return;
        }
        if self.responding {
            self.shared.service.shutdown.record_loss();
        }
        self.close();
    }

    /// A peer that does not answer the ping is given `idle_timeout` after its last stream.
    fn go_away(&mut self, idle_timeout: Duration) {
        out_of_line(|| self.h2.graceful_shutdown());
        (self.phase, self.idle_timeout, self.idle_deadline) =
            (Phase::GoingAway, idle_timeout, None);
        self.inbound.lock().has_received = false;
    }

    /// This GOAWAY names the last stream that was served, so the peer can safely retry later ones.
    fn close(&mut self) {
        out_of_line(|| self.h2.abrupt_shutdown(Reason::NO_ERROR));
        self.phase = Phase::Closing;
    }

    fn ending(&self) -> Ending {
        if self.inbound.lock().has_received || self.socket.response_end() > LARGE_OUTPUT {
            Ending::Reading
        } else {
            Ending::Idle
        }
    }
}
