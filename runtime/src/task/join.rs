//! The end of a task, and how those who wait for it are told.

use super::Task;
use super::state::{Mark, Snapshot};
use crate::support::fault;
use crate::support::short_lock::ShortLock;
use crate::sys::on_kernel_thread;
use crate::wait_queue::{Ticket, WaitQueue};
use std::sync::Arc;
use std::task::{Wake, Waker};

#[derive(Default)]
pub(super) struct Join(ShortLock<Joiners>);

/// Nearly every task has at most one joiner, another task, which needs no allocation.
#[derive(Default)]
struct Joiners {
    first: Option<Arc<Task>>,
    others: Option<Box<WaitQueue>>,
}

/// A joiner's claim to its place. The first has no ticket.
#[must_use]
pub(crate) struct Joiner {
    ticket: Option<Ticket>,
    /// The task had not ended, so its end finds the waker.
    was_in_time: bool,
}

impl Task {
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.state.load().has(Mark::Done)
    }

    /// Has `waker`, or else the caller, woken when the task ends. The caller must then test
    /// [`is_done`](Task::is_done).
    #[inline]
    pub(crate) fn add_joiner(&self, waker: Option<Waker>) -> Joiner {
        let caller = waker.is_none().then(Task::current_for_waker);
        let mut joiners = self.join.0.lock();
        let mut ticket = None;
        match caller {
            Some(caller) if joiners.first.is_none() => joiners.first = Some(caller),
            _ => {
                let waker = waker.or(caller.map(Waker::from)).expect("one was made");
                ticket = Some(joiners.others.get_or_insert_default().push(waker, ()));
            }
        }
        drop(joiners);
        Joiner {
            ticket,
            was_in_time: !self.state.set(Mark::Awaited).has(Mark::Done),
        }
    }

    /// If the task has ended, this may remove the waker of a later joiner, which needs none.
    #[inline]
    pub(crate) fn remove_joiner(&self, joiner: Joiner) {
        if joiner.ticket.is_none() && joiner.was_in_time && self.is_done() {
            return;
        }
        let mut joiners = self.join.0.lock();
        let (first, other) = match joiner.ticket.zip(joiners.others.as_mut()) {
            Some((ticket, others)) => (None, others.withdraw(ticket)),
            None => (joiners.first.take(), None),
        };
        // A future's waker may be anybody's code.
        drop(joiners);
        drop((first, other));
    }

    /// Publishes the end of a task that is off its stack for good. `self` may be the registry's
    /// reference, so this returns one that is the caller's own.
    #[inline]
    pub(crate) fn finish(self: &Arc<Self>) -> Arc<Task> {
        let scheduler = self.scheduler().expect("only spawned tasks finish");
        self.parker.cancel_timer();
        // A result that holds an embedder's pointer stays listed until it is joined.
        let stays_listed = !self.vm.root().is_null();
        let reference = scheduler.task_ended(self, stays_listed);
        fault::edge();
        let before = self.state.set(Mark::Done);
        if stays_listed && before.has(Mark::Released) {
            scheduler.common().registry.unlist(self);
        }
        if before.has(Mark::Awaited) {
            let mut joiners = self.join.0.lock();
            let others = joiners.others.as_deref_mut().map(WaitQueue::pop_all);
            let first = joiners.first.take();
            drop(joiners);
            first.into_iter().for_each(Wake::wake);
            if let Some(others) = others {
                // A future's waker may be anybody's code, and a relay is under this task's thread-locals.
                on_kernel_thread(|| others.wake_contained());
            }
        }
        reference
    }

    /// The join handle is gone. Returns how far the task had come.
    ///
    /// A task with a root is unlisted by this or by `finish`, whichever comes second.
    #[inline]
    pub(super) fn release(&self) -> Snapshot {
        let mut seen = self.state.load();
        if !seen.has(Mark::Done) {
            seen = self.state.set(Mark::Released);
        }
        if seen.has(Mark::Done)
            && !self.vm.root().is_null()
            && let Some(scheduler) = self.scheduler()
        {
            scheduler.common().registry.unlist(self);
        }
        seen
    }
}
