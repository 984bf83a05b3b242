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
//! A's stack as a *spare*. If B is new it takes that, and the pointer need not be set at all.

use super::{Finished, Outcome, Runnable};
use crate::stack::{Cache, Stack};
use crate::sys::thread_state::out_of_line;
use crate::sys::{LentThread, ThreadLocals};
use crate::task::Carrier;
use std::sync::Arc;

/// What a relay asks of its worker. The thread-locals may be those of a suspended task, so it must not
/// allocate, set `errno` or call the program's code.
pub(crate) trait Relay {
    /// A turn has ended. Returns whether another may follow at once.
    fn end_turn(&self, outcome: &Outcome) -> bool;
    /// Begins the next turn. A task that fails `can_run` needs a stack that is not at hand.
    fn successor(&mut self, can_run: impl FnOnce(&Runnable) -> bool) -> Option<Runnable>;
    /// Queues a task that has yielded, or else that was woken before it had parked.
    fn requeue(&self, task: Runnable, has_yielded: bool);
}

impl Runnable {
    /// Runs the task on the calling thread, whose carrier is `carrier`, and then as many more as
    /// `worker` supplies for a relay.
    #[inline(always)]
    pub(crate) fn resume(self, carrier: &Carrier, worker: impl Relay) {
        let mut baton = Baton {
            worker,
            stacks: &carrier.stacks,
            outcome: None,
            spare: None,
        };
        let mut next = Some(self);
        if next.as_ref().and_then(Runnable::thread_locals).is_none() {
            while let Some(task) = next {
                baton.file();
                next = baton.pass(task.resume_sharing(carrier));
            }
        } else {
            let relay = |thread: &LentThread| {
                while let Some(task) = next {
                    let thread_locals = task.thread_locals().expect("a worker's tasks are alike");
                    // SAFETY: the descriptor belongs to the stack, which only we may run until the
                    // task is filed or the stack is freed. The baton does neither while the thread
                    // is still under it.
                    unsafe { thread_locals.enter(thread) };
                    if baton.outcome.is_some() {
                        out_of_line(|| baton.file());
                    }
                    let outer = thread.replace_task(Arc::as_ptr(&task.0).cast());
                    let outcome = task.switch_in(carrier);
                    thread.replace_task(outer);
                    next = out_of_line(|| baton.pass(outcome));
                }
            };
            // SAFETY: a worker is a real thread, and `relay` itself uses no thread-local.
            unsafe { LentThread::with(relay) };
        }
        baton.free_spare();
        baton.file();
    }
}

/// What a relay holds between two turns, while the thread is still under the last task's thread-locals.
struct Baton<'a, W> {
    worker: W,
    stacks: &'a Cache,
    outcome: Option<Outcome>,
    /// The stack of the task that ended last.
    spare: Option<Stack>,
}

impl<W: Relay> Baton<'_, W> {
    /// Takes the outcome of a turn, and returns the task whose turn is next.
    #[inline(always)]
    fn pass(&mut self, outcome: Outcome) -> Option<Runnable> {
        let goes_on = self.worker.end_turn(&outcome);
        match outcome {
            Outcome::Finished(task) if goes_on && task.leaves_spare(self.stacks) => {
                self.free_spare();
                task.finish(|stack| self.spare = Some(stack));
            }
            Outcome::Finished(_) => return self.stop(outcome),
            _ if !goes_on => return self.stop(outcome),
            _ => self.outcome = Some(outcome),
        }
        let (spare, stacks) = (&mut self.spare, self.stacks);
        let mut next = self.worker.successor(|task| {
            task.has_stack() || task.0.stack_size() == stacks.size && stacks.fill(spare)
        })?;
        if !next.has_stack() {
            next.give_stack(self.spare.take().expect("a new task was not asked for"));
        }
        Some(next)
    }

    #[inline(always)]
    fn stop(&mut self, outcome: Outcome) -> Option<Runnable> {
        self.outcome = Some(outcome);
        None
    }

    /// Lets other threads have the last task.
    #[inline(always)]
    fn file(&mut self) {
        match self.outcome.take() {
            Some(Outcome::Yielded(task)) => self.worker.requeue(task, true),
            Some(Outcome::Parking(task) | Outcome::Joining(task)) => {
                if let Some(woken) = task.commit() {
                    self.worker.requeue(woken, false);
                }
            }
            Some(Outcome::Finished(task)) => task.finish(|stack| self.stacks.give(stack)),
            None => {}
        }
    }

    #[inline(always)]
    fn free_spare(&mut self) {
        if let Some(stack) = self.spare.take() {
            self.stacks.give(stack);
        }
    }
}

impl Finished {
    /// Whether a relay may keep the task's stack for the next new one. Meanwhile nobody can trim it, and
    /// a process that exits cannot run the destructors of its thread-locals.
    #[inline]
    fn leaves_spare(&self, stacks: &Cache) -> bool {
        let thread_locals = self.0.coroutine.thread_locals.get();
        // SAFETY: this stands for the task's one `Runnable`, and the task still has its stack.
        let have_destructors = |it: ThreadLocals| unsafe { it.have_destructors() };
        self.0.stack_size() == stacks.size && !thread_locals.is_some_and(have_destructors)
    }
}
