//! Making the waits of other libraries park.

use std::ffi::c_void;

use sapwood_runtime::RuntimeBuilder;

use crate::pointer::{Callback, required};
use crate::status::{Result, Status, guard};

/// Calls `body(arg)`, in which libc's waits on sockets, its sleeps and `getaddrinfo` park the task. At
/// the task's deadline or on its cancellation, such a call fails with `ETIMEDOUT`; a sleep runs to its
/// end. In a library that was built without the feature `intercept`, this is `SAPWOOD_INVALID`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_intercept(body: Callback, arg: *mut c_void) -> Status {
    guard(|| {
        let body = required(body, "body")?;
        feature::run(|| body(arg))
    })
}

pub(crate) use feature::for_every_task;

#[cfg(feature = "intercept")]
mod feature {
    use super::{Result, RuntimeBuilder};

    pub(super) fn run(body: impl FnOnce()) -> Result {
        sapwood::intercept(body);
        Ok(())
    }

    pub(crate) fn for_every_task() -> Result<fn(RuntimeBuilder, u64) -> RuntimeBuilder> {
        Ok(|builder, intercepts| builder.intercept(intercepts != 0))
    }
}

#[cfg(not(feature = "intercept"))]
mod feature {
    use super::{Result, RuntimeBuilder, Status};

    const MISSING: &str =
        "this library was built without the feature `intercept`: use `install --intercept`";

    pub(super) fn run(_: impl FnOnce()) -> Result {
        Err(Status::Invalid.because(MISSING))
    }

    pub(crate) fn for_every_task() -> Result<fn(RuntimeBuilder, u64) -> RuntimeBuilder> {
        Err(Status::Invalid.because(MISSING))
    }
}
