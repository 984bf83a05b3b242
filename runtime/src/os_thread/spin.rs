//! Whether a thread should spin before it sleeps.

use std::cell::Cell;
use std::time::Duration;

/// Less than the CPU time of a sleep and its wake, so a spin this short that finds work saves some.
pub(crate) const SHORT_SPIN: Duration = Duration::from_micros(6);

/// The most waits that are slept through after spins that came to nothing, as a power of two.
const MAX_FAILURES: u32 = 6;

/// Sets spinning aside for a growing number of waits while it comes to nothing, as when the spinner
/// has the core that its partner needs.
#[derive(Default)]
pub(crate) struct SpinHistory {
    failures: Cell<u32>,
    skips: Cell<u32>,
}

impl SpinHistory {
    /// Whether the next wait should begin with a spin.
    pub(crate) fn pays(&self) -> bool {
        self.skips.get() == 0
    }

    pub(crate) fn succeeded(&self) {
        self.failures.set(0);
    }

    /// The wait goes on asleep, after a spin if that [`pays`](Self::pays).
    pub(crate) fn going_to_sleep(&self) {
        if self.pays() {
            self.failures
                .update(|failures| MAX_FAILURES.min(failures + 1));
            self.skips.set((1 << (self.failures.get() - 1)) - 1);
        } else {
            self.skips.update(|skips| skips - 1);
        }
    }
}

/// A short pause between two looks, which leaves the core to its other hardware thread.
pub(crate) fn pause() {
    (0..8).for_each(|_| std::hint::spin_loop());
}

#[cfg(test)]
mod tests {
    use super::SpinHistory;

    /// Fails one spin, and counts the waits until the next.
    fn skips_after_failure(history: &SpinHistory) -> usize {
        history.going_to_sleep();
        std::iter::from_fn(|| (!history.pays()).then(|| history.going_to_sleep())).count()
    }

    #[test]
    fn failed_spins_grow_rarer_up_to_a_limit_until_one_succeeds() {
        let history = SpinHistory::default();
        let skips = [(); 8].map(|()| skips_after_failure(&history));
        assert_eq!(skips, [0, 1, 3, 7, 15, 31, 31, 31]);
        history.succeeded();
        assert_eq!(skips_after_failure(&history), 0);
    }
}
