//! Going from one task straight to the next.
//!
//! Setting the thread pointer costs as much as the rest of a switch. So a worker that has nothing else
//! to do between two turns does not go back to its own thread-locals:
//!
//! ```text
//!   under A's:   A gives way    the worker takes B from its queues
//!   under B's:                                    it parks or queues A    B runs
//! ```
//!
//! Another worker may resume A as soon as it has been parked or queued, and by then this one has left
//! A's thread-locals. So two threads never share any, not even in a signal handler.
//!
//! If A has ended, its thread-locals are idle, and the worker may publish the end under them and keep
//! A's stack. If B is new it takes that, and the pointer need not be set at all.

use super::{Finished, Outcome, Runnable};
use crate::stack::{Cache, Stack};
use crate::sys::thread_state::out_of_line;
use crate::sys::{DescriptorRef, LentThread};
use crate::task::Carrier;
use std::sync::Arc;

/// What a relay asks of its worker.
///
/// # Safety
///
/// The methods are inlined into the function that sets the thread pointer, and run under the thread-locals
/// of a suspended task. So they use a thread-local only through [`thread_state`](crate::sys::thread_state)
/// or [`on_kernel_thread`](crate::sys::on_kernel_thread). That goes for the allocator's, and for `errno`.
pub(crate) unsafe trait Relay {
    /// `task` is about to run.
    fn begin_turn(&self, task: &Runnable);
    /// A turn has ended. Returns whether another may follow at once.
    fn end_turn(&self, outcome: &Outcome) -> bool;
    /// Takes the task whose turn is next.
    fn successor(&self) -> Option<Runnable>;
    /// Queues a task that has yielded, or else that was woken before it had parked.
    fn requeue(&self, task: Runnable, has_yielded: bool);
}

impl Runnable {
    /// Runs the task on the calling thread, whose carrier is `carrier`, and while `goes_on` as many more
    /// as `worker` supplies. If one of those is new and no stack is at hand, it comes back unstarted.
    ///
    /// # Safety
    ///
    /// If the task has thread-locals of its own, `goes_on` keeps to the rule for a [`Relay`].
    #[inline(always)]
    pub(crate) unsafe fn resume<W: Relay>(
        self,
        carrier: &Carrier,
        worker: &W,
        goes_on: impl Fn(&W) -> bool,
    ) -> Option<Runnable> {
        let mut baton = Baton {
            stacks: &carrier.stacks,
            kept: None,
            unstarted: None,
        };
        let last = if self.descriptor().is_none() {
            baton.run(
                self,
                worker,
                goes_on,
                |_| (),
                |task| task.resume_sharing(carrier),
            )
        } else {
            let relay = |thread: &LentThread| {
                let enter = |task: &Runnable| {
                    let descriptor = task.descriptor().expect("a worker's tasks are alike");
                    // SAFETY: the descriptor belongs to the stack, which only we may run until the
                    // task is filed or the stack is freed. The baton does neither while the thread
                    // is still under it.
                    unsafe { descriptor.enter(thread) };
                };
                baton.run(self, worker, goes_on, enter, |task| {
                    let outer = thread.replace_task(Arc::as_ptr(&task.0).cast());
                    let outcome = task.switch_in(carrier);
                    thread.replace_task(outer);
                    outcome
                })
            };
            // SAFETY: a worker is a real thread. It and `goes_on` keep to their rule, and the baton
            // uses thread-locals only out of line.
            unsafe { LentThread::with(relay) }
        };
        baton.keep(None);
        match last {
            Some(Outcome::Finished(task)) => task.finish(|stack| carrier.stacks.give(stack)),
            gave_way => file(worker, gave_way),
        }
        baton.unstarted
    }
}

/// What a relay carries from one turn to the next.
struct Baton<'a> {
    stacks: &'a Cache,
    /// The stack of the task that ended last.
    kept: Option<Stack>,
    unstarted: Option<Runnable>,
}

impl Baton<'_> {
    /// The relay. Returns the last outcome, unless that has been dealt with.
    #[inline(always)]
    fn run<W: Relay>(
        &mut self,
        mut task: Runnable,
        worker: &W,
        goes_on: impl Fn(&W) -> bool,
        enter: impl Fn(&Runnable),
        switch: impl Fn(Runnable) -> Outcome,
    ) -> Option<Outcome> {
        let mut last = None;
        loop {
            worker.begin_turn(&task);
            if !task.has_stack() {
                task.give_stack(self.kept.take().expect("one was at hand"));
            }
            enter(&task);
            file(worker, last);
            let outcome = switch(task);
            if !worker.end_turn(&outcome) {
                return Some(outcome);
            }
            last = match outcome {
                Outcome::Finished(ended) if ended.may_keep_stack(self.stacks) => {
                    out_of_line(|| ended.finish(|stack| self.keep(Some(stack))));
                    None
                }
                Outcome::Finished(_) => return Some(outcome),
                _ => Some(outcome),
            };
            let Some(next) = goes_on(worker).then(|| worker.successor()).flatten() else {
                return last;
            };
            if !next.has_stack() && !self.has_stack_for(&next) {
                self.unstarted = Some(next);
                return last;
            }
            task = next;
        }
    }

    #[inline(always)]
    fn has_stack_for(&mut self, task: &Runnable) -> bool {
        task.0.stack_size() == self.stacks.size && self.stacks.fill(&mut self.kept)
    }

    /// Keeps `stack`, and frees the one that was kept. That may allocate, so a relay calls it out of line.
    #[inline(always)]
    fn keep(&mut self, stack: Option<Stack>) {
        if let Some(older) = std::mem::replace(&mut self.kept, stack) {
            self.stacks.give(older);
        }
    }
}

/// Lets other threads have a task that has given way.
#[inline(always)]
fn file(worker: &impl Relay, outcome: Option<Outcome>) {
    match outcome {
        Some(Outcome::Yielded(task)) => worker.requeue(task, true),
        Some(Outcome::Parking(task) | Outcome::Joining(task)) => {
            if let Some(woken) = task.commit() {
                worker.requeue(woken, false);
            }
        }
        other => debug_assert!(other.is_none(), "a task that has ended is not filed"),
    }
}

impl Finished {
    /// Whether a relay may keep the task's stack for the next new one. Meanwhile nobody can trim it, and
    /// a process that exits cannot run the destructors of its thread-locals.
    #[inline]
    fn may_keep_stack(&self, stacks: &Cache) -> bool {
        let descriptor = self.0.coroutine.descriptor.get();
        // SAFETY: this stands for the task's one `Runnable`, and the task still has its stack.
        let has_destructors = |it: DescriptorRef| unsafe { it.has_destructors() };
        self.0.stack_size() == stacks.size && !descriptor.is_some_and(has_destructors)
    }
}
