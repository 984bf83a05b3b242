//! The lock around a few dozen instructions of the runtime's own, such as a push onto a queue.
//!
//! It keeps no record of who waits, so unlocking is a plain store and a whole use costs one
//! read-modify-write, not two. A waiter looks again at intervals. It goes from spinning to yielding
//! to sleeping, so a holder that has lost its processor gets it back at any priority.
//!
//! Two cores that take turns spend their time moving a cache line. So while it spins, a waiter
//! leaves the lock to a holder that is in a run of uses, for up to about ten microseconds.
//!
//! Nothing may park or run the user's code while it holds one. What can take long belongs under
//! parking_lot's lock, whose waiters are woken.
//!
//! Public only for the C interface's table of handles; not a stable interface.
#![allow(unsafe_code)]
#![expect(missing_debug_implementations, reason = "never shown to a program")]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;
use std::{hint, mem, thread};

/// The low bit of the lock's word. Each unlock adds one, so the other bits count the uses.
const HELD: u32 = 1;

/// In declaration order, so that the start of the value shares the word's cache line.
#[derive(Default)]
#[repr(C)]
pub struct ShortLock<T> {
    word: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that sets `HELD` makes a guard, and it acquires what the last guard
// released. So the value passes from thread to thread, and is never shared.
unsafe impl<T: Send> Sync for ShortLock<T> {}

impl<T> ShortLock<T> {
    /// An unlocked lock around `value`.
    pub const fn new(value: T) -> Self {
        ShortLock {
            word: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for the lock, without parking.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if !try_lock(&self.word) {
            lock_contended(&self.word);
        }
        Guard(self, PhantomData)
    }
}

#[inline]
fn try_lock(word: &AtomicU32) -> bool {
    word.fetch_or(HELD, Acquire) & HELD == 0
}

#[cold]
fn lock_contended(word: &AtomicU32) {
    let mut seen = word.load(Relaxed);
    for attempt in 0_u64.. {
        match attempt {
            0..9 => (0..16 << attempt.min(2)).for_each(|_| hint::spin_loop()),
            9..13 => thread::yield_now(),
            _ => thread::sleep(Duration::from_micros(1 << (attempt - 9).min(10))),
        }
        let now = word.load(Relaxed);
        let uses = now.wrapping_sub(mem::replace(&mut seen, now)) / 2;
        let in_a_run = uses > 1 && attempt < 8;
        if !in_a_run && now & HELD == 0 && try_lock(word) {
            return;
        }
    }
}

/// The pointer keeps it on one thread.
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
        // While `HELD` is set, other threads' attempts leave the word as it is.
        let word = &self.0.word;
        word.store(word.load(Relaxed).wrapping_add(1), Release);
    }
}
