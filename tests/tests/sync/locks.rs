//! `Mutex`, `RawMutex`, `RwLock` and `Semaphore`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sapwood::sync::{Arc, Mutex, NotLocked, RawMutex, RwLock, RwLockWriteGuard, Semaphore};
use sapwood::{Deadline, WaitError, channel, deadline, thread};
use sapwood_tests::{scenario, until_parked};

use crate::{SHORT, cancelled, leak, on_one_worker, parked, unwind};

/// Runs a closure when dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

scenario! {
    fn a_mutex_excludes_while_its_holder_is_parked() {
        let total = Mutex::new(0);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        let mut total = total.lock().unwrap();
                        let seen = *total;
                        thread::yield_now();
                        *total = seen + 1;
                    }
                });
            }
        });
        assert_eq!(total.into_inner().unwrap(), 400);
    }

    fn a_bounded_lock_obeys_its_limit_the_enclosing_deadline_and_cancellation() {
        let mutex = leak(Mutex::new(()));
        assert_eq!(cancelled(|| mutex.lock_within(SHORT).err()), Some(WaitError::Cancelled));
        let held = mutex.lock_within(Duration::ZERO).expect("a free lock needs no time");

        assert_eq!(mutex.lock_within(SHORT).err(), Some(WaitError::TimedOut));
        let enclosed = deadline::within(SHORT, || mutex.lock_within(Duration::MAX).err());
        assert_eq!(enclosed, Some(WaitError::TimedOut));
        let waiter = parked(|| mutex.lock_within(Deadline::NEVER).err());
        waiter.cancel();
        assert_eq!(waiter.join().unwrap(), Some(WaitError::Cancelled));

        drop(held);
        assert!(mutex.try_lock().is_ok());
    }

    fn a_plain_lock_outwaits_deadlines_and_cancellation() {
        let mutex = leak(Mutex::new(0));
        let mut held = mutex.lock().unwrap();
        let waiter = parked(|| {
            thread::current().cancel();
            deadline::within(Duration::ZERO, || *mutex.lock().unwrap())
        });
        *held = 7;
        drop(held);
        assert_eq!(waiter.join().unwrap(), 7);
    }

    fn a_waiter_is_not_starved_by_a_holder_that_relocks_at_once() {
        let mutex = leak(Mutex::new(false));
        let mut held = mutex.lock().unwrap();
        let waiter = parked(|| *mutex.lock().unwrap() = true);
        while !*held {
            thread::sleep(Duration::from_micros(200));
            drop(held);
            held = mutex.lock().unwrap();
        }
        waiter.join().unwrap();
    }

    fn a_raw_mutex_is_unlocked_by_anyone_but_only_once() {
        let raw = leak(RawMutex::new());
        assert_eq!(raw.unlock(), Err(NotLocked));
        raw.lock();
        let waiter = parked(|| raw.lock());
        assert_eq!(thread::spawn(|| raw.unlock()).join().unwrap(), Ok(()));
        waiter.join().unwrap();
        assert!(raw.is_locked());
        assert_eq!((raw.unlock(), raw.unlock()), (Ok(()), Err(NotLocked)));
        assert!(raw.try_lock());
    }

    fn a_task_that_parks_while_unwinding_poisons_only_its_own_lock() {
        let (its, ours, in_drop) = (leak(Mutex::new(())), leak(RwLock::new(())), leak(Mutex::new(())));
        let (resume, resumed) = channel::bounded(0);
        let writing = ours.write().unwrap();
        let unwinding = parked(move || {
            let _held = its.lock().unwrap();
            let _parks = OnDrop(|| resumed.recv().unwrap());
            unwind()
        });
        drop(writing);
        drop(in_drop.lock().unwrap());
        resume.send(()).unwrap();

        assert!(unwinding.join().is_err());
        assert_eq!([its.is_poisoned(), ours.is_poisoned(), in_drop.is_poisoned()], [true, false, false]);
    }

    fn a_destructor_waits_for_a_lock_while_unwinding_and_does_not_poison_it() {
        let mutex = leak(Mutex::new(0));
        let held = mutex.lock().unwrap();
        let unwinding = parked(|| {
            let _cleans_up = OnDrop(|| *mutex.lock().unwrap() += 1);
            unwind()
        });
        drop(held);
        assert!(unwinding.join().is_err());
        assert_eq!(*mutex.lock().unwrap(), 1);
    }

    fn a_reader_enters_when_the_writer_ahead_of_it_is_cancelled() {
        let lock = leak(RwLock::new(5));
        let _first = lock.read().unwrap();
        let writer = parked(|| lock.write_within(Deadline::NEVER).err());
        let second = parked(|| *lock.read().unwrap());
        writer.cancel();
        assert_eq!(writer.join().unwrap(), Some(WaitError::Cancelled));
        assert_eq!(second.join().unwrap(), 5);
    }

    fn a_reader_enters_when_the_writer_ahead_of_it_times_out() {
        let lock = leak(RwLock::new(5));
        let _first = lock.read().unwrap();
        let writer = thread::spawn(|| lock.write_within(Duration::from_millis(50)).err());
        sapwood_tests::until(|| lock.try_read().is_err() || writer.is_finished());
        assert_eq!(*lock.read().unwrap(), 5);
        assert_eq!(writer.join().unwrap(), Some(WaitError::TimedOut));
    }

    fn readers_and_writers_enter_in_the_order_they_came() {
        let lock = leak(RwLock::new(0));
        let first = lock.read().unwrap();
        let writers_and_readers = [1, 2].map(|value| {
            (parked(move || *lock.write().unwrap() = value), parked(|| *lock.read().unwrap()))
        });
        assert_eq!(lock.read_within(SHORT).err(), Some(WaitError::TimedOut));
        drop(first);
        assert_eq!(writers_and_readers.map(|(_, reader)| reader.join().unwrap()), [1, 2]);
    }

    fn a_downgrade_admits_readers_and_no_writer() {
        let lock = leak(RwLock::new(0));
        let mut writing = lock.write().unwrap();
        let reader = parked(|| *lock.read().unwrap());
        let writer = parked(|| *lock.write().unwrap() = 2);
        *writing = 1;
        let reading = RwLockWriteGuard::downgrade(writing);
        assert_eq!((reader.join().unwrap(), *reading), (1, 1));
        drop(reading);
        writer.join().unwrap();
        assert_eq!(*lock.try_write().unwrap(), 2);
    }

    fn permits_go_to_waiters_in_order_and_cannot_be_snatched() {
        let semaphore = leak(Arc::new(Semaphore::new(0)));
        let [first, quitter, last] =
            [(); 3].map(|()| parked(|| semaphore.acquire_owned_within(Deadline::NEVER)));
        quitter.cancel();
        assert_eq!(quitter.join().unwrap().err(), Some(WaitError::Cancelled));

        semaphore.add_permits(1);
        assert!(semaphore.try_acquire().is_none());
        let permit = first.join().unwrap().unwrap();
        assert!(!last.is_finished());
        drop(permit);
        drop(last.join().unwrap().unwrap());

        assert_eq!(semaphore.available_permits(), 1);
        semaphore.try_acquire_owned().unwrap().forget();
        assert_eq!(semaphore.acquire_within(SHORT).err(), Some(WaitError::TimedOut));
        assert_eq!(Arc::strong_count(semaphore), 1);
    }
}

#[test]
fn too_many_permits_are_refused_and_none_is_added() {
    let semaphore = Semaphore::new(1);
    for count in [Semaphore::MAX_PERMITS, usize::MAX] {
        assert!(std::panic::catch_unwind(|| semaphore.add_permits(count)).is_err());
    }
    assert_eq!(semaphore.available_permits(), 1);
}

#[test]
fn a_woken_waiter_that_gives_up_passes_the_wake_on() {
    on_one_worker(|| {
        let raw = leak(RawMutex::new());
        raw.lock();
        let quitter = parked(|| raw.lock_within(Deadline::NEVER));
        let patient = parked(|| raw.lock());
        quitter.cancel();
        raw.unlock().unwrap();
        assert!(raw.try_lock());
        assert_eq!(quitter.join().unwrap(), Err(WaitError::Cancelled));
        until_parked(patient.thread());
        raw.unlock().unwrap();
        patient.join().unwrap();
    });
}

#[test]
fn polling_a_lock_lets_other_tasks_run() {
    on_one_worker(|| {
        let flag = leak(Mutex::new(false));
        thread::spawn(|| *flag.lock().unwrap() = true);
        while !*flag.lock().unwrap() {}

        let (raw, semaphore) = (leak(RawMutex::new()), leak(Semaphore::new(0)));
        let released = leak(AtomicBool::new(false));
        raw.lock();
        thread::spawn(|| released.store(raw.unlock().is_ok(), SeqCst));
        while !raw.try_lock() {}
        assert!(released.load(SeqCst));

        thread::spawn(|| semaphore.add_permits(1));
        while semaphore.try_acquire().is_none() {}
    });
}
