//! Plain threads that take part in a runtime's stops.

use super::state::State;
use crate::runtime::Handle;
use crate::scheduler::Context;
use crate::support::per_thread;
use crate::task::current::with_task;
use crate::world::{self, Member, Membership, MembershipGuard};
use std::io;
use std::sync::Arc;

/// Keeps a plain thread attached to a runtime. See [`Handle::attach`].
#[derive(Debug)]
#[must_use = "the thread is detached when this is dropped"]
pub struct Attached {
    _membership: MembershipGuard,
}

impl Handle {
    /// Makes the calling plain thread take part in this runtime's stops, until the guard is dropped.
    ///
    /// Collectors then wait for the thread and scan its stack. Like a task, it must reach a
    /// [`safepoint`](super::safepoint), wait in Sapwood or be in a [`native`](super::native) call. If the world is
    /// stopped, this returns once it runs again. [`Hooks`](super::Hooks) are not called for it.
    ///
    /// # Errors
    ///
    /// If the caller already belongs to a runtime, is in a native call or has stopped the world.
    pub fn attach(&self) -> io::Result<Attached> {
        let scheduler = self.scheduler();
        scheduler.check_not_inherited()?;
        with_task(|task| {
            let refuse = |why| {
                Err(io::Error::other(format!(
                    "cannot attach this thread: {why}"
                )))
            };
            if task.scheduler().is_some() || world::with_member(|_| ()).is_some() {
                return refuse("it already belongs to a runtime");
            }
            if !task.vm.can_leave_world() {
                return refuse("it is in a native call or has stopped the world");
            }
            // A snapshot needs the stack's base, which a plain thread looks up on first use.
            task.frames.bounds();
            let member = Arc::new(Member::default());
            member.set_running(task.id().as_u64());
            let entered = per_thread::enter(Some(Context::new(scheduler)));
            let (runtime, id) = (scheduler.clone(), task.id());
            let on_detach = Box::new(move || {
                State::of(&runtime)
                    .attached
                    .lock()
                    .retain(|task| task.id() != id);
                drop(entered);
            });
            let _membership = Membership::begin(&scheduler.gate, member, Some(on_detach));
            State::of(scheduler).attached.lock().push(task.clone());
            Ok(Attached { _membership })
        })
    }
}
