//! `Condvar`, `Barrier`, `WaitGroup` and the `Once` family.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use sapwood::sync::{Arc, Barrier, Condvar, LazyLock, Mutex, Once, OnceLock, WaitGroup};
use sapwood::{Deadline, WaitError, channel, deadline, thread};
use sapwood_tests::{scenario, until};

use crate::{SHORT, cancelled, leak, on_one_worker, parked, unwind};

scenario! {
    fn a_condvar_passes_a_turn_back_and_forth() {
        let (turn, changed) = (Mutex::new(0), Condvar::new());
        let play = |parity| {
            for _ in 0..100 {
                *changed.wait_while(turn.lock().unwrap(), |n| *n % 2 != parity).unwrap() += 1;
                changed.notify_one();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| play(1));
            play(0);
        });
        assert_eq!(turn.into_inner().unwrap(), 200);
    }

    fn notify_one_wakes_the_first_waiter_and_notify_all_the_rest() {
        let (mutex, condvar) = (leak(Mutex::new(())), leak(Condvar::new()));
        let [first, rest @ ..] =
            [(); 3].map(|()| parked(|| drop(condvar.wait(mutex.lock().unwrap()))));
        condvar.notify_one();
        first.join().unwrap();
        assert!(rest.iter().all(|waiter| !waiter.is_finished()));
        condvar.notify_all();
        rest.into_iter().for_each(|waiter| waiter.join().unwrap());
    }

    fn a_condvar_wait_that_fails_returns_holding_the_mutex() {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let (guard, result) =
            deadline::within(SHORT, || condvar.wait_timeout(mutex.lock().unwrap(), Duration::MAX))
                .unwrap();
        assert!(result.timed_out() && mutex.try_lock().is_err());
        let (guard, outcome) = condvar.wait_while_within(guard, SHORT, |()| true).unwrap();
        assert_eq!(outcome, Err(WaitError::TimedOut));
        drop(guard);

        cancelled(|| {
            let (guard, outcome) = condvar.wait_within(mutex.lock().unwrap(), Deadline::NEVER).unwrap();
            assert_eq!(outcome, Err(WaitError::Cancelled));
            let (_guard, outcome) = condvar.wait_while_within(guard, SHORT, |()| false).unwrap();
            assert_eq!(outcome, Err(WaitError::Cancelled));
            assert!(mutex.try_lock().is_err());
        });
    }

    fn a_barrier_holds_each_round_and_has_one_leader() {
        let (barrier, arrived, leaders) = (Barrier::new(4), AtomicUsize::new(0), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for round in 1..=25 {
                        arrived.fetch_add(1, SeqCst);
                        leaders.fetch_add(barrier.wait().is_leader().into(), SeqCst);
                        assert!(arrived.load(SeqCst) >= round * 4);
                    }
                });
            }
        });
        assert_eq!(leaders.into_inner(), 25);
    }

    fn a_caller_that_leaves_a_barrier_no_longer_counts() {
        let barrier = leak(Barrier::new(2));
        for _ in 0..2 {
            assert_eq!(barrier.wait_within(SHORT).err(), Some(WaitError::TimedOut));
        }
        let early = parked(|| barrier.wait().is_leader());
        assert!(barrier.wait_within(Duration::ZERO).unwrap().is_leader());
        assert!(!early.join().unwrap());
    }

    fn a_wait_group_waits_for_all_its_work_even_if_that_panics() {
        let group = leak(Arc::new(WaitGroup::new()));
        group.wait();
        assert!(!group.try_done());
        group.add(1);
        let guard = group.enter();
        let waiter = parked(|| group.wait());
        let failed = thread::spawn(move || {
            let _guard = guard;
            unwind()
        });
        assert!(failed.join().is_err());
        assert_eq!((group.wait_within(SHORT), group.count()), (Err(WaitError::TimedOut), 1));
        assert!(!waiter.is_finished());

        group.done();
        group.add(1);
        waiter.join().unwrap();
    }

    fn callers_park_behind_an_initialiser_that_parks() {
        let cell = leak(OnceLock::new());
        let (supply, supplied) = channel::bounded(0);
        let watcher = parked(|| *cell.wait());
        let first = parked(move || *cell.get_or_init(|| supplied.recv().unwrap()));
        let second = parked(|| *cell.get_or_init(|| 2));
        let setter = parked(|| cell.set(3));
        assert_eq!(cell.get_or_init_within(SHORT, || 4), Err(WaitError::TimedOut));
        assert_eq!(cell.wait_within(SHORT), Err(WaitError::TimedOut));

        supply.send(1).unwrap();
        assert_eq!([watcher, first, second].map(|task| task.join().unwrap()), [1; 3]);
        assert_eq!(setter.join().unwrap(), Err(3));
    }

    fn a_panic_in_once_reaches_its_waiters() {
        let once = leak(Once::new());
        let (fail, failing) = channel::bounded(0);
        let first = parked(move || once.call_once(|| failing.recv().map(|()| unwind()).unwrap()));
        let strict = parked(|| once.wait());
        let patient = parked(|| once.wait_force());
        assert_eq!(once.call_once_within(SHORT, || ()), Err(WaitError::TimedOut));
        assert_eq!(once.wait_within(SHORT), Err(WaitError::TimedOut));
        fail.send(()).unwrap();
        assert!(first.join().is_err() && strict.join().is_err());
        assert!(catch_unwind(|| once.call_once(|| ())).is_err());

        assert!(!patient.is_finished());
        once.call_once_force(|state| assert!(state.is_poisoned()));
        patient.join().unwrap();
        assert!(once.is_completed());
    }

    fn a_lazy_value_is_made_once_by_an_initialiser_that_parks() {
        let runs = AtomicUsize::new(0);
        let (finish, finished) = channel::bounded(0);
        let lazy = LazyLock::new(|| {
            runs.fetch_add(1, SeqCst);
            finished.recv().unwrap()
        });
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(*lazy, 9));
            }
            until(|| runs.load(SeqCst) > 0);
            assert_eq!(LazyLock::force_within(&lazy, SHORT), Err(WaitError::TimedOut));
            finish.send(9).unwrap();
        });
        assert_eq!(runs.load(SeqCst), 1);
    }

    fn cancelled_sleepers_all_exit_and_leave_the_timers_sound() {
        for _ in 0..20 {
            let naps = leak(AtomicUsize::new(0));
            let sleepers = [(); 8].map(|()| {
                thread::spawn(|| loop {
                    naps.fetch_add(1, SeqCst);
                    if let Err(why) = thread::try_sleep(Duration::from_micros(100)) {
                        break why;
                    }
                })
            });
            until(|| naps.load(SeqCst) >= 24);
            sleepers.iter().for_each(|sleeper| sleeper.cancel());
            assert_eq!(sleepers.map(|sleeper| sleeper.join().unwrap()), [WaitError::Cancelled; 8]);
        }
        let due = Deadline::after(SHORT);
        thread::sleep(SHORT);
        assert!(due.has_passed());
    }
}

#[test]
fn a_notification_is_not_lost_on_a_waiter_that_is_giving_up() {
    on_one_worker(|| {
        let (mutex, condvar) = (leak(Mutex::new(())), leak(Condvar::new()));
        let waiter = parked(|| {
            condvar
                .wait_within(mutex.lock().unwrap(), Deadline::NEVER)
                .unwrap()
                .1
        });
        waiter.cancel();
        condvar.notify_one();
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}
