//! Which OS thread runs a pinned task.

use crate::{Flag, SHORT, is_green, parked, release};
use sapwood::{Backend, Handle, Runtime, thread, vm};
use sapwood_tests::{Config, until_parked, watch};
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

#[test]
fn a_worker_is_dealt_tasks_again_as_soon_as_its_long_task_ends() {
    watch(|| {
        // The monitor stays in its report, so what it last saw is a stuck worker.
        let (reported, over) = (Flag::default(), Flag::default());
        let on_stall = {
            let (reported, over) = (reported.clone(), over.clone());
            move |task: &vm::TaskInfo| {
                if task.name() == Some("hog") {
                    reported.raise();
                    over.spin();
                }
            }
        };
        let builder = Runtime::builder().backend(Backend::Green).workers(2);
        let runtime = builder.on_stall(SHORT, on_stall).build().unwrap();
        let dealer = runtime.handle().spawn(|| {
            thread::park();
            release((0..16).flat_map(|_| parked(1, os_thread)).collect())
        });
        until_parked(dealer.thread());
        let hog = thread::Builder::new().name("hog".to_owned());
        let hog = hog.spawn_on(runtime.handle(), move || (reported.spin(), os_thread()).1);
        let freed = hog.unwrap().join().unwrap();
        let homes = release(vec![dealer]).remove(0);
        over.raise();
        let dealt = homes.iter().filter(|home| **home == freed).count();
        assert!((7..=9).contains(&dealt), "it got {dealt} of 16 tasks");
    });
}
