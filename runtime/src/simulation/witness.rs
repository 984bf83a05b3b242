//! Noticing a message that reaches a simulation from outside without waking any task.

use super::EPOCH;
use std::sync::atomic::Ordering::Relaxed;

/// The last sender on a channel. It takes no room without the feature `sim`.
#[derive(Default)]
pub(crate) struct Witness([Send; cfg!(feature = "sim") as usize]);

#[derive(Clone, Copy, Default)]
struct Send {
    /// The epoch of the sender's simulation, or zero if it had none.
    by: u32,
    /// The process's epoch at the time.
    at: u32,
}

impl Witness {
    #[inline(always)]
    pub(crate) fn sending(&mut self) {
        self.receiving();
        for last in &mut self.0 {
            last.by = super::with(|simulation| simulation.epoch.get()).unwrap_or(0);
            last.at = EPOCH.load(Relaxed);
        }
    }

    /// Fails the caller's simulation if somebody else has sent since it began.
    #[inline(always)]
    pub(crate) fn receiving(&self) {
        for last in &self.0 {
            super::with(|simulation| {
                let own = simulation.epoch.get();
                if last.by != own && last.at >= own {
                    simulation.fail("an outside thread has used a channel of the simulation's");
                }
            });
        }
    }
}
