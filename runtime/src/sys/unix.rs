//! The POSIX calls behind stacks, fault reports and `fork`.

use super::os;
use libc::{c_int, c_void, siginfo_t};
use std::io::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, io, mem, ptr};

/// Turns a C result into an `io::Result`. Not inlined, because the address of `errno` must not be
/// cached across a stack switch.
#[inline(never)]
pub(super) fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Guards made with `mprotect`, each of which splits a mapping in the kernel's table.
static PROTECTED: AtomicUsize = AtomicUsize::new(0);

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

    /// Makes any access to the pages of `guard` fault.
    pub(crate) fn guard(&mut self, guard: Range<usize>) -> io::Result<()> {
        assert!(self.range.start <= guard.start && guard.end <= self.range.end);
        // SAFETY: the pages are ours, and `&mut self` shows that no stack is on them yet.
        if os::has_guard_markers() && unsafe { os::install_guard_markers(&guard) }.is_ok() {
            return Ok(());
        }
        os::check_room_for_guards(PROTECTED.load(Relaxed))?;
        // SAFETY: as above.
        check(unsafe { libc::mprotect(guard.start as _, guard.len(), libc::PROT_NONE) })?;
        self.protected += 1;
        PROTECTED.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Gives the pages of `unused` back to the system. Guards stay.
    ///
    /// # Safety
    ///
    /// `unused` lies in this mapping and nothing is kept in it.
    pub(crate) unsafe fn discard(&self, unused: Range<usize>) {
        // SAFETY: the caller's promise. A failure only leaves the pages resident.
        unsafe { libc::madvise(unused.start as _, unused.len(), os::DISCARD) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        PROTECTED.fetch_sub(self.protected, Relaxed);
        // SAFETY: every stack carved from a mapping keeps it alive.
        unsafe { libc::munmap(self.range.start as _, self.range.len()) };
    }
}

/// This thread's alternate signal stack, until dropped.
pub(crate) struct SignalStack {
    previous: libc::stack_t,
}

impl SignalStack {
    /// # Safety
    ///
    /// `memory` is writable and serves nothing else until the result is dropped.
    pub(crate) unsafe fn install(memory: Range<usize>) -> SignalStack {
        let ours = libc::stack_t {
            ss_sp: memory.start as _,
            ss_size: memory.len(),
            ss_flags: 0,
        };
        let mut previous = ours;
        // SAFETY: the caller's promise.
        unsafe { libc::sigaltstack(&ours, &mut previous) };
        // macOS checks the size even when the stack is being disabled.
        if previous.ss_flags & libc::SS_DISABLE != 0 {
            previous.ss_size = ours.ss_size;
        }
        SignalStack { previous }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: this puts back what the thread had.
        unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
    }
}

const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct FaultHandlers {
    inspect: fn(address: usize),
    previous: [libc::sigaction; 2],
}

static HANDLERS: OnceLock<FaultHandlers> = OnceLock::new();

/// Shows the address of every memory fault to `inspect`, which must be async-signal-safe. If it
/// returns, the fault goes to the handler that was there before. Only the first call counts.
pub(crate) fn catch_faults(inspect: fn(address: usize)) {
    // SAFETY: all zeroes is a valid `sigaction`.
    let blank: libc::sigaction = unsafe { mem::zeroed() };
    let previous = FAULTS.map(|signal| {
        let mut action = blank;
        // SAFETY: this only reads the disposition.
        unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
        action
    });
    if HANDLERS.set(FaultHandlers { inspect, previous }).is_ok() {
        let mut ours = blank;
        ours.sa_sigaction = on_fault as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for (signal, previous) in FAULTS.into_iter().zip(previous) {
            // The previous handler runs inside ours, so it gets the mask that it asked for.
            let mut ours = ours;
            ours.sa_mask = previous.sa_mask;
            ours.sa_flags |= previous.sa_flags & libc::SA_NODEFER;
            // SAFETY: `on_fault` has the signature that SA_SIGINFO calls for.
            unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type Detailed = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

    let Some(handlers) = HANDLERS.get() else {
        return;
    };
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (address, sent) = unsafe { ((*info).si_addr() as usize, os::was_sent((*info).si_code)) };
    (handlers.inspect)(address);

    let previous = &handlers.previous[usize::from(signal == FAULTS[1])];
    let handler = previous.sa_sigaction;
    if handler == libc::SIG_IGN && sent {
        return;
    }
    let fatal = handler == libc::SIG_DFL || handler == libc::SIG_IGN;
    // SAFETY: `signal` and `raise` are async-signal-safe, and the previous handler is called with
    // the signature that its flags declare.
    unsafe {
        if fatal || previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        if fatal {
            // A real fault strikes again when this returns.
            if sent {
                libc::raise(signal);
            }
        } else if previous.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<usize, Detailed>(handler)(signal, info, context);
        } else {
            mem::transmute::<usize, Plain>(handler)(signal);
        }
    }
}

/// Async-signal-safe.
pub(crate) fn write_stderr(bytes: &[u8]) {
    // SAFETY: the pointer and length are a slice's.
    unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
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
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: it writes one key.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(call)) } == 0).then_some(key)
    });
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

/// Fills `out` with the return addresses on the caller's stack, innermost first.
pub(crate) fn return_addresses(out: &mut Vec<usize>) {
    type Step = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    // The unwinder that std links for its own panics.
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: Step, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    extern "C" fn step(frame: *mut c_void, out: *mut c_void) -> c_int {
        // SAFETY: `out` is the vector passed below, and `frame` comes from the unwinder.
        unsafe { (*out.cast::<Vec<usize>>()).push(_Unwind_GetIP(frame)) };
        0
    }
    // SAFETY: `step` matches the callback type and `out` outlives the call.
    unsafe { _Unwind_Backtrace(step, ptr::from_mut(out).cast()) };
}
