//! The accept loop, from its first connection to the end of its drain.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use sapwood_runtime::future::block_on_within;
use sapwood_runtime::thread::{self, JoinHandle};
use sapwood_runtime::{Deadline, WaitError, cancel};

use super::cap::Policy;
use super::counters::Open;
use super::counts::{Admission, InFlight, Slot};
use super::failure::{self, Failures};
use super::listener::{Listener, accept_now};
use super::server::Port;
use super::{Builder, Counters, reaper};

pub(super) struct AcceptLoop<L: Listener, H> {
    settings: Builder,
    counters: Counters,
    handler: Arc<H>,
    /// Accepted under the wait policy with no slot to go to: in the sweep, or because another
    /// listener took the last one first.
    held: VecDeque<(L::Stream, InFlight)>,
    /// Every unfinished connection, and some finished ones.
    tasks: Vec<JoinHandle<()>>,
}

enum Event<S> {
    Shutdown,
    SlotForHeld,
    Accepted(io::Result<S>),
}

impl<L: Listener, H: Fn(L::Stream) + Send + Sync + 'static> AcceptLoop<L, H> {
    pub(super) fn new(settings: Builder, counters: Counters, handler: H) -> Self {
        let handler = Arc::new(handler);
        Self {
            settings,
            counters,
            handler,
            held: VecDeque::new(),
            tasks: Vec::new(),
        }
    }

    pub(super) fn run(mut self, port: Port<L>) -> io::Result<usize> {
        let shutdown = self.settings.shutdown.clone();
        let accepting = shutdown.start_loop();
        let stopped = match accepting {
            Some(_) => self
                .accept(&port.listener)
                .map(|()| self.sweep(&port.listener)),
            None => Ok(()),
        };
        drop(port);
        drop(accepting);

        let deadline = shutdown.grace_deadline();
        self.hand_off_held_until(deadline);
        let result = match stopped {
            Ok(()) => Ok(shutdown.drain(deadline)),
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
        let (mut requested, mut vacancy) = (shutdown.when_requested(), cap.slots.vacancy());
        let mut failures = Failures::default();
        loop {
            cancel::check()?;
            let next = poll_fn(|cx| {
                if Pin::new(&mut requested).poll(cx).is_ready() {
                    return Poll::Ready(Event::Shutdown);
                }
                if cap.policy == Policy::Wait {
                    ready!(Pin::new(&mut vacancy).poll(cx));
                }
                if !self.held.is_empty() {
                    return Poll::Ready(Event::SlotForHeld);
                }
                listener
                    .poll_readable(cx, || accept_now(listener))
                    .map(Event::Accepted)
            });
            let handed_off = match block_on_within(Deadline::NEVER, next)? {
                Event::Shutdown => return Ok(()),
                Event::SlotForHeld => self.hand_off_held(),
                Event::Accepted(Ok(stream)) => self.admit(stream),
                Event::Accepted(Err(error)) => {
                    self.report(&error);
                    self.pause(failures.after_accept(&error).ok_or(error)?);
                    continue;
                }
            };
            match handed_off {
                Ok(()) => failures = Failures::default(),
                Err(NoTask) => self.pause(failures.after_exhaustion()),
            }
        }
    }

    /// Whatever ends the pause early, the loop looks for it next.
    fn pause(&self, length: Duration) {
        let _ = self.settings.shutdown.wait_within(length);
    }

    /// Takes the connections that the kernel has completed, which closing the port would reset.
    fn sweep(&mut self, listener: &L) {
        // Linux queues one more than the backlog.
        for _ in 0..=self.settings.backlog {
            match accept_now(listener) {
                Ok(stream) => _ = self.admit(stream),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    self.report(&error);
                    if !failure::concerns_one_connection(&error) {
                        return;
                    }
                }
            }
        }
    }

    /// Applies the cap to a new connection.
    fn admit(&mut self, stream: L::Stream) -> Result<(), NoTask> {
        let Builder {
            cap,
            shutdown,
            refusal,
            ..
        } = &self.settings;
        if cap.policy == Policy::Wait {
            self.held.push_back((stream, shutdown.enter()));
            return self.hand_off_held();
        }
        match cap.slots.take() {
            Some(slot) => self.hand_off(stream, slot, shutdown.enter()),
            None => {
                self.counters.record_refusal();
                reaper::refuse(stream, refusal);
                Ok(())
            }
        }
    }

    /// Hands off the oldest held connection, if there is a slot for it.
    fn hand_off_held(&mut self) -> Result<(), NoTask> {
        if let Some(slot) = self.settings.cap.slots.take()
            && let Some((stream, work)) = self.held.pop_front()
        {
            self.hand_off(stream, slot, work)?;
        }
        Ok(())
    }

    fn hand_off_held_until(&mut self, deadline: Deadline) {
        while !self.held.is_empty() && self.wait_for_vacancy(deadline).is_ok() {
            let _ = self.hand_off_held();
        }
    }

    fn wait_for_vacancy(&self, deadline: Deadline) -> Result<(), WaitError> {
        block_on_within(deadline, self.settings.cap.slots.vacancy())
    }

    fn hand_off(&mut self, stream: L::Stream, slot: Slot, work: InFlight) -> Result<(), NoTask> {
        let connection = Connection {
            stream,
            handler: Arc::clone(&self.handler),
            _open: self.counters.record_open(),
            _admission: Admission::new(slot, work),
        };
        let task = thread::Builder::new()
            .spawn(move || connection.run())
            .map_err(|error| {
                self.report(&error);
                NoTask
            })?;
        // Leaving room for as many again makes the scan cost a constant amount a connection.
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
struct NoTask;

/// All that a connection's task holds. Whether the task returns, panics or never runs, the fields
/// drop in this order, so a drain that has ended leaves no socket open and no handler in use.
struct Connection<S, H> {
    stream: S,
    handler: Arc<H>,
    _open: Open,
    _admission: Admission,
}

impl<S, H: Fn(S)> Connection<S, H> {
    fn run(self) {
        (self.handler)(self.stream);
    }
}
