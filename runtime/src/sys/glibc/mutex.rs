//! Mutexes whose owner the kernel knows: robust ones, and those with a priority protocol.
//!
//! The kernel goes by the id of a real thread, and finds the robust mutexes of one that has died in
//! a list in its descriptor. So a task uses these under its worker's descriptor, and stays with that
//! worker while it holds one. Any other mutex pays for one test of its kind.

use super::descriptor::is_hollow;
use super::{next, on_kernel_thread};
use crate::sys::caller;
use libc::{c_int, clockid_t, pthread_cond_t, pthread_mutex_t, timespec};
use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// glibc's `struct __pthread_mutex_s`, which its headers fix for the sake of static initialisers.
#[repr(C)]
struct Fields {
    lock: AtomicU32,
    count: u32,
    owner: c_int,
    users: u32,
    kind: AtomicU32,
    spins: c_int,
    /// In the list of robust mutexes. Each points to a `next`, and its lowest bit is a flag.
    previous: *mut usize,
    next: *mut usize,
}

const ROBUST: u32 = 16;
const PRIORITY_INHERIT: u32 = 32;
const PRIORITY_PROTECT: u32 = 64;

thread_local! {
    /// Those that the calling task holds, once for each time that it has locked one, and whether each
    /// is robust.
    static HELD: RefCell<Vec<(*mut pthread_mutex_t, bool)>> = const { RefCell::new(Vec::new()) };
}

/// What a call does to the caller's hold on the mutex, if it succeeds.
#[derive(Clone, Copy)]
enum Effect {
    Locks,
    Unlocks,
    Keeps,
}

/// # Safety
///
/// `mutex` is initialised.
#[inline(always)]
unsafe fn kind(mutex: *mut pthread_mutex_t) -> u32 {
    // SAFETY: the caller's promise. glibc reads the field in the same way.
    unsafe { (*mutex.cast::<Fields>()).kind.load(Relaxed) }
}

/// Makes `call` under the worker's descriptor, and keeps track of what the calling task holds.
#[cold]
#[inline(never)]
fn as_worker(
    mutex: *mut pthread_mutex_t,
    kind: u32,
    effect: Effect,
    call: impl FnOnce() -> c_int,
) -> c_int {
    let result = on_kernel_thread(call);
    // This fails only once the task has called `exit`.
    let _ = HELD.try_with(|held| {
        // An allocator may take such a mutex while the list grows.
        let Ok(mut held) = held.try_borrow_mut() else {
            return;
        };
        match (effect, result) {
            (Effect::Locks, 0 | libc::EOWNERDEAD) => held.push((mutex, kind & ROBUST != 0)),
            // A wait on a condition variable comes back without a mutex that cannot be recovered.
            (Effect::Unlocks, 0) | (Effect::Keeps, libc::ENOTRECOVERABLE) => {
                let place = held.iter().rposition(|&(other, _)| other == mutex);
                place.map(|place| held.remove(place));
            }
            _ => {}
        }
        caller::set_holds_kernel_mutex(!held.is_empty());
    });
    result
}

macro_rules! mutex_calls {
    ($($effect:ident $mutex:ident: fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// It may unwind, as `pthread_cancel` does from a wait.
        #[unsafe(no_mangle)]
        pub(super) unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: it is the caller's own call, on a mutex that is initialised.
            let (kind, call) = unsafe { (kind($mutex), move || next::$name()($($argument),*)) };
            if kind & (ROBUST | PRIORITY_INHERIT | PRIORITY_PROTECT) == 0 || !is_hollow() {
                return call();
            }
            as_worker($mutex, kind, Effect::$effect, call)
        }
    )*};
}

type Mutex = *mut pthread_mutex_t;
type Condition = *mut pthread_cond_t;
type Time = *const timespec;

mutex_calls! {
    Locks mutex: fn pthread_mutex_lock(mutex: Mutex);
    Locks mutex: fn pthread_mutex_trylock(mutex: Mutex);
    Locks mutex: fn pthread_mutex_timedlock(mutex: Mutex, time: Time);
    Locks mutex: fn pthread_mutex_clocklock(mutex: Mutex, clock: clockid_t, time: Time);
    Unlocks mutex: fn pthread_mutex_unlock(mutex: Mutex);
    Keeps mutex: fn pthread_mutex_consistent(mutex: Mutex);
    Keeps mutex: fn pthread_mutex_setprioceiling(mutex: Mutex, new: c_int, old: *mut c_int);
    Keeps mutex: fn pthread_cond_wait(condition: Condition, mutex: Mutex);
    Keeps mutex: fn pthread_cond_timedwait(condition: Condition, mutex: Mutex, time: Time);
    Keeps mutex: fn pthread_cond_clockwait(condition: Condition, mutex: Mutex, clock: clockid_t, time: Time);
}

/// The calling task is ending. Its robust mutexes go to their next owners with `EOWNERDEAD`, as the
/// kernel would have it at the end of a thread.
#[cold]
#[inline(never)]
pub(crate) fn abandon_kernel_mutexes() {
    let mut held = HELD.try_with(RefCell::take).unwrap_or_default();
    held.sort_unstable();
    held.dedup();
    for (mutex, _) in held.into_iter().filter(|&(_, is_robust)| is_robust) {
        // SAFETY: a robust mutex must not be freed while it is held, since it is in its thread's
        // list. One on the task's stack is still mapped, and has another id if it has been reused.
        unsafe {
            let owner = (*mutex.cast::<Fields>()).lock.load(Relaxed) & libc::FUTEX_TID_MASK;
            if i64::from(owner) == libc::syscall(libc::SYS_gettid) {
                mark_owner_dead(mutex.cast());
            }
        }
    }
}

/// # Safety
///
/// The calling kernel thread holds `mutex`, which is robust.
unsafe fn mark_owner_dead(mutex: *mut Fields) {
    let link = |pointer: *mut usize| pointer.map_addr(|address| address & !1);
    // SAFETY: the caller's promise, by which the mutex is in this thread's list. The steps are those
    // with which glibc takes one out, and then those of the kernel at a thread's end.
    unsafe {
        let (previous, next, lock) = ((*mutex).previous, (*mutex).next, &(*mutex).lock);
        *link(next).sub(1) = previous.expose_provenance();
        *link(previous) = next.expose_provenance();
        let inherits = kind(mutex.cast()) & PRIORITY_INHERIT != 0;
        let release = |word: u32| {
            let waiters = word & libc::FUTEX_WAITERS;
            (!inherits || waiters == 0).then_some(waiters | libc::FUTEX_OWNER_DIED)
        };
        let operation = match lock.fetch_update(Release, Relaxed, release) {
            Ok(_) => libc::FUTEX_WAKE,
            // Only the kernel can pass this kind on, and it does not say that the owner has died.
            Err(_) => libc::FUTEX_UNLOCK_PI,
        };
        libc::syscall(libc::SYS_futex, lock, operation, 1);
    }
}
