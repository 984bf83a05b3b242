//! Timeouts, deadlines and cancellation.

use std::ffi::c_void;
use std::time::Duration;

use sapwood_runtime::{Deadline, cancel, deadline, thread};

use crate::pointer::{Callback, required};
use crate::status::{Status, guard, value};

/// Nanoseconds from now. Any negative number means no limit.
pub type Timeout = i64;

/// The timeout that never passes.
pub const SAPWOOD_FOREVER: i64 = -1;

pub(crate) fn duration(timeout: Timeout) -> Option<Duration> {
    u64::try_from(timeout).ok().map(Duration::from_nanos)
}

pub(crate) fn limit(timeout: Timeout) -> Deadline {
    duration(timeout).map_or(Deadline::NEVER, Deadline::after)
}

/// Sleeps for `time`, unless cancellation or the enclosing deadline comes first.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_sleep(time: Timeout) -> Status {
    guard(|| Ok(thread::try_sleep(limit(time))?))
}

/// Calls `body` under a deadline that bounds each wait in it. Of nested ones, the earliest holds.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_with_deadline(
    timeout: Timeout,
    body: Callback,
    arg: *mut c_void,
) -> Status {
    guard(|| required(body, "body").map(|body| deadline::within(limit(timeout), || body(arg))))
}

/// The time until the enclosing deadline, or `SAPWOOD_FOREVER`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_deadline_remaining() -> Timeout {
    value(|| match deadline::current() {
        never if never == Deadline::NEVER => SAPWOOD_FOREVER,
        deadline => deadline
            .remaining()
            .as_nanos()
            .try_into()
            .unwrap_or(i64::MAX),
    })
}

/// Fails if the caller is cancelled or its enclosing deadline has passed.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_check() -> Status {
    guard(|| Ok(cancel::check()?))
}

/// Calls `body` with cancellation held back, so that clean-up code can wait.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_shield(body: Callback, arg: *mut c_void) -> Status {
    guard(|| required(body, "body").map(|body| cancel::shield(|| body(arg))))
}
