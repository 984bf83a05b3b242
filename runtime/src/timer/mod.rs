//! Timers: a wheel of deadlines and wakers. Each worker has one, and so has the reactor thread.
//!
//! A task has one [`Timer`], which stays set when the task wakes. While its deadlines only move
//! later, as with a read timeout, waiting touches nothing here. The stale entry fires once, the
//! task finds that its time has not come, and it sets the timer again.

mod wheel;

use crate::clock::Deadline;
use crate::support::process_local::ForkCount;
use crate::wait_queue::Wakers;
use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::task::Waker;
use wheel::{Key, Wheel};

pub(crate) struct Timers {
    wheel: Mutex<Wheel>,
    /// The wheel's earliest deadline, readable without the lock.
    earliest: AtomicCell<Deadline>,
    recent_time: AtomicCell<Deadline>,
    /// Wakes the thread that fires these timers, if other threads add to them.
    on_earlier: Option<Box<dyn Fn() + Send + Sync>>,
    retired: AtomicBool,
    forks: ForkCount,
}

impl Timers {
    pub(crate) fn new(on_earlier: Option<Box<dyn Fn() + Send + Sync>>) -> Timers {
        Timers {
            wheel: Mutex::new(Wheel::new()),
            earliest: AtomicCell::new(Deadline::NEVER),
            recent_time: AtomicCell::new(Deadline::now()),
            on_earlier,
            retired: AtomicBool::new(false),
            forks: ForkCount::now(),
        }
    }

    pub(crate) fn earliest(&self) -> Deadline {
        self.earliest.load()
    }

    /// The time of the last call of [`fire`](Timers::fire), which saves reading the clock.
    #[inline]
    pub(crate) fn recent_time(&self) -> Deadline {
        self.recent_time.load()
    }

    fn edit<R>(&self, edit: impl FnOnce(&mut Wheel) -> R) -> R {
        let mut wheel = self.wheel.lock();
        let result = edit(&mut wheel);
        let (before, after) = (self.earliest(), wheel.earliest());
        self.earliest.store(after);
        drop(wheel);
        if let Some(notify) = self.on_earlier.as_ref().filter(|_| after < before) {
            notify();
        }
        result
    }

    /// Adds an entry that will not be cancelled.
    pub(crate) fn wake_at(&self, deadline: Deadline, waker: Waker) {
        self.edit(|wheel| wheel.insert(deadline, waker));
    }

    /// Whether `test` holds for the waker of every entry.
    pub(crate) fn all(&self, test: impl FnMut(&Waker) -> bool) -> bool {
        self.wheel.lock().wakers().all(test)
    }

    /// Wakes whatever is due at `now`.
    #[inline]
    pub(crate) fn fire(&self, now: Deadline) {
        self.recent_time.store(now);
        if self.earliest() <= now {
            self.fire_until(now);
        }
    }

    fn fire_until(&self, limit: Deadline) {
        let mut due = Wakers::default();
        self.edit(|wheel| wheel.advance(limit, |waker| due.push(waker)));
        due.wake_contained();
    }

    /// Nobody will fire these timers again. Their owners are woken, and set them elsewhere.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Release);
        self.fire_until(Deadline::NEVER);
    }

    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Acquire) || self.forks.is_inherited()
    }
}

/// At most one entry in some [`Timers`].
#[derive(Default)]
pub(crate) struct Timer(Option<(Arc<Timers>, Key)>);

impl Timer {
    /// Whether it has been set in timers that will still be fired.
    pub(crate) fn is_served(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|(timers, _)| !timers.is_retired())
    }

    /// Moves the entry to `deadline`, or makes a new one with `waker` if it has fired or is in other
    /// timers.
    pub(crate) fn set(
        &mut self,
        timers: &Arc<Timers>,
        deadline: Deadline,
        waker: impl FnOnce() -> Waker,
    ) {
        if let Some((own, key)) = &mut self.0
            && Arc::ptr_eq(own, timers)
        {
            let reset = |wheel: &mut Wheel| {
                if !wheel.reset(*key, deadline) {
                    *key = wheel.insert(deadline, waker());
                }
            };
            return timers.edit(reset);
        }
        self.cancel();
        let key = timers.edit(|wheel| wheel.insert(deadline, waker()));
        self.0 = Some((timers.clone(), key));
    }

    #[inline]
    pub(crate) fn cancel(&mut self) {
        if self.0.is_some() {
            self.remove();
        }
    }

    fn remove(&mut self) {
        if let Some((timers, key)) = self.0.take().filter(|(timers, _)| !timers.is_retired()) {
            // The waker is dropped after the lock is released.
            drop(timers.edit(|wheel| wheel.remove(key)));
        }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        self.cancel();
    }
}
