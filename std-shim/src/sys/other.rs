//! A system that can say nothing about a file without waiting.

use std::fs::File;
use std::path::Path;

pub(crate) fn is_cached_and_local(_: &Path) -> bool {
    false
}

pub(crate) fn learn_mount(_: &Path) {}

pub(crate) fn is_cached(_: &File, _: &mut [u8], _: Option<u64>) -> bool {
    false
}

pub(crate) fn has_own_ids() -> bool {
    false
}

/// The poller does not hear of a FIFO's writers, so the kernel makes that wait.
pub(crate) fn open_waits(_: i32) -> bool {
    false
}

pub(crate) fn has_had_writer(_: &File) -> bool {
    true
}
