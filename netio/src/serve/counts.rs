//! The slot count and the drain count, and the guards that hold them.
//!
//! A drain is *complete* when no work is in flight and, once shutdown has been requested, no
//! loop is still accepting. Three rules ensure that nothing new starts after that:
//!
//! 1. A loop starts only if there has been no request, decided under the lock that records the
//!    request. So a drain either waits for the loop, or the loop never accepts.
//! 2. A loop counts a connection before it stops counting itself, so the two counts are never both
//!    zero while it has a connection to serve.
//! 3. A [`Permit`] returns its slot before its drain count, so whoever sees the drain complete
//!    also sees every slot free.
//!
//! Nothing here parks. Waits are futures, which lets a loop wait for several things at once.

use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::prim::{AtomicBool, AtomicUsize, Mutex, Ordering};

/// A value with one condition that can be waited for.
#[derive(Debug)]
struct Watched<T> {
    condition: fn(&T) -> bool,
    locked: Mutex<Locked<T>>,
    /// How often the waiters have been woken. Written under the lock.
    generation: AtomicUsize,
}

#[derive(Debug)]
struct Locked<T> {
    value: T,
    waiters: BTreeMap<u64, Waker>,
    next_key: u64,
}

impl<T> Watched<T> {
    fn new(value: T, condition: fn(&T) -> bool) -> Self {
        let locked = Mutex::new(Locked {
            value,
            waiters: BTreeMap::new(),
            next_key: 0,
        });
        Self {
            condition,
            locked,
            generation: AtomicUsize::new(0),
        }
    }

    fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.locked.lock().value)
    }

    /// Changes the value, and wakes the waiters if the condition then holds.
    fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut locked = self.locked.lock();
        let result = change(&mut locked.value);
        if !locked.waiters.is_empty() && (self.condition)(&locked.value) {
            let waiters = mem::take(&mut locked.waiters);
            self.generation.fetch_add(1, Ordering::Relaxed);
            drop(locked);
            waiters.into_values().for_each(Waker::wake);
        }
        result
    }

    fn wait(&self) -> WaitFor<'_, T> {
        WaitFor {
            watched: self,
            entry: None,
        }
    }
}

/// Ready whenever it is polled while its condition holds.
#[derive(Debug)]
pub(super) struct WaitFor<'a, T> {
    watched: &'a Watched<T>,
    entry: Option<Entry>,
}

#[derive(Debug)]
struct Entry {
    key: u64,
    generation: usize,
    waker: Waker,
}

impl<T> Future for WaitFor<'_, T> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let watched = self.watched;
        // Every connection polls for shutdown on every request, so this path takes no lock: if the
        // generation is unchanged, our waker is still registered. Reading an outdated generation is
        // harmless, because whoever changed it goes on to wake us, and the next poll sees the change.
        if let Some(entry) = &self.entry
            && entry.generation == watched.generation.load(Ordering::Relaxed)
            && entry.waker.will_wake(cx.waker())
        {
            return Poll::Pending;
        }
        let previous = self.entry.take();
        let mut locked = watched.locked.lock();
        if let Some(previous) = &previous {
            locked.waiters.remove(&previous.key);
        }
        if (watched.condition)(&locked.value) {
            return Poll::Ready(());
        }
        let key = locked.next_key;
        locked.next_key += 1;
        locked.waiters.insert(key, cx.waker().clone());
        let generation = watched.generation.load(Ordering::Relaxed);
        self.entry = Some(Entry {
            key,
            generation,
            waker: cx.waker().clone(),
        });
        Poll::Pending
    }
}

impl<T> Drop for WaitFor<'_, T> {
    fn drop(&mut self) {
        if let Some(entry) = &self.entry {
            self.watched.locked.lock().waiters.remove(&entry.key);
        }
    }
}

/// The free slots of a cap.
#[derive(Debug)]
pub(super) struct Slots(Watched<usize>);

impl Slots {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(Watched::new(limit, |&free| free > 0)))
    }

    pub(super) fn free(&self) -> usize {
        self.0.read(|&free| free)
    }

    /// Waits for a free slot without taking it: an idle listener must not keep one from another.
    pub(super) fn available(&self) -> WaitFor<'_, usize> {
        self.0.wait()
    }

    pub(super) fn take(self: &Arc<Self>) -> Option<Slot> {
        self.0
            .update(|free| free.checked_sub(1).map(|left| *free = left))?;
        Some(Slot(Arc::clone(self)))
    }
}

/// One slot of a cap.
#[derive(Debug)]
pub(super) struct Slot(Arc<Slots>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.update(|free| *free += 1);
    }
}

/// What a drain waits for, and what it reports.
#[derive(Debug, Default)]
pub(super) struct Counts {
    requested: bool,
    loops: usize,
    inflight: usize,
    /// Sockets that have no task: refused ones, and streams that have outlived their handlers.
    closing: usize,
    /// Those of `inflight` and `closing` whose peers have received everything.
    delivered: usize,
    /// Requests and responses that were given up on after shutdown was requested.
    lost: usize,
}

impl Counts {
    fn waited_for(&self) -> usize {
        self.inflight + self.closing + if self.requested { self.loops } else { 0 }
    }
}

/// The request for shutdown, and the work that should finish before the process does.
#[derive(Debug)]
pub(super) struct DrainState {
    counts: Watched<Counts>,
    requested: AtomicBool,
    /// Wakes those who wait for the request.
    notified: Watched<bool>,
}

impl DrainState {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            counts: Watched::new(Counts::default(), |counts| counts.waited_for() == 0),
            requested: AtomicBool::new(false),
            notified: Watched::new(false, |&notified| notified),
        })
    }

    pub(super) fn request(&self) {
        // In this order, so that whoever learns of the request and then drains waits for the loops.
        self.counts.update(|counts| counts.requested = true);
        self.requested.store(true, Ordering::Release);
        self.notified.update(|notified| *notified = true);
    }

    #[inline]
    pub(super) fn requested(&self) -> bool {
        self.requested.load(Ordering::Acquire)
    }

    pub(super) fn when_requested(&self) -> WaitFor<'_, bool> {
        self.notified.wait()
    }

    pub(super) fn when_complete(&self) -> WaitFor<'_, Counts> {
        self.counts.wait()
    }

    pub(super) fn inflight(&self) -> usize {
        self.counts.read(|counts| counts.inflight)
    }

    /// What a drain that stopped waiting now would report.
    pub(super) fn unfinished(&self) -> usize {
        self.counts
            .read(|counts| counts.waited_for() - counts.delivered + counts.lost)
    }

    pub(super) fn lost(&self) -> usize {
        self.counts.read(|counts| counts.lost)
    }

    /// Keeps the drain from being clean, if one has been requested.
    pub(super) fn record_loss(&self) {
        self.counts
            .update(|counts| counts.lost += usize::from(counts.requested));
    }

    pub(super) fn enter(self: &Arc<Self>) -> InFlight {
        self.enter_as(|counts| &mut counts.inflight)
    }

    /// Like [`enter`](Self::enter), but left out of [`inflight`](Self::inflight).
    pub(super) fn enter_closing(self: &Arc<Self>) -> InFlight {
        self.enter_as(|counts| &mut counts.closing)
    }

    fn enter_as(self: &Arc<Self>, count: fn(&mut Counts) -> &mut usize) -> InFlight {
        self.counts.update(|counts| *count(counts) += 1);
        InFlight {
            state: Arc::clone(self),
            count,
            delivered: false,
        }
    }

    /// Counts a loop as accepting, unless shutdown has been requested.
    pub(super) fn start_loop(self: &Arc<Self>) -> Option<Accepting> {
        self.counts
            .update(|counts| (!counts.requested).then(|| counts.loops += 1))?;
        Some(Accepting(Arc::clone(self)))
    }
}

/// One piece of work that a drain waits for. It is finished when this guard is dropped.
#[derive(Debug)]
#[must_use = "the work counts as finished as soon as the guard is dropped"]
pub struct InFlight {
    state: Arc<DrainState>,
    count: fn(&mut Counts) -> &mut usize,
    delivered: bool,
}

impl InFlight {
    /// A drain still waits for this connection, but does not report it if time runs out.
    pub(super) fn mark_delivered(&mut self) {
        if !mem::replace(&mut self.delivered, true) {
            self.state.counts.update(|counts| counts.delivered += 1);
        }
    }

    pub(super) fn record_loss(&self) {
        self.state.record_loss();
    }

    pub(super) fn enter_closing(&self) -> InFlight {
        self.state.enter_closing()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.state.requested()
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.state.counts.update(|counts| {
            *(self.count)(counts) -= 1;
            counts.delivered -= usize::from(self.delivered);
        });
    }
}

/// A loop that may still add work.
#[derive(Debug)]
pub(super) struct Accepting(Arc<DrainState>);

impl Drop for Accepting {
    fn drop(&mut self) {
        self.0.counts.update(|counts| counts.loops -= 1);
    }
}

/// A connection's slot and its drain count. Fields drop in order, which is rule 3.
#[derive(Debug)]
pub(super) struct Permit {
    _slot: Slot,
    pub(super) work: InFlight,
}

impl Permit {
    pub(super) fn new(slot: Slot, work: InFlight) -> Self {
        Self { _slot: slot, work }
    }
}
