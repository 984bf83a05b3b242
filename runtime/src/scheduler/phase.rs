//! The life of a worker's thread. Only a spare is ever stood down before the runtime ends.
//!
//! ```text
//!   Off --starter--> Active --monitor--> Standby --thread--> Exiting --> Off
//!                      ^-------monitor------'
//! ```
//!
//! The same word counts the *residents*: the pinned tasks whose home this is. The thread
//! leaves `Standby` for `Exiting` only while there are none, and in the same step as it looks. So
//! it cannot exit just as it is activated again, or just as a task is spawned beside one of its own.

use crate::support::prim::{AtomicUsize, Ordering::*};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It has no thread.
    Off,
    /// It takes any task.
    Active,
    /// It runs only its residents.
    Standby,
    Exiting,
}

const PHASES: [Phase; 4] = [Phase::Off, Phase::Active, Phase::Standby, Phase::Exiting];
const RESIDENT: usize = 4;

#[derive(Default)]
pub(crate) struct Life(AtomicUsize);

impl Life {
    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        PHASES[self.0.load(Acquire) % RESIDENT]
    }

    /// Moves to `to` if the phase is `from`, and says whether it was.
    pub(crate) fn advance(&self, from: Phase, to: Phase) -> bool {
        let step = |word: usize| {
            let may = word % RESIDENT == from as usize && (to != Phase::Exiting || word < RESIDENT);
            may.then(|| word - from as usize + to as usize)
        };
        self.0.fetch_update(AcqRel, Acquire, step).is_ok()
    }

    pub(crate) fn residents(&self) -> usize {
        self.0.load(Relaxed) / RESIDENT
    }

    /// Keeps the thread until [`remove_resident`](Self::remove_resident). False if there is none.
    pub(crate) fn add_resident(&self) -> bool {
        let add = |word: usize| {
            (!matches!(PHASES[word % RESIDENT], Phase::Off | Phase::Exiting))
                .then(|| word + RESIDENT)
        };
        self.0.fetch_update(AcqRel, Acquire, add).is_ok()
    }

    pub(crate) fn remove_resident(&self) {
        self.0.fetch_sub(RESIDENT, Release);
    }
}
