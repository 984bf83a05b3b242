//! A spin lock for the few places where parking_lot's shows in a benchmark: a run queue, a channel,
//! a C handle, a worker's caches, a shard of the registry and a task's joiners.
//!
//! It keeps no record of who waits, so unlocking is a plain store and a whole use costs one
//! read-modify-write, not two. Two cores that take turns with a lock spend their time moving its
//! cache line. So for up to about ten microseconds, a waiter leaves the lock to a holder that keeps
//! taking it again.
//!
//! Waiters are never woken; they look again at growing intervals. So a holder may resize a buffer, but
//! must not park, block or run the user's code.
#![allow(unsafe_code)]
#![expect(missing_debug_implementations, reason = "never shown to a program")]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

mod raw;

use raw::RawShortLock;

/// A mutex for a few dozen instructions. The start of the value shares the lock's cache line.
#[repr(C)]
pub struct ShortLock<T> {
    raw: RawShortLock,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that takes the raw lock makes a guard, and it acquires what the last guard
// released. So the value passes from thread to thread, and is never shared.
unsafe impl<T: Send> Sync for ShortLock<T> {}

impl<T> ShortLock<T> {
    /// An unlocked lock around `value`.
    pub const fn new(value: T) -> Self {
        ShortLock {
            raw: RawShortLock::new(),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock, without parking.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.raw.lock();
        Guard(self, PhantomData)
    }
}

impl<T> ShortLock<T> {
    /// Frees the lock if it is held, as a `fork` may have left it.
    ///
    /// # Safety
    ///
    /// No guard is used or dropped afterwards, and the value is fit for use as its holder left it.
    pub unsafe fn force_unlock(&self) {
        if self.raw.is_locked() {
            self.raw.unlock();
        }
    }
}

impl<T: Default> Default for ShortLock<T> {
    fn default() -> Self {
        ShortLock::new(T::default())
    }
}

/// Holds a [`ShortLock`]. The pointer keeps it on one thread.
pub struct Guard<'a, T>(&'a ShortLock<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.raw.unlock();
    }
}
