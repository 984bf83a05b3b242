//! `Barrier`: the last to arrive wakes the rest.

use std::fmt;

use super::endless;
use super::waiters::Waiters;
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};

/// Holds tasks until a set number have arrived, as [`std::sync::Barrier`]. It can be used again.
pub struct Barrier {
    parties: usize,
    /// How many are waiting in this round.
    arrived: Waiters<usize>,
}

impl Barrier {
    /// Makes a barrier that opens each time `parties` callers are waiting at it.
    #[must_use]
    pub const fn new(parties: usize) -> Self {
        Self {
            parties,
            arrived: Waiters::new(0),
        }
    }

    /// Waits for the rest of this round.
    pub fn wait(&self) -> BarrierWaitResult {
        endless(&"barrier", |wait| self.arrive(wait))
    }

    /// [`wait`](Self::wait), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled. A caller that gives up no longer counts as having arrived.
    pub fn wait_within(&self, limit: impl Into<Deadline>) -> Result<BarrierWaitResult, WaitError> {
        self.arrive(Wait::fallible(&"barrier", limit.into()))
    }

    fn arrive(&self, wait: Wait) -> Result<BarrierWaitResult, WaitError> {
        wait.begin()?;
        let last = self.arrived.with(|arrived, queue| {
            *arrived += 1;
            if *arrived < self.parties {
                return Err(queue.push(wait::waker_in_turn(), ()));
            }
            *arrived = 0;
            Ok(queue.pop_all())
        });
        let is_leader = last.is_ok();
        match last {
            Ok(others) => others.wake(),
            Err(ticket) => self.arrived.wait(ticket, wait, |arrived| *arrived -= 1)?,
        }
        Ok(BarrierWaitResult { is_leader })
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").finish_non_exhaustive()
    }
}

/// What a caller learns on passing a [`Barrier`].
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for exactly one caller in each round.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}
