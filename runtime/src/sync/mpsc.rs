//! Channels with one receiver, shaped like [`std::sync::mpsc`].
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::{sync::mpsc, thread};
//!
//! let (tx, rx) = mpsc::channel();
//! thread::spawn(move || (1..=3).try_for_each(|n| tx.send(n)));
//! assert_eq!(rx.iter().sum::<i32>(), 6);
//! ```
//!
//! These are [`crate::channel`]'s channels under std's names, so they can take part in a
//! [`select`](crate::channel::select).

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::RefUnwindSafe;
#[doc(no_inline)]
pub use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::Duration;

use crate::Deadline;
use crate::channel::{self, RecvCase, SendCase};
pub use crate::channel::{IntoIter, Iter, RecvWithinError, SendWithinError, TryIter};

/// Makes a channel that holds any number of values, so sending never waits.
#[must_use]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = channel::unbounded();
    (Sender(sender), Receiver(receiver, PhantomData))
}

/// Makes a channel that holds up to `bound` values. With 0, each send waits for a receive.
#[must_use]
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sender, receiver) = channel::bounded(bound);
    (SyncSender(sender), Receiver(receiver, PhantomData))
}

/// The sending end of a [`channel()`].
pub struct Sender<T>(channel::Sender<T>);

impl<T> Sender<T> {
    /// Queues `value`, or hands it back if the receiver is gone.
    #[inline(always)]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.0.send(value)
    }
}

/// The sending end of a [`sync_channel`].
pub struct SyncSender<T>(channel::Sender<T>);

impl<T> SyncSender<T> {
    /// Waits for room and sends `value`, or hands it back if the receiver is gone.
    #[inline(always)]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.0.send(value)
    }

    /// [`send`](Self::send), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn send_within(
        &self,
        value: T,
        limit: impl Into<Deadline>,
    ) -> Result<(), SendWithinError<T>> {
        self.0.send_within(value, limit)
    }

    /// Sends `value` if that needs no wait.
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(value)
    }

    /// A send of `value` for [`select`](channel::select) to make.
    pub fn send_case(&self, value: T) -> SendCase<'_, T> {
        self.0.send_case(value)
    }
}

/// The receiving end of a [`channel()`] or [`sync_channel`]. It can be sent but not shared:
///
/// ```compile_fail,E0277
/// fn shared(_: impl Sync) {}
/// shared(sapwood_runtime::sync::mpsc::channel::<u8>().1);
/// ```
pub struct Receiver<T>(channel::Receiver<T>, PhantomData<Cell<()>>);

impl<T> Receiver<T> {
    /// Waits for a value. Fails once the channel is empty and every sender is gone.
    #[inline(always)]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.0.recv()
    }

    /// [`recv`](Self::recv), until `timeout` or the enclosing deadline passes.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.0.recv_timeout(timeout)
    }

    /// [`recv`](Self::recv), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn recv_within(&self, limit: impl Into<Deadline>) -> Result<T, RecvWithinError> {
        self.0.recv_within(limit)
    }

    /// Takes a value if that needs no wait.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0.try_recv()
    }

    /// A receive for [`select`](channel::select) to make.
    pub fn recv_case(&self) -> RecvCase<'_, T> {
        self.0.recv_case()
    }

    /// Waits for each value in turn, until every sender is gone.
    pub fn iter(&self) -> Iter<'_, T> {
        self.0.iter()
    }

    /// Takes values for as long as that needs no wait.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        self.0.try_iter()
    }
}

impl<T> RefUnwindSafe for Receiver<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        self.0.into_iter()
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for SyncSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> fmt::Debug for SyncSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SyncSender").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
