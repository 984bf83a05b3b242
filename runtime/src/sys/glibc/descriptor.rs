//! The life of a hollow descriptor.
//!
//! ```text
//!   pthread_create --> a thread --leaves--> hollow --retire--> a thread --ends--> plain memory
//!                                           |     ^
//!                                           +enter+
//! ```

use super::{Glibc, arch};
use crate::sys::arch::thread_pointer;
use crate::sys::thread::{ThreadStack, start_raw_thread};
use crate::sys::thread_state::{STATE, ThreadState, Word, expose_to_signal_handlers, out_of_line};
use crate::sys::{interpose, keep_loaded, page_size};
use libc::{c_int, c_void};
use std::cell::Cell;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;
use std::{io, mem};

/// The kernel may queue a new thread on a processor that is busy for milliseconds, and it looks for work
/// for another only as that goes idle. So whoever waits for such a thread goes to sleep this often.
const BRIEF_SLEEP: Duration = Duration::from_micros(50);

/// What we keep about a descriptor, just above glibc's part.
#[repr(C, align(64))]
struct Header {
    /// Its thread pointer, and its copy of the runtime's thread-local.
    pointer: Cell<usize>,
    state: Cell<*const ThreadState>,
    /// Where its first thread left off.
    stack_pointer: Cell<usize>,
    /// The kernel clears this, and wakes whoever waits on it, once the thread is off the memory.
    has_thread: AtomicU32,
    /// What glibc takes for the thread's id while it is hollow, and where it keeps that.
    id: u32,
    tid: Cell<*const AtomicU32>,
    /// Where glibc keeps the number of the thread's processor, or null.
    cpu: Cell<*mut c_int>,
    /// For the first thread.
    glibc: *const Glibc,
}

impl Header {
    /// Returns whether the thread has gone. It may give up before `timeout`.
    fn wait_for_exit(&self, timeout: Duration) -> bool {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        let (word, may_wait) = (&self.has_thread, timeout.tv_sec | timeout.tv_nsec != 0);
        if may_wait && word.load(Acquire) != 0 {
            // SAFETY: the word and the timeout are valid for the call. The kernel's wake is not
            // of the private kind, so neither is this wait.
            unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 1, &timeout) };
        }
        word.load(Acquire) == 0
    }
}

/// A hollow descriptor. glibc lists it, so its memory must stay mapped until it has been retired.
#[must_use]
pub(crate) struct Descriptor(NonNull<Header>);

// SAFETY: no thread has the descriptor, and `enter` asks its caller to see that only one uses it.
unsafe impl Send for Descriptor {}
// SAFETY: as above.
unsafe impl Sync for Descriptor {}

impl Glibc {
    /// Makes a descriptor with the given id at the top of each range. Each needs a thread for a
    /// moment, so near a limit on threads there may be fewer than were asked for.
    ///
    /// # Safety
    ///
    /// Each range is writable, has [room](Glibc::room_above), and ends on a page boundary or the
    /// [gap](Glibc::gap_to_share_page) below one. It serves nothing but a stack below the descriptor until
    /// that has been retired. No descriptor that exists has one of the ids, which are in [`Descriptor::IDS`].
    pub(crate) unsafe fn make_descriptors(
        &self,
        places: impl Iterator<Item = (Range<usize>, u32)>,
    ) -> io::Result<Vec<Descriptor>> {
        // So that the new threads need no lock of the loader's, which the caller may hold.
        keep_loaded();
        let mut made = Vec::new();
        let start_all = || {
            places.into_iter().try_for_each(|(memory, id)| {
                // SAFETY: the caller's promise.
                unsafe { self.start_thread(memory, id) }.map(|descriptor| made.push(descriptor))
            })
        };
        // A handler of the program's must not run on a thread that is half gone.
        let started = with_signals_blocked(|| interpose::with_real_calls(start_all));
        for header in made.iter().rev().map(Descriptor::header) {
            while !header.wait_for_exit(BRIEF_SLEEP) {}
            if let Some(cpu) = NonNull::new(header.cpu.get()) {
                /// Has `sched_getcpu`, and any other user of the area, ask the kernel.
                const RSEQ_CPU_ID_REGISTRATION_FAILED: c_int = -2;
                // SAFETY: the field is in the descriptor, and the kernel has stopped writing it.
                unsafe { cpu.write(RSEQ_CPU_ID_REGISTRATION_FAILED) };
            }
        }
        match started {
            Err(error) if made.is_empty() => Err(error),
            _ => Ok(made),
        }
    }

    /// # Safety
    ///
    /// As for `make_descriptors`. The result is not hollow until its thread has gone.
    unsafe fn start_thread(&self, memory: Range<usize>, id: u32) -> io::Result<Descriptor> {
        let header = ptr::with_exposed_provenance_mut::<Header>(memory.end).wrapping_sub(1);
        // SAFETY: the header and the rest of the range are the caller's to give.
        unsafe {
            header.write(Header {
                pointer: Cell::new(0),
                state: Cell::new(ptr::null()),
                stack_pointer: Cell::new(0),
                has_thread: AtomicU32::new(1),
                id,
                tid: Cell::new(ptr::null()),
                cpu: Cell::new(ptr::null_mut()),
                glibc: self,
            });
            let stack = ThreadStack::Given(memory.start..header.addr());
            start_raw_thread(&stack, true, hollow_out, header.cast())?;
            Ok(Descriptor(NonNull::new_unchecked(header)))
        }
    }
}

/// A thread that `f` starts inherits the mask.
fn with_signals_blocked<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: each set is filled in before it is read.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let result = f();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// The whole of a descriptor's own code. It starts on one kernel thread and returns on another.
extern "C" fn hollow_out(header: *mut c_void) -> *mut c_void {
    // SAFETY: `make_descriptors` made the header, and keeps `glibc` and its hands off the cells
    // until this thread has gone.
    let (header, glibc) = unsafe {
        let header = &*header.cast::<Header>();
        (header, &*header.glibc)
    };
    header.pointer.set(thread_pointer());
    header.state.set(STATE.with(ptr::from_ref));
    header.tid.set(glibc.tid());
    header.cpu.set(glibc.cpu());
    mem::forget(expose_to_signal_handlers());

    // `setuid` marks each thread, signals it by its id, and waits for every signal that was sent.
    // Either it sees the new id, which names no thread, or we see the mark and wait for the signal.
    glibc.tid().store(header.id, SeqCst);
    while glibc.is_marked_for_setxid() {
        std::thread::yield_now();
    }
    // SAFETY: the word outlives the thread. Nothing in this frame is tied to the kernel thread.
    unsafe {
        libc::syscall(libc::SYS_set_tid_address, &header.has_thread);
        arch::leave_thread(header.stack_pointer.as_ptr());
    }
    ptr::null_mut()
}

impl Descriptor {
    /// Above any `pid_max`, so that none names a thread, and small enough for a mutex's owner field.
    pub(crate) const IDS: Range<u32> = 1 << 23..(1 << 30) - 1;

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the memory stays mapped while the descriptor exists.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn id(&self) -> u32 {
        self.header().id
    }

    /// Whether any of its thread-locals has a destructor. Those of keys do not count.
    pub(crate) fn has_destructors(&mut self) -> bool {
        // SAFETY: we have the only right to run under it.
        unsafe { self.reference().has_destructors() }
    }

    /// The memory below this address is free for a stack.
    #[inline]
    pub(crate) fn stack_base(&self) -> usize {
        self.header().stack_pointer.get() & !63
    }

    /// At least that of any thread-local in it.
    pub(super) fn alignment(&self) -> usize {
        1 << self.header().pointer.get().trailing_zeros()
    }

    /// Measures [`Glibc::gap_to_share_page`] on a descriptor that has none.
    pub(super) fn gap_to_share_page(&self) -> usize {
        /// Enough for a task that waits on a channel or a lock, not far from where it began.
        const FRAMES: usize = 1024;
        let DescriptorRef { pointer, state } = self.reference();
        let state_end = state.addr().get() + size_of::<ThreadState>();
        let end = state_end
            .max(pointer + size_of::<usize>())
            .next_multiple_of(64);
        let fits = end - self.stack_base() + FRAMES <= page_size();
        let is_shared = (end - 1) / page_size() == (self.stack_base() - FRAMES) / page_size();
        if fits && !is_shared {
            end % page_size()
        } else {
            0
        }
    }

    #[inline]
    pub(crate) fn reference(&self) -> DescriptorRef {
        let header = self.header();
        DescriptorRef {
            pointer: header.pointer.get(),
            state: NonNull::new(header.state.get().cast_mut()).expect("it is hollow"),
        }
    }

    /// Starts the thread that runs the destructors of the descriptor's thread-locals and keys, on the
    /// stack below it. The descriptor comes back if no thread can be started.
    pub(crate) fn retire(self) -> Result<Retiring, Descriptor> {
        /// Those of `pthread_create`.
        const FLAGS: c_int = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_FILES
            | libc::CLONE_SYSVSEM
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD
            | libc::CLONE_SETTLS
            | libc::CLONE_PARENT_SETTID
            | libc::CLONE_CHILD_CLEARTID;
        type Entry = extern "C" fn(*mut c_void) -> c_int;
        let header = self.header();
        header.has_thread.store(1, Relaxed);
        // SAFETY: we own the descriptor, so no task is on its stack. The new thread gets its thread
        // pointer, has its real id written into it, and returns from `leave_thread`.
        let started = unsafe {
            (*header.state.get()).worker.set(ptr::null());
            libc::clone(
                mem::transmute::<*const (), Entry>(arch::continue_thread as *const ()),
                ptr::with_exposed_provenance_mut(self.stack_base()),
                FLAGS,
                ptr::with_exposed_provenance_mut(header.stack_pointer.get()),
                header.tid.get(),
                header.pointer.get(),
                &header.has_thread,
            )
        };
        match started {
            ..0 => Err(self),
            _ => Ok(Retiring(self)),
        }
    }
}

/// What a thread needs in order to run under a descriptor. A task keeps a copy, so that a switch to
/// it need not wait for the header to come into the cache.
#[derive(Clone, Copy)]
pub(crate) struct DescriptorRef {
    pointer: usize,
    state: NonNull<ThreadState>,
}

impl DescriptorRef {
    /// Starts loading the two lines that every task reads into the cache.
    #[inline]
    pub(crate) fn prefetch(self) {
        crate::sys::prefetch(self.pointer);
        crate::sys::prefetch(self.state.addr().get());
    }

    /// # Safety
    ///
    /// The descriptor is still hollow, and no other thread uses it.
    #[inline]
    pub(crate) unsafe fn has_destructors(self) -> bool {
        // SAFETY: the state is a thread-local of the descriptor.
        unsafe { self.state.as_ref() }.has_destructors.get()
    }

    /// Has `thread`, which is the caller's, run under the descriptor from now on.
    ///
    /// # Safety
    ///
    /// The descriptor stays hollow, and no other thread uses it, until this one has entered another
    /// or its loan has ended.
    #[inline(always)]
    pub(crate) unsafe fn enter(self, thread: &LentThread) {
        // SAFETY: the state is a thread-local of the descriptor, which nobody else is using. Whoever
        // has a `LentThread` uses no thread-local.
        unsafe {
            self.state.as_ref().worker.set(thread.0);
            if thread_pointer() != self.pointer {
                arch::set_thread_pointer(self.pointer);
            }
        }
    }
}

/// A descriptor whose last thread may still be using its memory.
#[must_use]
pub(crate) struct Retiring(Descriptor);

impl Retiring {
    /// Waits for at most `timeout`, and says whether the memory is free.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        self.0.header().wait_for_exit(timeout)
    }
}

/// The calling thread, while it may [enter](DescriptorRef::enter) descriptors.
pub(crate) struct LentThread(*const ThreadState);

impl LentThread {
    /// Calls `f`, and then gives the thread its own descriptor back.
    ///
    /// # Safety
    ///
    /// The caller is not running under a hollow descriptor. `f` uses thread-locals only on another
    /// stack or through [`out_of_line`].
    #[inline(always)]
    pub(crate) unsafe fn with<R>(f: impl FnOnce(&LentThread) -> R) -> R {
        let thread = STATE.with(|own| {
            own.pointer.set(thread_pointer());
            LentThread(own)
        });
        restoring_pointer(
            #[inline(always)]
            || f(&thread),
        )
    }

    /// Sets the thread's [`Word::Task`] without looking up a thread-local, and returns the old value.
    #[inline(always)]
    pub(crate) fn replace_task(&self, task: *const ()) -> *const () {
        // SAFETY: the state is a thread-local of the calling thread.
        unsafe { &*self.0 }.words[Word::Task as usize].replace(task)
    }
}

/// Calls `f`, which may set the thread pointer, and then sets that back.
///
/// The compiler takes a thread-local's address for a constant, and may work it out anywhere in a
/// function. So the pointer changes only in this one, which uses none and is never inlined.
#[inline(never)]
fn restoring_pointer<R>(f: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            // SAFETY: this is the pointer that the caller came with.
            unsafe { arch::set_thread_pointer(self.0) };
        }
    }
    let _restore = Restore(thread_pointer());
    f()
}

/// The thread pointer of the caller's worker, if the caller runs under a hollow descriptor. A signal
/// handler may call it.
fn worker_pointer() -> Option<usize> {
    ThreadState::peek(|state| Some(state.worker()?.pointer.get()))?
}

pub(crate) fn is_hollow() -> bool {
    worker_pointer().is_some()
}

/// Calls `f` under the descriptor of the kernel thread that the caller is on. `f` must not park.
#[cold]
pub(crate) fn on_kernel_thread<R>(f: impl FnOnce() -> R) -> R {
    let Some(pointer) = worker_pointer() else {
        return out_of_line(f);
    };
    restoring_pointer(|| {
        // SAFETY: the worker is this thread, and uses its own thread-locals nowhere else during a loan.
        unsafe { arch::set_thread_pointer(pointer) };
        out_of_line(f)
    })
}
