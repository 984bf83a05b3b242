//! How a task gives way: a green one switches stacks, any other puts its thread to sleep.
//!
//! The path down to the switch is always inlined. The processor's return predictor knows nothing of
//! stack switches, so each frame that is live across one costs a mispredicted return.

use super::green::Suspend;
use super::state::Mark;
use super::{Carrier, Counter, Task, WaitReason};
use crate::os_thread::dormant::Dormant;
use crate::simulation;
use crate::support::per_thread::PerThread;
use crate::support::prim::{Mutex, os};
use crate::timer::Timer;
use crate::{Deadline, world};
use crossbeam_utils::atomic::AtomicCell;
use std::sync::{Arc, PoisonError};
use std::task::Waker;

/// What a task needs in order to be woken by the clock, or to put its OS thread to sleep.
#[repr(C)]
pub(super) struct Parker {
    /// When `timer` fires, or `PAST` if it has never been set. It saves taking the lock.
    timer_due: AtomicCell<Deadline>,
    timer: Mutex<Timer>,
    lock: os::Mutex<()>,
    woken: os::Condvar,
}

impl Default for Parker {
    #[inline]
    fn default() -> Parker {
        Parker {
            timer_due: AtomicCell::new(Deadline::PAST),
            timer: Mutex::default(),
            lock: os::Mutex::default(),
            woken: os::Condvar::default(),
        }
    }
}

impl Parker {
    #[inline]
    pub(super) fn cancel_timer(&self) {
        if self.timer_due.load() != Deadline::PAST {
            self.timer.lock().cancel();
        }
    }
}

impl Task {
    /// Whether the calling task can hand its thread to another.
    #[inline]
    pub(crate) fn can_switch(&self) -> bool {
        self.with_carrier(|_| ()).is_some()
    }

    /// Gives way until a wake or `deadline`, or for no reason. Unless the deadline is `NEVER`,
    /// `now` has just been read from the clock. The first park of a wait says `what` it is for.
    #[inline(always)]
    pub(crate) fn park(
        self: &Arc<Self>,
        deadline: Deadline,
        now: Deadline,
        what: Option<WaitReason>,
        on_child: bool,
    ) {
        if self.prepare_to_park(deadline, now, what) {
            self.suspend(if on_child {
                Suspend::Join
            } else {
                Suspend::Park
            });
        }
        self.trace_if_asked();
    }

    /// All of a park but the switch, which is kept out of the program's own functions. Returns false
    /// if it has done the waiting itself.
    #[inline(never)]
    fn prepare_to_park(
        self: &Arc<Self>,
        deadline: Deadline,
        now: Deadline,
        what: Option<WaitReason>,
    ) -> bool {
        let Some(recent_time) = self.with_carrier(|carrier| carrier.timers.recent_time()) else {
            self.block(deadline, what);
            return false;
        };
        if let Some(what) = what {
            self.last_wait.record(what, recent_time, deadline);
        }
        if deadline != Deadline::NEVER {
            self.arm_timer(deadline, now);
        }
        true
    }

    /// Leaves the task's timer alone if it fires in time: an early wake only costs another park.
    #[inline(never)]
    fn arm_timer(self: &Arc<Self>, deadline: Deadline, now: Deadline) {
        let due = self.parker.timer_due.load();
        if due <= now || deadline < due {
            self.parker.timer_due.store(deadline);
            Carrier::with_current(|carrier| {
                let timers = &carrier.expect("a green task runs on a worker").timers;
                self.parker
                    .timer
                    .lock()
                    .set(timers, deadline, || Waker::from(self.clone()));
            });
        }
    }

    #[inline(always)]
    fn suspend(&self, why: Suspend) {
        if self.vm.has_hooks() || self.vm.has_flag() || self.vm.is_in_native_call() {
            self.suspend_for_vm(why);
        } else {
            self.switch(why);
        }
    }

    #[cold]
    #[inline(never)]
    fn suspend_for_vm(&self, why: Suspend) {
        // A worker is inside the world whenever it is between tasks.
        let native = self.vm.is_in_native_call();
        if native {
            world::enter();
        }
        self.switch_with_hooks(
            #[inline(always)]
            || self.switch(why),
        );
        if native {
            world::leave();
        }
    }

    #[inline(always)]
    fn switch(&self, why: Suspend) {
        self.frames.published(
            #[inline(always)]
            || self.switch_out(why),
        );
        if why != Suspend::Yield {
            self.state.resumed();
        }
        self.budget.refill();
    }

    #[cold]
    #[inline(never)]
    fn block(self: &Arc<Self>, deadline: Deadline, what: Option<WaitReason>) {
        if let Some(what) = what {
            self.last_wait.record(what, Deadline::now(), deadline);
        }
        self.count(Counter::Parks);
        // In a simulation nobody else can run meanwhile, so the wait lasts until its deadline.
        if deadline != Deadline::NEVER
            && simulation::with(|simulation| simulation.clock.advance(deadline.remaining()))
                .is_some()
        {
            return;
        }
        if self.vm.holds_thread() {
            self.state.set(Mark::NestedWait);
        }
        self.as_if_suspended(|| {
            let Parker { lock, woken, .. } = &self.parker;
            let held = lock.lock().unwrap_or_else(PoisonError::into_inner);
            if self.state.block() {
                crate::support::fault::edge();
                // A spurious return is only a spurious wake.
                match deadline {
                    Deadline::NEVER => {
                        let plain = self.scheduler().is_none().then_some(self);
                        let _dormant = Dormant::in_wait(plain);
                        drop(woken.wait(held));
                    }
                    _ => drop(woken.wait_timeout(held, deadline.remaining())),
                }
            }
            self.state.resumed();
        });
    }

    /// Finishes a wake that found the thread asleep.
    #[cold]
    #[inline(never)]
    pub(super) fn unblock(&self) {
        self.count(Counter::RemoteWakes);
        // The sleeper holds the lock from `State::block` until it is really waiting.
        drop(self.parker.lock.lock());
        self.parker.woken.notify_one();
    }

    fn count(&self, counter: Counter) {
        if let Some(scheduler) = self.scheduler() {
            scheduler.common().counters.add(counter);
        }
    }

    /// Lets other tasks run.
    #[inline(always)]
    pub(crate) fn yield_now(&self) {
        if self.can_switch() {
            self.suspend(Suspend::Yield);
        } else {
            self.yield_thread();
        }
        self.trace_if_asked();
    }
}
