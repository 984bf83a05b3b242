//! Safepoints and native calls: the places at which running code agrees to give way.

use crate::scheduler::Context;
use crate::support::per_thread::PerThread;
use crate::task::current::with_task;
use crate::task::{Counter, Kind};
use crate::world::{self, with_member};
use std::sync::atomic::Ordering::Relaxed;

/// Gives way if the task has used up its time slice or a collector is waiting.
///
/// Call it on loop back-edges and function entries. While no thread in the process is being asked
/// to give way, it is one load and one branch. It may switch tasks, as any wait may.
#[inline]
pub fn safepoint() {
    if world::any_flag_raised() {
        give_way_if_asked();
    }
}

#[cold]
#[inline(never)]
fn give_way_if_asked() {
    if with_member(|own| own.flag().load(Relaxed) != 0) != Some(true) {
        return;
    }
    with_task(|task| {
        if task.is_preemptible() {
            Context::with_current(|own| own.map(|own| own.scheduler().count(Counter::Preemptions)));
            task.preempt();
        }
    });
}

/// The address of a word that is non-zero when the caller should call [`safepoint`].
///
/// Generated code tests it inline, with a relaxed atomic load, and never writes it.
///
/// A task may keep the address until it ends, wherever it runs, and an attached thread until it
/// detaches. On a thread that belongs to no runtime the word is always zero.
pub fn safepoint_flag() -> *const u32 {
    static NEVER_RAISED: u32 = 0;
    if with_task(|task| task.affinity.kind()) == Kind::Migrating {
        return with_task(|task| task.own_flag().as_ptr());
    }
    with_member(|own| own.flag().as_ptr().cast_const()).unwrap_or(&raw const NEVER_RAISED)
}

/// The address of a word that is non-zero when some thread of the process should call [`safepoint`].
///
/// Unlike [`safepoint_flag`] it is the same for all, so code that is compiled ahead of time can link
/// against it as `sapwood_safepoint_pending`. Read it with a relaxed atomic load, and never write
/// it. While one thread is being asked to give way, the others make calls that return at once.
pub fn safepoint_pending() -> *const u32 {
    world::RAISED.as_ptr()
}

/// Runs `f` with safepoints turned off, and with them the yields that a busy task is made to take.
///
/// A collector waits for the first safepoint after `f`. A wait, a yield or a
/// [`native`] call in `f` still gives way. Sections nest.
pub fn without_preemption<R>(f: impl FnOnce() -> R) -> R {
    with_task(|task| {
        let _section = task.disable_preemption();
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
    with_task(|task| task.native_call(f))
}
