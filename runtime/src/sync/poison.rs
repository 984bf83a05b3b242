//! The flag that records a panic under a lock.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LockResult, PoisonError};

use crate::thread::panicking;

/// Makes a guard `!Send`, as std's are, and leaves `Sync` and unwind safety to its other fields.
pub(super) type NotSend = PhantomData<std::sync::MutexGuard<'static, ()>>;

pub(super) struct Poison(AtomicBool);

/// How things stood when a lock was taken. A task that was already unwinding then is running
/// clean-up code, which was not cut short and so poisons nothing.
#[derive(Clone, Copy)]
pub(super) struct Entered {
    unwinding: bool,
}

impl Entered {
    #[inline]
    pub(super) fn now() -> Self {
        Self {
            unwinding: panicking(),
        }
    }
}

impl Poison {
    pub(super) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    /// Called just before the lock is released.
    #[inline]
    pub(super) fn leave(&self, entered: Entered) {
        if !entered.unwinding && panicking() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn check<T>(&self, value: T) -> LockResult<T> {
        if self.is_set() {
            Err(PoisonError::new(value))
        } else {
            Ok(value)
        }
    }
}
