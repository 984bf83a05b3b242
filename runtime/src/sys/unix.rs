//! The POSIX calls behind stacks, thread exit and `fork`.

use super::os;
use libc::{c_int, c_void};
use std::io::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{fmt, io, mem, ptr};

/// Turns a C result into an `io::Result`. The address of `errno` must not be cached across a stack
/// switch, so that is read out of line.
#[inline]
pub(super) fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(super::thread_state::out_of_line(io::Error::last_os_error))
    } else {
        Ok(result)
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// How many descriptors the process may have open: `ulimit -n`.
pub(crate) fn descriptor_limit() -> usize {
    descriptor_limits().rlim_cur as usize
}

/// Raises the process's limit on descriptors as far as it may.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = descriptor_limits();
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: it reads one `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
}

fn descriptor_limits() -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: it writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Guards made with `mprotect`, each of which splits a mapping in the kernel's table.
static PROTECTED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn protected_guards() -> usize {
    PROTECTED.load(Relaxed)
}

/// Private, zero-filled memory for stacks.
pub(crate) struct Mapping {
    range: Range<usize>,
    protected: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Mapping> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | os::STACK_FLAGS;
        // SAFETY: a new anonymous mapping aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        check(-c_int::from(start == libc::MAP_FAILED))?;
        let mapping = Mapping {
            range: start as usize..start as usize + len,
            protected: 0,
        };
        os::refuse_huge_pages(&mapping.range);
        Ok(mapping)
    }

    pub(crate) fn start(&self) -> usize {
        self.range.start
    }

    /// Makes any access to the pages of `guard` fault, with markers if `use_markers` and they work.
    pub(crate) fn guard(&mut self, guard: Range<usize>, use_markers: bool) -> io::Result<()> {
        assert!(self.range.start <= guard.start && guard.end <= self.range.end);
        // SAFETY: the pages are ours, and `&mut self` shows that no stack is on them yet.
        if use_markers && unsafe { os::install_guard_markers(&guard) }.is_ok() {
            return Ok(());
        }
        os::check_room_for_guards(PROTECTED.load(Relaxed))?;
        // SAFETY: as above.
        check(unsafe { libc::mprotect(guard.start as _, guard.len(), libc::PROT_NONE) })?;
        self.protected += 1;
        PROTECTED.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// Gives the pages of `unused` back to the system. Guards stay.
///
/// # Safety
///
/// `unused` is part of a stack, and nothing is kept in it.
pub(crate) unsafe fn discard(unused: Range<usize>) {
    // SAFETY: the caller's promise. A failure only leaves the pages resident.
    unsafe { libc::madvise(unused.start as _, unused.len(), os::DISCARD) };
}

impl Drop for Mapping {
    fn drop(&mut self) {
        PROTECTED.fetch_sub(self.protected, Relaxed);
        // SAFETY: every stack carved from a mapping keeps it alive.
        unsafe { libc::munmap(self.range.start as _, self.range.len()) };
    }
}

/// Makes `dlclose` leave this code mapped, in whichever shared library it was linked. Call it before
/// starting a thread or giving the system a callback, since both outlive the call that made them.
pub(crate) fn keep_loaded() {
    // Not a `Once`: a thread that holds the loader's lock must not wait here for one that wants it.
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        keep_object_loaded(keep_loaded as *const c_void);
    }
}

/// Makes `dlclose` leave the shared library that holds `code` mapped.
pub(super) fn keep_object_loaded(code: *const c_void) {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: all zeroes is a valid `Dl_info`, and its name is used only if `dladdr` filled it in.
    // With RTLD_NOLOAD, `dlopen` loads nothing and so runs no constructor.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        if libc::dladdr(code, &mut object) != 0 && libc::dlopen(object.dli_fname, flags).is_null() {
            // The code is in the program itself. Do not leave the error for the host to find.
            libc::dlerror();
        }
    }
}

/// Makes a key for thread-specific data, which is never deleted. `None` if the system has no more.
pub(super) fn new_key(
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
) -> Option<libc::pthread_key_t> {
    keep_loaded();
    let mut key = 0;
    // SAFETY: it writes one key. The destructor runs only on values that are set later.
    (unsafe { libc::pthread_key_create(&raw mut key, destructor) } == 0).then_some(key)
}

/// Async-signal-safe.
pub(crate) fn write_stderr(bytes: &[u8]) {
    let (fd, start) = (libc::STDERR_FILENO, bytes.as_ptr());
    // SAFETY: the pointer and length are a slice's. Unlike `write`, this is never intercepted.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::syscall(libc::SYS_write, fd, start, bytes.len())
    };
    // SAFETY: likewise.
    #[cfg(not(target_os = "linux"))]
    unsafe {
        libc::write(fd, start.cast(), bytes.len())
    };
}

/// Ends the process. Unlike `eprintln!` this takes no lock and cannot unwind if standard error is
/// broken. It is async-signal-safe if formatting `why` is.
#[cold]
#[inline(never)]
pub(crate) fn abort(why: fmt::Arguments<'_>) -> ! {
    let mut report = io::Cursor::new([0_u8; 768]);
    // A report that does not fit is cut short.
    let _ = writeln!(report, "\nsapwood: {why}");
    write_stderr(&report.get_ref()[..report.position() as usize]);
    std::process::abort()
}

/// Ends the process with the status of a panic, and runs none of its code on the way.
pub(crate) fn exit_at_once(report: &str) -> ! {
    write_stderr(format!("\nsapwood: {report}\n").as_bytes());
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(101) }
}

/// Flushes the buffers of std and C, and ends the process.
pub(crate) fn exit_without_destructors(code: c_int) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: null stands for every stream, and `_exit` has no preconditions.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(code)
    }
}

pub(crate) fn in_forked_children(callback: extern "C" fn()) {
    // SAFETY: the callback is a safe function.
    unsafe { libc::pthread_atfork(None, None, Some(callback)) };
}

pub(crate) fn at_exit(callback: extern "C" fn()) {
    // SAFETY: the callback is a safe function.
    unsafe { libc::atexit(callback) };
}

/// Calls `last` as the calling thread ends, even if its thread-locals are being destroyed already.
/// A thread has room for one at a time. If the system has none, `last` is leaked.
pub(crate) fn at_thread_exit(last: impl FnOnce() + 'static) {
    type Last = Box<dyn FnOnce()>;

    unsafe extern "C" fn call(last: *mut c_void) {
        // SAFETY: the key holds only boxes made below, and the system gives each back once.
        unsafe { Box::from_raw(last.cast::<Last>())() }
    }

    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| new_key(Some(call)));
    let last = Box::into_raw(Box::<Last>::new(Box::new(last)));
    if let Some(key) = *key {
        // SAFETY: the key is never deleted, and the value is what `call` takes.
        unsafe { libc::pthread_setspecific(key, last.cast()) };
    }
}

/// Asks the kernel whether reading, or else writing, would block right now.
pub(crate) fn is_ready(fd: RawFd, to_read: bool) -> io::Result<bool> {
    let events = if to_read { libc::POLLIN } else { libc::POLLOUT };
    let mut entry = libc::pollfd {
        fd,
        events,
        revents: 0,
    };
    loop {
        // SAFETY: `entry` is the one element that the count promises.
        match check(unsafe { libc::poll(&mut entry, 1, 0) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
            Ok(_) if entry.revents & libc::POLLNVAL != 0 => {
                return Err(io::Error::from_raw_os_error(libc::EBADF));
            }
            Ok(ready) => return Ok(ready > 0),
        }
    }
}

/// The first 64 signals that the calling thread has blocked, as bits from the lowest up.
pub(crate) fn blocked_signals() -> u64 {
    let mut set = [0_u64; 16];
    // SAFETY: no `sigset_t` is larger, and each begins with those bits.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), set.as_mut_ptr().cast()) };
    set[0]
}

/// Puts the calling thread to sleep for about `time`, by a call that nothing intercepts.
pub(crate) fn nap(time: std::time::Duration) {
    let (lock, never) = (std::sync::Mutex::new(()), std::sync::Condvar::new());
    drop(lock.lock().map(|held| never.wait_timeout(held, time)));
}
