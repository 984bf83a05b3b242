//! The wait of an intercepted call.
//!
//! It waits on duplicates of the call's descriptors. So, as in the kernel, a call goes on with the same
//! socket if another thread closes the number, and nothing stays registered once the call has returned.

use super::symbols::next;
use super::{Outcome, outcome};
use crate::reactor::{Interest, Readiness, Source};
use crate::task::current::{peek_task, with_task};
use crate::task::{Kind, Task};
use crate::wait::{self, Wait};
use crate::{Deadline, cancel, sys};
use libc::{c_int, c_short, pollfd, sigset_t, timespec};
use std::cell::Cell;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::task::Context;
use std::time::Duration;
use std::{mem, ptr};

/// How often a caller that blocks its thread looks for a cancellation.
const SLICE: Duration = Duration::from_millis(20);
/// How often a call is tried again if no event will tell when to.
const SOON: Duration = Duration::from_millis(2);
/// Likewise, if an event nearly always will.
const LATER: Duration = Duration::from_millis(250);

/// How one try of a call went.
pub(super) enum Step {
    Done(Outcome),
    /// It would wait for an event. If its own time runs out, it fails with this `errno`.
    Wait(c_int),
    /// Likewise, but it may come to an end without one.
    Check(c_int),
    /// Likewise, but no event will come.
    Soon(c_int),
}

pub(super) struct Waiter {
    /// Whether it is a green task that can give way. If not, a call with no deadline is best passed on.
    pub(super) is_green: bool,
    /// Whether it uses the one wait, and not the kernel's `ppoll`.
    pub(super) parks: bool,
    /// The signal mask of a call that lets signals in only while it waits.
    mask: *const sigset_t,
}

/// Whether the caller's deadline has passed, it has been cancelled, or its job has been given up on.
pub(super) fn must_stop() -> bool {
    cancel::check().is_err() || peek_task(|task| task.interception.is_given_up()) == Some(true)
}

impl Waiter {
    /// `None` in a signal handler, which may have interrupted anything, and whose calls are passed on.
    ///
    /// # Safety
    ///
    /// `mask` is null, or is valid for as long as the result.
    pub(super) unsafe fn with_mask(mask: *const sigset_t) -> Option<Waiter> {
        let blocked = sys::blocked_signals();
        if peek_task(|task| is_in_signal_handler(task, blocked))? {
            return None;
        }
        // SAFETY: the caller's promise. A set begins with the bits of the kernel's 64 signals.
        let lets_in = !mask.is_null() && blocked & !unsafe { mask.cast::<u64>().read() } != 0;
        Some(with_task(|task| {
            // A task that shares its thread-locals must not give way where a library does not expect it.
            let is_green = !lets_in && task.can_switch() && sys::is_hollow();
            let is_thread = task.affinity.kind() == Kind::Thread && !task.vm.holds_thread();
            let parks = is_green || is_thread && !lets_in;
            Waiter {
                is_green,
                parks,
                mask,
            }
        }))
    }

    pub(super) fn new() -> Option<Waiter> {
        // SAFETY: the mask is null.
        unsafe { Waiter::with_mask(ptr::null()) }
    }

    /// Waits for `entries` and calls `attempt`, until that is done or `limit` has passed. It is given
    /// the descriptor that stands for the first entry's.
    ///
    /// If the call `can_fail`, it gives `ETIMEDOUT` once the caller [must stop](must_stop). The last
    /// attempt comes after that, so it can undo what the call has begun.
    pub(super) fn until(
        &self,
        entries: &[pollfd],
        (limit, can_fail): (&Cell<Deadline>, bool),
        mut step: Step,
        mut attempt: impl FnMut(RawFd) -> Step,
    ) -> Outcome {
        if let Step::Done(outcome) = step {
            return outcome;
        }
        let held: Option<Vec<_>> = entries.iter().map(|entry| duplicate(entry.fd)).collect();
        let (mut parks, held) = (self.parks && held.is_some(), held.unwrap_or_default());
        let mut entries = entries.to_vec();
        (entries.iter_mut().zip(&held))
            .for_each(|(entry, own)| entry.fd = own.get_ref().as_raw_fd());
        let observe = || Vec::from_iter(held.iter().map(Source::observe));
        // What has happened since the caller's own try is reported when the descriptors are registered.
        let (mut seen, mut was_last) = (observe(), false);
        loop {
            let limit = limit.get();
            let (until, watched) = match step {
                Step::Done(outcome) => return outcome,
                Step::Wait(errno) | Step::Check(errno) | Step::Soon(errno)
                    if limit.has_passed() =>
                {
                    return Err(errno);
                }
                _ if was_last => return Err(libc::ETIMEDOUT),
                _ if can_fail && must_stop() => (Deadline::PAST, 0),
                Step::Wait(_) => (limit, entries.len()),
                Step::Check(_) => (limit.min(Deadline::after(LATER)), entries.len()),
                Step::Soon(_) => (limit.min(Deadline::after(SOON)), 0),
            };
            if parks {
                // The kernel can poll some things that it cannot watch.
                parks = park(&held[..watched], &entries, &seen, until, can_fail).is_ok();
            } else {
                self.block(&mut entries[..watched], until)?;
            }
            (seen, was_last) = (observe(), can_fail && must_stop());
            step = attempt(entries.first().map_or(-1, |entry| entry.fd));
        }
    }

    fn block(&self, entries: &mut [pollfd], until: Deadline) -> Result<(), c_int> {
        let until = until.min(crate::deadline::current());
        let (time, count) = (
            to_timespec(until.remaining().min(SLICE)),
            entries.len() as _,
        );
        // SAFETY: the entries are ours, and the mask is valid.
        match outcome(unsafe { next::ppoll(entries.as_mut_ptr(), count, &time, self.mask) }) {
            Err(libc::EINTR) if !self.mask.is_null() => Err(libc::EINTR),
            _ => Ok(()),
        }
    }
}

fn park(
    sources: &[Source<OwnedFd>],
    entries: &[pollfd],
    seen: &[Readiness],
    until: Deadline,
    can_fail: bool,
) -> std::io::Result<()> {
    const WRITES: c_short = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;
    let (waker, mut failure) = (wait::waker(), Ok(()));
    let mut has_changed = |((source, entry), seen): ((&Source<_>, &pollfd), &Readiness)| {
        // An error or a hang-up counts as both.
        let reads = (entry.events & !WRITES != 0 || entry.events == 0).then_some(Interest::Read);
        let writes = (entry.events & WRITES != 0).then_some(Interest::Write);
        reads.into_iter().chain(writes).any(|interest| {
            let polled = source.poll_changed(&mut Context::from_waker(&waker), interest, *seen);
            polled.map(|changed| failure = changed).is_ready()
        })
    };
    let wait = if can_fail {
        Wait::fallible
    } else {
        Wait::plain
    };
    // The caller finds out which limit has passed.
    let _ = wait(&"a call of libc", until).until(|| {
        sources.iter().zip(entries).zip(seen).any(&mut has_changed) || can_fail && must_stop()
    });
    failure
}

fn duplicate(fd: RawFd) -> Option<Source<OwnedFd>> {
    // `select` can name only the low numbers, so those are spared once they grow scarce. Before that the
    // table must stay small: it is all that keeps `select(getdtablesize(), ..)` within its sets.
    let [high, low] = [libc::FD_SETSIZE, 3];
    let high = if fd as usize >= high / 2 { high } else { low };
    // SAFETY: the kernel checks the number, and a duplicate is new and so ours to own.
    let from = |least: usize| unsafe {
        let own = libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, least);
        (own >= 0).then(|| OwnedFd::from_raw_fd(own))
    };
    from(high).or_else(|| from(low)).map(Source::new)
}

/// The kernel runs a handler with its signal blocked, and perhaps on the alternate stack.
fn is_in_signal_handler(task: &Task, blocked: u64) -> bool {
    let newly_blocked = blocked & !task.interception.get().blocked_signals();
    // SAFETY: each call only fills in a structure, for which all zeroes are valid.
    unsafe {
        let has_handler = |signal: c_int| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction > libc::SIG_IGN || action.sa_flags & libc::SA_RESETHAND != 0
        };
        let is_on_alternate_stack = || {
            let mut stack: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack.ss_flags & libc::SS_ONSTACK != 0
        };
        (1..=64).any(|signal| newly_blocked >> (signal - 1) & 1 != 0 && has_handler(signal))
            || !task
                .frames
                .guard_and_usable()
                .1
                .contains(&sys::stack_pointer())
                && is_on_alternate_stack()
    }
}

pub(super) fn entry(fd: RawFd, events: c_short) -> pollfd {
    pollfd {
        fd,
        events,
        revents: 0,
    }
}

/// Which of `events`, and of the errors, `fd` has now.
pub(super) fn events_now(fd: RawFd, events: c_short) -> c_short {
    let mut entry = entry(fd, events);
    // SAFETY: the pointer is to one entry.
    unsafe { next::poll(&mut entry, 1, 0) };
    entry.revents
}

pub(super) fn to_timespec(time: Duration) -> timespec {
    timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// `None` for a time that the kernel would refuse.
pub(super) fn to_duration(time: &timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec)
        .ok()
        .filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}
