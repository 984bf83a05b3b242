//! The pool for calls that block their thread.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use sapwood_runtime::{blocking, blocking_within};

use crate::pointer::{Callback, Opaque, Work, offer, required};
use crate::status::{Status, guard};
use crate::time::{Timeout, limit};

/// Runs `work(arg)` on a pool thread, parks until it ends whatever happens, and stores what it
/// returned unless `result` is null. `arg` may point into the caller's stack.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_blocking(
    work: Work,
    arg: *mut c_void,
    result: Option<&mut MaybeUninit<*mut c_void>>,
) -> Status {
    guard(|| {
        let (work, arg) = (required(work, "work")?, Opaque::new(arg));
        offer(result, blocking(move || Opaque::new(work(arg.get()))).get());
        Ok(())
    })
}

/// An argument that is released by whichever side gives it up last.
struct Argument {
    arg: Opaque,
    release: Callback,
}

impl Drop for Argument {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            release(self.arg.get());
        }
    }
}

/// Runs `work(arg)` on a pool thread, and can give up waiting for it. After success `arg` is the
/// caller's again. After any failure `work` may still be running: `release(arg)`, unless null, is
/// called once, on any thread, when `arg` is no longer in use.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_blocking_within(
    timeout: Timeout,
    work: Callback,
    release: Callback,
    arg: *mut c_void,
) -> Status {
    guard(|| {
        let argument = Argument {
            arg: Opaque::new(arg),
            release,
        };
        let work = required(work, "work")?;
        let mut returned = blocking_within(limit(timeout), move || {
            work(argument.arg.get());
            argument
        })?;
        returned.release = None;
        Ok(())
    })
}
