//! The memory that a server's buffered request bodies share.
//!
//! A body is charged as it arrives, because a declared length alone must not cost anything. Nobody
//! waits for room: bodies that each held a part and waited for the rest would wait for each other.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) struct Budget {
    pub(super) total: usize,
    free: AtomicUsize,
}

impl Budget {
    pub(super) fn new(total: usize) -> Self {
        let free = AtomicUsize::new(total);
        Self { total, free }
    }

    pub(super) fn free(&self) -> usize {
        self.free.load(Relaxed)
    }

    pub(super) fn empty_share(&self) -> Share<'_> {
        Share {
            budget: self,
            bytes: AtomicUsize::new(0),
        }
    }
}

/// One request's part of a budget, which is given back when this is dropped.
pub(super) struct Share<'a> {
    budget: &'a Budget,
    bytes: AtomicUsize,
}

impl Share<'_> {
    /// Returns false, and takes nothing, if there is not that much left.
    pub(super) fn grow(&self, bytes: usize) -> bool {
        let taken = (self.budget.free).fetch_update(Relaxed, Relaxed, |it| it.checked_sub(bytes));
        taken.map(|_| self.bytes.fetch_add(bytes, Relaxed)).is_ok()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn release(&self) {
        if self.bytes.load(Relaxed) > 0 {
            let bytes = self.bytes.swap(0, Relaxed);
            self.budget.free.fetch_add(bytes, Relaxed);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
