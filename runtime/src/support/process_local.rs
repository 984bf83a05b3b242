//! State that belongs to one process.
//!
//! A forked child inherits memory but no threads, so whatever is served by a thread (a runtime,
//! the shared reactor, a blocking pool) is dead there and must be told from a live one.

use crate::sys;
use crossbeam_utils::atomic::AtomicCell;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, Once, OnceLock, PoisonError};
use std::{fmt, ptr};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process in which something was made from its forked children.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkCount(u32);

impl ForkCount {
    pub(crate) fn now() -> ForkCount {
        extern "C" fn forked() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| sys::in_forked_children(forked));
        ForkCount(FORKS.load(Relaxed))
    }

    /// Whether this is a child of the process in which it was made.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A lazily made static that is made afresh in a forked child.
///
/// Any lock may be held at a fork, by a thread that the child does not have. So each process swaps
/// in an `Instance` of its own, without a lock, and never touches its parent's.
pub struct ProcessLocal<T: 'static>(AtomicCell<Option<&'static Instance<T>>>);

struct Instance<T: 'static> {
    forks: ForkCount,
    /// Kept within reach, so that a leak detector in the child does not report it.
    _parents: Option<&'static Instance<T>>,
    making: Mutex<()>,
    value: OnceLock<T>,
}

impl<T> PartialEq for Instance<T> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl<T> Eq for Instance<T> {}

impl<T> ProcessLocal<T> {
    /// An empty cell.
    #[expect(clippy::new_without_default, reason = "only ever a static")]
    pub const fn new() -> Self {
        const { assert!(AtomicCell::<Option<&Instance<T>>>::is_lock_free()) };
        ProcessLocal(AtomicCell::new(None))
    }

    /// This process's value, made by `init` if there is none. `init` must not park.
    #[inline]
    pub fn get_or_try_init<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&'static T, E> {
        let ours = self.0.load().filter(|it| !it.forks.is_inherited());
        match ours.and_then(|instance| instance.value.get()) {
            Some(value) => Ok(value),
            None => self.make(init),
        }
    }

    #[cold]
    fn make<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&'static T, E> {
        let Instance { making, value, .. } = self.instance();
        let _making = making.lock().unwrap_or_else(PoisonError::into_inner);
        match value.get() {
            Some(value) => Ok(value),
            None => init().map(|made| value.get_or_init(|| made)),
        }
    }

    /// This process's value, which starts as the default.
    pub(crate) fn get_or_default(&self) -> &'static T
    where
        T: Default,
    {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, Infallible>(T::default()));
        value
    }

    fn instance(&self) -> &'static Instance<T> {
        loop {
            let seen = self.0.load();
            if let Some(ours) = seen.filter(|instance| !instance.forks.is_inherited()) {
                return ours;
            }
            let fresh = Box::into_raw(Box::new(Instance {
                forks: ForkCount::now(),
                _parents: seen,
                making: Mutex::new(()),
                value: OnceLock::new(),
            }));
            // SAFETY: the box is never freed once another thread can see it. The loser of a race has
            // shown it to nobody, and does not use the reference again.
            #[allow(unsafe_code)]
            unsafe {
                if self.0.compare_exchange(seen, Some(&*fresh)).is_err() {
                    drop(Box::from_raw(fresh));
                }
            }
        }
    }
}

impl<T> fmt::Debug for ProcessLocal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessLocal").finish_non_exhaustive()
    }
}
