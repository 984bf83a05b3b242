//! Gives back the memory that an idle connection's requests have touched.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::Deadline;
use crate::future::Sleep;

/// Many connections make a request or two and then fall silent, so the first trim comes soon.
const FIRST_DELAY: Duration = Duration::from_millis(20);
/// A trim costs a system call and some page faults, so a connection that comes back pays it rarely.
const LATER_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Trimmer {
    delay: Duration,
    timer: Sleep,
    is_timing: bool,
}

impl Trimmer {
    pub(super) fn new() -> Self {
        Self {
            delay: FIRST_DELAY,
            timer: Sleep::until(Deadline::NEVER),
            is_timing: false,
        }
    }

    pub(super) fn record_activity(&mut self) {
        self.is_timing = false;
    }

    /// Never ready. Call it last before parking, since a deeper call would touch the stack again.
    pub(super) fn poll_idle<T>(
        &mut self,
        cx: &mut Context<'_>,
        free_buffers: impl FnOnce(),
    ) -> Poll<T> {
        if !std::mem::replace(&mut self.is_timing, true) {
            self.timer.reset(self.delay);
        }
        if Pin::new(&mut self.timer).poll(cx).is_ready() {
            (self.delay, self.is_timing) = (LATER_DELAY, false);
            free_buffers();
            sapwood_runtime::internal::trim_stack();
        }
        Poll::Pending
    }
}
