//! The destructors of thread-locals, which both Rust and C++ register with a function that we define.

use super::next;
use crate::sys::thread_state::STATE;
use libc::{c_int, c_void};
use std::cell::{Cell, RefCell};
use std::ptr;

type Destructor = unsafe extern "C" fn(*mut c_void);
/// Each with its argument, and the address by which the caller named its library.
type Destructors = RefCell<Vec<(Destructor, *mut c_void, *mut c_void)>>;

thread_local! {
    static FIRST: Cell<Option<fn()>> = const { Cell::new(None) };
    static KEPT_FROM_LIBC: Cell<*const Destructors> = const { Cell::new(ptr::null()) };
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn __cxa_thread_atexit_impl(
    destructor: Destructor,
    value: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: the pointer is set only while `without_loader_lock` has the list, further up this stack.
    if let Some(kept) = unsafe { KEPT_FROM_LIBC.get().as_ref() }
        && let Ok(mut kept) = kept.try_borrow_mut()
        // libc must hear of another library's, which keep that library loaded.
        && kept.first().is_none_or(|&(_, _, ours)| ours == library)
    {
        kept.push((destructor, value, library));
        return 0;
    }
    STATE.with(|state| state.has_destructors.set(true));
    // SAFETY: it is the caller's own call.
    let result = unsafe { next::__cxa_thread_atexit_impl()(destructor, value, library) };
    if FIRST.get().is_some() {
        register_first();
    }
    result
}

/// Runs `main`, which is the whole of a thread, and then the destructors of the thread-locals that it
/// has used.
///
/// libc takes the loader's lock to register a destructor. A task holds that lock if it parks in a
/// library's constructor, and the threads that must get it running again cannot wait for it.
pub(crate) fn without_loader_lock(main: impl FnOnce()) {
    struct Unset;
    impl Drop for Unset {
        fn drop(&mut self) {
            KEPT_FROM_LIBC.set(ptr::null());
        }
    }
    thread_local!(static UNSET: Unset = const { Unset });
    let (kept, _unset) = (Destructors::default(), Unset);
    KEPT_FROM_LIBC.set(&kept);
    // The first entry shows how std names this library.
    UNSET.with(|_| ());
    main();
    let newest = || kept.borrow_mut().pop();
    // SAFETY: each is called once, on its own thread, whose code has returned.
    std::iter::from_fn(newest).for_each(|(destructor, value, _)| unsafe { destructor(value) });
}

/// Has the calling thread call `first` as it ends or calls `exit`, while all of its thread-locals are
/// still alive. A thread has room for one such function. False if this cannot be promised.
///
/// Destructors run newest first, so from now on each is followed by an entry of ours.
pub(crate) fn before_thread_locals_end(first: fn()) -> bool {
    if FIRST.get().is_none() && next::are_calls_defined() {
        FIRST.set(Some(first));
        register_first();
    }
    FIRST.get().is_some()
}

fn register_first() {
    extern "C" fn call(_: *mut c_void) {
        FIRST.take().inspect(|first| first());
    }
    // SAFETY: the destructor ignores its argument, and any address in a library names it.
    unsafe { next::__cxa_thread_atexit_impl()(call, ptr::null_mut(), call as *mut c_void) };
}
