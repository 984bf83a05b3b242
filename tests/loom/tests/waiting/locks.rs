//! A release against a timeout, and against a newcomer.

#[path = "../../../../runtime/src/sync/permits.rs"]
mod permits;
#[path = "../../../../runtime/src/sync/raw_mutex.rs"]
mod raw_mutex;

use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread::spawn;

use crate::wait::{GREEN, TIME_FLIES, Wait};
use crate::{Deadline, model};
use permits::Permits;
use raw_mutex::RawMutex;

/// A second attempt adds only interleavings that the first has too.
mod backoff {
    pub(super) fn spin(mut attempt: impl FnMut() -> std::ops::ControlFlow<bool>) -> bool {
        attempt().break_value().unwrap_or(false)
    }
}

/// Two waiters, one with `limit`, and a holder that comes back to overtake them.
fn contend(limit: Deadline) {
    fn use_and_unlock((lock, data): &(RawMutex, UnsafeCell<()>)) {
        // loom fails the model if two of these writes are not ordered.
        data.with_mut(|_| ());
        lock.unlock().unwrap();
    }
    model(move || {
        let shared = Rc::new((RawMutex::new(), UnsafeCell::new(())));
        shared.0.lock();
        assert!(shared.0.lock_within(Deadline::PAST).is_err());
        let waiters = [limit, Deadline::NEVER].map(|limit| {
            let shared = shared.clone();
            spawn(move || {
                shared
                    .0
                    .lock_within(limit)
                    .map(|()| use_and_unlock(&shared))
            })
        });
        use_and_unlock(&shared);
        if shared.0.try_lock() {
            use_and_unlock(&shared);
        }
        let [_, patient] = waiters.map(|waiter| waiter.join().unwrap());
        assert!(patient.is_ok() && !shared.0.is_locked());
    });
}

#[test]
fn a_waiter_that_times_out_strands_nobody() {
    TIME_FLIES.set(false);
    contend(Deadline::PAST);
}

#[test]
fn a_starving_waiter_is_handed_the_lock() {
    TIME_FLIES.set(true);
    contend(Deadline::NEVER);
}

#[test]
fn a_watchdog_wakes_more_waiters_and_only_one_gets_the_lock() {
    GREEN.set(true);
    TIME_FLIES.set(true);
    contend(Deadline::NEVER);
}

/// A reader is inside, and `leaves` or not, while an impatient writer and another reader arrive.
fn queue_behind_a_reader(leaves: bool) {
    model(move || {
        let permits = Rc::new(Permits::new(2));
        assert!(permits.take(1));
        assert!(permits.acquire(2, Wait(Deadline::PAST)).is_err());
        let waiters = [(2, Deadline::PAST), (1, Deadline::NEVER)].map(|(count, limit)| {
            let permits = permits.clone();
            spawn(move || {
                permits
                    .acquire(count, Wait(limit))
                    .map(|()| permits.release(count))
            })
        });
        if leaves {
            permits.release(1);
        }
        let [_, reader] = waiters.map(|waiter| waiter.join().unwrap());
        assert!(reader.is_ok());
        assert_eq!(permits.available(), 1 + usize::from(leaves));
    });
}

#[test]
fn permits_given_to_a_waiter_that_is_timing_out_are_not_lost() {
    queue_behind_a_reader(true);
}

#[test]
fn permits_that_the_watchdog_takes_back_are_neither_lost_nor_doubled() {
    GREEN.set(true);
    queue_behind_a_reader(true);
}

#[test]
fn a_reader_enters_when_the_writer_ahead_gives_up() {
    queue_behind_a_reader(false);
}
