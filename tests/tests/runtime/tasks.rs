//! Spawning, names, panics and counters.

use crate::{Flag, is_green, parked, release};
use sapwood::{Handle, thread};
use sapwood_tests::{each_config, scenario, until, until_parked};
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};

scenario! {
    fn a_tree_of_spawns_returns_its_sum() {
        fn leaves(depth: u32) -> u32 {
            if depth == 0 {
                return 1;
            }
            let halves = [(); 2].map(|()| thread::spawn(move || leaves(depth - 1)));
            halves.map(|half| half.join().unwrap()).iter().sum()
        }
        assert_eq!(leaves(7), 128);
    }

    fn a_large_closure_and_a_large_result_arrive_whole() {
        let bytes = [7_u8; 16 << 10];
        assert_eq!(thread::spawn(move || bytes).join().unwrap(), bytes);
    }

    fn a_panic_ends_one_task_and_reaches_its_joiner() {
        let bystanders = parked(3, thread::panicking);
        let panic = thread::spawn(|| panic_any(42_u8)).join().unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&42_u8));
        assert_eq!(release(bystanders), [false; 3]);
    }

    fn a_detached_result_that_panics_in_drop_harms_nobody() {
        struct Bomb(Flag);
        impl Drop for Bomb {
            fn drop(&mut self) {
                self.0.raise();
                panic!("dropped");
            }
        }
        let dropped = Flag::default();
        let bomb = dropped.clone();
        let task = parked(1, move || Bomb(bomb.clone())).remove(0).thread().clone();
        task.unpark();
        until(|| dropped.is_raised());
        assert_eq!(thread::spawn(|| 1).join().unwrap(), 1);
    }

    fn a_name_is_any_text() {
        for name in ["", "wörker 1", "two\nlines", &"long".repeat(100)] {
            let builder = thread::Builder::new().name(name.to_owned());
            let task = builder.spawn(thread::current).unwrap();
            let outside = task.thread().clone();
            let inside = task.join().unwrap();
            assert_eq!((inside.name(), outside.name()), (Some(name), Some(name)));
            assert_eq!(inside.id(), outside.id());
        }
        assert_eq!(thread::spawn(thread::current).join().unwrap().name(), None);
    }

    fn counters_follow_what_tasks_do() {
        let runtime = Handle::current();
        let before = runtime.stats();
        let tasks = parked(10, || ());
        until(|| runtime.stats().parks >= before.parks + 10);
        let during = runtime.stats();
        assert_eq!(during.spawns, before.spawns + 10);
        assert_eq!(during.live_tasks, before.live_tasks + 10);

        release(tasks);
        let after = runtime.stats();
        assert_eq!(after.live_tasks, before.live_tasks);
        until(|| runtime.stats().pooled_stacks >= 10);
        if is_green() {
            let wakes = |stats: &sapwood::Stats| stats.local_wakes + stats.remote_wakes;
            assert!(wakes(&after) >= wakes(&during) + 10, "{during:?} then {after:?}");
            until(|| runtime.stats().polls > 0);
        }
    }
}

each_config! {
    fn run_passes_a_panic_on_and_the_runtime_survives(config) {
        let runtime = config.runtime();
        let panic = catch_unwind(AssertUnwindSafe(|| runtime.run(|| panic_any(1_u8)))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&1_u8));
        assert_eq!(runtime.run(|| 2), 2);
    }

    fn a_plain_thread_spawns_and_wakes_while_every_worker_sleeps(config) {
        let runtime = config.runtime();
        for round in 0..40 {
            // The pauses grow, so that workers are met searching, dozing off and asleep.
            let pause = || std::thread::sleep(std::time::Duration::from_micros(round * round));
            pause();
            let task = runtime.handle().spawn(move || {
                thread::park();
                round
            });
            until_parked(task.thread());
            pause();
            assert_eq!(release(vec![task]), [round]);
        }
    }

    fn a_task_of_one_runtime_wakes_and_joins_a_task_of_another(config) {
        let (first, second) = (config.runtime(), config.runtime());
        let tasks = first.run(|| parked(3, || 5));
        assert_eq!(second.run(|| release(tasks)), [5; 3]);
        let spawns = [first, second].map(|runtime| runtime.handle().stats().spawns);
        assert_eq!(spawns, [4, 1]);
    }
}

#[test]
fn main_needs_no_runtime_of_its_own() {
    sapwood_tests::watch(|| assert_eq!(release(parked(3, || 5)), [5; 3]));
}
