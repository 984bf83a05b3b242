//! The host's words that Sapwood keeps where no task's stack shows them, listed for collectors.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use sapwood_runtime::channel::Receiver;
use sapwood_runtime::internal::{SegmentedTable, ShortLock};
use sapwood_runtime::vm::World;

/// The places in `WORDS` that are free: those listed, and all from `used` on.
pub(crate) struct Vacancies {
    freed: Vec<u32>,
    used: u32,
}

/// Null where vacant. Stopping the world orders a task's writes before the collector's reads.
static WORDS: SegmentedTable<AtomicPtr<c_void>> = SegmentedTable::new();
pub(crate) static VACANCIES: ShortLock<Vacancies> = ShortLock::new(Vacancies {
    freed: Vec::new(),
    used: 0,
});
pub(crate) static CHANNELS: ShortLock<BTreeMap<u64, Receiver<u64>>> =
    ShortLock::new(BTreeMap::new());

/// A word that collectors see until this is dropped, such as a task's argument and then its result.
pub(crate) struct HeldWord(u32);

impl HeldWord {
    pub(crate) fn new(word: *mut c_void) -> HeldWord {
        let mut vacancies = VACANCIES.lock();
        let held = HeldWord(vacancies.freed.pop().unwrap_or_else(|| {
            vacancies.used += 1;
            vacancies.used - 1
        }));
        // Under the lock, since it may grow the table.
        held.set(word);
        held
    }

    pub(crate) fn set(&self, word: *mut c_void) {
        WORDS.get_or_grow(self.0).store(word, Relaxed);
    }

    pub(crate) fn get(&self) -> *mut c_void {
        WORDS.get_or_grow(self.0).load(Relaxed)
    }

    /// Leaves null behind.
    pub(crate) fn take(&self) -> *mut c_void {
        let word = self.get();
        self.set(ptr::null_mut());
        word
    }
}

impl Drop for HeldWord {
    fn drop(&mut self) {
        self.set(ptr::null_mut());
        VACANCIES.lock().freed.push(self.0);
    }
}

/// Shows a channel to collectors until this is dropped. The table of handles would not do: a
/// receiver may still collect a value after the channel's handle has been closed.
pub(crate) struct HeldChannel(u64);

impl HeldChannel {
    pub(crate) fn new(receiver: &Receiver<u64>) -> HeldChannel {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let key = NEXT.fetch_add(1, Relaxed);
        CHANNELS.lock().insert(key, receiver.clone());
        HeldChannel(key)
    }
}

impl Drop for HeldChannel {
    fn drop(&mut self) {
        let _dropped_unlocked = CHANNELS.lock().remove(&self.0);
    }
}

/// Every held word that is not zero.
pub(crate) fn words(world: &World<'_>) -> Vec<u64> {
    let used = VACANCIES.lock().used;
    let places = (0..used).filter_map(|index| WORDS.get(index));
    let mut words: Vec<_> = places.map(|word| word.load(Relaxed) as u64).collect();
    for channel in CHANNELS.lock().values() {
        words.extend(world.values_in(channel));
    }
    words.retain(|&word| word != 0);
    words
}
