//! The functions of libc that the feature defines, each with what it does when it is intercepted.
//!
//! All may unwind, as `pthread_cancel` does from them.

use super::readiness::{epoll_wait as wait_for_epoll, limit_of, limit_of_millis};
use super::transfer::{piece, receive_from, send_to, vectored};
use super::waiter::to_duration;
use super::{Outcome, connection, errno, names, readiness, set_errno, transfer};
use crate::sys;
use crate::task::interception;
use libc::{POLLIN, POLLOUT, c_char, c_int, c_uint, c_ulong, c_void, clockid_t, off_t};
use libc::{addrinfo, epoll_event, fd_set, iovec, mmsghdr, msghdr, pollfd, sigset_t};
use libc::{sockaddr, socklen_t, timespec, timeval};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;

/// Turns an outcome into what libc returns, and sets `errno`.
fn returned<T: TryFrom<isize> + Default>(outcome: Option<Outcome>) -> Option<T> {
    let number = outcome?.map_or_else(|errno| (set_errno(errno), -1).1, |count| count as isize);
    Some(T::try_from(number).unwrap_or_default())
}

/// Calls `ours`, which gives `None` to have the call passed on. A call that succeeds leaves `errno` alone.
#[inline(never)]
fn intercepted<T: Default + PartialOrd>(ours: impl FnOnce() -> Option<T>) -> Option<T> {
    let before = errno();
    let result = ours();
    if result.as_ref().is_none_or(|result| *result >= T::default()) {
        set_errno(before);
    }
    result
}

/// Defines each function, and `next::NAME` for libc's. A body has the promises of the function's caller.
macro_rules! define {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $(, simulated as $simulated:tt)? { $($body:tt)* })*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $output {
                #[allow(unused_unsafe, reason = "some bodies have no pointer to follow")]
                // SAFETY: the caller keeps to the contract of libc's function.
                unsafe {
                    $(if sys::simulated_sleep $simulated {
                        return 0;
                    })?
                    if interception::may_be_on() && let Some(result) = look(move || { $($body)* }) {
                        return result;
                    }
                    next::$name($($argument),*)
                }
            }
        )*

        /// libc's own functions.
        pub(super) mod next {
            use super::*;
            $(
                #[inline(always)]
                pub(in crate::intercept) unsafe fn $name($($argument: $type),*) -> $output {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $output;
                    // SAFETY: this is the type of the function with that name, and the caller's own call.
                    unsafe { std::mem::transmute::<*mut c_void, Function>(found::$name())($($argument),*) }
                }
            )*
        }

        mod found {
            use super::*;
            $(
                #[inline(always)]
                pub(super) fn $name() -> *mut c_void {
                    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
                    match FOUND.load(Relaxed) {
                        found if found.is_null() => find(&FOUND, concat!(stringify!($name), "\0")),
                        found => found,
                    }
                }
            )*
        }

        /// Runs as the program is loaded, since a signal handler must not call `dlsym`.
        extern "C" fn find_all() {
            $(found::$name();)*
        }
    };
}

#[used]
#[unsafe(link_section = ".init_array")]
pub(crate) static FIND_ALL: extern "C" fn() = find_all;

#[cold]
fn find(found: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    /// Stands for a function that this glibc is too old to have.
    extern "C" fn missing() -> isize {
        (set_errno(libc::ENOSYS), -1).1
    }
    let name = std::ffi::CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
    let next = sys::find_in_libc(name, None).unwrap_or(missing as *mut c_void);
    found.store(next, Relaxed);
    next
}

#[inline(always)]
fn look<T: Default + PartialOrd>(ours: impl FnOnce() -> Option<T>) -> Option<T> {
    interception::is_on().then(|| intercepted(ours))?
}

fn sleep_on(clock: clockid_t, flags: c_int, time: Option<&timespec>) -> Option<c_int> {
    returned(readiness::sleep(
        clock,
        flags & libc::TIMER_ABSTIME != 0,
        to_duration(time?)?,
    ))
}

fn sleep_for<T: TryFrom<isize> + Default>(time: Duration) -> Option<T> {
    returned(readiness::sleep(libc::CLOCK_MONOTONIC, false, time))
}

/// At no offset and with no flags, the calls that have those are `readv` and `writev`.
///
/// # Safety
///
/// As for those.
unsafe fn unplaced(
    fd: c_int,
    pieces: *const iovec,
    count: c_int,
    at: (off_t, c_int),
    events: i16,
) -> Option<isize> {
    // SAFETY: the caller's promise.
    returned((at == (-1, 0)).then(|| unsafe { vectored(fd, pieces, count, events) })?)
}

define! {
    fn connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> c_int {
        returned(connection::connect(fd, address, size))
    }
    fn accept(fd: c_int, address: *mut sockaddr, size: *mut socklen_t) -> c_int {
        returned(connection::accept(fd, address, size, 0))
    }
    fn accept4(fd: c_int, address: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int {
        returned(connection::accept(fd, address, size, flags))
    }

    fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize {
        returned(vectored(fd, &piece(buffer, length), 1, POLLIN))
    }
    fn readv(fd: c_int, pieces: *const iovec, count: c_int) -> isize {
        returned(vectored(fd, pieces, count, POLLIN))
    }
    fn preadv2(fd: c_int, pieces: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize {
        unplaced(fd, pieces, count, (offset, flags), POLLIN)
    }
    fn preadv64v2(fd: c_int, pieces: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize {
        unplaced(fd, pieces, count, (offset, flags), POLLIN)
    }
    fn recv(fd: c_int, buffer: *mut c_void, length: usize, flags: c_int) -> isize {
        returned(receive_from(fd, piece(buffer, length), flags, null_mut(), null_mut()))
    }
    fn recvfrom(
        fd: c_int, buffer: *mut c_void, length: usize, flags: c_int,
        address: *mut sockaddr, size: *mut socklen_t
    ) -> isize {
        returned(receive_from(fd, piece(buffer, length), flags, address, size))
    }
    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        returned(transfer::receive(fd, message.as_mut()?, flags))
    }
    fn recvmmsg(fd: c_int, first: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int {
        returned(transfer::receive_many(fd, first, count, flags, timeout))
    }

    fn write(fd: c_int, buffer: *const c_void, length: usize) -> isize {
        returned(vectored(fd, &piece(buffer, length), 1, POLLOUT))
    }
    fn writev(fd: c_int, pieces: *const iovec, count: c_int) -> isize {
        returned(vectored(fd, pieces, count, POLLOUT))
    }
    fn pwritev2(fd: c_int, pieces: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize {
        unplaced(fd, pieces, count, (offset, flags), POLLOUT)
    }
    fn pwritev64v2(fd: c_int, pieces: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize {
        unplaced(fd, pieces, count, (offset, flags), POLLOUT)
    }
    fn send(fd: c_int, buffer: *const c_void, length: usize, flags: c_int) -> isize {
        returned(send_to(fd, piece(buffer, length), flags, null(), 0))
    }
    fn sendto(
        fd: c_int, buffer: *const c_void, length: usize, flags: c_int,
        address: *const sockaddr, size: socklen_t
    ) -> isize {
        returned(send_to(fd, piece(buffer, length), flags, address, size))
    }
    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        returned(transfer::send(fd, message.as_ref()?, flags))
    }
    fn sendmmsg(fd: c_int, first: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        returned(transfer::send_many(fd, first, count, flags))
    }

    fn poll(first: *mut pollfd, count: c_ulong, millis: c_int) -> c_int {
        returned(readiness::poll(first, count, limit_of_millis(millis)?, null()))
    }
    fn ppoll(first: *mut pollfd, count: c_ulong, timeout: *const timespec, mask: *const sigset_t) -> c_int {
        returned(readiness::poll(first, count, limit_of(timeout)?, mask))
    }
    fn select(
        count: c_int, reads: *mut fd_set, writes: *mut fd_set, errors: *mut fd_set, timeout: *mut timeval
    ) -> c_int {
        let time = match timeout.as_ref() {
            Some(time) => Duration::from_secs(time.tv_sec.try_into().ok()?)
                .saturating_add(Duration::from_micros(time.tv_usec.try_into().ok()?)),
            None => Duration::MAX,
        };
        let limit = (!time.is_zero()).then(|| crate::Deadline::after(time))?;
        let ready = readiness::select(count, [reads, writes, errors], limit, null())?;
        if let Some(timeout) = timeout.as_mut() {
            let left = limit.remaining().min(time);
            (timeout.tv_sec, timeout.tv_usec) = (left.as_secs() as _, left.subsec_micros().into());
        }
        returned(Some(ready))
    }
    fn pselect(
        count: c_int, reads: *mut fd_set, writes: *mut fd_set, errors: *mut fd_set,
        timeout: *const timespec, mask: *const sigset_t
    ) -> c_int {
        returned(readiness::select(count, [reads, writes, errors], limit_of(timeout)?, mask))
    }
    fn epoll_wait(fd: c_int, events: *mut epoll_event, most: c_int, millis: c_int) -> c_int {
        returned(wait_for_epoll(fd, events, most, limit_of_millis(millis)?, null()))
    }
    fn epoll_pwait(fd: c_int, events: *mut epoll_event, most: c_int, millis: c_int, mask: *const sigset_t) -> c_int {
        returned(wait_for_epoll(fd, events, most, limit_of_millis(millis)?, mask))
    }
    fn epoll_pwait2(
        fd: c_int, events: *mut epoll_event, most: c_int, timeout: *const timespec, mask: *const sigset_t
    ) -> c_int {
        returned(wait_for_epoll(fd, events, most, limit_of(timeout)?, mask))
    }

    fn nanosleep(time: *const timespec, _left: *mut timespec) -> c_int,
    simulated as (libc::CLOCK_MONOTONIC, 0, time) {
        sleep_on(libc::CLOCK_MONOTONIC, 0, time.as_ref())
    }
    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, _left: *mut timespec) -> c_int,
    simulated as (clock, flags, time) {
        sleep_on(clock, flags, time.as_ref())
    }
    fn thrd_sleep(time: *const timespec, _left: *mut timespec) -> c_int {
        sleep_for(to_duration(time.as_ref()?)?)
    }
    fn sleep(seconds: c_uint) -> c_uint {
        sleep_for(Duration::from_secs(seconds.into()))
    }
    fn usleep(micros: c_uint) -> c_int {
        sleep_for(Duration::from_micros(micros.into()))
    }

    fn getaddrinfo(
        node: *const c_char, service: *const c_char, hints: *const addrinfo, out: *mut *mut addrinfo
    ) -> c_int {
        names::getaddrinfo(node, service, hints, out)
    }

    // The forms of `_FORTIFY_SOURCE`. A call that would overflow its `room` is passed on, to abort.
    fn __read_chk(fd: c_int, buffer: *mut c_void, length: usize, room: usize) -> isize {
        (length <= room).then(|| read(fd, buffer, length))
    }
    fn __recv_chk(fd: c_int, buffer: *mut c_void, length: usize, room: usize, flags: c_int) -> isize {
        (length <= room).then(|| recv(fd, buffer, length, flags))
    }
    fn __recvfrom_chk(
        fd: c_int, buffer: *mut c_void, length: usize, room: usize, flags: c_int,
        address: *mut sockaddr, size: *mut socklen_t
    ) -> isize {
        (length <= room).then(|| recvfrom(fd, buffer, length, flags, address, size))
    }
    fn __poll_chk(first: *mut pollfd, count: c_ulong, millis: c_int, room: usize) -> c_int {
        (count as usize <= room / size_of::<pollfd>()).then(|| poll(first, count, millis))
    }
    fn __ppoll_chk(
        first: *mut pollfd, count: c_ulong, timeout: *const timespec, mask: *const sigset_t, room: usize
    ) -> c_int {
        (count as usize <= room / size_of::<pollfd>()).then(|| ppoll(first, count, timeout, mask))
    }
}
