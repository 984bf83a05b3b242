//! A call that comes before the destructor of any of a thread's thread-locals.
//!
//! Those destructors run newest first, and both Rust and C++ register them with the function that
//! is defined here. So on a thread that has asked, each is followed by an entry of ours.

use super::next;
use libc::{c_int, c_void};
use std::cell::Cell;
use std::ptr;

thread_local! {
    static FIRST: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Has the calling thread call `first` as it ends or calls `exit`, while all of its thread-locals are
/// still alive. A thread has room for one such function. False if this cannot be promised.
pub(crate) fn before_thread_locals_end(first: fn()) -> bool {
    if FIRST.get().is_none() && next::are_calls_defined() {
        FIRST.set(Some(first));
        register();
    }
    FIRST.get().is_some()
}

fn register() {
    extern "C" fn call(_: *mut c_void) {
        FIRST.take().inspect(|first| first());
    }
    // SAFETY: the destructor ignores its argument, and the last is an address in this library.
    unsafe { next::__cxa_thread_atexit_impl()(call, ptr::null_mut(), register as *mut c_void) };
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn __cxa_thread_atexit_impl(
    destructor: unsafe extern "C" fn(*mut c_void),
    value: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: it is the caller's own call.
    let result = unsafe { next::__cxa_thread_atexit_impl()(destructor, value, library) };
    if FIRST.get().is_some() {
        register();
    }
    result
}
