//! Turning errors and panics into return values.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};

use sapwood_runtime::{WaitError, task_local};

use crate::pointer::copy_text;

/// The outcome of a call. `sapwood_last_error` has the details of a failure.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Status {
    /// Success.
    Ok = 0,
    /// The timeout or the enclosing deadline passed.
    TimedOut = 1,
    /// The calling task was cancelled.
    Cancelled = 2,
    /// The channel, socket or other object is closed.
    Closed = 3,
    /// The handle is closed, or was never issued.
    BadHandle = 4,
    /// The handle is for another kind of object.
    WrongKind = 5,
    /// A required pointer is null.
    NullPointer = 6,
    /// An argument is out of range, or the object's state does not allow the call.
    Invalid = 7,
    /// The system refused. See `sapwood_last_os_error`.
    Io = 8,
    /// Sapwood panicked, and the panic was caught.
    Panicked = 9,
}

pub(crate) struct Error {
    status: Status,
    message: Cow<'static, str>,
    os_code: c_int,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Status {
    pub(crate) fn because(self, message: impl Into<Cow<'static, str>>) -> Error {
        Error {
            status: self,
            message: message.into(),
            os_code: 0,
        }
    }
}

impl Error {
    /// Puts what the error concerns, such as a path, before its message.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Error {
        Error {
            message: format!("{subject}: {}", self.message).into(),
            ..self
        }
    }
}

impl From<WaitError> for Error {
    fn from(error: WaitError) -> Self {
        match error {
            WaitError::Cancelled => Status::Cancelled.because("the task was cancelled"),
            _ => Status::TimedOut.because("the wait timed out"),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if let Some(wait) = WaitError::of(&error) {
            return wait.into();
        }
        let status = match (error.kind(), error.raw_os_error()) {
            // With a code, it is the kernel that has given a connection up.
            (ErrorKind::TimedOut, None) => Status::TimedOut,
            (ErrorKind::NotConnected, None) => Status::Closed,
            (ErrorKind::InvalidInput, None) => Status::Invalid,
            _ => Status::Io,
        };
        Error {
            os_code: error.raw_os_error().unwrap_or(0),
            ..status.because(error.to_string())
        }
    }
}

task_local! {
    static LAST: RefCell<Option<Error>> = RefCell::new(None);
}

/// The body of an exported function.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> Status {
    // Many calls can be the one that starts the default runtime.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Status::Ok,
        Ok(Err(error)) => record(error),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
            record(Status::Panicked.because(text.unwrap_or("a panic").to_owned()))
        }
    }
}

/// The body of an exported function that returns a value: zero or null if it panics.
#[inline]
pub(crate) fn value<T: Default>(body: impl FnOnce() -> T) -> T {
    let mut outcome = T::default();
    guard(|| {
        outcome = body();
        Ok(())
    });
    outcome
}

#[cold]
fn record(error: Error) -> Status {
    let status = error.status;
    // An exit hook runs after the task-locals are gone. It gets the status alone.
    let _ = LAST.try_with(|last| last.replace(Some(error)));
    status
}

fn last<T>(read: impl FnOnce(&Error) -> T) -> Option<T> {
    LAST.try_with(|last| last.borrow().as_ref().map(read))
        .ok()?
}

/// A static description of a `sapwood_status`. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_status_message(status: c_int) -> *const c_char {
    let messages = [
        (Status::Ok, c"success"),
        (Status::TimedOut, c"timed out"),
        (Status::Cancelled, c"cancelled"),
        (Status::Closed, c"closed"),
        (Status::BadHandle, c"closed or unknown handle"),
        (Status::WrongKind, c"handle of the wrong kind"),
        (Status::NullPointer, c"null pointer"),
        (Status::Invalid, c"invalid argument or state"),
        (Status::Io, c"system error"),
        (Status::Panicked, c"internal panic"),
    ];
    let known = messages.iter().find(|(code, _)| *code as c_int == status);
    known.map_or(c"unknown status", |(_, text)| text).as_ptr()
}

/// Describes the calling task's latest failure. As with `snprintf`, the text is cut to fit `size`
/// and its full length is returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_last_error(buffer: *mut c_char, size: usize) -> usize {
    value(|| {
        let message = last(|error| error.message.clone()).unwrap_or_default();
        // SAFETY: the caller passes `size` writable bytes.
        unsafe { copy_text(&message, buffer, size) }
    })
}

/// The system's code (`ECONNREFUSED`, say) for the calling task's latest failure, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_last_os_error() -> c_int {
    value(|| last(|error| error.os_code).unwrap_or(0))
}

/// The `errno` of the thread that the caller is on now. A task that can migrate reads it with this,
/// because C compilers keep the address of `errno` across calls.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sapwood_errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert!(matches!(guard(|| panic!("oh no")), Status::Panicked));
        assert_eq!(last(|error| error.message.clone()).unwrap(), "oh no");
    }
}
