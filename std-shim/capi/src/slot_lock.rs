//! The lock on one slot of the handle table.
//!
//! Every call takes one, for a few instructions. Nobody sleeps on it, so unlocking is a plain store
//! where a mutex would need a second atomic exchange.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::Backoff;
use parking_lot::lock_api::{GuardNoSend, Mutex, RawMutex};

pub(crate) type SlotLock<T> = Mutex<Taken, T>;

pub(crate) struct Taken(AtomicBool);

// SAFETY: only the caller that turns the flag from false to true gets in, and its acquire pairs with
// the previous holder's release.
unsafe impl RawMutex for Taken {
    const INIT: Self = Self(AtomicBool::new(false));

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        let backoff = Backoff::new();
        while !self.try_lock() {
            while self.0.load(Relaxed) {
                backoff.snooze();
            }
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
