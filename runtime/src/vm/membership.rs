//! Which threads a collector waits for, and how they step out of its way.

use super::{Hook, Member};
use crate::defer::defer;
use crate::runtime::{Handle, Shared};
use crate::task::Task;
use crate::task::current::{self, with_membership, with_task};
use crate::thread::ThreadId;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

/// An OS thread's place in a runtime. Dropping it takes the thread out of the world for good.
pub(crate) struct Membership {
    pub(crate) runtime: Arc<Shared>,
    pub(crate) member: Arc<Member>,
    /// The task of a plain thread that has attached itself.
    attached: Option<ThreadId>,
}

impl Membership {
    /// Makes the calling thread a member until the result is dropped. Waits out a stopped world.
    pub(crate) fn join(runtime: &Arc<Shared>, task: Option<ThreadId>) -> impl Drop + use<> {
        let member = Arc::new(Member::default());
        member.set_running(task.map_or(0, |id| id.as_u64()));
        Membership {
            runtime: runtime.clone(),
            member,
            attached: None,
        }
        .begin()
    }

    /// As [`join`](Membership::join), for a worker, whose `Member` the monitor also holds.
    pub(crate) fn join_as(runtime: &Arc<Shared>, member: Arc<Member>) -> impl Drop + use<> {
        Membership {
            runtime: runtime.clone(),
            member,
            attached: None,
        }
        .begin()
    }

    fn begin(self) -> Attached {
        self.runtime.world.gate.list(&self.member);
        self.runtime.world.gate.enter(&self.member);
        current::replace_membership(Some(Arc::new(self)));
        Attached(PhantomData)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let world = &self.runtime.world;
        if let Some(id) = self.attached {
            // In a native call, a collector may be reading this thread's frames.
            if !self.member.is_inside() {
                world.gate.enter(&self.member);
            }
            world.attached.lock().retain(|task| task.id != id);
        }
        world.gate.leave(&self.member);
        world.gate.unlist(&self.member);
    }
}

/// Keeps a plain thread attached to a runtime. See [`Handle::attach`].
#[derive(Debug)]
#[must_use = "the thread is detached when this is dropped"]
pub struct Attached(PhantomData<*const ()>);

impl Drop for Attached {
    fn drop(&mut self) {
        current::replace_membership(None);
    }
}

impl Handle {
    /// Makes the calling plain thread take part in this runtime's stops, until the guard is dropped.
    ///
    /// Collectors then wait for the thread and scan its stack. Like a task, it must reach a
    /// [`safepoint`](super::safepoint), wait in Sapwood or be in a [`native`] call. If the world is
    /// stopped, this returns once it runs again. [`Hooks`](super::Hooks) are not called for it.
    ///
    /// # Errors
    ///
    /// If the caller already belongs to a runtime, is in a native call or has stopped the world.
    pub fn attach(&self) -> io::Result<Attached> {
        self.shared.check_not_inherited()?;
        with_task(|task| {
            let refuse = |why| {
                Err(io::Error::other(format!(
                    "cannot attach this thread: {why}"
                )))
            };
            if task.runtime().is_some() || with_membership(|membership| membership.is_some()) {
                return refuse("it already belongs to a runtime");
            }
            if task.keeps_its_place() {
                return refuse("it is in a native call or has stopped the world");
            }
            // A snapshot needs the stack's base, which a plain thread looks up on first use.
            task.frames.bounds();
            let member = Arc::new(Member::default());
            member.set_running(task.id.as_u64());
            let guard = Membership {
                runtime: self.shared.clone(),
                member,
                attached: Some(task.id),
            }
            .begin();
            self.shared.world.attached.lock().push(task.clone());
            Ok(guard)
        })
    }
}

impl Task {
    /// Whether the task is outside the world already, or may not leave it.
    pub(super) fn keeps_its_place(&self) -> bool {
        self.native.is_raised() || self.holds_thread.is_raised()
    }
}

/// Takes the calling thread back into its world, waiting while that is stopped.
pub(crate) fn enter_world() {
    with_membership(|own| own.map_or((), |own| own.runtime.world.gate.enter(&own.member)));
}

/// From here on the calling thread counts as stopped.
pub(crate) fn leave_world() {
    with_membership(|own| own.map_or((), |own| own.runtime.world.gate.leave(&own.member)));
}

/// Runs `f` with the caller, `task`, counted as stopped and its frames on show.
pub(crate) fn outside_world<R>(task: &Task, f: impl FnOnce() -> R) -> R {
    if task.keeps_its_place() {
        f()
    } else {
        step_out(task, f)
    }
}

fn step_out<R>(task: &Task, f: impl FnOnce() -> R) -> R {
    task.frames.published(|| {
        leave_world();
        let _back = defer(enter_world);
        f()
    })
}

/// Runs `f`, which does not touch the VM's heap, without holding up a collector.
///
/// The task counts as stopped for the whole call, and a collector sees the frames and registers
/// that it had on entry. If the world is stopped when `f` ends, the task waits. The
/// [`suspend`](super::Hooks::suspend) hook runs before `f` and the [`resume`](super::Hooks::resume)
/// hook after it. Calls nest, and `f` may wait or panic.
///
/// `f` still occupies its worker. A call that blocks for long belongs on the blocking pool.
pub fn native<R>(f: impl FnOnce() -> R) -> R {
    with_task(|task| {
        if task.keeps_its_place() {
            return f();
        }
        task.call_hook(Hook::Suspend);
        let _resume = defer(|| task.call_hook(Hook::Resume));
        let _native = task.native.raise();
        step_out(task, f)
    })
}
