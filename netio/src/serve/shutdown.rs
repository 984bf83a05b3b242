//! The request to stop, and the drain that follows it.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sapwood_runtime::future::{block_on, block_on_within};
use sapwood_runtime::internal::{ProcessLocal, simulation};
use sapwood_runtime::{Deadline, WaitError};

use super::counts::{Accepting, DrainState, InFlight, WaitFor};
use crate::signal::{SIGHUP, SIGINT, SIGTERM, Signals};

const DEFAULT_GRACE: Duration = Duration::from_secs(15);

/// A request to stop serving, and a count of the work that should finish first.
///
/// Clones share both. Servers use [`Shutdown::global`] unless they are given another.
///
/// ```
/// # mod sapwood { pub use {sapwood_netio::serve, sapwood_runtime::thread}; }
/// use sapwood::{serve::Shutdown, thread};
///
/// let shutdown = Shutdown::new();
/// let (watcher, flush) = (shutdown.clone(), shutdown.enter());
/// thread::spawn(move || {
///     watcher.wait();
///     // Write out what is buffered. The drain waits until the guard is gone.
///     drop(flush);
/// });
///
/// shutdown.request();
/// assert_eq!(shutdown.drain_default(), 0);
/// ```
#[derive(Clone, Debug)]
pub struct Shutdown(Arc<Drain>);

#[derive(Debug)]
struct Drain {
    state: Arc<DrainState>,
    listeners: AtomicUsize,
    /// What was unfinished when a loop cancelled its connections. Those then end, and without this
    /// a drain that looked a moment later would seem clean.
    cancelled: AtomicUsize,
    clock: Mutex<Clock>,
}

#[derive(Debug)]
struct Clock {
    started: Option<Instant>,
    grace: Duration,
}

impl Shutdown {
    /// Makes a shutdown that is independent of every other.
    pub fn new() -> Self {
        Self(Arc::new(Drain {
            state: DrainState::new(),
            listeners: AtomicUsize::new(0),
            cancelled: AtomicUsize::new(0),
            clock: Mutex::new(Clock {
                started: None,
                grace: DEFAULT_GRACE,
            }),
        }))
    }

    /// The process's default shutdown. A forked child has one of its own, and so has a simulation.
    pub fn global() -> &'static Self {
        static GLOBAL: ProcessLocal<Shutdown> = ProcessLocal::new();
        if let Some(own) = simulation::own_static() {
            return own;
        }
        let Ok(global) = GLOBAL.get_or_try_init(|| Ok::<_, Infallible>(Self::new()));
        global
    }

    /// Asks every server to stop accepting and drain. The first call starts the grace period.
    pub fn request(&self) {
        self.0.clock.lock().started.get_or_insert_with(Instant::now);
        self.0.state.request();
    }

    /// Has SIGTERM, SIGINT and SIGHUP request shutdown, instead of ending the process.
    ///
    /// A thread waits for them, not a task, so they are heard even when every worker is busy.
    /// Signals after the first do nothing: the grace period is what bounds the drain.
    ///
    /// If SIGHUP is being ignored, as it is under `nohup`, it stays ignored. No signal reaches a
    /// simulation, so there this does nothing.
    pub fn on_signals(&self) -> io::Result<()> {
        if simulation::is_active() {
            return Ok(());
        }
        let hangup = (!crate::signal::is_ignored(SIGHUP)).then_some(SIGHUP);
        let mut signals = Signals::new([SIGTERM, SIGINT].into_iter().chain(hangup))?;
        let shutdown = self.clone();
        std::thread::Builder::new()
            .name("sapwood-signals".into())
            .spawn(move || {
                // The wait can fail for lack of descriptors, which is no reason to stop listening.
                while signals.recv().is_err() {
                    std::thread::sleep(Duration::from_millis(100));
                }
                // Or a second signal would end the process in the middle of the drain.
                std::mem::forget(signals);
                shutdown.request();
            })?;
        Ok(())
    }

    /// Whether shutdown has been requested. One load, so a handler can ask as often as it likes.
    #[inline]
    pub fn requested(&self) -> bool {
        self.0.state.requested()
    }

    /// Parks until shutdown is requested.
    pub fn wait(&self) {
        block_on(self.when_requested());
    }

    /// Parks until shutdown is requested, a deadline passes or the task is cancelled.
    pub fn wait_within(&self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        block_on_within(limit, self.when_requested())
    }

    /// The request as a future, for waiting on it and on a socket or a channel in one `select`.
    pub fn when_requested(&self) -> Requested<'_> {
        Requested {
            shutdown: self,
            wait: self.0.state.when_requested(),
        }
    }

    /// How many listeners are bound and not yet closed.
    pub fn listeners(&self) -> usize {
        self.0.listeners.load(Ordering::Acquire)
    }

    /// How many connections and [`enter`](Self::enter) guards are in flight.
    pub fn inflight(&self) -> usize {
        self.0.state.inflight()
    }

    /// Counts a piece of work until the guard is dropped.
    ///
    /// Take the guard before spawning the work, or a drain may end before the work begins. That
    /// goes for a final flush too. A guard taken during a drain extends that drain.
    pub fn enter(&self) -> InFlight {
        self.0.state.enter()
    }

    /// Sets how long a drain may take, counted from the first request. The default is 15 seconds.
    ///
    /// A drain that has already begun keeps its deadline.
    pub fn set_grace(&self, grace: Duration) {
        self.0.clock.lock().grace = grace;
    }

    /// Waits for the work in flight, and returns how much is outstanding: 0 after a clean drain.
    ///
    /// This does not request shutdown. Once that has been requested, a loop that has yet to
    /// accept its backlog is outstanding too, so 0 means that no more connections will come. So is
    /// each response or connection that a server has had to give up on since the request. An
    /// enclosing deadline or a cancellation ends the wait as `limit` does.
    pub fn drain(&self, limit: impl Into<Deadline>) -> usize {
        match block_on_within(limit, self.0.state.when_complete()) {
            Ok(()) => self.0.state.lost(),
            Err(_) => self.0.state.unfinished(),
        }
    }

    /// Drains until the grace period ends. If there has been no request, it is counted from now.
    ///
    /// Connections that a server cancelled at the end of the grace period count as outstanding.
    pub fn drain_default(&self) -> usize {
        let unfinished = self.drain(self.grace_deadline());
        unfinished.max(self.0.cancelled.load(Ordering::Acquire))
    }

    /// Keeps a drain that has been requested from being clean. For `web`; not a stable interface.
    #[doc(hidden)]
    pub fn record_loss(&self) {
        self.0.state.record_loss();
    }

    /// Drains for a loop that is going to cancel whatever is left.
    pub(super) fn drain_before_cancelling(&self, deadline: Deadline) -> usize {
        let unfinished = self.drain(deadline);
        unfinished.max(self.0.cancelled.fetch_max(unfinished, Ordering::AcqRel))
    }

    pub(super) fn enter_closing(&self) -> InFlight {
        self.0.state.enter_closing()
    }

    pub(super) fn grace_deadline(&self) -> Deadline {
        let clock = self.0.clock.lock();
        let started = clock.started.unwrap_or_else(Instant::now);
        started
            .checked_add(clock.grace)
            .map_or(Deadline::NEVER, Deadline::from)
    }

    pub(super) fn start_loop(&self) -> Option<Accepting> {
        self.0.state.start_loop()
    }

    pub(super) fn register_listener(&self) -> Registration {
        self.0.listeners.fetch_add(1, Ordering::Relaxed);
        Registration(self.clone())
    }
}

impl Default for Shutdown {
    fn default() -> Self {
        Self::new()
    }
}

/// The future of [`Shutdown::when_requested`]. Once ready, it stays ready.
#[derive(Debug)]
#[must_use = "a future does nothing until it is polled"]
pub struct Requested<'a> {
    shutdown: &'a Shutdown,
    wait: WaitFor<'a, bool>,
}

impl Future for Requested<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.shutdown.requested() {
            return Poll::Ready(());
        }
        Pin::new(&mut self.wait).poll(cx)
    }
}

/// One of [`Shutdown::listeners`].
#[derive(Debug)]
pub(super) struct Registration(Shutdown);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.0.listeners.fetch_sub(1, Ordering::Release);
    }
}
