//! Waiting for a future.

use super::{Wait, WaitError};
use crate::sys::thread_state::out_of_line;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::{Context, Poll, Wake, Waker};

/// The future's waker. It records the wake in a flag, because a future may park inside `poll`, and
/// that other wait would use up a bare wake of the task.
struct Signal {
    woken: AtomicBool,
    task: Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, AcqRel) {
            self.task.wake_by_ref();
        }
    }
}

/// Polls `future` until it is ready or `wait` fails.
pub(crate) fn block_on<F: Future>(wait: Wait, future: F) -> Result<F::Output, WaitError> {
    let signal = Arc::new(Signal {
        woken: AtomicBool::new(false),
        task: super::waker(),
    });
    let waker = Waker::from(signal.clone());
    let mut future = pin!(future);
    loop {
        wait.begin()?;
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        if let Poll::Ready(output) = out_of_line(poll) {
            return Ok(output);
        }
        // A future that keeps waking itself never parks, and must still meet its deadline.
        wait.check_deadline()?;
        wait.until(|| signal.woken.swap(false, AcqRel))?;
    }
}
