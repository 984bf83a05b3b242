//! The signal handler, which is installed for as long as a signal has a subscriber.
//!
//! A handler may take no lock and free nothing. So subscribers stand in a list that only grows, whose
//! places are reused, and one that leaves waits for the handlers that may have seen it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, mem, ptr};

use crate::sys;

/// The highest signal number on any supported platform.
pub(super) const LAST_SIGNAL: c_int = 64;
const SIGNALS: usize = LAST_SIGNAL as usize + 1;

#[derive(Default)]
struct Place {
    /// A bit for each signal. None is set while the place is free.
    wanted: AtomicU64,
    arrived: AtomicU64,
    socket: AtomicI32,
    next: OnceLock<&'static Place>,
}

static FIRST: OnceLock<&'static Place> = OnceLock::new();
/// The handlers that are going through the list.
static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// The action that ours has replaced, for as long as ours may be called. It also guards all changes.
static REPLACED: Mutex<[Option<libc::sigaction>; SIGNALS]> = Mutex::new([None; SIGNALS]);
/// That action's function, where the handler can read it.
static EARLIER: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(libc::SIG_DFL) }; SIGNALS];

fn places() -> impl Iterator<Item = &'static Place> {
    std::iter::successors(FIRST.get().copied(), |place| place.next.get().copied())
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn signals_in(bits: u64) -> impl Iterator<Item = c_int> {
    (1..=LAST_SIGNAL).filter(move |&signal| bits & bit(signal) != 0)
}

fn is_function(handler: libc::sighandler_t) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    RUNNING.fetch_add(1, SeqCst);
    let mut is_wanted = false;
    for place in places().filter(|place| place.wanted.load(SeqCst) & bit(signal) != 0) {
        is_wanted = true;
        place.arrived.fetch_or(bit(signal), SeqCst);
        // SAFETY: the socket is open until `RUNNING` has fallen, and `errno` is this thread's. If the
        // socket is full, its reader is awake already.
        unsafe {
            let errno = *sys::errno();
            libc::send(
                place.socket.load(SeqCst),
                c"".as_ptr().cast(),
                1,
                sys::SEND_FLAGS,
            );
            *sys::errno() = errno;
        }
    }
    RUNNING.fetch_sub(1, SeqCst);
    // Last, since it may jump out.
    let earlier = EARLIER[signal as usize].load(SeqCst);
    if is_function(earlier) {
        // SAFETY: it was this signal's handler. One that takes only the number ignores the other
        // registers, which the kernel fills for it too.
        unsafe { mem::transmute::<usize, Handler>(earlier)(signal, info, context) };
    } else if earlier == libc::SIG_DFL && !is_wanted && is_ours(signal) {
        // Somebody, such as `system`, has put ours back after the last subscriber left.
        // SAFETY: both calls are safe in a handler.
        unsafe { (libc::signal(signal, libc::SIG_DFL), libc::raise(signal)) };
    }
}

/// Sets a signal's action if there is a `new` one, and returns the one that it had.
fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeroes is a valid action. A new one is ours, or is the signal's own from earlier.
    unsafe {
        let mut old = mem::zeroed();
        match libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) {
            0 => Ok(old),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Whether the process ignores `signal`.
pub(crate) fn is_ignored(signal: c_int) -> bool {
    exchange(signal, None).is_ok_and(|action| action.sa_sigaction == libc::SIG_IGN)
}

fn is_ours(signal: c_int) -> bool {
    exchange(signal, None).is_ok_and(|action| action.sa_sigaction == handle as Handler as usize)
}

fn install(signal: c_int, replaced: &mut Option<libc::sigaction>) -> io::Result<()> {
    let present = exchange(signal, None)?;
    // It is ours, or a later one that calls ours, and must not be called by ours in turn.
    if is_ours(signal) || (replaced.is_some() && is_function(present.sa_sigaction)) {
        return Ok(());
    }
    // An earlier handler still runs with the mask and on the stack that it asked for.
    let mut ours = present;
    if !is_function(present.sa_sigaction) {
        ours.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
    }
    ours.sa_flags = ours.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
    ours.sa_sigaction = handle as Handler as usize;
    EARLIER[signal as usize].store(present.sa_sigaction, SeqCst);
    *replaced = Some(exchange(signal, Some(&ours))?);
    Ok(())
}

/// Until it is dropped, each of its signals makes the other end of its socket readable.
pub(super) struct Subscription {
    place: &'static Place,
    _socket: UnixStream,
}

impl Subscription {
    /// The signals are from 1 to [`LAST_SIGNAL`], and `socket` is non-blocking.
    #[inline(never)]
    pub(super) fn new(signals: &[c_int], socket: UnixStream) -> io::Result<Subscription> {
        let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
        if FIRST.get().is_none() {
            extern "C" fn forked() {
                RUNNING.store(0, SeqCst);
            }
            // SAFETY: the callback is a safe function. The child has none of the threads that were counted.
            unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        }
        let free = places().find(|place| place.socket.load(SeqCst) < 0);
        let place = free.unwrap_or_else(|| {
            let end = places().last().map_or(&FIRST, |last| &last.next);
            end.get_or_init(|| Box::leak(Box::default()))
        });
        let wanted = signals.iter().fold(0, |bits, &signal| bits | bit(signal));
        place.socket.store(socket.as_raw_fd(), SeqCst);
        place.arrived.store(0, SeqCst);
        place.wanted.store(wanted, SeqCst);
        let installed =
            signals_in(wanted).try_for_each(|it| install(it, &mut replaced[it as usize]));
        drop(replaced);
        let subscription = Subscription {
            place,
            _socket: socket,
        };
        installed.map(|()| subscription)
    }

    /// The signals that have arrived since the last call.
    pub(super) fn take_arrived(&self) -> impl Iterator<Item = c_int> + use<> {
        signals_in(self.place.arrived.swap(0, SeqCst))
    }
}

impl Drop for Subscription {
    #[inline(never)]
    fn drop(&mut self) {
        let mut replaced = REPLACED.lock().unwrap_or_else(PoisonError::into_inner);
        let own = self.place.wanted.swap(0, SeqCst);
        let others = places().fold(0, |bits, place| bits | place.wanted.load(SeqCst));
        for signal in signals_in(own & !others) {
            // A handler that somebody has installed over ours stays, and may go on calling ours.
            if is_ours(signal) {
                let _ = exchange(signal, replaced[signal as usize].take().as_ref());
            }
        }
        while RUNNING.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        self.place.socket.store(-1, SeqCst);
    }
}
