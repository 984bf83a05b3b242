//! The calls that wait for any of several descriptors, or only for time to pass.
//!
//! Each is made with no timeout, and again after each event. So the answers are always the kernel's.

use super::symbols::next;
use super::waiter::{Step, Waiter, entry, must_stop, to_duration};
use super::{Outcome, outcome};
use crate::Deadline;
use libc::{EAGAIN, POLLIN, c_int, c_ulong, clockid_t, fd_set, pollfd, sigset_t, timespec};
use std::os::fd::RawFd;
use std::time::Duration;
use std::{ptr, slice};

const AT_ONCE: timespec = timespec {
    tv_sec: 0,
    tv_nsec: 0,
};

/// The time that a call may wait. `None` if it is to be passed on, since it may not or is invalid.
///
/// # Safety
///
/// `timeout` is null or valid.
pub(super) unsafe fn limit_of(timeout: *const timespec) -> Option<Deadline> {
    // SAFETY: the caller's promise.
    let time = unsafe { timeout.as_ref() }.map_or(Some(Duration::MAX), to_duration)?;
    (!time.is_zero()).then(|| Deadline::after(time))
}

/// Likewise for milliseconds, where any below zero is for ever.
pub(super) fn limit_of_millis(millis: c_int) -> Option<Deadline> {
    let time = millis
        .try_into()
        .map_or(Duration::MAX, Duration::from_millis);
    (!time.is_zero()).then(|| Deadline::after(time))
}

fn step(ready: Outcome) -> Step {
    match ready {
        Ok(0) => Step::Wait(EAGAIN),
        ready => Step::Done(ready),
    }
}

/// Looks until something is ready. With no descriptors the call is a sleep, which cannot fail.
fn wait(
    waiter: &Waiter,
    entries: &[pollfd],
    limit: Deadline,
    can_fail: bool,
    mut look: impl FnMut(RawFd) -> Outcome,
) -> Option<Outcome> {
    if !can_fail && !waiter.is_green {
        return None;
    } else if can_fail && must_stop() {
        return Some(Err(libc::ETIMEDOUT));
    }
    let first = step(look(entries.first().map_or(-1, |entry| entry.fd)));
    Some(
        match waiter.until(entries, (&limit.into(), can_fail), first, |fd| {
            step(look(fd))
        }) {
            Err(EAGAIN) => Ok(0),
            ready => ready,
        },
    )
}

/// # Safety
///
/// As for libc's `ppoll`.
pub(super) unsafe fn poll(
    first: *mut pollfd,
    count: c_ulong,
    limit: Deadline,
    mask: *const sigset_t,
) -> Option<Outcome> {
    // SAFETY: the caller's promise. The entries are copied before the kernel writes to them.
    unsafe {
        let waiter = Waiter::with_mask(mask)?;
        let all = match count {
            0 => &[],
            _ if first.is_null() || count as usize > crate::sys::descriptor_limit() => return None,
            _ => slice::from_raw_parts(first, count as usize),
        };
        let entries = Vec::from_iter(all.iter().copied().filter(|entry| entry.fd >= 0));
        wait(&waiter, &entries, limit, !entries.is_empty(), |_| {
            outcome(next::ppoll(first, count, &AT_ONCE, mask))
        })
    }
}

/// # Safety
///
/// As for libc's `pselect`.
pub(super) unsafe fn select(
    count: c_int,
    sets: [*mut fd_set; 3],
    limit: Deadline,
    mask: *const sigset_t,
) -> Option<Outcome> {
    let count = match count as usize > libc::FD_SETSIZE {
        true => count.min(descriptor_table_size()?),
        false => count,
    };
    let words = usize::try_from(count).ok()?.div_ceil(64);
    // SAFETY: the caller's promise, which is that each set is null or has `count` bits.
    unsafe {
        let waiter = Waiter::with_mask(mask)?;
        let copy = |set: *mut fd_set| match set.is_null() {
            true => Vec::new(),
            false => slice::from_raw_parts(set.cast::<u64>(), words).to_vec(),
        };
        let asked = sets.map(copy);
        let restore = || {
            for (set, asked) in sets.iter().zip(&asked).filter(|(set, _)| !set.is_null()) {
                ptr::copy(asked.as_ptr(), set.cast(), words);
            }
        };
        let events = |fd: c_int| {
            let has = |set: &[u64]| {
                set.get(fd as usize / 64)
                    .is_some_and(|word| word >> (fd % 64) & 1 != 0)
            };
            let wanted = asked.iter().zip([POLLIN, libc::POLLOUT, libc::POLLPRI]);
            wanted
                .filter(|(set, _)| has(set))
                .map(|(_, events)| events)
                .sum()
        };
        let entries = (0..count).map(|fd| entry(fd, events(fd)));
        let entries = Vec::from_iter(entries.filter(|entry| entry.events != 0));
        let ready = wait(&waiter, &entries, limit, !entries.is_empty(), |_| {
            restore();
            outcome(next::pselect(
                count, sets[0], sets[1], sets[2], &AT_ONCE, mask,
            ))
        });
        ready.inspect(|ready| _ = ready.inspect_err(|_| restore()))
    }
}

/// # Safety
///
/// As for libc's `epoll_pwait`.
pub(super) unsafe fn epoll_wait(
    fd: RawFd,
    events: *mut libc::epoll_event,
    most: c_int,
    limit: Deadline,
    mask: *const sigset_t,
) -> Option<Outcome> {
    // SAFETY: the caller's promise.
    unsafe {
        let look = |fd| outcome(next::epoll_wait(fd, events, most, 0));
        wait(
            &Waiter::with_mask(mask)?,
            &[entry(fd, POLLIN)],
            limit,
            false,
            look,
        )
    }
}

/// Sleeps for `time`, or until it on `clock`.
pub(super) fn sleep(clock: clockid_t, is_absolute: bool, time: Duration) -> Option<Outcome> {
    /// The longest that a change of a clock other than ours goes unnoticed.
    const LOOK_EVERY: Duration = Duration::from_secs(1);

    let clock = match clock {
        libc::CLOCK_REALTIME if !is_absolute => libc::CLOCK_MONOTONIC,
        libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME | libc::CLOCK_BOOTTIME => clock,
        _ => return None,
    };
    Waiter::new().filter(|waiter| waiter.is_green)?;
    let now = || {
        let mut now = AT_ONCE;
        // SAFETY: there is room for one time.
        unsafe { libc::clock_gettime(clock, &mut now) };
        to_duration(&now).unwrap_or_default()
    };
    let end = if is_absolute {
        time
    } else {
        now().saturating_add(time)
    };
    let longest = if clock == libc::CLOCK_MONOTONIC {
        Duration::MAX
    } else {
        LOOK_EVERY
    };
    if end <= now() {
        // A loop that sleeps for no time at all means to let others run.
        crate::thread::yield_now();
    }
    while let Some(left) = end.checked_sub(now()).filter(|left| !left.is_zero()) {
        crate::thread::sleep(left.min(longest));
    }
    Some(Ok(0))
}

/// The kernel reads no more of `select`'s sets than this, and callers rely on that.
fn descriptor_table_size() -> Option<c_int> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("FDSize:"));
    size?.trim().parse().ok()
}
