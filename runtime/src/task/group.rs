//! The tasks of one scope, and how cancellation spreads through them.

use super::state::Mark;
use super::{Route, Task};
use parking_lot::Mutex;
use std::mem;
use std::sync::Arc;

/// The length at which a list is first searched for tasks that have ended.
const FIRST_SWEEP: usize = 16;

/// A task's part in groups.
pub(super) struct Groups {
    /// The group that the task was spawned in, which is told of a panic that nobody joined.
    member_of: Option<Arc<Group>>,
    /// The innermost of the groups that the task has open, to which its cancellation spreads.
    open: Mutex<Option<Arc<Group>>>,
}

impl Groups {
    #[inline]
    pub(super) fn new(member_of: Option<Arc<Group>>) -> Groups {
        Groups {
            member_of,
            open: Mutex::new(None),
        }
    }

    #[inline]
    pub(super) fn member_of(&self) -> Option<&Group> {
        self.member_of.as_deref()
    }
}

/// The tasks of one scope.
///
/// A child is listed just after its spawn, and stays listed until it has ended. Its spawner is the
/// scope's closure or another child, which cannot end in between, so the list is never without a
/// live task while any child is live.
///
/// Ended children are dropped outside the lock: one may be all that keeps a runtime's hooks alive.
#[derive(Default)]
pub(crate) struct Group(Mutex<List>);

#[derive(Default)]
struct List {
    tasks: Vec<Arc<Task>>,
    /// The length at which ended tasks are next swept out.
    sweep_at: usize,
    /// While this group is open, the one that its owner opened before it.
    outer: Option<Arc<Group>>,
    cancelled: bool,
    panicked: bool,
}

impl Group {
    /// Spreads the cancellation of `owner`, the caller, to this group until the result is dropped.
    /// A group that is opened inside a shield is left out.
    pub(crate) fn open<'a>(self: &'a Arc<Self>, owner: &'a Task) -> Option<impl Drop + 'a> {
        if owner.limits.is_shielded() {
            return None;
        }
        let mut innermost = owner.groups.open.lock();
        self.0.lock().outer = innermost.replace(self.clone());
        drop(innermost);
        if owner.must_stop() {
            self.cancel();
        }
        Some(scopeguard::guard((), |()| {
            let mut innermost = owner.groups.open.lock();
            let outer = self.0.lock().outer.take();
            let closed = mem::replace(&mut *innermost, outer);
            drop((innermost, closed));
        }))
    }

    /// Cancels the group's tasks, present and future.
    pub(crate) fn cancel(&self) {
        let tasks = self.0.lock().mark_cancelled();
        Task::cancel_all(tasks);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.lock().cancelled
    }

    pub(super) fn note_panic(&self) {
        self.0.lock().panicked = true;
    }

    /// Whether a task panicked and nobody joined it.
    pub(crate) fn has_panicked(&self) -> bool {
        self.0.lock().panicked
    }

    /// Lists a task that has just been spawned in this group.
    pub(crate) fn add(&self, child: &Arc<Task>) {
        let mut list = self.0.lock();
        let mut ended = Vec::new();
        if list.tasks.len() >= list.sweep_at.max(FIRST_SWEEP) {
            ended.extend(list.tasks.extract_if(.., |task| task.is_done()));
            list.sweep_at = 2 * list.tasks.len();
        }
        list.tasks.push(child.clone());
        let cancelled = list.cancelled;
        drop(list);
        // A cancellation since the spawn did not find this child.
        if cancelled {
            child.cancel();
        }
        drop(ended);
    }

    /// A task that has not ended, if there is one.
    pub(crate) fn newest_live(&self) -> Option<Arc<Task>> {
        loop {
            let mut list = self.0.lock();
            let Some(ended) = list.tasks.pop_if(|task| task.is_done()) else {
                return list.tasks.last().cloned();
            };
            drop(list);
            drop(ended);
        }
    }
}

impl List {
    /// Makes later children start out cancelled, and returns the ones for the caller to cancel.
    ///
    /// Only the first call returns any. It marks them under the lock, so that they are cancelled
    /// by the time that a second call returns.
    fn mark_cancelled(&mut self) -> Vec<Arc<Task>> {
        if mem::replace(&mut self.cancelled, true) {
            return Vec::new();
        }
        for task in &self.tasks {
            task.state.set(Mark::Cancelled);
        }
        self.tasks.clone()
    }
}

impl Task {
    /// Whether the task was spawned in a group.
    pub(crate) fn is_scoped(&self) -> bool {
        self.groups.member_of.is_some()
    }

    /// Cancels the task and, through the groups that it has open, its descendants.
    pub(crate) fn cancel(self: &Arc<Self>) {
        Task::cancel_all(vec![self.clone()]);
    }

    /// Iterative, since scopes can nest deeper than the caller's stack.
    pub(crate) fn cancel_all(mut pending: Vec<Arc<Task>>) {
        while let Some(task) = pending.pop() {
            // A group that opens after this lock is released finds the mark.
            task.notify(Some(Mark::Cancelled), Route::InTurn);
            let innermost = task.groups.open.lock();
            let mut next = innermost.clone();
            while let Some(group) = next {
                let mut list = group.0.lock();
                pending.append(&mut list.mark_cancelled());
                next = list.outer.clone();
            }
        }
    }
}
