//! The order in which one worker serves its tasks. These count turns, not time.

use crate::{Flag, SHORT};
use sapwood::{Backend, channel, thread, vm};
use sapwood_tests::{Config, leak, until, until_parked, watch};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn on_one_worker(test: fn()) {
    for config in [Config::OneWorker, Config::Migrating] {
        let builder = config.builder().backend(Backend::Green).workers(1);
        watch(move || builder.time_slice(SHORT / 10).build().unwrap().run(test));
    }
}

const IN_FLIGHT: usize = 100;

#[test]
fn requests_that_one_task_keeps_in_flight_start_about_in_order() {
    on_one_worker(|| {
        let (done, finished) = leak(channel::unbounded());
        let admit = |number: usize| drop(thread::spawn(move || done.send(number)));
        // The first tasks of a new parent would be taken for a tree.
        thread::sleep(SHORT / 20);
        (0..IN_FLIGHT).for_each(admit);
        for position in 0..30 * IN_FLIGHT {
            let number = finished.recv().unwrap();
            assert!(
                position.abs_diff(number) <= 2 * IN_FLIGHT,
                "{number} came at {position}"
            );
            admit(IN_FLIGHT + position);
        }
    });
}

#[test]
fn requests_that_each_start_their_successor_all_advance() {
    fn request(steps: &'static AtomicUsize, total: &'static AtomicUsize) {
        steps.fetch_add(1, SeqCst);
        if total.fetch_add(1, SeqCst) < 30 * IN_FLIGHT {
            thread::spawn(move || request(steps, total));
        }
    }
    on_one_worker(|| {
        let total = leak(AtomicUsize::new(0));
        let chains = leak([const { AtomicUsize::new(0) }; IN_FLIGHT]);
        chains
            .iter()
            .for_each(|steps| drop(thread::spawn(move || request(steps, total))));
        until(|| total.load(SeqCst) >= 30 * IN_FLIGHT);
        assert!(
            chains.iter().all(|steps| steps.load(SeqCst) >= 10),
            "{chains:?}"
        );
    });
}

#[test]
fn a_tree_of_spawns_runs_depth_first() {
    /// Returns the most parents that were waiting at once.
    fn node(depth: u32, waiting: &'static AtomicUsize) -> usize {
        if depth == 0 {
            return waiting.load(SeqCst);
        }
        waiting.fetch_add(1, SeqCst);
        let children = [(); 4].map(|()| thread::spawn(move || node(depth - 1, waiting)));
        let most = children
            .into_iter()
            .map(|child| child.join().unwrap())
            .max();
        waiting.fetch_sub(1, SeqCst);
        most.unwrap()
    }
    on_one_worker(|| {
        let most = node(7, leak(AtomicUsize::new(0)));
        assert!(most < 2500, "{most} of 5,461 parents waited at once");
    });
}

/// Starts tasks that loop on `safepoint` until `stop`, and returns the count of their turns.
fn start_loops(stop: &Flag) -> &'static AtomicUsize {
    let (last, turns) = leak((AtomicUsize::new(0), AtomicUsize::new(0)));
    let started = leak(AtomicUsize::new(0));
    for id in 1..=10 {
        let stop = stop.clone();
        thread::spawn(move || {
            started.fetch_add(1, SeqCst);
            while !stop.is_raised() {
                turns.fetch_add(usize::from(last.swap(id, SeqCst) != id), SeqCst);
                vm::safepoint();
            }
        });
    }
    until(|| started.load(SeqCst) == 10);
    turns
}

#[test]
fn a_woken_task_goes_ahead_of_those_that_have_used_their_slice() {
    on_one_worker(|| {
        let (stop, me) = (Flag::default(), thread::current());
        let turns = start_loops(&stop);
        let waker = std::thread::spawn(move || {
            until_parked(&me);
            me.unpark();
            turns.load(SeqCst)
        });
        thread::park();
        let ran_at = turns.load(SeqCst);
        stop.raise();
        assert!(ran_at <= waker.join().unwrap() + 1);
    });
}

/// Starts a task that answers calls, and returns a function that makes one.
fn start_helper() -> impl Fn() {
    let ((ping, pings), (pong, pongs)) = (channel::bounded(1), channel::bounded(1));
    thread::spawn(move || pings.iter().try_for_each(|()| pong.send(())));
    move || {
        ping.send(()).unwrap();
        pongs.recv().unwrap();
    }
}

#[test]
fn tasks_that_talk_get_a_slice_for_each_that_a_loop_uses() {
    on_one_worker(|| {
        let stop = Flag::default();
        let (turns, call) = (start_loops(&stop), start_helper());
        let before = turns.load(SeqCst);
        // Together these take far less than a slice.
        (0..200).for_each(|_| call());
        let taken = turns.load(SeqCst) - before;
        stop.raise();
        assert!(taken < 40, "the loops had {taken} turns during 200 calls");
    });
}

#[test]
fn tasks_that_have_used_their_slice_still_get_turns() {
    on_one_worker(|| {
        let stop = Flag::default();
        let (turns, call) = (start_loops(&stop), start_helper());
        let before = turns.load(SeqCst);
        while turns.load(SeqCst) < before + 20 {
            call();
        }
        stop.raise();
    });
}

#[test]
fn a_task_that_has_yielded_is_not_starved_by_new_ones_that_use_their_slice() {
    fn relay(stop: Flag, turns: &'static AtomicUsize) {
        let turn = turns.fetch_add(1, SeqCst);
        if !stop.is_raised() {
            thread::spawn(move || relay(stop, turns));
            while turns.load(SeqCst) == turn + 1 {
                vm::safepoint();
            }
        }
    }
    on_one_worker(|| {
        let (stop, turns) = (Flag::default(), leak(AtomicUsize::new(0)));
        let theirs = stop.clone();
        thread::spawn(move || relay(theirs, turns));
        while turns.load(SeqCst) < 20 {
            thread::yield_now();
        }
        stop.raise();
    });
}
