//! A hierarchical timing wheel: adding, moving and removing an entry take constant time.
//!
//! Time is counted in ticks of about a microsecond, written as digits of six bits. An entry's
//! *level* is the highest digit in which its tick differs from the wheel's time, and its *bucket* is
//! its value of that digit. So every bucket of a level starts after all those of the level below.
//! When the wheel's time reaches a bucket, its entries fire or move to a lower level.
//!
//! Each bucket remembers its earliest deadline, to the nanosecond. So a thread sleeps until exactly
//! then, and never wakes only to move entries down.

use crate::clock::Deadline;
use std::task::Waker;

const TICK_BITS: u32 = 10;
const DIGIT_BITS: u32 = 6;
const BUCKETS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = ((u64::BITS - TICK_BITS) / DIGIT_BITS) as usize;

const NONE: u32 = u32::MAX;

/// An emptied wheel that had room for more entries than this gives its memory back.
const KEEP: usize = 1024;

/// Names an entry until it fires or is removed. After that it names nothing.
#[derive(Clone, Copy)]
pub(super) struct Key {
    index: u32,
    serial: u64,
}

struct Entry {
    deadline: Deadline,
    /// Never used twice. It also puts equal deadlines in order.
    serial: u64,
    /// `None` in a vacant entry.
    waker: Option<Waker>,
    bucket: u16,
    prev: u32,
    /// The next in the bucket or, in a vacant entry, the next vacant one.
    next: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    head: u32,
    /// No entry here is due sooner. The one that was due then may have been removed.
    earliest: Deadline,
}

const EMPTY: Bucket = Bucket {
    head: NONE,
    earliest: Deadline::NEVER,
};

pub(super) struct Wheel {
    /// In ticks.
    time: u64,
    /// For each level, a bit for each bucket that has entries.
    occupied: [u64; LEVELS],
    /// Level by level. Made at the first insertion.
    buckets: Vec<Bucket>,
    entries: Vec<Entry>,
    vacant: u32,
    serial: u64,
}

impl Wheel {
    pub(super) fn new() -> Wheel {
        Wheel {
            time: 0,
            occupied: [0; LEVELS],
            buckets: Vec::new(),
            entries: Vec::new(),
            vacant: NONE,
            serial: 0,
        }
    }

    /// No entry is due sooner than this.
    pub(super) fn earliest(&self) -> Deadline {
        self.first_bucket()
            .map_or(Deadline::NEVER, |bucket| self.buckets[bucket].earliest)
    }

    pub(super) fn wakers(&self) -> impl Iterator<Item = &Waker> {
        self.entries.iter().filter_map(|entry| entry.waker.as_ref())
    }

    pub(super) fn insert(&mut self, deadline: Deadline, waker: Waker) -> Key {
        self.serial += 1;
        let entry = Entry {
            deadline,
            serial: self.serial,
            waker: Some(waker),
            bucket: 0,
            prev: NONE,
            next: NONE,
        };
        let mut index = self.vacant;
        match self.entries.get_mut(index as usize) {
            Some(vacant) => self.vacant = std::mem::replace(vacant, entry).next,
            None => {
                index = self.entries.len() as u32;
                self.entries.push(entry);
                self.buckets.resize(LEVELS * BUCKETS, EMPTY);
            }
        }
        self.link(index);
        Key {
            index,
            serial: self.serial,
        }
    }

    /// Gives an entry a new deadline. False if it has fired.
    pub(super) fn reset(&mut self, key: Key, deadline: Deadline) -> bool {
        let exists = self.contains(key);
        if exists {
            self.unlink(key.index);
            self.entries[key.index as usize].deadline = deadline;
            self.link(key.index);
        }
        exists
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Waker> {
        self.contains(key).then(|| self.unlink(key.index))?;
        let waker = self.vacate(key.index);
        self.shrink_if_empty();
        waker
    }

    /// Advances to `now`, and passes what is due to `fire`, earliest first.
    pub(super) fn advance(&mut self, now: Deadline, mut fire: impl FnMut(Waker)) {
        let time = self.time.max(tick(now));
        // The entries of the buckets that have started, chained through `next`.
        let mut taken = NONE;
        while let Some(bucket) = self
            .first_bucket()
            .filter(|&bucket| self.start_of(bucket) <= time)
        {
            let mut index = self.buckets[bucket].head;
            self.clear_bucket(bucket);
            while let Some(entry) = self.entries.get_mut(index as usize) {
                (entry.next, taken, index) = (taken, index, entry.next);
            }
        }
        self.time = time;

        // Usually one entry is due, and that needs no allocation.
        let (mut first, mut others) = (None, Vec::new());
        while let Some(entry) = self.entries.get(taken as usize) {
            let (index, order) = (taken, (entry.deadline, entry.serial));
            taken = entry.next;
            if entry.deadline > now {
                self.link(index);
            } else if let Some(previous) = first.replace((order, index)) {
                others.push(previous);
            }
        }
        if !others.is_empty() {
            others.extend(first.take());
            others.sort_unstable();
        }
        for (_, index) in first.into_iter().chain(others) {
            self.vacate(index).map(&mut fire);
        }
        self.shrink_if_empty();
    }

    fn contains(&self, key: Key) -> bool {
        let entry = self.entries.get(key.index as usize);
        entry.is_some_and(|entry| entry.serial == key.serial && entry.waker.is_some())
    }

    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&buckets| buckets != 0)?;
        Some(level * BUCKETS + self.occupied[level].trailing_zeros() as usize)
    }

    /// The first tick of `bucket`.
    fn start_of(&self, bucket: usize) -> u64 {
        let shift = (bucket / BUCKETS) as u32 * DIGIT_BITS;
        let higher_digits = self.time >> shift >> DIGIT_BITS;
        (higher_digits << DIGIT_BITS | (bucket % BUCKETS) as u64) << shift
    }

    fn link(&mut self, index: u32) {
        let entry = &mut self.entries[index as usize];
        let tick = tick(entry.deadline).max(self.time);
        let level = ((tick ^ self.time) | 1).ilog2() / DIGIT_BITS;
        let digit = (tick >> (level * DIGIT_BITS)) as usize % BUCKETS;
        self.occupied[level as usize] |= 1 << digit;
        entry.bucket = (level as usize * BUCKETS + digit) as u16;
        let bucket = &mut self.buckets[usize::from(entry.bucket)];
        bucket.earliest = bucket.earliest.min(entry.deadline);
        (entry.prev, entry.next) = (NONE, bucket.head);
        if let Some(next) = self.entries.get_mut(bucket.head as usize) {
            next.prev = index;
        }
        bucket.head = index;
    }

    fn unlink(&mut self, index: u32) {
        let Entry {
            bucket, prev, next, ..
        } = self.entries[index as usize];
        if let Some(next) = self.entries.get_mut(next as usize) {
            next.prev = prev;
        }
        match self.entries.get_mut(prev as usize) {
            Some(prev) => prev.next = next,
            None if next == NONE => self.clear_bucket(bucket.into()),
            None => self.buckets[usize::from(bucket)].head = next,
        }
    }

    fn clear_bucket(&mut self, bucket: usize) {
        self.buckets[bucket] = EMPTY;
        self.occupied[bucket / BUCKETS] &= !(1 << (bucket % BUCKETS));
    }

    fn vacate(&mut self, index: u32) -> Option<Waker> {
        let entry = &mut self.entries[index as usize];
        entry.next = std::mem::replace(&mut self.vacant, index);
        entry.waker.take()
    }

    fn shrink_if_empty(&mut self) {
        if self.entries.capacity() > KEEP && self.first_bucket().is_none() {
            (self.entries, self.vacant) = (Vec::new(), NONE);
        }
    }
}

fn tick(deadline: Deadline) -> u64 {
    deadline.as_nanos() >> TICK_BITS
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;
    use std::sync::{Arc, Mutex};
    use std::task::Wake;
    use std::time::Duration;

    struct Records(u64, Arc<Mutex<Vec<u64>>>);

    impl Wake for Records {
        fn wake(self: Arc<Self>) {
            self.1.lock().unwrap().push(self.0);
        }
    }

    #[test]
    fn it_fires_what_an_ordered_map_would() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut wheel, mut now) = (Wheel::new(), Deadline::PAST);
            let (mut model, mut keys) = (BTreeMap::new(), Vec::new());
            let fired = Arc::new(Mutex::new(Vec::new()));
            for step in 0..2000 {
                let longest = 1 << random.u32(..20 + seed as u32);
                let later = now.plus(Duration::from_nanos(random.u64(..longest)));
                let chosen = random.usize(..keys.len() + 1);
                match (random.u8(..8), keys.get(chosen).copied()) {
                    (0, Some((key, id))) => {
                        assert_eq!(wheel.remove(key).is_some(), model.remove(&id).is_some());
                    }
                    (1, Some((key, id))) => {
                        let moved = model.get_mut(&id).map(|deadline| *deadline = later);
                        assert_eq!(wheel.reset(key, later), moved.is_some());
                    }
                    (2 | 3, _) => {
                        now = if random.bool() {
                            later.min(wheel.earliest()).max(now)
                        } else {
                            later
                        };
                        wheel.advance(now, Waker::wake);
                        let mut due: Vec<_> = model.extract_if(.., |_, at| *at <= now).collect();
                        due.sort_by_key(|&(id, at)| (at, id));
                        let due: Vec<_> = due.into_iter().map(|(id, _)| id).collect();
                        assert_eq!(std::mem::take(&mut *fired.lock().unwrap()), due);
                        assert!(wheel.earliest() > now || now == Deadline::NEVER);
                    }
                    (kind, _) => {
                        let deadline = if kind == 4 { Deadline::PAST } else { later };
                        let waker = Arc::new(Records(step, fired.clone()));
                        keys.push((wheel.insert(deadline, waker.into()), step));
                        model.insert(step, deadline);
                    }
                }
                assert!(model.values().all(|&deadline| wheel.earliest() <= deadline));
            }
        }
    }
}
