//! `setuid` and its kin, which glibc carries out by sending a signal to every thread.
//!
//! Its handler ticks off the descriptor that it finds itself under. On a worker that is running a
//! task that would be the wrong one, and the worker would be signalled for ever.

use super::{next, on_kernel_thread};
use libc::{c_int, c_void, siginfo_t};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::{mem, ptr};

/// glibc keeps this signal to itself, and its `sigaction` refuses it.
const SIGSETXID: c_int = 33;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static GLIBCS_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: it was stored before this handler was installed, and has SA_SIGINFO.
    let handler = unsafe { mem::transmute::<usize, Handler>(GLIBCS_HANDLER.load(Acquire)) };
    on_kernel_thread(|| handler(signal, info, context));
}

/// glibc signals every descriptor but the caller's, and then makes the call itself, so a task's worker
/// would make it twice. Of the whole family, only this one does more the second time: once it has
/// made the caller root, it sets the real id too.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn setuid(user: libc::uid_t) -> c_int {
    // SAFETY: it is the caller's own call, and each `errno` is that of the descriptor in use.
    unsafe {
        let call = || (next::setuid()(user), *libc::__errno_location());
        let (result, errno) = on_kernel_thread(call);
        if result != 0 {
            *libc::__errno_location() = errno;
        }
        result
    }
}

/// Has glibc's handler run under the kernel thread's own descriptor. glibc installs that handler as
/// it starts its first thread, so there must have been one.
pub(super) fn wrap_handler() -> Result<(), &'static str> {
    let exchange = |new: *const Action, old: *mut Action| {
        // SAFETY: each pointer is null or an `Action`, whose mask has the size that is given.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, new, old, 8) == 0 }
    };
    let (mut action, ours) = (Action::default(), on_signal as *const () as usize);
    if !exchange(ptr::null(), &mut action) || action.flags & libc::SA_SIGINFO as u64 == 0 {
        return Err("glibc's handler for `setuid` was not found");
    }
    if action.handler != ours {
        GLIBCS_HANDLER.store(mem::replace(&mut action.handler, ours), Release);
    }
    exchange(&action, ptr::null_mut())
        .then_some(())
        .ok_or("glibc's handler for `setuid` could not be replaced")
}
