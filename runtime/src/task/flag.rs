//! A setting that a task turns on for a stretch of its own code.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// It counts the stretches, because those of two foreign coroutines in one task need not nest.
#[derive(Default)]
pub(super) struct ScopedFlag(AtomicU32);

impl ScopedFlag {
    #[inline]
    pub(super) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Raises the flag until the result is dropped.
    #[inline]
    pub(super) fn raise(&self) -> impl Drop {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
        scopeguard::guard((), |()| self.0.store(self.0.load(Relaxed) - 1, Relaxed))
    }
}
