//! OS threads on a stack that std cannot give them.

use super::os;
use libc::c_void;
use std::ffi::CString;
use std::ops::Range;
use std::{io, mem};

/// Where a new thread's stack comes from.
pub(crate) enum ThreadStack {
    /// The C library keeps the thread's own records at the top of this memory.
    Given(Range<usize>),
    /// The C library maps it, and frees it.
    Mapped { size: usize, guard: usize },
}

/// # Safety
///
/// Memory that is given serves nothing else while the thread exists, and `main` can take `argument`.
pub(super) unsafe fn start_raw_thread(
    stack: &ThreadStack,
    is_detached: bool,
    main: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> io::Result<()> {
    // SAFETY: the attributes are initialised before their use. The rest is the caller's promise.
    let error = unsafe {
        let mut attributes = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        if is_detached {
            libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        }
        let mut error = match *stack {
            ThreadStack::Given(Range { start, end }) => {
                pthread_attr_setstack(&mut attributes, start as _, end - start)
            }
            ThreadStack::Mapped { size, guard } => {
                pthread_attr_setguardsize(&mut attributes, guard);
                libc::pthread_attr_setstacksize(&mut attributes, size.max(libc::PTHREAD_STACK_MIN))
            }
        };
        if error == 0 {
            error = libc::pthread_create(&mut mem::zeroed(), &attributes, main, argument);
        }
        libc::pthread_attr_destroy(&mut attributes);
        error
    };
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}

// POSIX has these, but the libc crate does not declare them for every system.
unsafe extern "C" {
    fn pthread_attr_setstack(to: *mut libc::pthread_attr_t, low: *mut c_void, size: usize) -> i32;
    fn pthread_attr_setguardsize(to: *mut libc::pthread_attr_t, size: usize) -> i32;
}

/// Starts a thread, which aborts the process if it panics. One on memory that is given must hand a
/// [`Joinable`] to another thread. Any other is detached.
///
/// # Safety
///
/// Memory that is given serves nothing else until the thread has been joined.
pub(crate) unsafe fn start_thread<F: FnOnce() + Send + 'static>(
    name: &str,
    stack: ThreadStack,
    main: F,
) -> io::Result<()> {
    extern "C" fn run<F: FnOnce()>(argument: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box that is made below, and the thread owns it.
        let (name, main) = *unsafe { Box::from_raw(argument.cast::<(CString, F)>()) };
        os::set_thread_name(&name);
        main();
        std::ptr::null_mut()
    }
    let argument = Box::into_raw(Box::new((CString::new(name)?, main)));
    let is_detached = matches!(stack, ThreadStack::Mapped { .. });
    // SAFETY: the caller's promise. If no thread starts, the box is still ours.
    unsafe {
        start_raw_thread(&stack, is_detached, run::<F>, argument.cast())
            .inspect_err(|_| drop(Box::from_raw(argument)))
    }
}

/// The right to wait for a thread's end.
pub(crate) struct Joinable(libc::pthread_t);

// SAFETY: any thread may join another. On musl the handle is a pointer.
unsafe impl Send for Joinable {}

impl Joinable {
    /// # Safety
    ///
    /// The calling thread is not detached, and nobody else is going to join it.
    pub(crate) unsafe fn current() -> Joinable {
        // SAFETY: it has no preconditions.
        Joinable(unsafe { libc::pthread_self() })
    }

    /// False if the caller is that thread.
    pub(crate) fn join(self) -> bool {
        // SAFETY: the thread is joinable, and this is the only right to join it.
        unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) == 0 }
    }
}
