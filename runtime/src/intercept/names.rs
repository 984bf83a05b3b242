//! `getaddrinfo`. Its waits are made inside libc, past our symbols, so a pool's thread makes the call.

use super::symbols::next;
use super::waiter::{Waiter, must_stop};
use super::{errno, set_errno};
use crate::wait::Wait;
use crate::{BlockingPool, Deadline};
use libc::{addrinfo, c_char, c_int};
use std::ffi::{CStr, CString};
use std::{mem, ptr};

/// A look-up can hang for many seconds and cannot be interrupted, so it shares no threads.
static POOL: BlockingPool = BlockingPool::new("sapwood-names", 64);

/// The list of a look-up, which is freed if nobody takes it.
struct Found(*mut addrinfo);

// SAFETY: the list is plain memory, with one owner.
unsafe impl Send for Found {}

impl Drop for Found {
    fn drop(&mut self) {
        // SAFETY: it is null, which glibc allows, or a list that nobody else has.
        unsafe { libc::freeaddrinfo(self.0) };
    }
}

/// # Safety
///
/// As for libc's.
pub(super) unsafe fn getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    out: *mut *mut addrinfo,
) -> Option<c_int> {
    let parks = Waiter::new()?.parks;
    // SAFETY: the caller's promise. The job may outlive the call, so it has copies.
    let (node, service, hints) = unsafe {
        let copy =
            |text: *const c_char| (!text.is_null()).then(|| CString::from(CStr::from_ptr(text)));
        let hints = hints
            .as_ref()
            .map(|it| [it.ai_flags, it.ai_family, it.ai_socktype, it.ai_protocol]);
        (copy(node)?, copy(service), hints)
    };
    if node
        .to_str()
        .is_ok_and(|node| node.parse::<std::net::IpAddr>().is_ok())
    {
        return None;
    }
    // SAFETY: these are the caller's arguments again, and all zeroes is a valid `addrinfo`.
    let look_up = move || unsafe {
        let hints = hints.map(|[ai_flags, ai_family, ai_socktype, ai_protocol]| addrinfo {
            ai_flags,
            ai_family,
            ai_socktype,
            ai_protocol,
            ..mem::zeroed()
        });
        let hints = hints.as_ref().map_or(ptr::null(), ptr::from_ref);
        let service = service.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let mut found = Found(ptr::null_mut());
        (
            next::getaddrinfo(node.as_ptr(), service, hints, &mut found.0),
            errno(),
            found,
        )
    };
    let job = (!must_stop())
        .then(|| POOL.submit(look_up))
        .transpose()
        .ok()?;
    let wait = Wait::fallible(&"a look-up", Deadline::NEVER);
    let finished = |job: &crate::BlockingJob<_>| {
        // It must not give way, if it shares its thread-locals.
        crate::task::current::with_task(|task| {
            let _held = (!parks).then(|| task.vm.hold_thread());
            job.finished_unless(wait, must_stop) == Ok(true)
        })
    };
    let Some(job) = job.filter(finished) else {
        set_errno(libc::ETIMEDOUT);
        return Some(libc::EAI_SYSTEM);
    };
    let (status, errno, mut found) = job.join();
    if status == 0 {
        // SAFETY: the caller's promise.
        unsafe { out.write(mem::take(&mut found.0)) };
    } else {
        set_errno(errno);
    }
    Some(status)
}
