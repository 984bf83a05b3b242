//! The word of a [`ShortLock`](super::ShortLock).

use crate::support::prim::{AtomicU32, Ordering::*, back_off};

/// The low bit of the word. Each unlock adds one, so the other bits count the uses.
const HELD: u32 = 1;

/// The looks during which a waiter leaves the lock to a holder that keeps taking it again.
const POLITE_ATTEMPTS: u64 = 8;

pub(super) struct RawShortLock(AtomicU32);

impl RawShortLock {
    pub(super) const fn new() -> RawShortLock {
        RawShortLock(AtomicU32::new(0))
    }

    #[inline]
    pub(super) fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.fetch_or(HELD, Acquire) & HELD == 0
    }

    pub(super) fn is_locked(&self) -> bool {
        self.0.load(Relaxed) & HELD != 0
    }

    #[cold]
    fn lock_contended(&self) {
        let mut seen = self.0.load(Relaxed);
        for attempt in 0.. {
            back_off(attempt);
            let now = self.0.load(Relaxed);
            let uses = now.wrapping_sub(std::mem::replace(&mut seen, now)) / 2;
            let is_busy = uses > 1 && attempt < POLITE_ATTEMPTS;
            if !is_busy && now & HELD == 0 && self.try_lock() {
                return;
            }
        }
    }

    /// For the holder only.
    #[inline]
    pub(super) fn unlock(&self) {
        // While `HELD` is set, other threads' attempts leave the word as it is.
        self.0.store(self.0.load(Relaxed).wrapping_add(1), Release);
    }
}
