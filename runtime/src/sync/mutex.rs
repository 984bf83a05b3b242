//! `Mutex`: data and poisoning around a `RawMutex`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, TryLockError, TryLockResult};
use std::{fmt, mem};

use super::RawMutex;
use super::poison::{Entered, NotSend, Poison};
use crate::host;
use crate::wait::Holder;
use crate::{Deadline, WaitError};

/// A lock around a value, as [`std::sync::Mutex`]. A task may park while it holds the guard.
///
/// A free lock goes to whoever asks first, but a waiter that has been overtaken and has waited for
/// a millisecond is next.
///
/// Sharing one needs a value that can be sent:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(sapwood_runtime::sync::Mutex::new(std::rc::Rc::new(0)));
/// ```
pub struct Mutex<T: ?Sized> {
    raw: RawMutex,
    poison: Poison,
    data: UnsafeCell<T>,
}

// SAFETY: the lock lets one holder at a time reach the value, which amounts to sending it.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}
impl<T: ?Sized> UnwindSafe for Mutex<T> {}
impl<T: ?Sized> RefUnwindSafe for Mutex<T> {}

/// A guard is released only by its own task, and that cannot run while its local runtime's host waits.
#[cold]
fn refuse_hopeless_wait(holder: &Holder) {
    if let Some(task) = host::find_suspended_task(holder.get()) {
        panic!("this lock would never return: its holder needs this thread to run it: {task}");
    }
}

impl<T> Mutex<T> {
    /// Puts `value` under an unlocked lock.
    pub const fn new(value: T) -> Self {
        Self {
            raw: RawMutex::new(),
            poison: Poison::new(),
            data: UnsafeCell::new(value),
        }
    }

    /// Gives up the lock for its value, which comes inside the error if the lock is poisoned.
    pub fn into_inner(self) -> LockResult<T> {
        self.poison.check(self.data.into_inner())
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. If a holder has panicked, the guard comes inside the error.
    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.raw.lock_after(refuse_hopeless_wait);
        self.guard(Entered::now())
    }

    /// [`lock`](Self::lock), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn lock_within(
        &self,
        limit: impl Into<Deadline>,
    ) -> Result<LockResult<MutexGuard<'_, T>>, WaitError> {
        self.raw.lock_within(limit)?;
        Ok(self.guard(Entered::now()))
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        if !self.raw.try_lock() {
            return Err(TryLockError::WouldBlock);
        }
        Ok(self.guard(Entered::now())?)
    }

    /// Whether a holder has panicked since the poison was last cleared.
    pub fn is_poisoned(&self) -> bool {
        self.poison.is_set()
    }

    /// Declares the value sound again after a panic.
    pub fn clear_poison(&self) {
        self.poison.clear();
    }

    /// Reaches the value without locking, which the exclusive borrow makes needless.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.poison.check(self.data.get_mut())
    }

    /// The caller has just taken `raw`, and passes it to the guard.
    #[inline]
    fn guard(&self, entered: Entered) -> LockResult<MutexGuard<'_, T>> {
        self.poison.check(MutexGuard {
            mutex: self,
            entered,
            not_send: PhantomData,
        })
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Mutex");
        if self.raw.take() {
            let guard = self.guard(Entered::now());
            out.field(
                "data",
                &guard.unwrap_or_else(|poisoned| poisoned.into_inner()),
            );
        } else {
            out.field("data", &"<locked>");
        }
        out.field("poisoned", &self.is_poisoned())
            .finish_non_exhaustive()
    }
}

/// A held [`Mutex`], released when this is dropped.
///
/// It stays with its task, and is shared only if the value can be:
///
/// ```compile_fail,E0277
/// fn sent(_: impl Send) {}
/// sent(sapwood_runtime::sync::Mutex::new(0).lock().unwrap());
/// ```
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(sapwood_runtime::sync::Mutex::new(std::cell::Cell::new(0)).lock().unwrap());
/// ```
#[must_use = "dropping the guard releases the lock"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized + 'a> {
    mutex: &'a Mutex<T>,
    entered: Entered,
    not_send: NotSend,
}

// SAFETY: a shared guard gives out only `&T`. This replaces the automatic impl, which would ask
// for `T: Send` and so let two threads share a `Cell`.
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

impl<T: ?Sized> MutexGuard<'_, T> {
    /// Releases the lock, runs `f` and takes the lock again.
    pub(super) fn unlocked<R>(guard: Self, f: impl FnOnce() -> R) -> (LockResult<Self>, R) {
        let (mutex, entered) = (guard.mutex, guard.entered);
        mem::forget(guard);
        _ = mutex.raw.unlock();
        let result = f();
        mutex.raw.lock();
        (mutex.guard(entered), result)
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held for as long as this guard lives.
        unsafe { &*self.mutex.data.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard, and it is borrowed exclusively.
        unsafe { &mut *self.mutex.data.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.mutex.poison.leave(self.entered);
        // A guard exists only while the lock is held, so this cannot fail.
        _ = self.mutex.raw.unlock();
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
