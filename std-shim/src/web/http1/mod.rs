//! An HTTP/1.1 connection between its requests: its deadlines, and how it ends in a drain.
//!
//! hyper's own timer and graceful shutdown are not used. The timer cannot tell an idle connection
//! from a slow head, and the shutdown drops a request whose head has only partly arrived.

mod codec;
mod wire;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sapwood_runtime::internal::prefetch_stack;

pub(super) use self::codec::Codec;
use self::codec::Extent;
use super::departure::Watched;
use super::idle::IdleTimer;
use super::service::Service;
use super::transport::{IN_TRANSIT, Transport};
use crate::future::block_on_within;
use crate::serve::{Ending, Requested};
use crate::{Deadline, cancel};

/// About what a request with a brief handler uses of its connection's stack.
const REQUEST_FRAMES: usize = 4 << 10;

/// What the connection is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The first byte of the first request.
    Silent,
    /// The rest of a head.
    Head,
    /// The first byte of another request.
    Idle,
}

/// What a request needs of its connection.
struct Link<'a> {
    transport: &'a dyn Transport,
    service: &'a Service,
    watched: Option<Arc<Watched>>,
}

struct Connection<'a> {
    link: Link<'a>,
    /// Borrowed from the pool, from the first byte of a request until no input is left.
    codec: Option<Box<Codec>>,
    phase: Phase,
    /// The end of the phase. That of a later head is set only if the head is not whole at once.
    deadline: Option<Deadline>,
    /// When a drain gives up on a silent peer.
    last_call: Option<Deadline>,
    drain: Requested<'a>,
    timer: IdleTimer,
}

#[inline(never)]
pub(super) fn serve(transport: &dyn Transport, service: &Service) -> Ending {
    let watcher = service.watcher(transport.peer());
    let mut connection = Connection {
        link: Link {
            transport,
            service,
            watched: watcher.as_ref().map(|watcher| watcher.add_caller()),
        },
        codec: None,
        phase: Phase::Silent,
        deadline: Some(Deadline::after(service.limits.head_timeout)),
        last_call: None,
        drain: service.shutdown.when_requested(),
        timer: IdleTimer::new(),
    };
    let served = poll_fn(|cx| {
        if let Poll::Ready(ending) = connection.poll(cx) {
            return Poll::Ready(ending);
        }
        let deadline = connection.deadline(cx);
        connection.timer.poll(cx, deadline).map(|()| Ending::Idle)
    });
    block_on_within(Deadline::NEVER, served).unwrap_or(Ending::Idle)
}

// Little is inlined into `serve`, so that what an idle connection needs of its stack fits in a page.
impl Connection<'_> {
    /// Answers requests, which may park, for as long as they have arrived.
    #[inline(never)]
    fn poll(&mut self, cx: &mut Context) -> Poll<Ending> {
        prefetch_stack(REQUEST_FRAMES);
        let service = self.link.service;
        let new = || Codec::new(service.read_buffer.clone(), service.limits.head_bytes);
        let mut codec = (self.codec.take().or_else(|| service.codecs.take())).unwrap_or_else(new);
        let outcome = loop {
            let ending = match self.poll_head(&mut codec, cx) {
                Poll::Ready(Ok(())) => wire::answer(&self.link, &mut codec),
                Poll::Ready(Err(ending)) => break Poll::Ready(ending),
                Poll::Pending => break Poll::Pending,
            };
            self.link.transport.peer().mark_response_end();
            if let Some(ending) = ending.or(cancel::requested().then_some(Ending::Idle)) {
                return Poll::Ready(ending);
            }
            (self.phase, self.deadline) = (Phase::Idle, None);
            self.timer.record_activity();
            sapwood_runtime::reactor::spend_budget();
        };
        // Outside a head, reading has stopped only because there was nothing to read.
        match self.phase == Phase::Head || codec.is_private {
            true => self.codec = Some(codec),
            false => service.codecs.give(codec),
        }
        outcome
    }

    /// Ready when a request is on the desk.
    fn poll_head(&mut self, codec: &mut Codec, cx: &mut Context) -> Poll<Result<(), Ending>> {
        loop {
            let (transport, desk) = (self.link.transport, &codec.desk);
            let mut held = desk.lock();
            if held.request.is_some() {
                held.input.release();
                return Poll::Ready(Ok(()));
            } else if codec.outcome.is_some() {
                drop(held);
                // hyper has answered a malformed request by itself.
                let flush = |cx: &mut Context| desk.lock().output.poll_flush(transport, cx, &[]);
                let _ = transport.peer().wait_for_write(flush);
                transport.peer().mark_response_end();
                return Poll::Ready(Err(Ending::Rejected));
            }
            if ready!(held.input.poll_fill(transport, cx)).is_err()
                || held.input.unread().is_empty()
            {
                return Poll::Ready(Err(Ending::Finished));
            }
            if self.phase != Phase::Head {
                // RFC 9112, section 2.2: empty lines before a request are no part of it.
                let is_blank = |byte: &&u8| matches!(byte, b'\r' | b'\n');
                let blank = held.input.unread().iter().take_while(is_blank).count();
                held.input.take(blank);
                if held.input.unread().is_empty() {
                    // They may keep coming, and must not hold off the deadline.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                self.deadline.take_if(|_| self.phase == Phase::Idle);
                self.phase = Phase::Head;
            }
            held.offer(Extent::Head);
            drop(held);
            codec.turn();
        }
    }

    /// When the phase will have lasted too long. A drain may change that, and then wakes the caller.
    fn deadline(&mut self, cx: &mut Context) -> Deadline {
        let limits = &self.link.service.limits;
        let deadline = *self.deadline.get_or_insert_with(|| match self.phase {
            Phase::Idle => Deadline::after(limits.idle_timeout),
            _ => Deadline::after(limits.head_timeout),
        });
        let is_draining = Pin::new(&mut self.drain).poll(cx).is_ready();
        let soon = || Deadline::after(IN_TRANSIT);
        match self.phase {
            // The reactor may have yet to report it.
            Phase::Idle if is_draining && !self.link.transport.has_input() => Deadline::now(),
            Phase::Idle | Phase::Silent if is_draining => {
                deadline.min(*self.last_call.get_or_insert_with(soon))
            }
            _ => deadline,
        }
    }
}
