//! The timer of a connection that waits for a request. It also gives back the stack that earlier
//! requests have touched.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use sapwood_runtime::internal::{round_up, trim_stack};

use crate::Deadline;
use crate::future::Sleep;

/// Many connections make a request or two and then fall silent, so their trim comes soon.
const FIRST_DELAY: Duration = Duration::from_millis(20);
const FEW_REQUESTS: u8 = 2;
/// A trim costs a system call and some page faults, so a connection that comes back pays it rarely.
const LATER_DELAY: Duration = Duration::from_millis(500);

pub(super) struct IdleTimer {
    timer: Sleep,
    requests: u8,
    /// Whether there has been a request since `trim_at` was set.
    was_active: bool,
    trim_at: Deadline,
}

impl IdleTimer {
    pub(super) fn new() -> Self {
        Self {
            timer: Sleep::until(Deadline::NEVER),
            requests: 0,
            was_active: true,
            trim_at: Deadline::NEVER,
        }
    }

    pub(super) fn record_activity(&mut self) {
        (self.requests, self.was_active) = (self.requests.saturating_add(1), true);
    }

    /// Ready at `deadline`. Call it last before parking, since a deeper call would touch the stack again.
    pub(super) fn poll(&mut self, cx: &mut Context, deadline: Deadline) -> Poll<()> {
        if self.was_active && self.trim_at == Deadline::NEVER {
            self.plan_trim();
        }
        loop {
            self.timer.reset(deadline.min(self.trim_at));
            std::task::ready!(Pin::new(&mut self.timer).poll(cx));
            if deadline <= self.trim_at {
                return Poll::Ready(());
            } else if self.was_active {
                self.plan_trim();
                continue;
            }
            self.trim_at = Deadline::NEVER;
            self.timer.reset(deadline);
            let polled = Pin::new(&mut self.timer).poll(cx);
            trim_stack();
            return polled;
        }
    }

    fn plan_trim(&mut self) {
        self.was_active = false;
        let delay = match self.requests {
            ..=FEW_REQUESTS => FIRST_DELAY,
            _ => LATER_DELAY,
        };
        // On the same instants for all, since each other one would wake a worker.
        self.trim_at = round_up(Deadline::after(delay), delay);
    }
}
