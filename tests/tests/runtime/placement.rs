//! Which worker a pinned task gets.

use crate::{Flag, LONG, SHORT, parked, release};
use sapwood::thread::{self, Builder, JoinHandle, worker_index};
use sapwood::{Backend, Handle, Runtime};
use sapwood_tests::{Config, leak, until, until_parked, watch};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// No worker counts as held in these, however loaded the machine is, unless it really blocks.
fn shared(workers: usize) -> Runtime {
    let builder = Config::Shared.builder().backend(Backend::Green);
    builder.workers(workers).time_slice(LONG).build().unwrap()
}

/// Starts tasks one at a time, from the calling plain thread. Each parks, and then returns its worker.
fn start(runtime: &Runtime, count: usize, builder: fn() -> Builder) -> Vec<JoinHandle<usize>> {
    let start = |_| {
        let task = builder().spawn_on(runtime.handle(), || {
            (thread::park(), worker_index().unwrap()).1
        });
        task.inspect(|task| until_parked(task.thread())).unwrap()
    };
    (0..count).map(start).collect()
}

fn count_by_worker<const N: usize>(tasks: Vec<JoinHandle<usize>>) -> [usize; N] {
    let homes = release(tasks);
    std::array::from_fn(|worker| homes.iter().filter(|&&home| home == worker).count())
}

#[test]
fn a_pinned_task_never_changes_thread() {
    fn wander() {
        let home = std::thread::current().id();
        for step in 0..60 {
            match step % 3 {
                0 => thread::yield_now(),
                1 => thread::sleep(Duration::from_micros(100)),
                _ => thread::spawn(|| ()).join().unwrap(),
            }
            assert_eq!(std::thread::current().id(), home);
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
fn tasks_that_stay_are_shared_out_evenly() {
    watch(|| {
        let runtime = shared(2);
        let [first, second] = count_by_worker(start(&runtime, 200, Builder::new));
        assert!(first.abs_diff(second) <= 2, "{first} and {second}");
    });
}

#[test]
fn new_tasks_go_to_the_worker_that_has_fewer_and_ended_ones_no_longer_count() {
    watch(|| {
        let runtime = shared(2);
        for (crowded, expected) in [(|| Builder::new().worker(0)) as fn() -> _, || {
            Builder::new().worker(1)
        }]
        .into_iter()
        .zip([1, 0])
        {
            let old = start(&runtime, 100, crowded);
            let counts = count_by_worker::<2>(start(&runtime, 60, Builder::new));
            assert!(counts[expected] >= 58, "{counts:?}");
            release(old);
        }
    });
}

#[test]
fn tasks_that_have_not_started_leave_a_worker_that_is_blocked() {
    watch(|| {
        let (runtime, gate) = (shared(2), leak(std::sync::RwLock::new(())));
        let (closed, blocked) = (gate.write(), leak(Flag::default()));
        let old = start(&runtime, 100, || Builder::new().worker(1));
        let block = || (blocked.raise(), drop(gate.read()));
        let blocker = Builder::new()
            .worker(0)
            .spawn_on(runtime.handle(), block)
            .unwrap();
        blocked.spin();
        assert_eq!(count_by_worker::<1>(start(&runtime, 20, Builder::new)), [0]);
        drop(closed);
        blocker.join().unwrap();
        release(old);
    });
}

#[test]
fn a_task_that_could_move_stays_with_the_one_that_is_spawned_beside_it() {
    watch(|| {
        let runtime = Config::SeveralWorkers
            .builder()
            .backend(Backend::Green)
            .build()
            .unwrap();
        runtime.run(|| {
            let helper = Builder::new()
                .beside(&thread::current())
                .spawn(worker_index);
            let (home, me) = (helper.unwrap().join().unwrap(), thread::current());
            for worker in 0..8 {
                let me = me.clone();
                // Otherwise it would follow this waker.
                Builder::new()
                    .worker(worker)
                    .spawn(move || (until_parked(&me), me.unpark()))
                    .unwrap();
                thread::park();
                assert_eq!(worker_index(), home);
            }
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
            std::thread::sleep(SHORT / 1000);
        }
        until(|| Handle::current().stats().live_tasks == 17);
    };
    watch(move || {
        Config::Shared
            .builder()
            .workers(2)
            .build()
            .unwrap()
            .run(spawn_until_all_start)
    });
}
