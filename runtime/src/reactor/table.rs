//! The process's sources, by descriptor number.
//!
//! A poller's events carry a key, not a pointer: the number and a generation. An event that was
//! fetched just before its descriptor closed finds nothing, or a source of another generation.
//!
//! A forked child starts with an empty table, since any lock in its parent's may be held. An
//! inherited source is listed again at its first wait there.

use super::watch::Watch;
use crate::reactor::segmented::SegmentedTable;
use crate::support::process_local::ProcessLocal;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::os::fd::RawFd;
use std::sync::Arc;

type Entry = Mutex<Option<Arc<Watch>>>;

#[inline]
fn table() -> &'static SegmentedTable<Entry> {
    static TABLE: ProcessLocal<SegmentedTable<Entry>> = ProcessLocal::new();
    let Ok(table) = TABLE.get_or_try_init(|| Ok::<_, Infallible>(SegmentedTable::new()));
    table
}

/// Grows the table to hold `fd`, so that must be open.
pub(super) fn slot(fd: RawFd) -> &'static Entry {
    table().get_or_grow(fd as u32)
}

/// Lists `watch` if its number is free. False if another source has the number.
pub(super) fn claim(watch: &Arc<Watch>) -> bool {
    let mut slot = slot(watch.fd()).lock();
    Arc::ptr_eq(slot.get_or_insert_with(|| watch.clone()), watch)
}

#[inline]
pub(super) fn get(fd: RawFd) -> Option<Arc<Watch>> {
    table().get(fd as u32)?.lock().clone()
}

pub(super) fn key(fd: RawFd, generation: u32) -> usize {
    (generation as usize) << 32 | fd as usize
}

pub(super) fn find(key: usize) -> Option<Arc<Watch>> {
    get(key as RawFd).filter(|watch| watch.key == key)
}

pub(super) fn all() -> impl Iterator<Item = Arc<Watch>> {
    table().iter().filter_map(|slot| slot.lock().clone())
}
