//! The yields that a busy task is made to take, and the places where it must not take one.
//!
//! A task gets a budget of operations for each turn, and yields at the first call that could wait
//! once the budget is spent. A call that cannot wait, such as `try_recv`, puts that yield off:
//! programs make these while holding an OS lock, and the next task to take that lock would block
//! the worker.
//!
//! A task that makes only such calls runs up an *overdraft*. One that reaches [`MAX_OVERDRAFT`] is
//! polling for something that another task must do, so it yields after all. From then on it is
//! known to poll, and yields whenever its budget is spent.

use super::flag::ScopedFlag;
use super::{Carrier, Task};
use crate::Deadline;
use crate::simulation;
use crate::support::per_thread::PerThread;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering::Relaxed};

/// The operations that a task may do in one turn. A lock or a channel costs one.
const PER_TURN: u16 = 1024;
const MAX_OVERDRAFT: u32 = 1 << 20;

/// Only the task itself uses its budget.
pub(super) struct Budget {
    left: AtomicU16,
    overdraft: AtomicU32,
    polls: AtomicBool,
    /// Neither the budget nor a safepoint may suspend the task.
    unpreemptible: ScopedFlag,
}

impl Budget {
    #[inline]
    pub(super) fn new() -> Budget {
        Budget {
            left: AtomicU16::new(PER_TURN),
            overdraft: AtomicU32::new(0),
            polls: AtomicBool::new(false),
            unpreemptible: ScopedFlag::default(),
        }
    }

    /// Starts a new turn.
    #[inline]
    pub(super) fn refill(&self) {
        self.left.store(PER_TURN, Relaxed);
        self.overdraft.store(0, Relaxed);
    }

    /// Adds to the overdraft, and says whether it has reached its limit.
    fn overdraw(&self, cost: u16) -> bool {
        let overdraft = self.overdraft.load(Relaxed).saturating_add(cost.into());
        self.overdraft.store(overdraft, Relaxed);
        overdraft >= MAX_OVERDRAFT
    }
}

impl Task {
    /// Turns the calling task's forced yields and safepoints off until the result is dropped.
    pub(crate) fn disable_preemption(&self) -> impl Drop {
        self.budget.unpreemptible.raise()
    }

    pub(crate) fn is_preemptible(&self) -> bool {
        !self.budget.unpreemptible.is_raised() && self.vm.can_leave_world()
    }

    /// Charges the calling task for a call that would wait until `limit` at most. It may yield.
    #[inline]
    pub(crate) fn spend(&self, cost: u16, limit: Deadline) {
        if simulation::is_active() {
            // Every call uses up a whole turn, so that the seed chooses who runs next.
            return self.budget_spent(cost.saturating_mul(PER_TURN), limit);
        }
        match self.budget.left.load(Relaxed).checked_sub(cost) {
            Some(left) => self.budget.left.store(left, Relaxed),
            None => self.budget_spent(cost, limit),
        }
    }

    #[cold]
    #[inline(never)]
    fn budget_spent(&self, cost: u16, limit: Deadline) {
        if !self.is_preemptible() || !self.can_switch() {
            self.budget.refill();
            // The OS shares out the processor, but a stop must reach this loop on both backends,
            // and so must the end of a slice.
            if self.is_preemptible() && self.is_thread_preempted() && !limit.has_passed() {
                self.yield_now();
            } else {
                self.pause_if_stopping();
            }
        } else if self.budget.polls.load(Relaxed)
            || (limit != Deadline::PAST && !limit.has_passed())
        {
            self.yield_now();
        } else if self.budget.overdraw(cost) {
            self.budget.polls.store(true, Relaxed);
            self.yield_now();
        } else {
            self.pause_if_stopping();
        }
    }

    /// Gives way at a safepoint whose flag is raised.
    pub(crate) fn preempt(&self) {
        Carrier::with_current(|carrier| carrier.map(|carrier| carrier.preempted.set(true)));
        self.yield_now();
    }
}
