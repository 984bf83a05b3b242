//! macOS: guards by `mprotect` alone.

use super::fault_handler::Cause;
use libc::c_int;
use std::io;
use std::ops::Range;
use std::time::Duration;

pub(super) const STACK_FLAGS: c_int = 0;
pub(super) const DISCARD: c_int = libc::MADV_FREE;

/// # Safety
///
/// None here; the signature is Linux's.
pub(super) unsafe fn fault_cause(info: &libc::siginfo_t, _: *mut libc::c_void) -> Cause {
    /// The first of the codes of `kill` and its kin.
    const SI_USER: c_int = 0x10001;
    match info.si_code {
        ..=0 | SI_USER.. => Cause::Sent,
        _ => Cause::Access,
    }
}

/// The address at which a signal has interrupted the thread.
///
/// # Safety
///
/// `context` is the third argument of a running signal handler.
pub(super) unsafe fn instruction_of(context: *mut libc::c_void) -> usize {
    // SAFETY: the caller's promise.
    let registers = unsafe { &(*(*context.cast::<libc::ucontext_t>()).uc_mcontext).__ss };
    #[cfg(target_arch = "x86_64")]
    return registers.__rip as usize;
    #[cfg(target_arch = "aarch64")]
    return registers.__pc as usize;
}

/// Anonymous memory gets none unless it asks.
pub(super) fn refuse_huge_pages(_: &Range<usize>) {}

pub(crate) fn has_guard_markers() -> bool {
    false
}

/// # Safety
///
/// None here; the signature is Linux's.
pub(super) unsafe fn install_guard_markers(_: &Range<usize>) -> io::Result<c_int> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The number of mappings is not limited.
pub(super) fn check_room_for_guards(_in_use: usize) -> io::Result<()> {
    Ok(())
}

/// The system allocator returns free pages by itself.
pub(crate) fn release_free_heap() {}

pub(crate) fn is_main_thread() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_main_np() == 1 }
}

pub(super) fn set_thread_name(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string. One that is too long is refused.
    unsafe { libc::pthread_setname_np(name.as_ptr()) };
}

/// No child here depends on the thread that started it.
pub(crate) fn thread_has_children() -> bool {
    false
}

/// The calling OS thread's own stack.
pub(crate) fn thread_stack() -> io::Result<Range<usize>> {
    // SAFETY: both calls only read the calling thread's record.
    let (high, size) = unsafe {
        let thread = libc::pthread_self();
        (
            libc::pthread_get_stackaddr_np(thread) as usize,
            libc::pthread_get_stacksize_np(thread),
        )
    };
    Ok(high - size..high)
}

/// Lets other threads see what one thread is doing. After that thread has ended, it sees nothing.
#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe(libc::mach_port_t);

impl ThreadProbe {
    pub(crate) fn current() -> ThreadProbe {
        // SAFETY: it only reads the calling thread's record.
        ThreadProbe(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
    }

    fn info(self) -> Option<libc::thread_basic_info> {
        let (flavor, mut count) = (libc::THREAD_BASIC_INFO as _, libc::THREAD_BASIC_INFO_COUNT);
        // SAFETY: all zeroes is a valid record, and `count` is its size. The kernel checks the port.
        unsafe {
            let mut info: libc::thread_basic_info = std::mem::zeroed();
            let result = libc::thread_info(self.0, flavor, (&raw mut info).cast(), &mut count);
            (result == libc::KERN_SUCCESS).then_some(info)
        }
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        let length = |time: libc::time_value_t| {
            Duration::new(time.seconds as u64, time.microseconds as u32 * 1000)
        };
        self.info()
            .map(|info| length(info.user_time) + length(info.system_time))
    }

    /// Whether the thread waits in the kernel for something other than a processor.
    pub(crate) fn is_blocked(self) -> Option<bool> {
        self.info()
            .map(|info| info.run_state != libc::TH_STATE_RUNNING)
    }

    /// Like [`is_blocked`](ThreadProbe::is_blocked), but not for a wait that ends by itself.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        self.info()
            .map(|info| info.run_state == libc::TH_STATE_WAITING)
    }
}

/// Unknown, since the kernel may start a thread for a dispatch queue at any time.
pub(crate) fn thread_count() -> Option<usize> {
    None
}

/// Unknown, since `dladdr` takes a lock that the caller may not wait for.
pub(crate) fn object_at(_address: usize) -> Option<(String, usize)> {
    None
}

/// Only ELF has a use for the answer.
pub(super) fn is_in_program(_address: usize) -> bool {
    false
}
