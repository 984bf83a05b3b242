//! The handler of `SIGSEGV` and `SIGBUS`.
//!
//! It runs on any thread of the process, at any instruction, perhaps inside `malloc`. So it takes no
//! lock, allocates nothing and reads no `thread_local!`, which in a library that was loaded with
//! `dlopen` can call `malloc`. A fault that is not ours ends as it would without this handler.

use super::os;
use super::unix::{keep_loaded, new_key};
use libc::{c_int, c_void, siginfo_t};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// Why the kernel delivered one of [`FAULTS`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// An instruction touched `si_addr`. It faults again if the handler returns.
    Access,
    /// `kill`, `raise` or the like. Only such a signal can be ignored.
    Sent,
    /// The kernel names no address and may not repeat the signal. This is how it reports that
    /// another signal's frame did not fit on the stack.
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "macOS sends SIGILL"))]
    Kernel { stack_pointer: usize },
}

/// What a signal did before our handler was installed.
struct Previous {
    action: libc::sigaction,
    /// Whether a handler with `SA_RESETHAND` has had its one call.
    was_called: AtomicBool,
}

impl Previous {
    /// The disposition for one delivery. A one-shot handler is reset here and not in the kernel,
    /// where that would remove our handler too.
    fn take_disposition(&self) -> libc::sighandler_t {
        let disposition = self.action.sa_sigaction;
        let one_shot = disposition != libc::SIG_IGN && self.has(libc::SA_RESETHAND);
        if one_shot && self.was_called.swap(true, Relaxed) {
            return libc::SIG_DFL;
        }
        disposition
    }

    fn has(&self, flag: c_int) -> bool {
        self.action.sa_flags & flag != 0
    }
}

type Inspect = fn(touched: Range<usize>, instruction: usize);

struct Handlers {
    inspect: Inspect,
    previous: [Previous; 2],
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Calls `inspect`, which must be async-signal-safe, with the addresses that each memory fault may
/// have touched. If it returns, the fault goes to the previous handler. Only the first call counts.
pub(crate) fn catch_faults(inspect: Inspect) {
    keep_loaded();
    let actions = FAULTS.map(|signal| {
        // SAFETY: all zeroes is a valid `sigaction`, and the call only reads the disposition.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        }
    });
    let previous = actions.map(|action| Previous {
        action,
        was_called: AtomicBool::new(false),
    });
    if HANDLERS.set(Handlers { inspect, previous }).is_err() {
        return;
    }
    for (signal, mut action) in FAULTS.into_iter().zip(actions) {
        // The previous handler runs inside ours, so ours keeps its mask and these flags.
        action.sa_flags &= libc::SA_NODEFER | libc::SA_RESTART;
        if action.sa_sigaction == libc::SIG_IGN {
            // An ignored signal does not interrupt a system call.
            action.sa_flags |= libc::SA_RESTART;
        }
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        action.sa_sigaction = on_fault as *const () as usize;
        // SAFETY: `on_fault` has the signature that SA_SIGINFO calls for.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type Detailed = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

    let Some(handlers) = HANDLERS.get() else {
        return;
    };
    // SAFETY: these are the arguments of a handler with SA_SIGINFO.
    let (cause, address, instruction) = unsafe {
        let address = (*info).si_addr().addr();
        (
            os::fault_cause(&*info, context),
            address,
            os::instruction_of(context),
        )
    };
    let inspect = |touched| (handlers.inspect)(touched, instruction);
    match cause {
        Cause::Access => inspect(address..address.saturating_add(1)),
        Cause::Kernel { stack_pointer } => {
            inspect(stack_pointer.saturating_sub(frame_size(context))..stack_pointer);
        }
        Cause::Sent => {}
    }

    let previous = &handlers.previous[usize::from(signal == FAULTS[1])];
    match previous.take_disposition() {
        libc::SIG_IGN if cause == Cause::Sent => {}
        // SAFETY: both calls are async-signal-safe.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            // An access is left to fault again, so that the core dump has its address.
            if cause != Cause::Access {
                libc::raise(signal);
            }
        },
        // SAFETY: the handler is called with the signature that its flags declare.
        handler => unsafe {
            if previous.has(libc::SA_SIGINFO) {
                mem::transmute::<usize, Detailed>(handler)(signal, info, context);
            } else {
                mem::transmute::<usize, Plain>(handler)(signal);
            }
        },
    }
}

/// How much stack the kernel needs to deliver a signal, which depends on the processor. It is
/// measured on the frame being handled, which reaches from `context` to the top of the signal stack.
fn frame_size(context: *mut c_void) -> usize {
    /// The red zone, alignment, and the part of the frame that lies below the context.
    const MARGIN: usize = 512;
    // SAFETY: all zeroes is a valid `stack_t`, and the call only reads the thread's setting.
    let stack = unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    };
    let top = stack.ss_sp as usize + stack.ss_size;
    if (stack.ss_sp as usize..top).contains(&(context as usize)) {
        top - context as usize + MARGIN
    } else {
        MARGIN
    }
}

/// A thread inherits its creator's signal mask, and a fault that is blocked kills the process
/// without calling any handler.
fn unblock_faults() {
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in FAULTS {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

/// This thread's alternate signal stack, until dropped.
pub(crate) struct SignalStack {
    previous: libc::stack_t,
}

impl SignalStack {
    /// Whether the calling thread has one, of anybody's.
    pub(crate) fn is_installed() -> bool {
        // SAFETY: all zeroes is a valid `stack_t`, and the call only reads the thread's setting.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack.ss_flags & libc::SS_DISABLE == 0
        }
    }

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
        if HANDLERS.get().is_some() {
            unblock_faults();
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

static POINTER_KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// One pointer for each thread that the fault handler may read. It is set until this is dropped.
pub(crate) struct HandlerPointer {
    not_send: PhantomData<*const ()>,
}

impl HandlerPointer {
    pub(crate) fn set(pointer: *const ()) -> HandlerPointer {
        Self::store(pointer);
        HandlerPointer {
            not_send: PhantomData,
        }
    }

    /// The calling thread's pointer, or null.
    pub(crate) fn get() -> *const () {
        match POINTER_KEY.get() {
            // SAFETY: the key is never deleted. The call only indexes the thread's own table.
            Some(&Some(key)) => unsafe { libc::pthread_getspecific(key) }.cast(),
            _ => ptr::null(),
        }
    }

    fn store(pointer: *const ()) {
        // Before the `OnceLock`, so that no thread holds that while it waits for the loader's lock.
        keep_loaded();
        if let Some(key) = *POINTER_KEY.get_or_init(|| new_key(None)) {
            // SAFETY: the key is never deleted, and has no destructor.
            unsafe { libc::pthread_setspecific(key, pointer.cast()) };
        }
    }
}

impl Drop for HandlerPointer {
    fn drop(&mut self) {
        Self::store(ptr::null());
    }
}
