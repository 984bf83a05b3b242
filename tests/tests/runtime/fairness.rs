//! No task starves the others. Each test hangs, and so fails, if one does.

use crate::{Flag, LONG, SHORT, is_green, parked, release};
use sapwood::reactor::{Interest, wait_ready};
use sapwood::{Backend, Deadline, Handle, thread};
use sapwood_tests::{Config, scenario, until, until_parked};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Needs a new task, a timer, the poller and a wake from a plain thread to get their turn.
fn use_every_queue() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let waiter = thread::spawn(move || wait_ready(&reader, Interest::Read, Deadline::NEVER));
    until_parked(waiter.thread());
    thread::sleep(SHORT);
    writer.write_all(b"x").unwrap();
    waiter.join().unwrap().unwrap();

    let (runtime, me) = (Handle::current(), thread::current());
    std::thread::spawn(move || runtime.spawn(move || me.unpark()));
    thread::park();
}

scenario! {
    fn a_ping_pong_pair_starves_nobody() {
        let (stop, rounds) = (Flag::default(), Arc::new(AtomicU64::new(0)));
        let third = parked(1, || 3);
        let pair = thread::spawn({
            let (stop, rounds) = (stop.clone(), rounds.clone());
            move || {
                let rally = |other: &thread::Thread| {
                    while !stop.is_raised() {
                        other.unpark();
                        thread::park();
                        rounds.fetch_add(1, SeqCst);
                    }
                    other.unpark();
                };
                let ping = thread::current();
                thread::scope(|scope| rally(scope.spawn(|| rally(&ping)).thread()));
            }
        });
        until(|| rounds.load(SeqCst) > 100);
        assert_eq!(release(third), [3]);
        use_every_queue();
        let so_far = rounds.load(SeqCst);
        until(|| rounds.load(SeqCst) > so_far);
        stop.raise();
        pair.join().unwrap();
    }

    fn a_task_that_only_yields_starves_nobody() {
        let stop = Flag::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.is_raised() {
                    thread::yield_now();
                }
            });
            use_every_queue();
            stop.raise();
        });
    }

    fn an_endless_chain_of_spawns_starves_nobody() {
        fn relay(stop: Flag) {
            if !stop.is_raised() {
                thread::spawn(|| relay(stop));
            }
        }
        let stop = Flag::default();
        relay(stop.clone());
        use_every_queue();
        stop.raise();
        until(|| Handle::current().stats().live_tasks == 1);
    }

    fn a_task_whose_descriptor_is_always_ready_starves_nobody() {
        let (_reader, writer) = std::io::pipe().unwrap();
        let stop = Flag::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.is_raised() {
                    wait_ready(&writer, Interest::Write, Deadline::NEVER).unwrap();
                }
            });
            use_every_queue();
            stop.raise();
        });
    }
}

/// Counts rounds, since on a busy machine the monitor would let the third task in sooner or later.
#[test]
fn a_task_waits_for_few_rounds_of_a_pair_that_wake_each_other() {
    const ROUNDS: u64 = 2000;
    fn longest_wait() -> u64 {
        let rounds = AtomicU64::new(0);
        let ping = || {
            let me = thread::current();
            let pong = thread::spawn(move || {
                for _ in 0..ROUNDS {
                    thread::park();
                    me.unpark();
                }
            });
            for _ in 0..ROUNDS {
                pong.thread().unpark();
                thread::park();
                rounds.fetch_add(1, SeqCst);
            }
        };
        thread::scope(|scope| {
            scope.spawn(ping);
            let (mut seen, mut longest) = (0, 0);
            while seen < ROUNDS {
                thread::yield_now();
                let before = std::mem::replace(&mut seen, rounds.load(SeqCst));
                longest = longest.max(seen - before);
            }
            longest
        })
    }
    sapwood_tests::watch(|| {
        for config in [Config::OneWorker, Config::Migrating] {
            let builder = config.builder().backend(Backend::Green).workers(1);
            let longest = builder.build().unwrap().run(longest_wait);
            assert!(longest < 200, "{config:?}: it waited for {longest} rounds");
        }
    });
}

/// Nobody else polls for a local runtime.
#[test]
fn a_reader_waits_for_few_time_slices_of_a_loop() {
    sapwood_tests::watch(|| {
        crate::local::local().run(|| {
            // The poll after every 64th turn cannot be in time for all of them.
            for _ in 0..3 {
                let (reader, mut writer) = std::io::pipe().unwrap();
                let reading = thread::spawn(move || wait_ready(&reader, Interest::Read, LONG));
                until_parked(reading.thread());
                writer.write_all(b"x").unwrap();
                let slices = || Handle::current().stats().preemptions;
                let before = slices();
                while !reading.is_finished() {
                    sapwood::vm::safepoint();
                }
                assert!(slices() - before < 8);
                reading.join().unwrap().unwrap();
            }
        });
    });
}

/// On an idle runtime a timer wakes a task that then spins.
fn others_keep_their_io_and_timers_beside_a_spinner(config: Config) {
    let runtime = config.runtime();
    let (spinning, stop) = (Flag::default(), Flag::default());
    let spinner = runtime.handle().spawn({
        let (spinning, stop) = (spinning.clone(), stop.clone());
        move || {
            thread::sleep(SHORT);
            spinning.raise();
            stop.spin();
        }
    });
    until(|| spinning.is_raised());
    runtime.run(use_every_queue);
    stop.raise();
    spinner.join().unwrap();
}

#[test]
fn a_spinner_holds_only_its_own_worker() {
    for config in [
        Config::SeveralWorkers,
        Config::Shared,
        Config::Migrating,
        Config::Threads,
    ] {
        sapwood_tests::watch(move || others_keep_their_io_and_timers_beside_a_spinner(config));
    }
}

scenario! {
    fn a_task_spawned_by_one_that_then_computes_is_stolen(config) {
        let ran = Flag::default();
        let child = ran.clone();
        thread::spawn(move || child.raise());
        if config == Config::OneWorker {
            return until(|| ran.is_raised());
        }
        ran.spin();
        // A pinned task is sent to its worker.
        until(|| !is_green() || config == Config::Shared || Handle::current().stats().steals > 0);
    }
}

#[test]
fn a_busy_worker_takes_a_task_from_outside_at_its_next_switch() {
    sapwood_tests::watch(|| {
        let builder = Config::OneWorker.builder().backend(Backend::Green);
        builder.build().unwrap().run(|| {
            let runtime = Handle::current();
            // std's join holds the worker until the task is queued.
            let task = std::thread::spawn(move || runtime.spawn(|| ()))
                .join()
                .unwrap();
            (0..2).for_each(|_| thread::yield_now());
            assert!(task.is_finished());
        });
    });
}
