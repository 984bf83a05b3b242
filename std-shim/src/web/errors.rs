//! The errors that a handler is given, and which of those that it returns are worth reporting.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};

use crate::WaitError;

/// Marks an error that any client can bring about, so that none can fill the log.
#[derive(Clone, Debug)]
struct ClientFault(String);

impl fmt::Display for ClientFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for ClientFault {}

pub(super) fn client_fault(kind: ErrorKind, cause: impl ToString) -> io::Error {
    io::Error::new(kind, ClientFault(cause.to_string()))
}

pub(super) fn client_gone() -> io::Error {
    client_fault(ErrorKind::BrokenPipe, "the client has gone")
}

pub(super) fn write_timed_out() -> io::Error {
    let cause = "the client has taken nothing for the write timeout";
    client_fault(ErrorKind::TimedOut, cause)
}

pub(super) fn body_cut_short() -> io::Error {
    let cause = "the client went away before the end of its request";
    client_fault(ErrorKind::UnexpectedEof, cause)
}

pub(super) fn body_malformed(cause: impl fmt::Display) -> io::Error {
    let cause = format!("the request's body is malformed: {cause}");
    client_fault(ErrorKind::InvalidData, cause)
}

pub(super) fn body_discarded() -> io::Error {
    misuse("the request's body cannot be read after the end of its response")
}

pub(super) fn misuse(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, cause.into())
}

/// Whether `error` comes down to what a client did, or to a cancellation, however it was wrapped.
pub(super) fn is_routine(error: &(dyn Error + 'static)) -> bool {
    let cause = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    error.is::<ClientFault>()
        || error.downcast_ref() == Some(&WaitError::Cancelled)
        || cause.is_some_and(is_routine)
}

/// Keeps the first error of a stream that cannot go on after one, and repeats it.
#[derive(Default)]
pub(super) struct Failure(Option<io::Error>);

impl Failure {
    pub(super) fn check(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub(super) fn record<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.0 = Some(copy(error)))
    }
}

fn copy(error: &io::Error) -> io::Error {
    match WaitError::of(error) {
        Some(cause) => cause.into(),
        None if is_routine(error) => client_fault(error.kind(), error),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
