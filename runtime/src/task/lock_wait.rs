//! Who holds a mutex, and which mutex a task waits for.
//!
//! A task has no room to spare. While it waits for a mutex, the word that says why it waits points
//! to a [`LockWait`] in its own frame, with the lowest bit set. Others see only that bit. The task
//! itself follows the pointer when a dump wakes it, and so does a debugger.
#![allow(unsafe_code)]

use super::{Carrier, Task, ThreadId, WaitReason};
use crate::Deadline;
use crate::support::per_thread::PerThread;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

const MUTEX: WaitReason = &"mutex";

/// The low half of a task's id, which is what fits in a mutex's padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShortId(u32);

impl From<ThreadId> for ShortId {
    #[inline]
    fn from(id: ThreadId) -> ShortId {
        ShortId(id.as_u64() as u32)
    }
}

/// The task that holds a mutex, or zero for a moment as it changes hands. It is for reports, and orders nothing.
#[repr(transparent)]
pub(crate) struct Holder(AtomicU32);

impl Holder {
    pub(crate) const fn new() -> Holder {
        Holder(AtomicU32::new(0))
    }

    #[inline]
    pub(crate) fn set(&self, task: ShortId) {
        self.0.store(task.0, Relaxed);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    pub(crate) fn get(&self) -> ShortId {
        ShortId(self.0.load(Relaxed))
    }
}

/// The mutex that a task waits for.
pub(crate) struct LockWait<'a> {
    /// Its address, or its handle in C.
    pub(crate) name: u64,
    pub(crate) holder: &'a Holder,
}

/// A [`WaitReason`], or a [`LockWait`] with the lowest bit set.
#[repr(transparent)]
pub(super) struct Reason(AtomicPtr<()>);

impl Reason {
    #[inline]
    pub(super) fn new(reason: WaitReason) -> Reason {
        Reason(AtomicPtr::new(ptr::from_ref(reason).cast_mut().cast()))
    }

    #[inline]
    pub(super) fn set(&self, reason: WaitReason) {
        self.0.store(Reason::new(reason).0.into_inner(), Relaxed);
    }

    pub(super) fn get(&self) -> &'static str {
        let word = self.0.load(Relaxed);
        if word.addr() & 1 != 0 {
            return MUTEX;
        }
        // SAFETY: without the bit, the word was made from a `WaitReason`.
        unsafe { *word.cast::<&'static str>() }
    }

    /// Runs `f`, and then puts back the word that it found. For the task itself.
    #[inline(always)]
    pub(super) fn preserved<R>(&self, f: impl FnOnce() -> R) -> R {
        let before = self.0.load(Relaxed);
        let _restore = scopeguard::guard((), |()| self.0.store(before, Relaxed));
        f()
    }
}

impl Task {
    /// Runs `wait`, whose parks record nothing, as the calling task's wait for `lock`.
    #[inline(always)]
    pub(crate) fn waiting_for<R>(
        &self,
        lock: &LockWait<'_>,
        deadline: Deadline,
        wait: impl FnOnce() -> R,
    ) -> R {
        let since = Carrier::with_current(|carrier| Some(carrier?.timers.recent_time()));
        let last = &self.last_wait;
        last.record(MUTEX, since.unwrap_or_else(Deadline::now), deadline);
        last.reason.preserved(
            #[inline(always)]
            || {
                let marked = ptr::from_ref(lock).map_addr(|address| address | 1);
                last.reason.0.store(marked.cast_mut().cast(), Relaxed);
                wait()
            },
        )
    }
}

/// The name and the holder of the mutex that the caller is in the middle of waiting for.
pub(crate) fn awaited_lock() -> Option<(u64, ShortId)> {
    let word = super::current::with_task(|task| task.last_wait.reason.0.load(Relaxed));
    (word.addr() & 1 != 0).then(|| {
        // SAFETY: the bit is set only while `waiting_for` borrows the record, further up this stack.
        let lock = unsafe { &*word.map_addr(|address| address & !1).cast::<LockWait<'_>>() };
        (lock.name, lock.holder.get())
    })
}
