//! The protocols' primitives, from loom.

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};

pub(crate) mod os {
    pub(crate) use loom::sync::{Condvar, Mutex};
}

/// loom's mutex with parking_lot's signatures.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(os::Mutex<T>);

impl<T> Mutex<T> {
    #[allow(dead_code)]
    pub(crate) fn new(value: T) -> Self {
        Mutex(os::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// Looking again adds only interleavings that the first look has too.
pub(crate) const SPINS: usize = 1;
