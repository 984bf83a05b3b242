//! Tasks that have an OS thread to themselves: all of the thread backend's, and any that asks.

use super::{Context, Scheduler};
use crate::os_thread::{start_sized_thread, start_thread};
use crate::stack::Stack;
use crate::sys;
use crate::task::{Task, overflow};
use crate::world::{Member, Membership};
use std::io;
use std::sync::Arc;

/// If the task has another stack, the thread's own holds only its thread-locals and their destructors.
const OWN_STACK: usize = 256 << 10;

impl Scheduler {
    /// The thread is std's, and so has the task's name in the message of a panic. It runs the task on
    /// one of the runtime's stacks, so that the guard and the overflow report are as for a green task.
    ///
    /// A VM asks libc where its stack is, and where we cannot answer for libc that would mislead it.
    /// There the thread is libc's, and the task runs on the thread's own stack.
    #[cold]
    pub(super) fn start_on_thread(self: &Arc<Self>, task: &Arc<Task>) -> io::Result<()> {
        let size = task.stack_size();
        let has_stack = sys::are_calls_defined();
        let stack = has_stack.then(|| self.stacks.take(size)).transpose()?;
        let name = task.name().unwrap_or("sapwood-task");
        let signal_stack = self.stacks.take(overflow::SIGNAL_STACK)?;
        let loan = task.is_scoped().then(|| self.lend());
        let (scheduler, task) = (self.clone(), task.clone());
        let main = move || {
            let _loan = loan;
            scheduler.run_on_this_thread(&task, stack, signal_stack);
        };
        if has_stack {
            let builder = std::thread::Builder::new().name(name.into());
            start_thread(builder.stack_size(OWN_STACK), main)
        } else {
            start_sized_thread(name, size, self.config.guard_size, main)
        }
    }

    fn run_on_this_thread(
        self: &Arc<Self>,
        task: &Arc<Task>,
        mut stack: Option<Stack>,
        mut signal_stack: Stack,
    ) {
        Context::new(self).enter_for_life();
        let member = Arc::new(Member::default());
        member.set_running(task.id().as_u64());
        let _member = Membership::begin(&self.gate, member, None);
        let announced = self.common.announce_thread();
        overflow::with_signal_stack(&mut signal_stack, || {
            task.run_on_thread(stack.as_mut(), self.config.guard_size);
        });
        drop(announced);
        stack.into_iter().for_each(|it| self.return_stack(it));
        self.return_stack(signal_stack);
        task.finish();
    }
}
