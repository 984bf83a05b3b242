//! The process's sources, by descriptor number.
//!
//! A poller's events carry a key, not a pointer: the number and a generation. An event that was
//! fetched just before its descriptor closed finds nothing, or a source of another generation.

use super::source::Watch;
use parking_lot::Mutex;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

type Slot = Mutex<Option<Arc<Watch>>>;

const FIRST_BLOCK: usize = 256;

/// Each block is twice as long as the one before, and never moves.
static BLOCKS: [OnceLock<Box<[Slot]>>; 24] = [const { OnceLock::new() }; 24];

/// The block that holds `fd`, that block's length, and the index in it.
fn locate(fd: RawFd) -> (&'static OnceLock<Box<[Slot]>>, usize, usize) {
    let position = fd as usize + FIRST_BLOCK;
    let len = 1 << position.ilog2();
    let block = &BLOCKS[(len / FIRST_BLOCK).ilog2() as usize];
    (block, len, position - len)
}

/// Grows the table to hold `fd`, so that must be open.
pub(super) fn slot(fd: RawFd) -> &'static Slot {
    let (block, len, index) = locate(fd);
    &block.get_or_init(|| (0..len).map(|_| Slot::default()).collect())[index]
}

pub(super) fn get(fd: RawFd) -> Option<Arc<Watch>> {
    let (block, _, index) = locate(fd);
    block.get()?[index].lock().clone()
}

pub(super) fn key(fd: RawFd, generation: u32) -> usize {
    (generation as usize) << 32 | fd as usize
}

pub(super) fn find(key: usize) -> Option<Arc<Watch>> {
    get(key as RawFd).filter(|watch| watch.key == key)
}

pub(super) fn all() -> impl Iterator<Item = Arc<Watch>> {
    BLOCKS
        .iter()
        .filter_map(OnceLock::get)
        .flatten()
        .filter_map(|slot| slot.lock().clone())
}
