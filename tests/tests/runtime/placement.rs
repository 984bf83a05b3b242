//! Which OS thread runs a pinned task.

use crate::{Flag, LONG, SHORT, is_green, parked, release};
use sapwood::thread::JoinHandle;
use sapwood::{Backend, Handle, RuntimeBuilder, thread, vm};
use sapwood_tests::{Config, leak, until_parked, watch};
use std::collections::HashSet;
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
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
        Config::Shared.run(|| {
            release(parked(32, wander));
            assert_eq!(Handle::current().stats().migrations, 0);
        });
    });
}

#[test]
fn tasks_that_park_first_spread_over_every_worker() {
    watch(|| {
        Config::Shared.run(|| {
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
        let builder = Config::Shared.builder().backend(Backend::Green).workers(2);
        let runtime = builder.on_stall(SHORT, on_stall).build().unwrap();
        let dealer = runtime.handle().spawn(|| {
            thread::park();
            release(parked(16, os_thread))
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

fn two_workers() -> RuntimeBuilder {
    Config::Shared.builder().backend(Backend::Green).workers(2)
}

/// Runs `test` while the monitor is held in a stall report. What that sees of the workers depends on
/// the machine's load, and the rules under test do not need it.
fn on_two_workers(test: impl FnOnce() + Send + 'static) {
    watch(|| {
        let (is_held, gate) = leak((Flag::default(), RwLock::new(())));
        let hold = |_: &vm::TaskInfo| (is_held.raise(), drop(gate.read())).1;
        let runtime = two_workers()
            .on_stall(Duration::ZERO, hold)
            .build()
            .unwrap();
        let _closed = gate.write();
        runtime.run(|| is_held.spin());
        runtime.run(test);
    });
}

/// Spawns from one place in the code, as a VM does. The task returns its worker.
fn start(parks: bool) -> JoinHandle<usize> {
    thread::spawn(move || {
        if parks {
            thread::park();
        }
        thread::worker_index().unwrap()
    })
}

fn start_all(count: usize) -> Vec<JoinHandle<usize>> {
    let tasks: Vec<_> = (0..count).map(|_| start(true)).collect();
    tasks.iter().for_each(|task| until_parked(task.thread()));
    tasks
}

#[track_caller]
fn assert_spread(homes: impl IntoIterator<Item = usize>) {
    let homes: Vec<_> = homes.into_iter().collect();
    let second: usize = homes.iter().sum();
    assert!(
        second.min(homes.len() - second) >= homes.len() / 8,
        "{homes:?}"
    );
}

#[test]
fn every_nth_task_is_spread() {
    for period in [2, 3, 4, 8] {
        on_two_workers(move || {
            let one_parent = (0..40).flat_map(|_| start_all(period)).collect();
            let parent = move |_| thread::spawn(move || start_all(period)).join().unwrap();
            for tasks in [one_parent, (0..40).flat_map(parent).collect()] {
                assert_spread(release(tasks).into_iter().step_by(period));
            }
        });
    }
}

#[test]
fn a_pool_spreads_after_brief_tasks_and_beside_a_crowd() {
    on_two_workers(|| {
        (0..500).for_each(|_| _ = start(false).join().unwrap());
        assert_spread(release(start_all(24)));
        let crowd = start_all(300);
        assert_spread(release(start_all(24)));
        assert_spread(release(crowd));
    });
}

#[test]
fn neighbours_in_a_crowd_share_a_worker() {
    on_two_workers(|| {
        let homes = release(start_all(2000));
        let crossings = homes.windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!(crossings < 1000, "{crossings} neighbours are apart");
        assert_spread(homes);
    });
}

#[test]
fn new_tasks_go_to_the_worker_that_has_fewer() {
    on_two_workers(|| {
        let on_first = |_| {
            thread::Builder::new()
                .worker(0)
                .spawn(thread::park)
                .unwrap()
        };
        let old: Vec<_> = (0..200).map(on_first).collect();
        old.iter().for_each(|task| until_parked(task.thread()));
        let on_second: usize = release(start_all(100)).iter().sum();
        assert!(on_second > 70, "the empty worker got {on_second} of 100");
        release(old);
    });
}

#[test]
fn a_brief_child_stays_with_its_parent() {
    on_two_workers(|| {
        let (home, stop) = (thread::worker_index().unwrap(), Flag::default());
        thread::scope(|scope| {
            // A worker that always has a task steals nothing.
            let other = thread::Builder::new().worker(home + 1);
            let keep_busy = || {
                while !stop.is_raised() {
                    thread::yield_now();
                }
            };
            other.spawn_scoped(scope, keep_busy).unwrap();
            let homes: Vec<_> = (0..200).map(|_| start(false).join().unwrap()).collect();
            stop.raise();
            assert!(homes[150..].iter().all(|&other| other == home), "{homes:?}");
        });
    });
}

#[test]
fn a_parent_that_never_stops_spawning_strands_no_child() {
    let spawn_until_all_start = || {
        let started = leak(AtomicUsize::new(0));
        let wait = || (started.fetch_add(1, SeqCst), thread::try_sleep(LONG));
        (0..16).for_each(|_| drop(thread::spawn(wait)));
        while started.load(SeqCst) < 16 {
            thread::spawn(|| ());
        }
    };
    watch(move || two_workers().build().unwrap().run(spawn_until_all_start));
}
