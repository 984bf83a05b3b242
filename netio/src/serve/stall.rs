//! Tells a peer that reads slowly from one that has stopped.
//!
//! Writability cannot: Linux reports it only when a third of the send buffer is free, which can be
//! more than a megabyte. No event reports the acknowledgements in between, so they are sampled.

use std::time::Duration;

use sapwood_runtime::Deadline;

/// How many samples a timeout is divided into.
const SAMPLES: u32 = 4;

/// Expires when a measure of progress has kept one value for a whole timeout.
///
/// It counts samples and not the time since the last change. So a pause on this side, such as a stop
/// of the world, uses up one sample and cannot by itself make the peer seem stalled.
#[derive(Clone, Copy, Debug)]
pub struct StallTimer {
    timeout: Duration,
    progress: u64,
    unchanged_samples: u32,
    next_sample: Deadline,
}

impl StallTimer {
    /// Starts from the measure's present value.
    pub fn new(timeout: Duration, progress: u64) -> Self {
        Self {
            timeout,
            progress,
            unchanged_samples: 0,
            next_sample: Deadline::after(timeout / SAMPLES),
        }
    }

    /// When to call [`has_expired`](Self::has_expired) next. Earlier calls do no harm.
    pub fn next_sample(&self) -> Deadline {
        self.next_sample
    }

    /// Takes a sample. A new value restarts the timer.
    pub fn has_expired(&mut self, progress: u64) -> bool {
        if progress != self.progress {
            *self = Self::new(self.timeout, progress);
        } else if self.next_sample.has_passed() {
            self.unchanged_samples += 1;
            self.next_sample = Deadline::after(self.timeout / SAMPLES);
        }
        self.unchanged_samples >= SAMPLES
    }
}
