//! Who runs.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contestant {
    Pinned,
    Migrating,
    Go,
    Tokio,
    May,
    Threads,
}

use Contestant::{Go, May, Migrating, Pinned, Threads, Tokio};

pub const ALL: &[Contestant] = &[Pinned, Migrating, Go, Tokio, May, Threads];
pub const SAPWOOD: &[Contestant] = &[Pinned, Migrating];
pub const PEERS: &[Contestant] = &[Go, Tokio, May, Threads];

impl Contestant {
    pub fn label(self) -> &'static str {
        match self {
            Pinned => "Sapwood pinned",
            Migrating => "Sapwood migrating",
            Go => "Go",
            Tokio => "tokio",
            May => "may",
            Threads => "OS threads",
        }
    }
}
