//! libc's own versions of the functions that we define in the program.
//!
//! The linker prefers our definitions to libc's and exports them, so every library uses them, even
//! one that is loaded later. That holds if Sapwood is in the program or is linked to it directly.

use libc::{c_int, c_void, clockid_t, cpu_set_t, pthread_cond_t, pthread_mutex_t, pthread_t};
use libc::{pthread_attr_t, sched_param, sigval, timespec};
use std::ffi::CStr;
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Declares a function for each name, which returns libc's function of that name.
///
/// On x86_64 a few also have an outdated version with another ABI, which `dlsym` prefers before glibc
/// 2.36. Those are listed as `(outdated, current)`.
macro_rules! next_functions {
    ($(fn $name:ident($($type:ty),*) $($versions:expr)?;)*) => {
        $(
            #[inline]
            pub(super) fn $name() -> unsafe extern "C-unwind" fn($($type),*) -> c_int {
                static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
                let mut found = FOUND.load(Relaxed);
                if found.is_null() {
                    found = find_next(c_name!($name), None$(.or(Some($versions)))?);
                    FOUND.store(found, Relaxed);
                }
                // SAFETY: this is the type of the function with that name.
                unsafe { mem::transmute::<*mut c_void, _>(found) }
            }
        )*

        const NAMES: &[&CStr] = &[$(c_name!($name)),*];

        /// Runs as the program is loaded. A later `dlsym` would take the loader's lock, perhaps for
        /// a caller that holds a mutex which a library's constructor wants.
        extern "C" fn find_all() {
            $($name();)*
        }
    };
}

macro_rules! c_name {
    ($name:ident) => {
        const {
            match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}

const CONDITION: (&CStr, &CStr) = (c"GLIBC_2.2.5", c"GLIBC_2.3.2");
const AFFINITY: (&CStr, &CStr) = (c"GLIBC_2.3.3", c"GLIBC_2.3.4");

type Mutex = *mut pthread_mutex_t;

next_functions! {
    fn pthread_mutex_lock(Mutex);
    fn pthread_mutex_trylock(Mutex);
    fn pthread_mutex_timedlock(Mutex, *const timespec);
    fn pthread_mutex_clocklock(Mutex, clockid_t, *const timespec);
    fn pthread_mutex_unlock(Mutex);
    fn pthread_mutex_consistent(Mutex);
    fn pthread_mutex_setprioceiling(Mutex, c_int, *mut c_int);
    fn pthread_cond_wait(*mut pthread_cond_t, Mutex) CONDITION;
    fn pthread_cond_timedwait(*mut pthread_cond_t, Mutex, *const timespec) CONDITION;
    fn pthread_cond_clockwait(*mut pthread_cond_t, Mutex, clockid_t, *const timespec);
    fn pthread_getattr_np(pthread_t, *mut pthread_attr_t);
    fn pthread_getaffinity_np(pthread_t, usize, *mut cpu_set_t) AFFINITY;
    fn pthread_setaffinity_np(pthread_t, usize, *const cpu_set_t) AFFINITY;
    fn pthread_getschedparam(pthread_t, *mut c_int, *mut sched_param);
    fn pthread_setschedparam(pthread_t, c_int, *const sched_param);
    fn pthread_setschedprio(pthread_t, c_int);
    fn pthread_getcpuclockid(pthread_t, *mut clockid_t);
    fn pthread_sigqueue(pthread_t, c_int, sigval);
    fn setuid(libc::uid_t);
    fn __cxa_thread_atexit_impl(unsafe extern "C" fn(*mut c_void), *mut c_void, *mut c_void);
}

#[used]
#[unsafe(link_section = ".init_array")]
static FIND_ALL: extern "C" fn() = find_all;

#[cold]
fn find_next(name: &CStr, versions: Option<(&CStr, &CStr)>) -> *mut c_void {
    /// Stands for a function that this glibc is too old to have.
    extern "C" fn missing() -> c_int {
        libc::ENOSYS
    }
    find_in_libc(name, versions).unwrap_or(missing as *mut c_void)
}

/// Allocates nothing if the function exists, since an allocator may be the caller.
pub(crate) fn find_in_libc(name: &CStr, versions: Option<(&CStr, &CStr)>) -> Option<*mut c_void> {
    // SAFETY: the names are C strings.
    let next = unsafe {
        let of_version =
            |version: &CStr| libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr());
        let next = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        match versions.filter(|_| cfg!(target_arch = "x86_64")) {
            Some((outdated, current)) if next == of_version(outdated) => of_version(current),
            _ => next,
        }
    };
    if !next.is_null() {
        return Some(next);
    }
    if look_up(c"gnu_get_libc_version").is_null() {
        crate::sys::abort(format_args!(
            "to link glibc statically, build Sapwood with RUSTFLAGS='-C target-feature=+crt-static'"
        ));
    }
    // There is no next one either if libc was loaded before us.
    Some(look_up(name)).filter(|&first| is_libcs(first))
}

/// The first definition of `name` in the process, or null.
pub(super) fn look_up(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string. A failure is not left for the host to find in `dlerror`.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        found
    }
}

fn is_libcs(function: *const c_void) -> bool {
    // SAFETY: all zeroes is a valid `Dl_info`, and `dladdr` takes any address.
    let object_at = |address| unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        libc::dladdr(address, &mut object);
        object.dli_fbase
    };
    object_at(function) == object_at(look_up(c"gnu_get_libc_version"))
}

/// Whether other libraries reach our definitions. A sanitizer's may come first, and pass the call on.
pub(crate) fn are_calls_defined() -> bool {
    // The linker takes from a static library only what is referred to.
    std::hint::black_box([
        super::calls::pthread_getattr_np as *const (),
        super::mutex::pthread_mutex_lock as *const (),
        super::setxid::setuid as *const (),
        super::thread_end::__cxa_thread_atexit_impl as *const (),
        (&raw const FIND_ALL).cast(),
    ]);
    // Not `get_or_init`: a thread that holds the loader's lock must not wait for one that wants it.
    static ANSWER: OnceLock<bool> = OnceLock::new();
    ANSWER.get().copied().unwrap_or_else(|| {
        // SAFETY: this opens the program itself, whose handle searches in the order that others see.
        let are_ours = unsafe {
            let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
            let mut firsts = NAMES.iter().map(|name| libc::dlsym(program, name.as_ptr()));
            firsts.all(|first| !is_libcs(first))
        };
        *ANSWER.get_or_init(|| are_ours)
    })
}
