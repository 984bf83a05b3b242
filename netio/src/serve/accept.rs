//! The accept loop, from its first connection to the end of its drain.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use sapwood_runtime::future::block_on_within;
use sapwood_runtime::reactor::Interest;
use sapwood_runtime::thread::{self, JoinHandle};
use sapwood_runtime::{Deadline, WaitError, cancel};

use super::cap::Policy;
use super::counters::Open;
use super::counts::{InFlight, Permit, Slot};
use super::failure::Failures;
use super::listener::Listener;
use super::shutdown::Registration;
use super::{Cap, Counters, Peer, Shutdown, reaper};
use crate::raw_socket::Socket;

/// What [`Builder::on_error`](super::Builder::on_error) was given.
pub type ErrorHook = Arc<dyn Fn(&io::Error) + Send + Sync>;
type TaskBuilder = Arc<dyn Fn() -> thread::Builder + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) shutdown: Shutdown,
    pub(super) cap: Cap,
    pub(super) refusal: Cow<'static, [u8]>,
    pub(super) backlog: u16,
    pub(super) on_error: Option<ErrorHook>,
    pub(super) task_builder: TaskBuilder,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("cap", &self.cap.limit())
            .field("policy", &self.cap.policy)
            .field("backlog", &self.backlog)
            .finish_non_exhaustive()
    }
}

/// A listener that is counted in [`Shutdown::listeners`] until just after it closes.
#[derive(Debug)]
pub(super) struct OpenListener<L> {
    pub(super) socket: L,
    _registration: Registration,
}

impl<L> OpenListener<L> {
    pub(super) fn new(socket: L, shutdown: &Shutdown) -> Self {
        Self {
            socket,
            _registration: shutdown.register_listener(),
        }
    }
}

pub(super) struct AcceptLoop<L, H> {
    settings: Settings,
    counters: Counters,
    handler: Arc<H>,
    /// Connections accepted under [`Cap::wait`] that have no slot yet. That happens when the backlog
    /// is emptied at shutdown, and when another listener takes the last slot first.
    queue: VecDeque<(Socket, InFlight)>,
    /// Every unfinished connection, and some finished ones.
    tasks: Vec<JoinHandle<()>>,
    listener: PhantomData<L>,
}

enum Event {
    Shutdown,
    SlotForQueued,
    Accepted(io::Result<Socket>),
}

impl<L: Listener, H: Fn(Peer) + Send + Sync + 'static> AcceptLoop<L, H> {
    pub(super) fn new(settings: Settings, counters: Counters, handler: H) -> Self {
        Self {
            settings,
            counters,
            handler: Arc::new(handler),
            queue: VecDeque::new(),
            tasks: Vec::new(),
            listener: PhantomData,
        }
    }

    pub(super) fn run(mut self, listener: OpenListener<L>) -> io::Result<usize> {
        let shutdown = self.settings.shutdown.clone();
        let accepting = shutdown.start_loop();
        let stopped = match accepting {
            Some(_) => self.accept(&listener.socket),
            None => Ok(()),
        };
        let deadline = shutdown.grace_deadline();
        if accepting.is_some() && stopped.is_ok() {
            self.accept_backlog(&listener.socket, deadline);
        }
        drop(listener);
        drop(accepting);

        while !self.queue.is_empty() && self.wait_for_slot(deadline).is_ok() {
            let _ = self.spawn_queued();
        }
        let result = match stopped {
            Ok(()) => Ok(shutdown.drain_before_cancelling(deadline)),
            // Other servers may be carrying on under the same shutdown, so wait only for our own.
            Err(error) => {
                let _ = self
                    .tasks
                    .iter()
                    .try_for_each(|task| task.wait_within(deadline));
                Err(error)
            }
        };
        self.tasks.iter().for_each(JoinHandle::cancel);
        result
    }

    /// Accepts until shutdown is requested.
    fn accept(&mut self, listener: &L) -> io::Result<()> {
        let (shutdown, cap) = (self.settings.shutdown.clone(), self.settings.cap.clone());
        let (mut requested, mut slot_available) =
            (shutdown.when_requested(), cap.slots.available());
        let mut failures = Failures::default();
        loop {
            cancel::check()?;
            let next = poll_fn(|cx| {
                if Pin::new(&mut requested).poll(cx).is_ready() {
                    return Poll::Ready(Event::Shutdown);
                }
                if cap.policy == Policy::Wait {
                    ready!(Pin::new(&mut slot_available).poll(cx));
                }
                if !self.queue.is_empty() {
                    return Poll::Ready(Event::SlotForQueued);
                }
                listener
                    .descriptor()
                    .poll_io(Interest::Read, cx, |_| listener.accept_now())
                    .map(Event::Accepted)
            });
            let spawned = match block_on_within(Deadline::NEVER, next)? {
                Event::Shutdown => return Ok(()),
                Event::SlotForQueued => self.spawn_queued(),
                Event::Accepted(Ok(socket)) => self.admit(socket),
                Event::Accepted(Err(error)) => {
                    self.report(&error);
                    self.pause(failures.after_accept(&error).ok_or(error)?);
                    continue;
                }
            };
            match spawned {
                Ok(()) => failures = Failures::default(),
                Err(SpawnFailed) => self.pause(failures.after_exhaustion()),
            }
        }
    }

    /// Shutdown or cancellation ends the pause early. The loop checks for both on its next turn.
    fn pause(&self, length: Duration) {
        let _ = self.settings.shutdown.wait_within(length);
    }

    /// Takes the connections that the kernel has completed, which closing the listener would reset.
    ///
    /// When descriptors run out, it waits for the connections being served to free some.
    fn accept_backlog(&mut self, listener: &L, deadline: Deadline) {
        // New peers may keep arriving, so stop after a full backlog. Linux queues one extra.
        let mut left = u32::from(self.settings.backlog) + 1;
        let mut failures = Failures::default();
        while left > 0 {
            let error = match listener.accept_now() {
                Ok(socket) => {
                    (left, failures) = (left - 1, Failures::default());
                    let _ = self.admit(socket);
                    continue;
                }
                Err(error) => error,
            };
            if error.kind() == io::ErrorKind::WouldBlock
                || !listener.descriptor().get_ref().has_backlog()
            {
                return;
            }
            self.report(&error);
            let pause = failures.after_accept(&error);
            let Some(pause) = pause.filter(|_| !deadline.has_passed() && cancel::check().is_ok())
            else {
                // At least one connection is left, and the kernel does not say how many.
                return self.settings.shutdown.record_loss();
            };
            let retry_at = deadline.min(Deadline::after(pause));
            while !self.queue.is_empty() && self.wait_for_slot(retry_at).is_ok() {
                let _ = self.spawn_queued();
            }
            let _ = thread::try_sleep(retry_at.remaining());
        }
    }

    /// Applies the cap to a new connection.
    fn admit(&mut self, socket: Socket) -> Result<(), SpawnFailed> {
        let Settings {
            cap,
            shutdown,
            refusal,
            ..
        } = &self.settings;
        if cap.policy == Policy::Wait {
            self.queue.push_back((socket, shutdown.enter()));
            return self.spawn_queued();
        }
        match cap.slots.take() {
            Some(slot) => self.spawn(socket, slot, shutdown.enter()),
            None => {
                self.counters.record_refusal();
                reaper::refuse(socket, L::IS_TCP, refusal, shutdown);
                Ok(())
            }
        }
    }

    /// Starts the oldest queued connection, if there is a slot for it.
    fn spawn_queued(&mut self) -> Result<(), SpawnFailed> {
        if let Some(slot) = self.settings.cap.slots.take()
            && let Some((socket, work)) = self.queue.pop_front()
        {
            self.spawn(socket, slot, work)?;
        }
        Ok(())
    }

    fn wait_for_slot(&self, deadline: Deadline) -> Result<(), WaitError> {
        block_on_within(deadline, self.settings.cap.slots.available())
    }

    fn spawn(&mut self, socket: Socket, slot: Slot, work: InFlight) -> Result<(), SpawnFailed> {
        let connection = Connection {
            peer: Peer::new(socket, L::IS_TCP),
            handler: Arc::clone(&self.handler),
            _open: self.counters.record_open(),
            permit: Permit::new(slot, work),
        };
        let task = (self.settings.task_builder)()
            .spawn(move || connection.run())
            .map_err(|error| {
                self.settings.shutdown.record_loss();
                self.report(&error);
                SpawnFailed
            })?;
        // Forget finished tasks only when the vector is full, and then leave it about half empty.
        // That way the scans add up to a constant cost for each connection.
        if self.tasks.len() == self.tasks.capacity() {
            self.tasks.retain(|task| !task.is_finished());
            self.tasks.shrink_to(2 * self.tasks.len() + 16);
            self.tasks.reserve(self.tasks.len() + 16);
        }
        self.tasks.push(task);
        self.counters.record_admission();
        Ok(())
    }

    fn report(&self, error: &io::Error) {
        self.counters.record_error();
        if let Some(report) = &self.settings.on_error {
            report(error);
        }
    }
}

/// A connection's task could not be started. The failure has been reported and the socket closed.
struct SpawnFailed;

/// All that a connection's task holds. Whether the task returns, panics or never runs, the fields
/// drop in this order, so a drain that has ended leaves no socket open and no handler in use.
struct Connection<H> {
    peer: Peer,
    handler: Arc<H>,
    _open: Open,
    permit: Permit,
}

impl<H: Fn(Peer)> Connection<H> {
    fn run(mut self) {
        let (handler, closer, peer) = (&self.handler, self.peer.closer.clone(), self.peer);
        // What a handler wrote before it panicked is delivered too.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| handler(peer)));
        closer.finish(&mut self.permit.work);
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }
}
