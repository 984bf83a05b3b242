//! The slot count and the drain count, and the guards that hold them.
//!
//! A drain has *settled* when no work is in flight and, once shutdown has been requested, no
//! loop is still accepting. Three rules make a settled drain final:
//!
//! 1. A loop starts only if there has been no request, decided under the lock that records the
//!    request. So a drain either waits for the loop, or the loop never accepts.
//! 2. A loop counts a connection before it stops counting itself, so the two are never both zero
//!    while it has something to hand off.
//! 3. An [`Admission`] returns its slot before its drain count, so whoever sees the drain settle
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
    round: AtomicUsize,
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
            round: AtomicUsize::new(0),
        }
    }

    fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.locked.lock().value)
    }

    /// Changes the value, and wakes the waiters if the condition then holds.
    fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut locked = self.locked.lock();
        let result = change(&mut locked.value);
        if !locked.waiters.is_empty() && (self.condition)(&locked.value) {
            let waiters = mem::take(&mut locked.waiters);
            self.round.fetch_add(1, Ordering::Relaxed);
            drop(locked);
            waiters.into_values().for_each(Waker::wake);
        }
        result
    }

    fn reached(&self) -> Reached<'_, T> {
        Reached {
            watched: self,
            entry: None,
        }
    }
}

/// Ready whenever it is polled while its condition holds.
#[derive(Debug)]
pub(super) struct Reached<'a, T> {
    watched: &'a Watched<T>,
    entry: Option<Entry>,
}

#[derive(Debug)]
struct Entry {
    key: u64,
    round: usize,
    waker: Waker,
}

impl<T> Future for Reached<'_, T> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let watched = self.watched;
        // Every connection polls for shutdown on every request, so a waiter that is still listed
        // takes no lock. A stale round is harmless: the wake that follows it publishes the new one.
        if let Some(entry) = &self.entry
            && entry.round == watched.round.load(Ordering::Relaxed)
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
        let round = watched.round.load(Ordering::Relaxed);
        self.entry = Some(Entry {
            key,
            round,
            waker: cx.waker().clone(),
        });
        Poll::Pending
    }
}

impl<T> Drop for Reached<'_, T> {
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
    pub(super) fn vacancy(&self) -> Reached<'_, usize> {
        self.0.reached()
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

/// What a drain waits for.
#[derive(Debug, Default)]
pub(super) struct Work {
    requested: bool,
    loops: usize,
    inflight: usize,
}

impl Work {
    fn outstanding(&self) -> usize {
        self.inflight + if self.requested { self.loops } else { 0 }
    }
}

/// The request for shutdown, and the work that stands between it and the end.
#[derive(Debug)]
pub(super) struct Ledger {
    work: Watched<Work>,
    requested: AtomicBool,
    announced: Watched<bool>,
}

impl Ledger {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            work: Watched::new(Work::default(), |work| work.outstanding() == 0),
            requested: AtomicBool::new(false),
            announced: Watched::new(false, |&announced| announced),
        })
    }

    pub(super) fn request(&self) {
        // In this order, so that whoever learns of the request and then drains waits for the loops.
        self.work.update(|work| work.requested = true);
        self.requested.store(true, Ordering::Release);
        self.announced.update(|announced| *announced = true);
    }

    pub(super) fn requested(&self) -> bool {
        self.requested.load(Ordering::Acquire)
    }

    pub(super) fn announcement(&self) -> Reached<'_, bool> {
        self.announced.reached()
    }

    pub(super) fn inflight(&self) -> usize {
        self.work.read(|work| work.inflight)
    }

    pub(super) fn outstanding(&self) -> usize {
        self.work.read(Work::outstanding)
    }

    pub(super) fn settled(&self) -> Reached<'_, Work> {
        self.work.reached()
    }

    pub(super) fn enter(self: &Arc<Self>) -> InFlight {
        self.work.update(|work| work.inflight += 1);
        InFlight(Arc::clone(self))
    }

    /// Counts a loop as accepting, unless shutdown has been requested.
    pub(super) fn start_loop(self: &Arc<Self>) -> Option<Accepting> {
        self.work
            .update(|work| (!work.requested).then(|| work.loops += 1))?;
        Some(Accepting(Arc::clone(self)))
    }
}

/// One piece of work that a drain waits for. It is finished when this guard is dropped.
#[derive(Debug)]
#[must_use = "the work counts as finished as soon as the guard is dropped"]
pub struct InFlight(Arc<Ledger>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.work.update(|work| work.inflight -= 1);
    }
}

/// A loop that may still add work.
#[derive(Debug)]
pub(super) struct Accepting(Arc<Ledger>);

impl Drop for Accepting {
    fn drop(&mut self) {
        self.0.work.update(|work| work.loops -= 1);
    }
}

/// A connection's slot and its drain count. Fields drop in order, which is rule 3.
#[derive(Debug)]
pub(super) struct Admission {
    _slot: Slot,
    _work: InFlight,
}

impl Admission {
    pub(super) fn new(slot: Slot, work: InFlight) -> Self {
        Self {
            _slot: slot,
            _work: work,
        }
    }
}
