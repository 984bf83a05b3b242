//! State that belongs to one process. Shared with Sapwood's other crates; not a stable interface.
//!
//! A forked child inherits memory but no threads, so whatever is served by a thread (a runtime,
//! the shared reactor, a blocking pool) is dead there and must be told from a live one.

use crate::sys;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Once, PoisonError, RwLock};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Birth(u32);

impl Birth {
    pub(crate) fn here() -> Birth {
        extern "C" fn forked() {
            FORKS.fetch_add(1, Relaxed);
            crate::task::current::forget_after_fork();
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| sys::in_forked_children(forked));
        Birth(FORKS.load(Relaxed))
    }

    /// Whether this is a child of the process in which it was made.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A lazily made static that is made afresh in a forked child.
#[derive(Debug)]
pub struct ProcessLocal<T: 'static>(RwLock<Option<(Birth, &'static T)>>);

impl<T> ProcessLocal<T> {
    /// An empty cell.
    #[expect(clippy::new_without_default, reason = "only ever a static")]
    pub const fn new() -> Self {
        ProcessLocal(RwLock::new(None))
    }

    /// This process's value, made by `init` if there is none. `init` must not park.
    pub fn get_or_try_init<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&'static T, E> {
        let ours = |cell: &Option<(Birth, &'static T)>| {
            cell.and_then(|(birth, value)| (!birth.is_inherited()).then_some(value))
        };
        if let Some(value) = ours(&self.0.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(value);
        }
        let mut cell = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = ours(&cell) {
            return Ok(value);
        }
        let value: &'static T = Box::leak(Box::new(init()?));
        *cell = Some((Birth::here(), value));
        Ok(value)
    }
}
