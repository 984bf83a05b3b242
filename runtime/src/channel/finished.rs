//! The case of a `select` that waits for a task to end.

use std::fmt;
use std::sync::Arc;

use super::claim::Claim;
use super::select::{Case, Operation};
use crate::task::{Joiner, Thread};

/// Makes a case that is ready once `task` has ended, so that joining it would not wait.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::{Deadline, channel, thread};
///
/// let (_stop, stopped) = channel::bounded::<()>(0);
/// let task = thread::spawn(|| 42);
///
/// let mut finished = channel::finished_case(task.thread());
/// assert_eq!(channel::select(&mut [&mut stopped.recv_case(), &mut finished], Deadline::NEVER)?, 1);
/// assert_eq!(task.join().unwrap(), 42);
/// # Ok::<(), sapwood::WaitError>(())
/// ```
///
/// The case takes nothing from the task and stays ready. For a thread that Sapwood did not spawn it
/// is never ready.
pub fn finished_case(task: &Thread) -> FinishedCase {
    FinishedCase {
        task: task.clone(),
        joiner: None,
        order: 0,
    }
}

/// The end of a task, which [`select`](super::select) may wait for, from [`finished_case`].
#[must_use = "a case does nothing until it is passed to `select`"]
pub struct FinishedCase {
    task: Thread,
    joiner: Option<Joiner>,
    order: usize,
}

impl Case for FinishedCase {}

impl Operation for FinishedCase {
    fn order(&mut self) -> &mut usize {
        &mut self.order
    }

    fn attempt(&mut self) -> bool {
        self.task.0.is_done()
    }

    /// The task's end chooses nothing. As a future's wake does, it has the select look again.
    fn enlist(&mut self, claim: &Arc<Claim>, _index: usize) -> bool {
        self.joiner = Some(self.task.0.add_joiner(Some(Arc::clone(claim).into())));
        !self.task.0.is_done()
    }

    fn withdraw(&mut self, _chosen: bool) {
        if let Some(joiner) = self.joiner.take() {
            self.task.0.remove_joiner(joiner);
        }
    }
}

impl fmt::Debug for FinishedCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FinishedCase").field(&self.task).finish()
    }
}
