//! What an accept loop records about itself.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A live view of an accept loop's counts. It can outlive the server.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Totals>);

#[derive(Debug, Default)]
struct Totals {
    open: AtomicU64,
    admitted: AtomicU64,
    refused: AtomicU64,
    errors: AtomicU64,
    totals: Option<Counters>,
}

impl Counters {
    /// Makes counters at zero, to be the [totals](super::Builder::totals) of several servers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Connections that hold a slot now.
    pub fn open(&self) -> u64 {
        self.0.open.load(Ordering::Acquire)
    }

    /// Connections that have been handed to a task.
    pub fn admitted(&self) -> u64 {
        self.0.admitted.load(Ordering::Acquire)
    }

    /// Connections that were turned away at the cap.
    pub fn refused(&self) -> u64 {
        self.0.refused.load(Ordering::Acquire)
    }

    /// Failures to accept a connection or to start its task.
    pub fn errors(&self) -> u64 {
        self.0.errors.load(Ordering::Acquire)
    }

    pub(super) fn adding_to(totals: Option<Self>) -> Self {
        Self(Arc::new(Totals {
            totals,
            ..Totals::default()
        }))
    }

    pub(super) fn record_open(&self) -> Open {
        self.increment(|counts| &counts.open);
        Open(self.clone())
    }

    pub(super) fn record_admission(&self) {
        self.increment(|counts| &counts.admitted);
    }

    pub(super) fn record_refusal(&self) {
        self.increment(|counts| &counts.refused);
    }

    pub(super) fn record_error(&self) {
        self.increment(|counts| &counts.errors);
    }

    fn increment(&self, count: fn(&Totals) -> &AtomicU64) {
        for counts in self.with_totals() {
            count(counts).fetch_add(1, Ordering::Release);
        }
    }

    fn with_totals(&self) -> impl Iterator<Item = &Totals> {
        iter::successors(Some(self), |counters| counters.0.totals.as_ref()).map(|c| &*c.0)
    }
}

/// One of [`Counters::open`].
pub(super) struct Open(Counters);

impl Drop for Open {
    fn drop(&mut self) {
        for counts in self.0.with_totals() {
            counts.open.fetch_sub(1, Ordering::Release);
        }
    }
}
