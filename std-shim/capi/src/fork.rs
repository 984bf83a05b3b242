//! Keeps the library's tables usable in the child of a `fork`, which has none of the other threads.
//!
//! The forking thread holds their locks meanwhile, so the child finds no table half changed.

use crate::{handle, held};

/// Runs as the library is loaded. So the host's own handlers, which come later, find the locks free.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static WATCH: extern "C" fn() = {
    extern "C" fn watch() {
        // SAFETY: libc calls the three as each of them requires.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock_in_child)) };
    }
    watch
};

/// The linker takes from a static library only what is referred to.
#[inline]
pub(crate) fn keep_linked() {
    std::hint::black_box(&raw const WATCH);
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
