//! Keeps the library's tables usable in the child of a `fork`, which has none of the other threads.
//!
//! The forking thread holds their locks meanwhile, so the child finds no table half changed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{handle, held};

/// Call it before taking one of those locks.
#[inline]
pub(crate) fn watch() {
    // Not a `Once`, which a fork could leave running.
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHED.load(Relaxed) && !IS_WATCHED.swap(true, Relaxed) {
        // SAFETY: libc calls the three as each of them requires.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock_in_child)) };
    }
}

extern "C" fn lock() {
    std::mem::forget((
        handle::VACANCIES.lock(),
        held::VACANCIES.lock(),
        held::CHANNELS.lock(),
    ));
}

/// # Safety
/// The calling thread has called [`lock`].
unsafe extern "C" fn unlock() {
    // SAFETY: the guards have been forgotten, and changed nothing.
    unsafe {
        handle::VACANCIES.force_unlock();
        held::VACANCIES.force_unlock();
        held::CHANNELS.force_unlock();
    }
}

/// # Safety
/// Likewise, and it is the only thread of the child.
unsafe extern "C" fn unlock_in_child() {
    // SAFETY: the caller's promise.
    unsafe {
        unlock();
        handle::unlock_all();
    }
}
