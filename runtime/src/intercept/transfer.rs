//! Reads and writes of a socket. Each form of them is made as `recvmsg` or `sendmsg`.
//!
//! `MSG_DONTWAIT` keeps a try from waiting, so the descriptor's mode is never changed. Nothing is
//! allocated before the wait, since the caller may be a signal handler.

use super::connection::{Blocking, is_too_late, is_unix, option};
use super::symbols::next;
use super::waiter::{Step, events_now, to_duration, to_timespec};
use super::{Outcome, outcome};
use crate::Deadline;
use libc::{EAGAIN, MSG_DONTWAIT, POLLHUP, POLLIN, POLLOUT, c_int, c_short, c_void};
use libc::{iovec, mmsghdr, msghdr, sockaddr, socklen_t, timespec};
use std::cell::Cell;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{mem, ptr, slice};

const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;

/// Makes a call of which `attempt`, given more flags, does the next part. `done` counts its bytes.
fn drive(
    fd: RawFd,
    events: c_short,
    done: &Cell<usize>,
    mut attempt: impl FnMut(RawFd, c_int) -> Step,
) -> Option<Outcome> {
    let as_outcome = |step| match step {
        Step::Done(outcome) => outcome,
        Step::Wait(errno) | Step::Check(errno) | Step::Soon(errno) => Err(errno),
    };
    let outcome = match attempt(fd, MSG_DONTWAIT) {
        Step::Done(Err(libc::ENOTSOCK)) => return None,
        Step::Done(outcome) => outcome,
        step => match Blocking::socket(fd, events) {
            Some(socket) => {
                // Its timeout is for each part, and no event tells that its peer has stopped reading.
                let is_unix_send = events == POLLOUT && is_unix(fd);
                let adapt = |step| match step {
                    Step::Wait(errno) if is_unix_send => Step::Check(errno),
                    step => step,
                };
                let finished = socket.finish(adapt(step), |fd| {
                    let (before, step) = (done.get(), attempt(fd, MSG_DONTWAIT));
                    if is_unix_send && done.get() > before {
                        socket.restart_timeout();
                    }
                    match step {
                        // Only a call that may wait sees the end of a datagram socket's input.
                        Step::Wait(_) if events == POLLIN && has_no_more_input(fd) => {
                            attempt(fd, 0)
                        }
                        step => adapt(step),
                    }
                });
                finished.unwrap_or_else(|| as_outcome(attempt(fd, 0)))
            }
            None => as_outcome(step),
        },
    };
    Some(if done.get() > 0 {
        Ok(done.get())
    } else {
        outcome
    })
}

fn has_no_more_input(fd: RawFd) -> bool {
    events_now(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0
}

/// The buffers of `message`, or `None` if the kernel would refuse them.
///
/// # Safety
///
/// `message` is one for `sendmsg` or `recvmsg`, and outlives the result.
unsafe fn pieces<'a>(message: &msghdr) -> Option<&'a [iovec]> {
    match (message.msg_iov, message.msg_iovlen) {
        (_, 0) => Some(&[]),
        (first, count @ ..=MAX_PIECES) if !first.is_null() => {
            // SAFETY: the caller's promise.
            Some(unsafe { slice::from_raw_parts(first, count) })
        }
        _ => None,
    }
}

fn length(pieces: &[iovec]) -> usize {
    pieces
        .iter()
        .fold(0, |sum, piece| sum.saturating_add(piece.iov_len))
}

/// `message` for what follows its first `done` bytes, as far as one piece or as whole pieces go.
fn rest<'a>(
    message: &msghdr,
    mut pieces: &'a [iovec],
    mut done: usize,
    part: &'a mut iovec,
) -> msghdr {
    if done == 0 {
        return *message;
    }
    while let [first, others @ ..] = pieces
        && done >= first.iov_len
    {
        (pieces, done) = (others, done - first.iov_len);
    }
    if done > 0 {
        *part = piece(
            pieces[0].iov_base.wrapping_byte_add(done),
            pieces[0].iov_len - done,
        );
        pieces = slice::from_ref(part);
    }
    message_of(pieces.as_ptr(), pieces.len())
}

pub(super) fn piece(start: *const c_void, length: usize) -> iovec {
    iovec {
        iov_base: start.cast_mut(),
        iov_len: length,
    }
}

fn message_of(pieces: *const iovec, count: usize) -> msghdr {
    // SAFETY: all zeroes is an empty message.
    msghdr {
        msg_iov: pieces.cast_mut(),
        msg_iovlen: count,
        ..unsafe { mem::zeroed() }
    }
}

/// A blocking send goes on until all is sent.
///
/// # Safety
///
/// As for libc's `sendmsg`.
pub(super) unsafe fn send(fd: RawFd, message: &msghdr, flags: c_int) -> Option<Outcome> {
    if flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_FASTOPEN) != 0 {
        return None;
    }
    // SAFETY: the caller's promise.
    let (pieces, done) = (unsafe { pieces(message) }?, Cell::new(0));
    drive(fd, POLLOUT, &done, |fd, mode| {
        loop {
            // An error is left for the next call to find, and raises no signal in this one.
            let mode = mode
                | if done.get() > 0 {
                    libc::MSG_NOSIGNAL
                } else {
                    0
                };
            if done.get() > 0 && events_now(fd, 0) & POLLHUP != 0 {
                return Step::Done(Ok(0));
            }
            let mut part = piece(ptr::null(), 0);
            let rest = rest(message, pieces, done.get(), &mut part);
            // SAFETY: it is a part of the caller's own call.
            match outcome(unsafe { next::sendmsg(fd, &rest, flags | mode) }) {
                Ok(count) => done.set(done.get() + count),
                // No event tells of room in a Unix socket that this one is not connected to.
                Err(EAGAIN) if !rest.msg_name.is_null() => return Step::Soon(EAGAIN),
                Err(errno @ (EAGAIN | libc::EINPROGRESS)) => return Step::Wait(errno),
                failed => return Step::Done(failed),
            }
            if done.get() >= length(pieces) {
                return Step::Done(Ok(0));
            }
        }
    })
}

/// A blocking read of a stream goes on until it has `SO_RCVLOWAT` bytes, or with `MSG_WAITALL` all.
///
/// # Safety
///
/// As for libc's `recvmsg`.
pub(super) unsafe fn receive(fd: RawFd, message: &mut msghdr, flags: c_int) -> Option<Outcome> {
    // Only the kernel can stop where another sender's bytes begin.
    let tells_senders_apart =
        || flags & libc::MSG_WAITALL != 0 && option(fd, libc::SO_PASSCRED) == Some(1);
    if flags & (MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE) != 0 || tells_senders_apart() {
        return None;
    } else if is_too_late(fd) {
        return Some(Err(libc::ETIMEDOUT));
    }
    // SAFETY: the caller's promise.
    let (asked, pieces, done) = (*message, unsafe { pieces(message) }?, Cell::new(0));
    let peeks = flags & libc::MSG_PEEK != 0;
    let wants_more = |fd| {
        let is_low =
            || option::<c_int>(fd, libc::SO_RCVLOWAT).is_some_and(|low| done.get() < low as usize);
        done.get() < length(pieces)
            && (flags & libc::MSG_WAITALL != 0 || is_low())
            && option(fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM)
    };
    drive(fd, POLLIN, &done, |fd, mode| {
        loop {
            let events = if done.get() > 0 {
                events_now(fd, libc::POLLRDHUP)
            } else {
                0
            };
            if events & POLLHUP != 0 && !has_queued_bytes(fd) {
                // The error is left for the next call to find.
                return Step::Done(Ok(0));
            }
            let (skip, mut part) = (if peeks { 0 } else { done.get() }, piece(ptr::null(), 0));
            let mut rest = rest(&asked, pieces, skip, &mut part);
            (rest.msg_control, rest.msg_controllen) = (asked.msg_control, asked.msg_controllen);
            // SAFETY: it is a part of the caller's own call.
            let count = match outcome(unsafe { next::recvmsg(fd, &mut rest, flags | mode) }) {
                Ok(count) => count,
                Err(EAGAIN) => return Step::Wait(EAGAIN),
                failed => return Step::Done(failed),
            };
            done.set(skip + count);
            (message.msg_controllen, message.msg_flags) = (rest.msg_controllen, rest.msg_flags);
            if skip == 0 {
                message.msg_namelen = rest.msg_namelen;
            }
            // SAFETY: the kernel has filled the message in.
            let has_descriptors = unsafe { has_descriptors(&rest) };
            if count == 0
                || !wants_more(fd)
                || rest.msg_flags & libc::MSG_CTRUNC != 0
                || has_descriptors
                || peeks && (events != 0 || is_unix(fd))
            {
                return Step::Done(Ok(0));
            } else if peeks {
                return Step::Soon(EAGAIN);
            }
        }
    })
}

fn has_queued_bytes(fd: RawFd) -> bool {
    let mut count: c_int = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(fd, libc::FIONREAD, &mut count) };
    count > 0
}

/// A read of a Unix socket ends with the bytes that descriptors came with.
///
/// # Safety
///
/// `recvmsg` has filled `message` in.
unsafe fn has_descriptors(message: &msghdr) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let first = libc::CMSG_FIRSTHDR(message).as_ref();
        std::iter::successors(first, |header| libc::CMSG_NXTHDR(message, *header).as_ref()).any(
            |header| (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS),
        )
    }
}

/// # Safety
///
/// As for libc's `readv` or `writev`.
pub(super) unsafe fn vectored(
    fd: RawFd,
    start: *const iovec,
    count: c_int,
    events: c_short,
) -> Option<Outcome> {
    let mut message = message_of(start, count.try_into().ok()?);
    // SAFETY: the caller's promise.
    unsafe {
        // These return at once, where a call for sockets might wait or take a datagram.
        pieces(&message).filter(|pieces| length(pieces) > 0)?;
        match events {
            POLLIN => receive(fd, &mut message, 0),
            _ => send(fd, &message, 0),
        }
    }
}

/// # Safety
///
/// As for libc's `recvfrom`.
pub(super) unsafe fn receive_from(
    fd: RawFd,
    buffer: iovec,
    flags: c_int,
    address: *mut sockaddr,
    size: *mut socklen_t,
) -> Option<Outcome> {
    let mut message = message_of(&buffer, 1);
    // SAFETY: the caller's promise.
    unsafe {
        if !address.is_null() {
            (message.msg_name, message.msg_namelen) = (address.cast(), *size.as_ref()?);
        }
        let received = receive(fd, &mut message, flags)?;
        if !address.is_null() && received.is_ok() {
            *size = message.msg_namelen;
        }
        Some(received)
    }
}

/// # Safety
///
/// As for libc's `sendto`.
pub(super) unsafe fn send_to(
    fd: RawFd,
    buffer: iovec,
    flags: c_int,
    address: *const sockaddr,
    size: socklen_t,
) -> Option<Outcome> {
    let mut message = message_of(&buffer, 1);
    (message.msg_name, message.msg_namelen) = (address.cast_mut().cast(), size);
    // SAFETY: the caller's promise.
    unsafe { send(fd, &message, flags) }
}

/// Has `transfer` do one message after another, until it says that one was the last. An error counts
/// only for the first.
///
/// # Safety
///
/// `first` is null or points to `count` messages.
unsafe fn each_message(
    first: *mut mmsghdr,
    count: u32,
    mut transfer: impl FnMut(usize, &mut msghdr) -> Option<(Outcome, bool)>,
) -> Option<Outcome> {
    let count = (count as usize).min(MAX_PIECES);
    for index in 0..count {
        // SAFETY: the caller's promise.
        let message = unsafe { ptr::NonNull::new(first)?.add(index).as_mut() };
        match transfer(index, &mut message.msg_hdr) {
            Some((Ok(length), is_last)) => {
                message.msg_len = length as u32;
                if is_last {
                    return Some(Ok(index + 1));
                }
            }
            failed if index == 0 => return failed.map(|(failed, _)| failed),
            _ => return Some(Ok(index)),
        }
    }
    (count > 0).then_some(Ok(count))
}

/// # Safety
///
/// As for libc's `sendmmsg`.
pub(super) unsafe fn send_many(
    fd: RawFd,
    first: *mut mmsghdr,
    count: u32,
    flags: c_int,
) -> Option<Outcome> {
    // SAFETY: the caller's promise.
    unsafe {
        each_message(first, count, |_, message| {
            let sent = send(fd, message, flags)?;
            Some((sent, sent != Ok(length(pieces(message)?))))
        })
    }
}

/// As in the kernel, the timeout is looked at only after each message.
///
/// # Safety
///
/// As for libc's `recvmmsg`.
pub(super) unsafe fn receive_many(
    fd: RawFd,
    first: *mut mmsghdr,
    count: u32,
    flags: c_int,
    timeout: *mut timespec,
) -> Option<Outcome> {
    // SAFETY: the caller's promise.
    unsafe {
        let limit = timeout
            .as_ref()
            .map_or(Some(Duration::MAX), to_duration)
            .map(Deadline::after)?;
        let (waits_for_one, flags) = (
            flags & libc::MSG_WAITFORONE != 0,
            flags & !libc::MSG_WAITFORONE,
        );
        each_message(first, count, |index, message| {
            let received = match index > 0 && waits_for_one {
                // The kernel keeps an error that follows a message for the next call.
                _ if index > 0 && events_now(fd, 0) & libc::POLLERR != 0 => return None,
                true => outcome(next::recvmsg(fd, message, flags | MSG_DONTWAIT)),
                false => receive(fd, message, flags)?,
            };
            if let Some(timeout) = timeout.as_mut().filter(|_| received.is_ok()) {
                *timeout = to_timespec(limit.remaining());
            }
            Some((received, limit.has_passed()))
        })
    }
}
