//! Sleeps and timed waits.

use crate::{LONG, SHORT, parked, release};
use sapwood::{Deadline, WaitError, deadline, thread};
use sapwood_tests::{scenario, tcp_pair, until_parked};
use std::io::{Read, Write};
use std::time::{Duration, Instant};

scenario! {
    fn no_sleep_ends_early() {
        let sleeper = |step: u64| {
            thread::spawn(move || {
                let (start, length) = (Instant::now(), Duration::from_micros(step * 370));
                thread::sleep(length);
                assert!(start.elapsed() >= length);
            })
        };
        // Unparking them must not shorten their sleep either.
        release((0..50).rev().map(sleeper).collect());
    }

    fn zero_polls_once() {
        thread::sleep(Duration::ZERO);
        thread::park_timeout(Duration::ZERO);
        let tasks = parked(1, || ());
        assert_eq!(tasks[0].wait_within(Duration::ZERO), Err(WaitError::TimedOut));
        tasks[0].thread().unpark();
        assert_eq!(tasks[0].wait_within(LONG), Ok(()));
        assert_eq!(tasks[0].wait_within(Duration::ZERO), Ok(()));
    }

    fn the_longest_duration_means_for_ever() {
        assert_eq!(Deadline::after(Duration::MAX), Deadline::NEVER);
        let parker = thread::spawn(|| thread::park_timeout(Duration::MAX));
        let sleeper = thread::spawn(|| deadline::within(Duration::MAX, || thread::try_sleep(Duration::MAX)));
        until_parked(parker.thread());
        until_parked(sleeper.thread());
        assert_eq!(sleeper.wait_within(SHORT), Err(WaitError::TimedOut));
        assert!(!parker.is_finished());

        sleeper.cancel();
        assert_eq!(sleeper.wait_within(Duration::MAX), Ok(()));
        assert_eq!(sleeper.join().unwrap(), Err(WaitError::Cancelled));
        release(vec![parker]);
    }

    fn a_timer_left_by_an_earlier_wait_does_not_govern_a_later_one() {
        let task = thread::spawn(|| {
            for stale in [LONG, SHORT] {
                let me = thread::current();
                thread::spawn(move || me.unpark());
                thread::park_timeout(stale);
                let start = Instant::now();
                thread::sleep(SHORT * 2);
                assert!(start.elapsed() >= SHORT * 2);
            }
        });
        task.join().unwrap();
    }

    fn each_long_sleep_ends_whatever_limit_its_worker_slept_with_before() {
        /// Long enough not to count as a short sleep.
        const LIMIT: Duration = Duration::from_millis(60);
        let (mut near, mut far) = tcp_pair();
        let reader = thread::current();
        near.set_read_timeout(Some(LONG)).unwrap();
        thread::spawn(move || (until_parked(&reader), far.write_all(b"x").unwrap()));
        near.read_exact(&mut [0]).unwrap();
        // The first is earlier than the read's timeout, and the others later than one that has passed.
        for _ in 0..3 {
            let start = Instant::now();
            thread::sleep(LIMIT);
            assert!(start.elapsed() >= LIMIT);
        }
    }

    fn the_token_of_park_outlasts_a_sleep() {
        thread::current().unpark();
        thread::sleep(SHORT);
        let start = Instant::now();
        thread::park_timeout(Duration::from_secs(40));
        assert!(start.elapsed() < Duration::from_secs(40));
    }
}
