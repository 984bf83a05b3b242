//! How a send or a receive with a limit fails.

use std::error::Error;
use std::fmt;

use crate::WaitError;

/// Why `send_within` did not send, with the value that it was given.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendWithinError<T> {
    /// The channel is closed.
    Disconnected(T),
    /// The limit or the enclosing deadline passed.
    TimedOut(T),
    /// The task is cancelled.
    Cancelled(T),
}

impl<T> SendWithinError<T> {
    /// The value that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Disconnected(value) | Self::TimedOut(value) | Self::Cancelled(value)) = self;
        value
    }

    pub(super) fn gave_up(value: T, why: WaitError) -> Self {
        match why {
            WaitError::TimedOut => Self::TimedOut(value),
            WaitError::Cancelled => Self::Cancelled(value),
        }
    }
}

impl<T> fmt::Debug for SendWithinError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disconnected(_) => "Disconnected(..)",
            Self::TimedOut(_) => "TimedOut(..)",
            Self::Cancelled(_) => "Cancelled(..)",
        })
    }
}

impl<T> fmt::Display for SendWithinError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disconnected(_) => "cannot send: the channel is closed",
            Self::TimedOut(_) => "cannot send: the deadline passed",
            Self::Cancelled(_) => "cannot send: the task is cancelled",
        })
    }
}

impl<T> Error for SendWithinError<T> {}

/// Why `recv_within` has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecvWithinError {
    /// The channel is closed and empty.
    Disconnected,
    /// The limit or the enclosing deadline passed.
    TimedOut,
    /// The task is cancelled.
    Cancelled,
}

impl From<WaitError> for RecvWithinError {
    fn from(why: WaitError) -> Self {
        match why {
            WaitError::TimedOut => Self::TimedOut,
            WaitError::Cancelled => Self::Cancelled,
        }
    }
}

impl fmt::Display for RecvWithinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disconnected => "cannot receive: the channel is closed and empty",
            Self::TimedOut => "cannot receive: the deadline passed",
            Self::Cancelled => "cannot receive: the task is cancelled",
        })
    }
}

impl Error for RecvWithinError {}
