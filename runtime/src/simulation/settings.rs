//! A simulation's settings.

use std::time::Duration;

/// All that decides a run, besides the program.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) seed: u64,
    pub(crate) max_steps: u64,
    pub(crate) max_delay: Duration,
    /// What `SystemTime` shows at the start, since the Unix epoch.
    pub(crate) start_time: Duration,
    pub(crate) faults: Faults,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            seed: 0,
            max_steps: 10_000_000,
            max_delay: Duration::from_millis(100),
            // The start of 2026.
            start_time: Duration::from_secs(1_767_225_600),
            faults: Faults::default(),
        }
    }
}

/// What the seed may do to connections.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Cut reads and writes short.
    pub splits: bool,
    /// Hold data back on its way.
    pub delays: bool,
    /// Reset connections.
    pub resets: bool,
}
