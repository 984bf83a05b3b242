//! All that the runtime keeps for each kernel thread.
//!
//! A task with [thread-locals of its own](super::glibc) has its own copy of this state too, but that
//! copy only points to the state of the worker that is running it. So one store at each resume gives
//! the task its worker, its timers and the rest.
//!
//! A task that shares its worker's thread-locals may change threads as well, and the compiler may
//! keep a thread-local's *address* in a register across a switch of stacks. So tasks reach the state
//! only through functions that return a value, and that are never inlined or else read the thread
//! pointer in assembly.

use super::{HandlerPointer, arch::thread_pointer, os::is_in_program};
use crossbeam_utils::atomic::AtomicCell;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

/// One word of a thread's state, named for the type that it points to.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    Task,
    Carrier,
    Worker,
    Driver,
    Membership,
    Context,
    Simulation,
    SimulatedCalls,
}

/// It has no destructor, so it can be used while other thread-locals are being destroyed.
#[repr(C)]
pub(super) struct ThreadState {
    /// In a task's own copy, the state of the worker that resumed it last. Otherwise null.
    pub(super) worker: Cell<*const ThreadState>,
    /// In a worker's state, its own thread pointer.
    pub(super) pointer: Cell<usize>,
    /// Whether any of these thread-locals has a destructor to run.
    pub(super) has_destructors: Cell<bool>,
    pub(super) words: [Cell<*const ()>; Word::SimulatedCalls as usize + 1],
}

thread_local! {
    pub(super) static STATE: ThreadState = const {
        ThreadState {
            worker: Cell::new(ptr::null()),
            pointer: Cell::new(0),
            has_destructors: Cell::new(false),
            words: [const { Cell::new(ptr::null()) }; _],
        }
    };
}

/// The distance from any thread pointer to its `STATE`, or zero. ELF fixes that for the thread-locals
/// of the program itself, but not for those of a library that it loads.
static OFFSET: AtomicUsize = AtomicUsize::new(0);

/// What a forked child calls as soon as its state has been cleared.
pub(crate) static AFTER_FORK: AtomicCell<fn()> = AtomicCell::new(|| ());

impl ThreadState {
    /// The state of the worker, if this is a task's copy, and the caller runs under it.
    #[inline(always)]
    pub(super) fn worker(&self) -> Option<&ThreadState> {
        // SAFETY: the calling thread set the pointer to its own state as it entered this copy.
        unsafe { self.worker.get().as_ref() }
    }

    #[inline(always)]
    pub(super) fn word(&self, index: usize) -> &Cell<*const ()> {
        &self.worker().unwrap_or(self).words[index]
    }

    /// Calls `f` with the caller's state, if that has been [exposed](expose_to_signal_handlers).
    /// It looks up no thread-local, so a signal handler may call it.
    pub(super) fn peek<R>(f: impl FnOnce(&ThreadState) -> R) -> Option<R> {
        // SAFETY: the pointer is null or the address of the caller's `STATE`.
        unsafe { HandlerPointer::get().cast::<ThreadState>().as_ref() }.map(f)
    }
}

/// Calls `f` in a function of its own, so that the address of no thread-local that `f` uses is
/// worked out before the call or kept after it. A task that shares its thread-locals may be on
/// another thread after any park.
#[inline(never)]
pub fn out_of_line<R>(f: impl FnOnce() -> R) -> R {
    f()
}

/// The calling thread's value of `word`, which is a constant.
#[inline(always)]
pub(crate) fn load(word: Word) -> *const () {
    #[cold]
    #[inline(never)]
    fn load_at(index: u8) -> *const () {
        STATE.with(|state| state.word(usize::from(index) % state.words.len()).get())
    }
    let offset @ 1.. = OFFSET.load(Relaxed) else {
        return load_at(word as u8);
    };
    let state = ptr::with_exposed_provenance::<ThreadState>(thread_pointer().wrapping_add(offset));
    // SAFETY: it is the address of the caller's `STATE`, which needs no initialising and has no destructor.
    unsafe { &*state }.word(word as usize).get()
}

/// Sets the calling thread's value of `word`, and returns the previous one.
#[inline(never)]
pub(crate) fn replace(word: Word, value: *const ()) -> *const () {
    // A `Once` that a new worker is in as the program forks would never end in the child. Doing this
    // twice is harmless.
    static IS_SET_UP: AtomicBool = AtomicBool::new(false);
    if !IS_SET_UP.load(Acquire) {
        super::in_forked_children(clear_after_fork);
        if is_in_program((&raw const IS_SET_UP).addr()) {
            let state = STATE.with(ptr::from_ref).expose_provenance();
            OFFSET.store(state.wrapping_sub(thread_pointer()), Relaxed);
        }
        IS_SET_UP.store(true, Release);
    }
    STATE.with(|state| state.word(word as usize).replace(value))
}

/// [`replace`] for [`Word::Task`], in a function that never changes threads.
#[inline(always)]
pub(crate) fn replace_task(task: *const ()) -> *const () {
    STATE.with(|state| state.word(Word::Task as usize).replace(task))
}

/// [`load`] for a signal handler. Null unless the state has been exposed.
pub(crate) fn peek(word: Word) -> *const () {
    ThreadState::peek(|state| state.word(word as usize).get()).unwrap_or(ptr::null())
}

/// Lets signal handlers find the caller's state, until the result is dropped.
#[inline(never)]
pub(crate) fn expose_to_signal_handlers() -> HandlerPointer {
    HandlerPointer::set(STATE.with(ptr::from_ref).cast())
}

/// The one thread of a forked child keeps its task and nothing else. If that task had thread-locals
/// of its own, libc has made them the thread's.
extern "C" fn clear_after_fork() {
    STATE.with(|state| {
        let task = state.word(Word::Task as usize).get();
        for state in [Some(state), state.worker()].into_iter().flatten() {
            state.words.iter().for_each(|word| word.set(ptr::null()));
        }
        state.worker.set(ptr::null());
        state.words[Word::Task as usize].set(task);
    });
    AFTER_FORK.load()();
}
