//! The limit on open connections.

use std::sync::Arc;

use super::counts::Slots;

/// A limit on the connections being served, and what to do at that limit.
///
/// Clones share their slots, so one cap can span several listeners.
#[derive(Clone, Debug)]
pub struct Cap {
    pub(super) slots: Arc<Slots>,
    pub(super) policy: Policy,
    limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Policy {
    Wait,
    Refuse,
}

impl Cap {
    /// At the limit, stop accepting until a slot is free. New peers queue in the listen backlog.
    ///
    /// This suits HTTP/2, where the open connections go on taking requests.
    pub fn wait(limit: usize) -> Self {
        Self {
            slots: Slots::new(limit),
            policy: Policy::Wait,
            limit,
        }
    }

    /// At the limit, accept, send the [refusal](super::Builder::refusal) and close.
    ///
    /// This suits HTTP/1.1, where a server that stopped accepting would leave its health checks
    /// unanswered. A refusal spawns no task and never waits for the peer.
    pub fn refuse(limit: usize) -> Self {
        Self {
            slots: Slots::new(limit),
            policy: Policy::Refuse,
            limit,
        }
    }

    /// How many slots there are.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// How many slots are free.
    pub fn available(&self) -> usize {
        self.slots.free()
    }
}
