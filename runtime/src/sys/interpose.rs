//! Functions of the C library that the program defines for itself, so that std's clocks, sleeps and
//! random numbers can be answered by a simulation.
//!
//! The linker prefers these definitions to the library's. On a thread without [`SimulatedCalls`] each
//! passes its call on. They exist only with the feature `sim`.

use super::thread_state::{self, Word};
use std::ptr;
use std::time::Duration;

pub(crate) const IS_SUPPORTED: bool = cfg!(target_os = "linux");

/// What answers a thread's calls. None of these may unwind.
#[cfg_attr(not(all(feature = "sim", target_os = "linux")), expect(dead_code))]
pub(crate) struct SimulatedCalls {
    pub(crate) monotonic_time: fn() -> Duration,
    /// Since the Unix epoch.
    pub(crate) wall_time: fn() -> Duration,
    pub(crate) sleep: fn(Duration),
    pub(crate) random_byte: fn() -> u8,
    /// The thread has tried to start another or to open a socket, and the call is going to fail.
    pub(crate) refused: fn(what: &str),
}

/// Sets what answers the calling thread's calls.
pub(crate) fn simulate_calls(calls: Option<&'static SimulatedCalls>) {
    let pointer = calls.map_or(ptr::null(), ptr::from_ref);
    thread_state::replace(Word::SimulatedCalls, pointer.cast());
}

fn simulated_calls() -> Option<&'static SimulatedCalls> {
    // SAFETY: the word is null, or was made from such a reference.
    unsafe {
        thread_state::load(Word::SimulatedCalls)
            .cast::<SimulatedCalls>()
            .as_ref()
    }
}

/// Lets the calls in `f`, which are the runtime's own, reach the C library. `f` must not panic.
pub fn with_real_calls<R>(f: impl FnOnce() -> R) -> R {
    let calls = simulated_calls();
    simulate_calls(None);
    let result = f();
    simulate_calls(calls);
    result
}

#[cfg(all(feature = "sim", feature = "intercept"))]
pub(crate) use definitions::simulated_sleep;

/// # Safety
///
/// As with the feature.
#[cfg(all(not(feature = "sim"), feature = "intercept"))]
pub(crate) unsafe fn simulated_sleep(
    _: libc::clockid_t,
    _: libc::c_int,
    _: *const libc::timespec,
) -> bool {
    false
}

#[cfg(all(feature = "sim", target_os = "linux"))]
mod definitions {
    use super::simulated_calls;
    use libc::{c_int, c_uint, c_void, clockid_t, timespec};
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    use std::time::Duration;

    /// Calls the C library's function of this name, with these arguments.
    macro_rules! call_next {
        ($name:literal, fn($($argument:ident: $type:ty),* $(,)?) -> $output:ty) => {{
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            type Next = unsafe extern "C-unwind" fn($($type),*) -> $output;
            std::mem::transmute::<*mut c_void, Next>(find_next(&NEXT, $name))($($argument),*)
        }};
    }

    fn find_next(cache: &AtomicPtr<c_void>, name: &std::ffi::CStr) -> *mut c_void {
        let mut next = cache.load(Relaxed);
        if next.is_null() {
            // SAFETY: the name is a C string.
            next = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
            if next.is_null() {
                let why = "the feature `sim` needs a C library that is linked dynamically";
                crate::sys::abort(format_args!("{why}"));
            }
            cache.store(next, Relaxed);
        }
        next
    }

    /// `None` outside a simulation, and for the clocks of CPU time.
    fn simulated_time(clock: clockid_t) -> Option<Duration> {
        let calls = simulated_calls()?;
        match clock {
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some((calls.wall_time)()),
            libc::CLOCK_MONOTONIC
            | libc::CLOCK_MONOTONIC_COARSE
            | libc::CLOCK_MONOTONIC_RAW
            | libc::CLOCK_BOOTTIME => Some((calls.monotonic_time)()),
            _ => None,
        }
    }

    /// Sleeps for `time`, or until it on `clock`. False if the C library must take the call.
    ///
    /// # Safety
    ///
    /// As for `clock_nanosleep`.
    pub(crate) unsafe fn simulated_sleep(
        clock: clockid_t,
        flags: c_int,
        time: *const timespec,
    ) -> bool {
        let is_absolute = flags & libc::TIMER_ABSTIME != 0;
        let sleep = || {
            // SAFETY: the caller's promise.
            let (now, time) = (simulated_time(clock)?, unsafe { time.as_ref() }?);
            let nanos = u32::try_from(time.tv_nsec)
                .ok()
                .filter(|&nanos| nanos < 1_000_000_000)?;
            let time = Duration::new(time.tv_sec.try_into().ok()?, nanos);
            (simulated_calls()?.sleep)(if is_absolute {
                time.saturating_sub(now)
            } else {
                time
            });
            Some(())
        };
        sleep().is_some()
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: clockid_t, out: *mut timespec) -> c_int {
        let Some(time) = simulated_time(clock).filter(|_| !out.is_null()) else {
            // SAFETY: the same call, with its own type.
            return unsafe {
                call_next!(
                    c"clock_gettime",
                    fn(clock: clockid_t, out: *mut timespec) -> c_int
                )
            };
        };
        let (tv_sec, tv_nsec) = (time.as_secs() as _, time.subsec_nanos().into());
        // SAFETY: the caller gives room for one `timespec`.
        unsafe { out.write(timespec { tv_sec, tv_nsec }) };
        0
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn gettimeofday(out: *mut libc::timeval, zone: *mut c_void) -> c_int {
        // SAFETY: the same call, with its own type.
        let result = unsafe {
            call_next!(
                c"gettimeofday",
                fn(out: *mut libc::timeval, zone: *mut c_void) -> c_int
            )
        };
        if let Some(time) = simulated_time(libc::CLOCK_REALTIME).filter(|_| !out.is_null()) {
            let (tv_sec, tv_usec) = (time.as_secs() as _, time.subsec_micros().into());
            // SAFETY: the caller gives room for one `timeval`.
            unsafe { out.write(libc::timeval { tv_sec, tv_usec }) };
        }
        result
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn time(out: *mut i64) -> i64 {
        let Some(time) = simulated_time(libc::CLOCK_REALTIME) else {
            // SAFETY: the same call, with its own type.
            return unsafe { call_next!(c"time", fn(out: *mut i64) -> i64) };
        };
        if !out.is_null() {
            // SAFETY: the caller gives room for one `time_t`.
            unsafe { out.write(time.as_secs() as i64) };
        }
        time.as_secs() as i64
    }

    /// This and the next two may unwind, as `pthread_cancel` does from them.
    #[cfg(not(feature = "intercept"))]
    #[unsafe(no_mangle)]
    unsafe extern "C-unwind" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
        // SAFETY: the caller gives one `timespec`.
        if unsafe { simulated_sleep(libc::CLOCK_MONOTONIC, 0, time) } {
            return 0;
        }
        // SAFETY: the same call, with its own type.
        unsafe {
            call_next!(
                c"nanosleep",
                fn(time: *const timespec, left: *mut timespec) -> c_int
            )
        }
    }

    #[cfg(not(feature = "intercept"))]
    #[unsafe(no_mangle)]
    unsafe extern "C-unwind" fn clock_nanosleep(
        clock: clockid_t,
        flags: c_int,
        time: *const timespec,
        left: *mut timespec,
    ) -> c_int {
        // SAFETY: the caller gives one `timespec`.
        if unsafe { simulated_sleep(clock, flags, time) } {
            return 0;
        }
        // SAFETY: the same call, with its own type.
        unsafe {
            call_next!(
                c"clock_nanosleep",
                fn(
                    clock: clockid_t,
                    flags: c_int,
                    time: *const timespec,
                    left: *mut timespec,
                ) -> c_int
            )
        }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C-unwind" fn getrandom(out: *mut u8, length: usize, flags: c_uint) -> isize {
        let Some(calls) = simulated_calls() else {
            // SAFETY: the same call, with its own type.
            return unsafe {
                call_next!(
                    c"getrandom",
                    fn(out: *mut u8, length: usize, flags: c_uint) -> isize
                )
            };
        };
        for offset in 0..length {
            // SAFETY: the caller gives room for `length` bytes.
            unsafe { out.add(offset).write((calls.random_byte)()) };
        }
        length as isize
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        // SAFETY: `errno` is the caller's own, and the other is the same call, with its own type.
        unsafe {
            if let Some(calls) = simulated_calls() {
                (calls.refused)("a socket of std's or of a C library's");
                *libc::__errno_location() = libc::EACCES;
                return -1;
            }
            call_next!(
                c"socket",
                fn(domain: c_int, kind: c_int, protocol: c_int) -> c_int
            )
        }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn pthread_create(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        main: *const c_void,
        data: *mut c_void,
    ) -> c_int {
        if let Some(calls) = simulated_calls() {
            (calls.refused)("an OS thread");
            return libc::EPERM;
        }
        // SAFETY: the same call, with its own type.
        unsafe {
            call_next!(
                c"pthread_create",
                fn(
                    thread: *mut libc::pthread_t,
                    attributes: *const libc::pthread_attr_t,
                    main: *const c_void,
                    data: *mut c_void,
                ) -> c_int
            )
        }
    }
}
