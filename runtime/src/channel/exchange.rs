//! The channel protocol: a buffer and two wait queues under one lock.
//!
//! Whoever pops a waiter also finishes that waiter's operation, by moving the value into or out of
//! its entry before unlocking. A woken waiter therefore races nobody, and one that times out or is
//! cancelled just as it is popped finds the work done and succeeds.
//!
//! | Popped entry | Holds a value       | Holds none         |
//! |--------------|---------------------|--------------------|
//! | A sender's   | the channel closed  | the value was sent |
//! | A receiver's | the value arrived   | the channel closed |
//!
//! Receivers wait only while the buffer is empty, and senders only while it is full. The entries
//! of a select that is already decided do not count: whoever meets one takes it out of the queue.
//! A receiver that waits alone has the [`ReceiverSlot`] in place of an entry, with the same outcomes.
//! No user's value is dropped under the lock, since its `Drop` may park or use this channel.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{TryRecvError, TrySendError};
use std::task::Waker;

use super::claim::Claim;
use super::error::{RecvWithinError, SendWithinError};
use super::slot::ReceiverSlot;
use crate::WaitError;
use crate::simulation::Witness;
use crate::support::fault;
use crate::support::short_lock::ShortLock;
use crate::sys::thread_state::out_of_line;
use crate::wait::{self, Wait};
use crate::wait_queue::{Ticket, WaitQueue, Wakers};

/// The most that a bounded channel allocates when it is made.
const PREALLOCATED_BYTES: usize = 1 << 20;
/// How much buffer an unbounded channel keeps once it is drained.
const RETAINED_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Send,
    Recv,
}

/// What becomes of the buffer when a channel closes.
pub(super) enum Unread {
    Keep,
    /// Nobody is left to receive it.
    Drop,
}

struct Entry<T> {
    value: Option<T>,
    /// The select that this entry is a case of, and that case's index.
    select: Option<(Arc<Claim>, usize)>,
}

impl<T> Entry<T> {
    /// Wins the right to complete this entry. The caller must then pop it.
    fn claim(&mut self) -> bool {
        self.select
            .as_ref()
            .is_none_or(|(claim, case)| claim.choose(*case))
    }

    fn is_decided(&self) -> bool {
        matches!(&self.select, Some((claim, _)) if !claim.is_open())
    }

    /// Whether the select that owns `own` could complete this entry.
    fn is_partner_for(&self, own: &Arc<Claim>) -> bool {
        self.select
            .as_ref()
            .is_none_or(|(claim, _)| !Arc::ptr_eq(claim, own) && claim.is_open())
    }
}

/// Pops the first waiter whose operation the caller may complete.
#[inline(always)]
fn pop_partner<T>(queue: &mut WaitQueue<Entry<T>>) -> Option<(Waker, &mut Entry<T>)> {
    if queue.is_empty() {
        return None;
    }
    out_of_line(|| queue.pop_until(Entry::claim))
}

/// In declaration order, so that what changes with each value lies beside the lock.
#[repr(C)]
struct State<T> {
    slot: ReceiverSlot<T>,
    buffer: VecDeque<T>,
    capacity: usize,
    /// The room, in values, that a drained buffer shrinks to.
    retained: usize,
    closed: bool,
    senders: WaitQueue<Entry<T>>,
    receivers: WaitQueue<Entry<T>>,
    witness: Witness,
}

impl<T> State<T> {
    fn queue(&mut self, side: Side) -> &mut WaitQueue<Entry<T>> {
        match side {
            Side::Send => &mut self.senders,
            Side::Recv => &mut self.receivers,
        }
    }

    /// Queues the calling task.
    #[inline(always)]
    fn enqueue(&mut self, side: Side, value: Option<T>) -> Place {
        if matches!(side, Side::Recv) && self.slot.is_vacant() && self.receivers.is_empty() {
            self.slot = ReceiverSlot::Waiting(wait::waker());
            return Place::Slot;
        }
        let entry = Entry {
            value,
            select: None,
        };
        Place::Queue(out_of_line(|| self.queue(side).push(wait::waker(), entry)))
    }

    /// Sends without waiting. Returns the receiver to wake.
    #[inline(always)]
    fn put(&mut self, value: T) -> Result<Option<Waker>, TrySendError<T>> {
        self.witness.sending();
        if self.closed {
            Err(TrySendError::Disconnected(value))
        } else if self.slot.is_waiting() {
            Ok(Some(self.slot.serve(Some(value))))
        } else if let Some((waker, receiver)) = pop_partner(&mut self.receivers) {
            receiver.value = Some(value);
            Ok(Some(waker))
        } else if self.buffer.len() < self.capacity {
            self.buffer.push_back(value);
            Ok(None)
        } else {
            Err(TrySendError::Full(value))
        }
    }

    /// Receives without waiting. Also returns the sender to wake.
    #[inline(always)]
    fn get(&mut self) -> Result<(T, Option<Waker>), TryRecvError> {
        self.witness.receiving();
        let oldest = self.buffer.pop_front();
        let (waker, offered) = match pop_partner(&mut self.senders) {
            Some((waker, sender)) => (Some(waker), sender.value.take()),
            None => (None, None),
        };
        match (oldest, offered) {
            (Some(value), Some(offered)) => {
                self.buffer.push_back(offered);
                Ok((value, waker))
            }
            (Some(value), None) | (None, Some(value)) => {
                if self.buffer.is_empty() && self.buffer.capacity() > self.retained {
                    out_of_line(|| self.buffer.shrink_to(self.retained));
                }
                Ok((value, waker))
            }
            (None, None) if self.closed => Err(TryRecvError::Disconnected),
            (None, None) => Err(TryRecvError::Empty),
        }
    }

    /// Whether the select that owns `own` could finish an operation on `side` without waiting.
    fn is_ready(&mut self, side: Side, own: &Arc<Claim>) -> bool {
        let (buffer_ready, partners) = match side {
            Side::Send => (
                self.buffer.len() < self.capacity || self.slot.is_waiting(),
                &mut self.receivers,
            ),
            Side::Recv => (!self.buffer.is_empty(), &mut self.senders),
        };
        while partners.first().is_some_and(Entry::is_decided) {
            partners.pop();
        }
        self.closed || buffer_ready || partners.iter().any(|entry| entry.is_partner_for(own))
    }
}

/// How far an operation got without waiting.
enum Begun<Result, Refund> {
    Done(Result),
    Closed(Refund),
    Queued(Place),
}

/// Where a waiter is.
enum Place {
    Slot,
    Queue(Ticket),
}

pub(super) struct Exchange<T> {
    state: ShortLock<State<T>>,
}

impl<T> Exchange<T> {
    /// `None` is no bound.
    pub(super) fn new(capacity: Option<usize>) -> Self {
        let values_in = |bytes: usize| (bytes / size_of::<T>().max(1)).max(1);
        let buffer =
            VecDeque::with_capacity(capacity.unwrap_or(0).min(values_in(PREALLOCATED_BYTES)));
        let state = State {
            retained: buffer.capacity().max(values_in(RETAINED_BYTES)),
            slot: ReceiverSlot::Vacant,
            buffer,
            capacity: capacity.unwrap_or(usize::MAX),
            closed: false,
            senders: WaitQueue::new(),
            receivers: WaitQueue::new(),
            witness: Witness::default(),
        };
        Self {
            state: ShortLock::new(state),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().buffer.len()
    }

    pub(super) fn capacity(&self) -> Option<usize> {
        Some(self.state.lock().capacity).filter(|&capacity| capacity != usize::MAX)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Copies of the values in the buffer and in the waiters' places.
    pub(super) fn held(&self) -> Vec<T>
    where
        T: Copy,
    {
        let state = self.state.lock();
        let entries = state.senders.values().chain(state.receivers.values());
        let mut held: Vec<T> = entries.filter_map(|entry| entry.value).collect();
        held.extend(&state.buffer);
        if let ReceiverSlot::Served(value) = state.slot {
            held.extend(value);
        }
        held
    }

    pub(super) fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        let receiver = self.state.lock().put(value)?;
        wake(receiver);
        Ok(())
    }

    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        let (value, sender) = self.state.lock().get()?;
        wake(sender);
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn send(&self, value: T, wait: Wait) -> Result<(), SendWithinError<T>> {
        if let Err(why) = wait.begin() {
            return Err(SendWithinError::gave_up(value, why));
        }
        match self.send_or_queue(value) {
            Begun::Done(()) => Ok(()),
            Begun::Closed(value) => Err(SendWithinError::Disconnected(value)),
            Begun::Queued(place) => match self.await_partner(Side::Send, place, wait) {
                (None, _) => Ok(()),
                (Some(value), Ok(())) => Err(SendWithinError::Disconnected(value)),
                (Some(value), Err(why)) => Err(SendWithinError::gave_up(value, why)),
            },
        }
    }

    #[inline(always)]
    fn send_or_queue(&self, value: T) -> Begun<(), T> {
        let mut state = self.state.lock();
        match state.put(value) {
            Ok(receiver) => {
                drop(state);
                wake(receiver);
                Begun::Done(())
            }
            Err(TrySendError::Disconnected(value)) => Begun::Closed(value),
            Err(TrySendError::Full(value)) => Begun::Queued(state.enqueue(Side::Send, Some(value))),
        }
    }

    #[inline(always)]
    pub(super) fn recv(&self, wait: Wait) -> Result<T, RecvWithinError> {
        wait.begin()?;
        match self.recv_or_queue() {
            Begun::Done(value) => Ok(value),
            Begun::Closed(()) => Err(RecvWithinError::Disconnected),
            Begun::Queued(place) => match self.await_partner(Side::Recv, place, wait) {
                (Some(value), _) => Ok(value),
                (None, Ok(())) => Err(RecvWithinError::Disconnected),
                (None, Err(why)) => Err(why.into()),
            },
        }
    }

    #[inline(always)]
    fn recv_or_queue(&self) -> Begun<T, ()> {
        let mut state = self.state.lock();
        match state.get() {
            Ok((value, sender)) => {
                drop(state);
                wake(sender);
                Begun::Done(value)
            }
            Err(TryRecvError::Disconnected) => Begun::Closed(()),
            Err(TryRecvError::Empty) => Begun::Queued(state.enqueue(Side::Recv, None)),
        }
    }

    /// Waits for an entry to be popped. Removes it however the wait ends, and returns what it held.
    ///
    /// Inlined into the program's own function, like every path to a stack switch.
    #[inline(always)]
    fn await_partner(
        &self,
        side: Side,
        place: Place,
        wait: Wait,
    ) -> (Option<T>, Result<(), WaitError>) {
        let mut place = Some(place);
        let mut held = None;
        let mut just_queued = true;
        // Whoever pops the entry wakes us, so the first look can be saved.
        let waited = wait.until(
            #[inline(always)]
            || {
                if !mem::take(&mut just_queued) {
                    held = self.collect(side, &mut place, false);
                }
                place.is_none()
            },
        );
        if place.is_some() {
            fault::edge();
            held = self.collect(side, &mut place, true);
        }
        (held, waited)
    }

    /// If the waiter has been served or is `giving_up`, frees its place and returns what that held.
    fn collect(&self, side: Side, place: &mut Option<Place>, giving_up: bool) -> Option<T> {
        let mut state = self.state.lock();
        let waits = match place.as_ref()? {
            Place::Slot => state.slot.is_waiting(),
            Place::Queue(ticket) => state.queue(side).is_queued(ticket),
        };
        match place.take_if(|_| giving_up || !waits)? {
            Place::Slot => state.slot.leave(),
            Place::Queue(ticket) => state.queue(side).remove(ticket).value,
        }
    }

    /// Queues case number `case` of a select, moving `value` into its entry. Does neither if the
    /// operation has become possible since the select last tried it.
    pub(super) fn enlist(
        &self,
        side: Side,
        value: &mut Option<T>,
        claim: &Arc<Claim>,
        case: usize,
    ) -> Option<Ticket> {
        fault::edge();
        let mut state = self.state.lock();
        if state.is_ready(side, claim) {
            return None;
        }
        let entry = Entry {
            value: value.take(),
            select: Some((Arc::clone(claim), case)),
        };
        Some(state.queue(side).push(claim.owner(), entry))
    }

    /// Removes an entry, popped or not, and returns what it held.
    pub(super) fn withdraw(&self, side: Side, ticket: Ticket) -> Option<T> {
        fault::edge();
        self.state.lock().queue(side).remove(ticket).value
    }

    /// Closes the channel and fails everyone who is waiting. False if it was closed already.
    pub(super) fn close(&self, unread: Unread) -> bool {
        let mut state = self.state.lock();
        state.witness.sending();
        let was_open = !mem::replace(&mut state.closed, true);
        let mut waiters = Wakers::default();
        if state.slot.is_waiting() {
            waiters.push(state.slot.serve(None));
        }
        for side in [Side::Send, Side::Recv] {
            while let Some((waker, _)) = pop_partner(state.queue(side)) {
                waiters.push(waker);
            }
        }
        let dropped = matches!(unread, Unread::Drop).then(|| mem::take(&mut state.buffer));
        drop(state);
        fault::edge();
        waiters.wake();
        drop(dropped);
        was_open
    }
}

#[inline]
fn wake(partner: Option<Waker>) {
    if let Some(waker) = partner {
        fault::edge();
        waker.wake();
    }
}
