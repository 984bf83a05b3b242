//! `Sender` and `Receiver`: counted handles to one exchange.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::Duration;

use super::exchange::{Exchange, Unread};
use super::{RecvCase, RecvWithinError, SendCase, SendWithinError};
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError, cancel};

const SEND: &str = "channel send";
const RECV: &str = "channel receive";

struct Channel<T> {
    exchange: Exchange<T>,
    senders: AtomicUsize,
    receivers: AtomicUsize,
    is_unbounded: bool,
}

// No user code runs under the channel's lock, so a panic never leaves it half changed.
impl<T> UnwindSafe for Channel<T> {}
impl<T> RefUnwindSafe for Channel<T> {}

/// Makes a channel that holds up to `capacity` values. With 0 it is a rendezvous: each send waits
/// for a receive.
///
/// The buffer is allocated now, up to 1 MiB. A larger one grows as it fills.
#[must_use]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    ends(Some(capacity))
}

/// Makes a channel that holds any number of values, so a send never waits or switches tasks.
#[must_use]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    ends(None)
}

fn ends<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Channel {
        is_unbounded: capacity.is_none(),
        exchange: Exchange::new(capacity),
        senders: 1.into(),
        receivers: 1.into(),
    });
    (Sender(Arc::clone(&shared)), Receiver(shared))
}

/// The sending end of a channel. Clone it or share it for more senders.
///
/// It crosses to another task only if its values can:
///
/// ```compile_fail,E0277
/// fn sent(_: impl Send) {}
/// sent(sapwood_runtime::channel::unbounded::<std::rc::Rc<u8>>().0);
/// ```
pub struct Sender<T>(Arc<Channel<T>>);

impl<T> Sender<T> {
    /// Waits for room and sends `value`, or hands it back if the channel is closed.
    #[inline(always)]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        if self.0.is_unbounded {
            return self.send_unbounded(value);
        }
        let sent = self
            .0
            .exchange
            .send(value, Wait::plain(&SEND, Deadline::NEVER));
        sent.map_err(|closed| SendError(closed.into_inner()))
    }

    /// [`send`](Self::send), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn send_within(
        &self,
        value: T,
        limit: impl Into<Deadline>,
    ) -> Result<(), SendWithinError<T>> {
        if !self.0.is_unbounded {
            let wait = Wait::fallible(&SEND, limit.into());
            return self.0.exchange.send(value, wait);
        }
        if cancel::requested() {
            return Err(SendWithinError::gave_up(value, WaitError::Cancelled));
        }
        self.send_unbounded(value)
            .map_err(|SendError(value)| SendWithinError::Disconnected(value))
    }

    /// It cannot wait, so it yields only a task that does nothing else. A simulation always switches
    /// tasks here, as other workers would otherwise get in between two sends.
    fn send_unbounded(&self, value: T) -> Result<(), SendError<T>> {
        if crate::simulation::is_active() {
            wait::spend_budget();
        } else {
            wait::count_poll();
        }
        crate::task::pause_if_stopping();
        self.0.exchange.try_send(value).map_err(
            |(TrySendError::Disconnected(value) | TrySendError::Full(value))| SendError(value),
        )
    }

    /// Sends `value` if there is room or a receiver is waiting.
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.0
            .exchange
            .try_send(value)
            .inspect_err(|_| wait::count_poll())
    }

    /// A send of `value` for [`select`](super::select) to make.
    pub fn send_case(&self, value: T) -> SendCase<'_, T> {
        SendCase::new(&self.0.exchange, value)
    }

    /// Closes the channel for every sender, and says whether it was open until now. Senders that
    /// are waiting get their values back. What was already sent can still be received.
    pub fn close(&self) -> bool {
        self.0.exchange.close(Unread::Keep)
    }

    /// Whether the channel is closed, so that every send fails.
    pub fn is_closed(&self) -> bool {
        self.0.exchange.is_closed()
    }

    /// How many values are in the buffer at this instant.
    pub fn len(&self) -> usize {
        self.0.exchange.len()
    }

    /// Whether the buffer is empty at this instant.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many values the buffer holds, or `None` for any number.
    pub fn capacity(&self) -> Option<usize> {
        self.0.exchange.capacity()
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, AcqRel) == 1 {
            self.close();
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

/// The receiving end of a channel. Clone it or share it for more receivers.
///
/// Dropping the last one drops the values still in the buffer.
pub struct Receiver<T>(Arc<Channel<T>>);

impl<T> Receiver<T> {
    /// Waits for a value. Fails once the channel is closed and empty.
    #[inline(always)]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.0
            .exchange
            .recv(Wait::plain(&RECV, Deadline::NEVER))
            .map_err(|_| RecvError)
    }

    /// [`recv`](Self::recv), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn recv_within(&self, limit: impl Into<Deadline>) -> Result<T, RecvWithinError> {
        self.0.exchange.recv(Wait::fallible(&RECV, limit.into()))
    }

    /// std's timed receive, for `mpsc`. Its error cannot report a cancellation.
    pub(crate) fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.0
            .exchange
            .recv(Wait::timed(&RECV, timeout.into()))
            .map_err(|why| match why {
                RecvWithinError::Disconnected => RecvTimeoutError::Disconnected,
                _ => RecvTimeoutError::Timeout,
            })
    }

    /// Takes a value if the buffer has one or a sender is waiting.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0
            .exchange
            .try_recv()
            .inspect_err(|_| wait::count_poll())
    }

    /// Copies of all the values that the channel holds, for a collector.
    pub(crate) fn held(&self) -> Vec<T>
    where
        T: Copy,
    {
        self.0.exchange.held()
    }

    /// A receive for [`select`](super::select) to make.
    pub fn recv_case(&self) -> RecvCase<'_, T> {
        RecvCase::new(&self.0.exchange)
    }

    /// Closes the channel, as [`Sender::close`] does.
    pub fn close(&self) -> bool {
        self.0.exchange.close(Unread::Keep)
    }

    /// Whether the channel is closed. It may still hold values.
    pub fn is_closed(&self) -> bool {
        self.0.exchange.is_closed()
    }

    /// How many values are waiting in the buffer at this instant.
    pub fn len(&self) -> usize {
        self.0.exchange.len()
    }

    /// Whether no value is waiting in the buffer at this instant.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The channel's bound, or `None` if it has none.
    pub fn capacity(&self) -> Option<usize> {
        self.0.exchange.capacity()
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.0.receivers.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if self.0.receivers.fetch_sub(1, AcqRel) == 1 {
            self.0.exchange.close(Unread::Drop);
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}
