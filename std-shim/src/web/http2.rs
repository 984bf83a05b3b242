//! An HTTP/2 connection: its deadlines, and how it ends in a drain.
//!
//! The connection's task moves frames. Each stream has a task of its own, in the connection's
//! scope, so the connection keeps its slot until its last handler has returned.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;

use super::exchange::{Service, poll_out_of_line};
use super::server::Limits;
use super::streams::{Activity, Spawner, Streams};
use super::wire::{Io, LAST_CALL, Transport, Wire};
use crate::future::{Sleep, block_on_within};
use crate::{Deadline, thread};

pub(super) fn serve(transport: impl Transport, wire: &Wire<'_>, service: &Service) {
    let limits = &service.limits;
    let streams = Streams::default();
    // h2 takes the end of input for the end of every stream, even those that await only an answer.
    let input_ended = Cell::new(false);
    let mut io = Io::new(transport, Some(&input_ended));

    thread::scope(|scope| {
        let mut builder = Builder::new(Spawner {
            scope,
            streams: &streams,
            service,
        });
        builder.max_concurrent_streams(limits.streams);
        builder.max_header_list_size(limits.head_bytes.try_into().unwrap_or(u32::MAX));
        let respond = service_fn(|request| streams.open(request, limits));
        let mut connection = builder.serve_connection(&mut io, respond);

        let mut drain = pin!(service.shutdown.when_requested());
        let mut timeout = pin!(Sleep::until(Deadline::NEVER));
        let mut patience = Patience::new(limits);
        let closed_by_hyper = poll_fn(|cx| {
            loop {
                if !patience.going_away && drain.as_mut().poll(cx).is_ready() {
                    Pin::new(&mut connection).graceful_shutdown();
                    patience.go_away(LAST_CALL);
                }
                // A stream that ends during the poll may leave frames unwritten, so the connection
                // is idle only if it was so beforehand too.
                let was_busy = streams.watch(cx);
                if poll_out_of_line(Pin::new(&mut connection), cx).is_ready() {
                    return Poll::Ready(true);
                }
                let mut activity = streams.take_activity();
                activity.busy |= was_busy;

                let wait = patience.next(activity, wire.write_deadline());
                let deadline = match wait {
                    Wait::Handlers => return Poll::Pending,
                    Wait::Request(_) if input_ended.get() => return Poll::Ready(false),
                    Wait::Request(deadline) | Wait::Write(deadline) => deadline,
                };
                timeout.reset(deadline);
                std::task::ready!(timeout.as_mut().poll(cx));
                if patience.going_away || matches!(wait, Wait::Write(_)) {
                    return Poll::Ready(false);
                }
                Pin::new(&mut connection).graceful_shutdown();
                patience.go_away(if patience.served {
                    limits.idle_timeout
                } else {
                    Duration::ZERO
                });
            }
        });
        let closed_by_hyper = block_on_within(Deadline::NEVER, closed_by_hyper) == Ok(true);
        drop(connection);
        io.close();
        if closed_by_hyper {
            // A client acknowledges data as it reads it, so it is likely to be sending still.
            wire.linger();
        }
        if block_on_within(Deadline::NEVER, poll_fn(|cx| streams.poll_tasks_ended(cx))).is_err() {
            scope.cancel();
        }
    });
}

/// What the connection is waiting for.
#[derive(Clone, Copy)]
enum Wait {
    /// A whole head, with no stream open. Pings and settings do not put the deadline off.
    Request(Deadline),
    /// The peer to take more data, whether the socket is full or its flow-control window is shut.
    Write(Deadline),
    /// Its streams, which have a deadline for their bodies and none for their handlers.
    Handlers,
}

struct Patience {
    write_timeout: Duration,
    idle_timeout: Duration,
    idle_deadline: Option<Deadline>,
    window_deadline: Option<Deadline>,
    served: bool,
    going_away: bool,
}

impl Patience {
    fn new(limits: &Limits) -> Self {
        Self {
            write_timeout: limits.write_timeout,
            idle_timeout: limits.idle_timeout,
            idle_deadline: Some(Deadline::after(limits.head_timeout)),
            window_deadline: None,
            served: false,
            going_away: false,
        }
    }

    /// GOAWAY has been sent, with a ping. hyper closes once the ping is answered and the streams
    /// have ended; a peer that does not answer is given `idle` more.
    fn go_away(&mut self, idle: Duration) {
        self.going_away = true;
        self.idle_timeout = idle.min(LAST_CALL);
        self.idle_deadline = None;
    }

    fn next(&mut self, activity: Activity, socket_deadline: Option<Deadline>) -> Wait {
        if activity.busy {
            self.served = true;
            self.idle_deadline = None;
        }
        if activity.sent || !activity.unsent {
            self.window_deadline = None;
        }
        if let Some(deadline) = socket_deadline {
            Wait::Write(deadline)
        } else if activity.unsent {
            let limit = self.write_timeout;
            Wait::Write(
                *self
                    .window_deadline
                    .get_or_insert_with(|| Deadline::after(limit)),
            )
        } else if activity.busy {
            Wait::Handlers
        } else {
            let limit = self.idle_timeout;
            Wait::Request(
                *self
                    .idle_deadline
                    .get_or_insert_with(|| Deadline::after(limit)),
            )
        }
    }
}
