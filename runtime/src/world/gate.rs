//! The protocol that stops the world. Its members are OS threads, so its cost does not depend on
//! how many green tasks are parked.
//!
//! ```text
//!   member enters                  collector stops
//!   1. sets `inside`               1. sets `stopping`
//!   2. fence                       2. fence
//!   3. reads `stopping`            3. reads each `inside`
//! ```
//!
//! At least one side sees the other's store: the member steps back out, or the collector waits for
//! it. Leaving mirrors this, so a collector that goes to sleep is always told.

use crate::Deadline;
use crate::support::prim::{AtomicBool, AtomicU32, Ordering::*, SPINS, fence, os};
use std::collections::BTreeMap;
use std::sync::atomic::{self, AtomicU64};
use std::sync::{Arc, PoisonError};

const PREEMPT: u32 = 1;
const STOP: u32 = 2;
/// Every safepoint gives way, as in a simulation.
const ALWAYS: u32 = 4;
/// A dump wants the trace of the thread's task.
const TRACE: u32 = 8;

/// How many members in the process have a raised flag. It is a hint and orders nothing.
///
/// Compiled code links against it. If the loader merges those of two copies of Sapwood, the sum
/// serves both.
#[allow(unsafe_code, reason = "the name has the library's prefix")]
#[unsafe(export_name = "sapwood_safepoint_pending")]
pub(crate) static RAISED: atomic::AtomicU32 = atomic::AtomicU32::new(0);

/// Whether any thread in the process is being asked to give way.
#[inline]
pub(crate) fn any_flag_raised() -> bool {
    RAISED.load(Relaxed) != 0
}

/// An OS thread that runs the embedder's code. Aligned to have its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Member {
    inside: AtomicBool,
    /// Non-zero when the thread's next safepoint must give way.
    flag: AtomicU32,
    /// For reports only.
    running: AtomicU64,
    /// The flag of a task that takes its own from thread to thread, and is running on this one.
    copy: std::sync::Mutex<Option<Arc<FlagOwner>>>,
}

type FlagOwner = dyn AsRef<atomic::AtomicU32> + Send + Sync;

impl Member {
    /// The word that generated code polls.
    pub(crate) fn flag(&self) -> &AtomicU32 {
        &self.flag
    }

    /// Keeps the word of `owner`, and no other, non-zero just while the flag is.
    pub(crate) fn copy_flag_to(&self, owner: Option<Arc<FlagOwner>>) {
        *unpoisoned(self.copy.lock()) = owner;
        self.update_copy();
    }

    /// The flag is read under the lock, so of several updates the last has the latest value.
    #[cold]
    fn update_copy(&self) {
        if let Some(owner) = &*unpoisoned(self.copy.lock()) {
            (**owner).as_ref().store(self.flag.load(Relaxed), Relaxed);
        }
    }

    pub(crate) fn raise_preempt(&self) {
        self.raise(PREEMPT);
    }

    pub(crate) fn set_always_gives_way(&self, always: bool) {
        if always {
            self.raise(ALWAYS);
        } else {
            self.lower(ALWAYS);
        }
    }

    #[inline]
    pub(crate) fn lower_preempt(&self) {
        self.lower(PREEMPT);
    }

    pub(crate) fn raise_trace(&self) {
        self.raise(TRACE);
    }

    pub(crate) fn lower_trace(&self) {
        self.lower(TRACE);
    }

    /// Whether the thread's task has used up its time slice.
    #[inline]
    pub(crate) fn is_preempted(&self) -> bool {
        self.flag.load(Relaxed) & PREEMPT != 0
    }

    /// Whether the flag is raised for any reason.
    #[inline]
    pub(crate) fn must_give_way(&self) -> bool {
        self.flag.load(Relaxed) != 0
    }

    /// Whether a collector is waiting for this member to leave.
    #[inline]
    pub(crate) fn must_stop(&self) -> bool {
        self.flag.load(Relaxed) & STOP != 0
    }

    /// Records the id of the task that the thread runs, or 0 for none.
    #[inline]
    pub(crate) fn set_running(&self, id: u64) {
        self.running.store(id, Relaxed);
    }

    #[inline]
    pub(crate) fn running(&self) -> u64 {
        self.running.load(Relaxed)
    }

    pub(super) fn is_inside(&self) -> bool {
        self.inside.load(Acquire)
    }

    fn raise(&self, bit: u32) {
        if self.flag.fetch_or(bit, Relaxed) == 0 {
            RAISED.fetch_add(1, Relaxed);
            self.update_copy();
        }
    }

    #[inline]
    fn lower(&self, bit: u32) {
        if self.flag.load(Relaxed) & bit != 0 && self.flag.fetch_and(!bit, Relaxed) == bit {
            RAISED.fetch_sub(1, Relaxed);
            self.update_copy();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.lower(PREEMPT);
        self.lower(STOP);
    }
}

#[derive(Default)]
struct Members {
    /// By address.
    members: BTreeMap<usize, Arc<Member>>,
    /// The members on which this stop has raised `STOP`.
    asked: Vec<Arc<Member>>,
    /// Members asleep at the gate.
    held: usize,
}

#[derive(Default)]
pub(crate) struct Gate {
    /// Changed only under `list`'s lock.
    stopping: AtomicBool,
    list: os::Mutex<Members>,
    /// Held members sleep here.
    reopened: os::Condvar,
    /// The collector sleeps here.
    moved: os::Condvar,
}

/// No code that can panic runs under the gate's lock.
fn unpoisoned<T>(result: Result<T, PoisonError<T>>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

impl Gate {
    /// Adds a member, which is outside.
    pub(crate) fn list(&self, member: &Arc<Member>) {
        unpoisoned(self.list.lock())
            .members
            .insert(Arc::as_ptr(member).addr(), member.clone());
    }

    pub(crate) fn unlist(&self, member: &Arc<Member>) {
        unpoisoned(self.list.lock())
            .members
            .remove(&Arc::as_ptr(member).addr());
    }

    pub(crate) fn members(&self) -> Vec<Arc<Member>> {
        let list = unpoisoned(self.list.lock());
        list.members.values().cloned().collect()
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Acquire)
    }

    /// Returns with `member` inside, which is not before the world runs.
    #[inline]
    pub(crate) fn enter(&self, member: &Member) {
        member.inside.store(true, Relaxed);
        fence(SeqCst);
        if self.is_stopping() {
            self.wait_outside(member);
        }
    }

    #[cold]
    fn wait_outside(&self, member: &Member) {
        let mut list = unpoisoned(self.list.lock());
        member.inside.store(false, Release);
        self.moved.notify_one();
        list.held += 1;
        while self.is_stopping() {
            list = unpoisoned(self.reopened.wait(list));
        }
        // The next stop begins under this lock, so it sees the store.
        member.inside.store(true, Relaxed);
        list.held -= 1;
        if list.held == 0 {
            self.moved.notify_one();
        }
    }

    #[inline]
    pub(crate) fn leave(&self, member: &Member) {
        member.inside.store(false, Release);
        fence(SeqCst);
        if self.is_stopping() {
            self.tell_collector();
        }
    }

    #[cold]
    fn tell_collector(&self) {
        drop(self.list.lock());
        self.moved.notify_one();
    }

    /// Waits until every member but `exempt` is outside. At `deadline` it gives up, and the error
    /// has what each late member was running.
    ///
    /// Collectors must take turns, and call [`resume`](Gate::resume) whatever the result.
    pub(crate) fn stop(
        &self,
        exempt: Option<&Arc<Member>>,
        deadline: Deadline,
    ) -> Result<(), Vec<u64>> {
        let mut list = unpoisoned(self.list.lock());
        // Those that the last stop held go through first, or a busy collector would starve them.
        while list.held > 0 && !deadline.has_passed() {
            list = unpoisoned(self.moved.wait_timeout(list, deadline.remaining())).0;
        }
        self.stopping.store(true, Relaxed);
        fence(SeqCst);
        let must_leave = |member: &&Arc<Member>| {
            member.is_inside() && !exempt.is_some_and(|own| Arc::ptr_eq(own, member))
        };
        let mut late: Vec<_> = list.members.values().filter(must_leave).cloned().collect();
        late.iter().for_each(|member| member.raise(STOP));
        list.asked.clone_from(&late);
        drop(list);

        // A member that has been seen outside runs nothing more, even if it tries the gate again.
        let mut all_left = || {
            late.retain(|member| member.is_inside());
            late.is_empty()
        };
        for _ in 0..SPINS {
            if all_left() {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        let mut list = unpoisoned(self.list.lock());
        while !all_left() {
            if deadline.has_passed() {
                return Err(late.iter().map(|member| member.running()).collect());
            }
            list = unpoisoned(self.moved.wait_timeout(list, deadline.remaining())).0;
        }
        Ok(())
    }

    pub(crate) fn resume(&self) {
        let mut list = unpoisoned(self.list.lock());
        list.asked.drain(..).for_each(|member| member.lower(STOP));
        self.stopping.store(false, Release);
        drop(list);
        self.reopened.notify_all();
    }
}
