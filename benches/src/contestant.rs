//! Who runs.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contestant {
    /// Sapwood under its default settings
    Sapwood,
    /// Sapwood with `migrate_started_tasks` and stacks of 256 KiB
    Small,
    Go,
    Tokio,
    May,
    Threads,
}

use Contestant::{Go, May, Sapwood, Small, Threads, Tokio};

pub const ALL: &[Contestant] = &[Sapwood, Small, Go, Tokio, May, Threads];
pub const SAPWOOD: &[Contestant] = &[Sapwood, Small];
pub const PEERS: &[Contestant] = &[Go, Tokio, May, Threads];

impl Contestant {
    pub fn label(self) -> &'static str {
        match self {
            Sapwood => "Sapwood",
            Small => "Sapwood small",
            Go => "Go",
            Tokio => "tokio",
            May => "may",
            Threads => "OS threads",
        }
    }
}
