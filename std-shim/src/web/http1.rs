//! An HTTP/1.1 connection: its deadlines, and how it ends in a drain.
//!
//! hyper's own timer and graceful shutdown are not used. The timer cannot tell an idle connection
//! from a slow head, and the shutdown drops a request whose head has only partly arrived.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use http::header::{CONNECTION, HeaderValue};
use http_body_util::Full;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;

use super::exchange::{Exchange, Service};
use super::server::Limits;
use super::wire::{Io, LAST_CALL, Transport, Wire};
use crate::Deadline;
use crate::future::{Sleep, block_on_within};

/// What the connection is waiting for.
#[derive(Clone, Copy)]
enum Phase {
    /// The first byte of the first request.
    Silent(Deadline),
    /// The rest of a head.
    Head(Deadline),
    /// The body, which has a deadline of its own, or the handler, which has none.
    Request,
    /// The response to be written.
    Response,
    /// The first byte of another request.
    Idle(Deadline),
}

impl Phase {
    /// The phase once hyper has nothing left to write, given whether the peer has sent anything.
    fn advance(self, heard: bool, limits: &Limits) -> Self {
        match self {
            Self::Silent(deadline) if heard => Self::Head(deadline),
            Self::Response | Self::Idle(_) if heard => {
                Self::Head(Deadline::after(limits.head_timeout))
            }
            Self::Response => Self::Idle(Deadline::after(limits.idle_timeout)),
            unchanged => unchanged,
        }
    }
}

enum End {
    Closed,
    Malformed,
    IdleInDrain,
    Abandoned,
}

pub(super) fn serve(transport: impl Transport, wire: &Wire<'_>, service: &Service) {
    let Service {
        limits, shutdown, ..
    } = service;
    let exchange = Exchange::default();
    let phase = Cell::new(Phase::Silent(Deadline::after(limits.head_timeout)));
    let body_unread = Cell::new(false);

    let respond = service_fn(|request| async {
        phase.set(Phase::Request);
        let mut response = exchange.respond(request, limits).await;
        body_unread.set(exchange.take_rejected().is_some());
        if body_unread.get() || shutdown.requested() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        phase.set(Phase::Response);
        wire.take_heard();
        Ok::<_, Infallible>(response.map(Full::new))
    });

    let mut builder = Builder::new();
    builder.half_close(true).header_read_timeout(None);
    // The limit on a head bounds the read buffer, which is otherwise only as large as one read.
    builder
        .max_header_size(limits.head_bytes)
        .max_buf_size(limits.head_bytes.max(256 << 10));

    let mut io = Io::new(transport, None);
    loop {
        let mut connection = builder.serve_connection(&mut io, &respond);
        match drive(Pin::new(&mut connection), &exchange, &phase, wire, service) {
            End::Closed if !body_unread.get() && !wire.has_unread() => return,
            End::Closed | End::Malformed => return wire.linger(),
            End::Abandoned => break,
            End::IdleInDrain => {}
        }
        // The start of a request may have come in one read with the end of the last. hyper shows
        // its buffer only by being taken apart, so such a request needs a new hyper to finish it.
        let buffered = connection.into_parts().read_buf;
        if buffered.trim_ascii().is_empty() && !wire.has_unread() {
            break;
        }
        io.unread(buffered);
        phase.set(Phase::Head(Deadline::after(limits.head_timeout)));
    }
    io.close();
}

/// Runs hyper until it is finished, or the peer has taken too long over something.
fn drive(
    mut connection: Pin<&mut impl Future<Output = hyper::Result<()>>>,
    exchange: &Exchange,
    phase: &Cell<Phase>,
    wire: &Wire<'_>,
    service: &Service,
) -> End {
    let mut drain = pin!(service.shutdown.when_requested());
    let mut timeout = pin!(Sleep::until(Deadline::NEVER));
    let mut last_call = None;
    let driven = poll_fn(|cx| {
        match exchange.poll_with(service, connection.as_mut(), cx) {
            Poll::Ready(Err(error)) if error.is_parse() => return Poll::Ready(End::Malformed),
            Poll::Ready(_) => return Poll::Ready(End::Closed),
            Poll::Pending => {}
        }
        let draining = drain.as_mut().poll(cx).is_ready();
        let deadline = if let Some(stalled) = wire.write_deadline() {
            stalled
        } else {
            phase.set(phase.get().advance(wire.take_heard(), &service.limits));
            match phase.get() {
                Phase::Idle(_) if draining => return Poll::Ready(End::IdleInDrain),
                Phase::Silent(deadline) if draining => {
                    deadline.min(*last_call.get_or_insert_with(|| Deadline::after(LAST_CALL)))
                }
                Phase::Silent(deadline) | Phase::Head(deadline) | Phase::Idle(deadline) => deadline,
                Phase::Request | Phase::Response => return Poll::Pending,
            }
        };
        timeout.reset(deadline);
        timeout.as_mut().poll(cx).map(|()| End::Abandoned)
    });
    block_on_within(Deadline::NEVER, driven).unwrap_or(End::Abandoned)
}
