//! The seed makes every choice, and nothing else does.

use crate::{MILLI, assert_mentions, failure, outcomes, simulation};
use sapwood::sync::{Mutex, RwLock};
use sapwood::{channel, sim, thread, vm};
use sapwood_tests::{isolated, tcp_pair};
use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Instant, SystemTime};

/// The order in which two tasks get past `step`, twice each.
fn interleaving(step: impl Fn() + Sync) -> String {
    let log = std::sync::Mutex::new(String::new());
    thread::scope(|scope| {
        for name in ['a', 'b'] {
            let (step, log) = (&step, &log);
            scope.spawn(move || (0..2).for_each(|_| (step(), log.lock().unwrap().push(name)).1));
        }
    });
    log.into_inner().unwrap()
}

#[test]
fn every_order_is_reached_at_each_kind_of_call() {
    let calls: [fn() -> String; 8] = [
        || interleaving(|| drop(Mutex::new(()).lock())),
        || interleaving(|| drop(RwLock::new(()).read())),
        || interleaving(|| _ = channel::bounded(1).0.send(())),
        || interleaving(|| _ = channel::unbounded().0.send(())),
        || interleaving(vm::safepoint),
        || interleaving(thread::yield_now),
        || interleaving(|| _ = sapwood::blocking(|| 0)),
        || {
            let (near, _far) = tcp_pair();
            interleaving(|| (&near).write_all(b"x").unwrap())
        },
    ];
    for (index, call) in calls.into_iter().enumerate() {
        assert_eq!(outcomes(&simulation(), call).len(), 6, "call {index}");
    }
}

#[test]
fn equal_timers_and_ready_cases_go_either_way() {
    let timers = outcomes(&simulation(), || interleaving(|| thread::sleep(MILLI)));
    assert_eq!(Vec::from_iter(timers), ["abab", "abba", "baab", "baba"]);
    let chosen = outcomes(&simulation(), || {
        let (sender, _receiver) = channel::unbounded();
        channel::select(
            &mut [&mut sender.send_case(0), &mut sender.send_case(1)],
            MILLI,
        )
        .unwrap()
    });
    assert_eq!(chosen.len(), 2);
}

#[test]
fn a_section_without_preemption_is_not_interrupted() {
    let orders = outcomes(&simulation(), || {
        let steps = AtomicU32::new(0);
        interleaving(|| {
            vm::without_preemption(|| {
                let before = steps.load(SeqCst);
                vm::safepoint();
                assert_eq!(steps.fetch_add(1, SeqCst), before);
            });
        })
    });
    assert_eq!(Vec::from_iter(orders), ["aabb", "bbaa"]);
}

#[test]
fn some_seeds_leave_a_task_out_for_long() {
    let latest = outcomes(&simulation(), || {
        let turns = AtomicU32::new(0);
        thread::scope(|scope| {
            let late = scope.spawn(|| turns.load(SeqCst));
            (0..100).for_each(|_| (turns.fetch_add(1, SeqCst), thread::yield_now()).1);
            late.join().unwrap()
        })
    });
    assert!(latest.contains(&100) && latest.contains(&1), "{latest:?}");
}

#[test]
fn a_task_that_spins_starves_nobody() {
    let spins: [fn(&channel::Receiver<()>); 2] =
        [|_| thread::yield_now(), |idle| _ = idle.try_recv()];
    for spin in spins {
        simulation().check(0..10, move || {
            let (done, (_sender, idle)) = (AtomicBool::new(false), channel::bounded(1));
            thread::scope(|scope| {
                scope.spawn(|| (thread::sleep(MILLI), done.store(true, SeqCst)));
                while !done.load(SeqCst) {
                    spin(&idle);
                }
            });
        });
    }
}

/// All that could differ between two processes.
fn fingerprint() -> String {
    let (mut near, mut far) = tcp_pair();
    let address = near.local_addr().unwrap();
    let writer = thread::spawn(move || near.write_all(&[0; 5000]).is_ok());
    let reads: Vec<_> =
        std::iter::from_fn(|| far.read(&mut [0; 700]).ok().filter(|&n| n > 0)).collect();
    let (ids, keys) = (
        [thread::current().id(), writer.thread().id()],
        HashSet::<u32>::from_iter(0..9),
    );
    let (order, now) = (
        interleaving(vm::safepoint),
        (Instant::now(), SystemTime::now()),
    );
    format!(
        "{address} {reads:?} {ids:?} {keys:?} {order} {now:?} {}",
        fastrand::u64(..)
    )
}

#[test]
fn a_seed_gives_the_same_run_in_another_process_and_beside_others() {
    let runs =
        || Vec::from_iter((0..20).map(|seed| simulation().faults(true).run(seed, fingerprint)));
    let Some(child) = isolated(|| println!("{:?}", runs())) else {
        return;
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert_mentions(
                    String::from_utf8_lossy(&child.stdout),
                    &[&format!("{:?}", runs())],
                )
            });
        }
    });
    assert_eq!(HashSet::<String>::from_iter(runs()).len(), 20);
}

#[test]
fn ids_stay_unique_although_their_numbers_repeat() {
    let [first, second] = [0, 0].map(|seed| sim::run(seed, || thread::current().id()));
    assert!(first != second && first.as_u64() == second.as_u64());
}

#[test]
fn check_names_the_first_seed_that_fails_and_that_seed_replays() {
    let race = || assert_ne!(interleaving(vm::safepoint), "baab", "that order");
    let seed = (0..)
        .find(|&seed| sim::run(seed, || interleaving(vm::safepoint)) == "baab")
        .unwrap();
    let message = failure(|| sim::check(0..1000, race));
    assert_mentions(message, &[&format!("seed {seed}:"), "that order"]);
    assert_mentions(failure(|| sim::run(seed, race)), &["that order"]);
}

#[test]
fn running_twice_finds_state_that_steers_from_outside() {
    let (twice, mut runs) = (simulation().twice(true), 0);
    twice.check(0..20, || drop(fingerprint()));
    let leaky = move || {
        runs += 1;
        thread::sleep(MILLI * runs);
    };
    assert_mentions(
        failure(|| twice.check(5..9, leaky)),
        &["seed 5", "two runs differ"],
    );
}

#[test]
fn hooks_run_for_tasks_and_not_for_jobs() {
    static STARTS: AtomicU32 = AtomicU32::new(0);
    struct Counting;
    impl vm::Hooks for Counting {
        fn start(&self, _: *mut ()) {
            STARTS.fetch_add(1, SeqCst);
        }
    }
    let simulation = sim::Builder::new().runtime(|| sapwood::Runtime::builder().hooks(Counting));
    simulation.run(0, || {
        thread::spawn(|| sapwood::blocking(|| ())).join().unwrap();
        assert_eq!(
            sapwood::Handle::current()
                .stop_the_world(MILLI, |_| 7)
                .unwrap(),
            7
        );
    });
    assert_eq!(STARTS.load(SeqCst), 2);
}

#[test]
fn each_task_of_each_run_has_fresh_thread_locals_and_the_same_hash_keys() {
    use std::hash::{BuildHasher, RandomState};
    thread_local!(static OWN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    crate::outcomes(&crate::simulation(), || {
        let all_started = sapwood::sync::Barrier::new(3);
        sapwood::thread::scope(|scope| {
            let all_started = &all_started;
            let tasks = [1, 2, 3].map(|number| {
                scope.spawn(move || {
                    assert_eq!(OWN.replace(number), 0);
                    all_started.wait();
                    assert_eq!(OWN.get(), number);
                    RandomState::new().hash_one(0)
                })
            });
            tasks.map(|task| task.join().unwrap())
        })
    });
}
