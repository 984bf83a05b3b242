//! Which OS thread runs a pinned task.

use crate::{is_green, parked, release};
use sapwood::{Handle, thread};
use sapwood_tests::{Config, watch};
use std::collections::HashSet;
use std::time::Duration;

fn os_thread() -> std::thread::ThreadId {
    std::thread::current().id()
}

#[test]
fn a_pinned_task_never_changes_thread() {
    fn wander() {
        let home = os_thread();
        for step in 0..60 {
            match step % 3 {
                0 => thread::yield_now(),
                1 => thread::sleep(Duration::from_micros(100)),
                _ => thread::spawn(|| ()).join().unwrap(),
            }
            assert_eq!(os_thread(), home);
        }
    }
    watch(|| {
        Config::SeveralWorkers.run(|| {
            release(parked(32, wander));
            assert_eq!(Handle::current().stats().migrations, 0);
        });
    });
}

#[test]
fn tasks_that_park_first_spread_over_every_worker() {
    watch(|| {
        Config::SeveralWorkers.run(|| {
            let homes = release(parked(64, os_thread));
            let distinct: HashSet<_> = homes.iter().collect();
            assert_eq!(distinct.len(), if is_green() { 4 } else { 64 });
            for home in distinct {
                let tasks = homes.iter().filter(|other| *other == home).count();
                assert!(tasks <= 32, "{tasks} of 64 tasks share one of four workers");
            }
        });
    });
}
