//! The calls in which a thread asks libc about itself, and libc asks the kernel by the thread's id.
//!
//! A hollow descriptor's id names no thread, so a task's call is made for its worker instead.

use super::{next, on_kernel_thread};
use crate::sys::caller;
use libc::{c_int, clockid_t, cpu_set_t, pthread_attr_t, pthread_t, sched_param, sigval};

/// Makes `call` about `thread` or, if that is the caller, about the kernel thread that it is on.
fn about(thread: pthread_t, call: impl FnOnce(pthread_t) -> c_int) -> c_int {
    // SAFETY: it has no preconditions.
    let own = || unsafe { libc::pthread_self() };
    if thread == own() {
        on_kernel_thread(|| call(own()))
    } else {
        call(thread)
    }
}

macro_rules! about_kernel_thread {
    ($(fn $name:ident(thread, $($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(thread: pthread_t, $($argument: $type),*) -> c_int {
            // SAFETY: it is the caller's own call, about a thread that exists.
            about(thread, |thread| unsafe { next::$name()(thread, $($argument),*) })
        }
    )*};
}

about_kernel_thread! {
    fn pthread_getaffinity_np(thread, size: usize, set: *mut cpu_set_t);
    fn pthread_setaffinity_np(thread, size: usize, set: *const cpu_set_t);
    fn pthread_getschedparam(thread, policy: *mut c_int, parameters: *mut sched_param);
    fn pthread_setschedparam(thread, policy: c_int, parameters: *const sched_param);
    fn pthread_setschedprio(thread, priority: c_int);
    fn pthread_getcpuclockid(thread, clock: *mut clockid_t);
    fn pthread_sigqueue(thread, signal: c_int, value: sigval);
}

/// VMs ask this where their stack is. A task of any kind is told of the one that it is on.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn pthread_getattr_np(
    thread: pthread_t,
    attributes: *mut pthread_attr_t,
) -> c_int {
    // SAFETY: it is the caller's own call, about a thread that exists. The attributes are changed
    // only once that has initialised them.
    unsafe {
        let error = about(thread, |thread| {
            next::pthread_getattr_np()(thread, attributes)
        });
        if error == 0
            && thread == libc::pthread_self()
            && let Some((guard, usable)) = caller::stack()
        {
            // The setter refuses a size below PTHREAD_STACK_MIN, which is 128 KiB on aarch64. It
            // keeps the stack's top, so only the size is then left to mend.
            const SIZE_FIELD: usize = 4;
            let size = usable.len().max(1 << 20);
            libc::pthread_attr_setstack(attributes, (usable.end - size) as _, size);
            *attributes.cast::<usize>().add(SIZE_FIELD) = usable.len();
            libc::pthread_attr_setguardsize(attributes, guard.len());
        }
        error
    }
}
