//! `Once`: one caller runs the closure while the others park.

use std::fmt;

use super::endless;
use super::waiters::Waiters;
use crate::support::prim::AtomicU32;
use crate::support::prim::Ordering::{Acquire, Release};
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};

const WHAT: &str = "one-time initialisation";

const FRESH: u32 = 0;
const RUNNING: u32 = 1;
/// The last closure panicked.
const POISONED: u32 = 2;
const COMPLETE: u32 = 3;

/// Runs set-up code one time, as [`std::sync::Once`]. The closure may park.
pub struct Once {
    state: AtomicU32,
    waiters: Waiters,
}

/// A new [`Once`].
#[deprecated = "use `Once::new`"]
#[allow(clippy::declare_interior_mutable_const)]
pub const ONCE_INIT: Once = Once::new();

/// What [`Once::call_once_force`] tells its closure.
#[derive(Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OnPoison {
    Panic,
    Ignore,
}

impl Once {
    /// Makes one that has not run.
    #[must_use]
    #[allow(clippy::new_without_default, reason = "std's has none")]
    pub const fn new() -> Self {
        Self {
            state: AtomicU32::new(FRESH),
            waiters: Waiters::new(()),
        }
    }

    /// Runs `f` if no closure has completed here, and returns once one has.
    ///
    /// # Panics
    /// If an earlier closure panicked.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        if !self.is_completed() {
            endless(&WHAT, |wait| self.call(wait, OnPoison::Panic, |_| f()));
        }
    }

    /// [`call_once`](Self::call_once) that runs `f` even after an earlier closure panicked.
    #[inline]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        if !self.is_completed() {
            endless(&WHAT, |wait| self.call(wait, OnPoison::Ignore, f));
        }
    }

    /// [`call_once`](Self::call_once) that stops waiting for another caller's closure when `limit`
    /// or the enclosing deadline passes, or the task is cancelled. `limit` does not bound `f`.
    pub fn call_once_within(
        &self,
        limit: impl Into<Deadline>,
        f: impl FnOnce(),
    ) -> Result<(), WaitError> {
        self.call(Wait::fallible(&WHAT, limit.into()), OnPoison::Panic, |_| {
            f()
        })
    }

    /// [`call_once_force`](Self::call_once_force), bounded as
    /// [`call_once_within`](Self::call_once_within) is.
    pub fn call_once_force_within(
        &self,
        limit: impl Into<Deadline>,
        f: impl FnOnce(&OnceState),
    ) -> Result<(), WaitError> {
        self.call(Wait::fallible(&WHAT, limit.into()), OnPoison::Ignore, f)
    }

    /// Whether a closure has run to its end.
    #[inline]
    pub fn is_completed(&self) -> bool {
        crate::wait::polled(self.state.load(Acquire) == COMPLETE)
    }

    /// Waits until somebody's closure has completed.
    ///
    /// # Panics
    /// If a closure has panicked, or panics meanwhile.
    pub fn wait(&self) {
        endless(&WHAT, |wait| self.watch(wait, OnPoison::Panic));
    }

    /// [`wait`](Self::wait) that goes on waiting when a closure panics.
    pub fn wait_force(&self) {
        endless(&WHAT, |wait| self.watch(wait, OnPoison::Ignore));
    }

    /// [`wait`](Self::wait), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn wait_within(&self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        self.watch(Wait::fallible(&WHAT, limit.into()), OnPoison::Panic)
    }

    /// [`wait_force`](Self::wait_force), bounded as [`wait_within`](Self::wait_within) is.
    pub fn wait_force_within(&self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        self.watch(Wait::fallible(&WHAT, limit.into()), OnPoison::Ignore)
    }

    #[cold]
    fn call(
        &self,
        wait: Wait,
        on_poison: OnPoison,
        f: impl FnOnce(&OnceState),
    ) -> Result<(), WaitError> {
        wait.begin()?;
        while let Some(state) = self.unfinished(on_poison) {
            if state == RUNNING {
                self.await_change(state, wait)?;
            } else if self
                .state
                .compare_exchange(state, RUNNING, Acquire, Acquire)
                .is_ok()
            {
                let mut run = Run {
                    once: self,
                    ends_as: POISONED,
                };
                f(&OnceState {
                    poisoned: state == POISONED,
                });
                run.ends_as = COMPLETE;
                break;
            }
        }
        Ok(())
    }

    fn watch(&self, wait: Wait, on_poison: OnPoison) -> Result<(), WaitError> {
        wait.begin()?;
        while let Some(state) = self.unfinished(on_poison) {
            self.await_change(state, wait)?;
        }
        Ok(())
    }

    /// The state, unless it is `COMPLETE`.
    fn unfinished(&self, on_poison: OnPoison) -> Option<u32> {
        let state = self.state.load(Acquire);
        assert!(
            state != POISONED || on_poison == OnPoison::Ignore,
            "this Once is poisoned: an earlier closure panicked"
        );
        (state != COMPLETE).then_some(state)
    }

    /// A run ends by changing the state and then emptying the queue, so a waiter that still sees
    /// `seen` under the queue's lock is woken.
    fn await_change(&self, seen: u32, wait: Wait) -> Result<(), WaitError> {
        let ticket = self.waiters.with(|(), queue| {
            (self.state.load(Acquire) == seen).then(|| queue.push(wait::waker_in_turn(), ()))
        });
        ticket.map_or(Ok(()), |ticket| self.waiters.wait(ticket, wait, |()| {}))
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

/// A closure that is running. Ends the run whether it returns or unwinds.
struct Run<'a> {
    once: &'a Once,
    ends_as: u32,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.once.state.store(self.ends_as, Release);
        self.once.waiters.wake_all();
    }
}
