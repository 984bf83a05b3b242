//! Waiting without a clock or a scheduler.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};

thread_local! {
    /// Whether a deadline counts as passed as soon as it is set. One value for a whole model.
    pub(crate) static TIME_FLIES: Cell<bool> = const { Cell::new(false) };
    /// Whether waiters count as green tasks, for which a mutex sets its watchdog.
    pub(crate) static GREEN: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    passed: bool,
}

impl Deadline {
    pub(crate) const NEVER: Self = Self { passed: false };
    /// A wait tests its condition once and gives up. loom puts the wake on both sides of that.
    pub(crate) const PAST: Self = Self { passed: true };

    pub(crate) fn after(_: Duration) -> Self {
        Self {
            passed: TIME_FLIES.get(),
        }
    }

    pub(crate) fn has_passed(self) -> bool {
        self.passed
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum WaitError {
    TimedOut,
    Cancelled,
}

#[derive(Default)]
struct Parker {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Parker {
    fn park(&self) {
        let mut woken = self.woken.lock().unwrap();
        while !std::mem::take(&mut *woken) {
            woken = self.changed.wait(woken).unwrap();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock().unwrap() = true;
        self.changed.notify_one();
    }
}

loom::thread_local!(static PARKER: Arc<Parker> = Arc::default());

#[derive(Clone, Copy)]
pub(crate) struct Wait(pub(crate) Deadline);

impl Wait {
    pub(crate) fn plain(_: &&str, deadline: Deadline) -> Self {
        Self(deadline)
    }

    pub(crate) fn fallible(_: &&str, deadline: Deadline) -> Self {
        Self(deadline)
    }

    pub(crate) fn begin(self) -> Result<(), WaitError> {
        Ok(())
    }

    pub(crate) fn begin_as(self) -> Result<u32, WaitError> {
        Ok(caller())
    }

    pub(crate) fn on_lock(
        self,
        _: &LockWait<'_>,
        done: impl FnMut() -> bool,
    ) -> Result<(), WaitError> {
        self.until(done)
    }

    pub(crate) fn until(self, mut done: impl FnMut() -> bool) -> Result<(), WaitError> {
        while !done() {
            if self.0.has_passed() {
                return Err(WaitError::TimedOut);
            }
            PARKER.with(Arc::clone).park();
        }
        Ok(())
    }
}

pub(crate) fn waker() -> Waker {
    PARKER.with(Arc::clone).into()
}

pub(crate) use waker as waker_in_turn;

pub(crate) fn spend_budget() -> u32 {
    caller()
}

pub(crate) fn count_poll() {}

/// What a mutex records for dumps is no part of its protocol.
pub(crate) struct Holder;

impl Holder {
    pub(crate) const fn new() -> Self {
        Self
    }

    pub(crate) fn set(&self, _caller: u32) {}

    pub(crate) fn clear(&self) {}
}

pub(crate) struct LockWait<'a> {
    pub(crate) name: u64,
    pub(crate) holder: &'a Holder,
}

pub(crate) fn caller() -> u32 {
    0
}

pub(crate) fn may_be_held_up() -> bool {
    GREEN.get()
}

/// The timer fires at once. loom puts the other threads' steps on both sides of that.
pub(crate) fn wake_after(_: Duration, waker: Waker) {
    waker.wake();
}
