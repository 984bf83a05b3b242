//! The place of a receiver that waits alone, as most do.
//!
//! It shares a cache line with the channel's lock, so a hand-off between cores moves that line and
//! the task's state, where the wait queue would add two more. A receiver comes here only while
//! none is queued, and is served first.

use crate::wait_queue::abandoned;
use std::mem;
use std::task::Waker;

pub(super) enum ReceiverSlot<T> {
    Vacant,
    Waiting(Waker),
    /// A value has come or, with `None`, the channel has closed.
    Served(Option<T>),
}

impl<T> ReceiverSlot<T> {
    pub(super) fn is_vacant(&self) -> bool {
        matches!(self, ReceiverSlot::Vacant)
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self, ReceiverSlot::Waiting(waker) if !(abandoned::any() && abandoned::contains(waker)))
    }

    /// Ends the wait of the receiver that is waiting here, and returns its waker.
    #[inline]
    pub(super) fn serve(&mut self, value: Option<T>) -> Waker {
        match mem::replace(self, ReceiverSlot::Served(value)) {
            ReceiverSlot::Waiting(waker) => waker,
            _ => unreachable!("only a waiting receiver is served"),
        }
    }

    /// The receiver goes, served or not, with what it was given.
    #[inline]
    pub(super) fn leave(&mut self) -> Option<T> {
        match mem::replace(self, ReceiverSlot::Vacant) {
            ReceiverSlot::Served(value) => value,
            _ => None,
        }
    }
}
