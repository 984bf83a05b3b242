//! Finished tasks and runtimes give their memory back, and running out of it is an error.

use crate::{assert_mentions, is_green, parked, release};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sapwood::{Handle, thread};
use sapwood_tests::{
    Config, Heap, address_space_kib, assert_passed, each_config, isolated, mapped_stack_kib, until,
    until_parked,
};

#[global_allocator]
static ALLOCATOR: Heap = Heap;

/// Runs 50 tasks that each leave a timer and a result behind, and joins half of them.
fn come_and_go() {
    let spawn = |_| {
        thread::spawn(|| {
            thread::park_timeout(crate::LONG);
            vec![0_u8; 64]
        })
    };
    let mut tasks: Vec<_> = (0..50).map(spawn).collect();
    for detached in tasks.drain(25..) {
        thread::yield_now();
        detached.thread().unpark();
    }
    release(tasks);
    until(|| Handle::current().stats().live_tasks == 1);
}

/// Parks tasks with huge stacks in `tasks` until one cannot start, and returns why.
fn exhaust(tasks: &mut Vec<thread::JoinHandle<()>>) -> String {
    loop {
        assert!(tasks.len() < 10, "the limit does not hold");
        match thread::Builder::new()
            .stack_size(512 << 20)
            .spawn(thread::park)
        {
            Ok(task) => {
                until(|| task.is_finished() || task.thread().is_parked());
                if task.is_finished() {
                    return *task.join().unwrap_err().downcast().unwrap();
                }
                tasks.push(task);
            }
            Err(error) => return error.to_string(),
        }
    }
}

each_config! {
    fn the_heap_of_joined_and_detached_tasks_is_released(config) {
        assert_passed(isolated(|| config.run(|| {
            (0..3).for_each(|_| come_and_go());
            let before = Heap::live_bytes();
            (0..if is_green() { 200 } else { 10 }).for_each(|_| come_and_go());
            // Queues and tables may have grown, but by less than a word for each green task.
            until(|| Heap::live_bytes() - before < 64 << 10);
        })));
    }

    fn the_run_queues_never_allocate_under_the_thread_locals_of_a_task_that_has_given_way(config) {
        if matches!(config, Config::Shared | Config::Migrating) {
            return;
        }
        // Each is resumed just as the one before it joins a queue that has never been so long.
        let spawn = |_| thread::spawn(|| {
            let before = Heap::own_allocations();
            thread::park();
            thread::yield_now();
            assert_eq!(Heap::own_allocations(), before);
        });
        config.run(move || {
            let tasks: Vec<_> = (0..100).map(spawn).collect();
            tasks.iter().for_each(|task| until_parked(task.thread()));
            release(tasks);
        });
    }

    fn a_runtime_that_ends_unmaps_its_stacks(config) {
        assert_passed(isolated(|| {
            let before = mapped_stack_kib();
            let runtime = config.runtime();
            let tasks = runtime.run(|| parked(40, || ()));
            assert!(mapped_stack_kib() >= before + 40 * 1024);
            release(tasks);
            drop(runtime);
            until(|| mapped_stack_kib() == before);
        }));
    }

    fn a_full_address_space_fails_the_spawn_and_spares_running_tasks(config) {
        assert_passed(isolated(|| config.run(|| {
            let mut tasks = parked(5, || ());
            let usual = getrlimit(Resource::As);
            // Room for two stacks, and some for the allocator however many arenas it takes.
            let current = Some((address_space_kib() as u64 + (1504 << 10)) << 10);
            setrlimit(Resource::As, Rlimit { current, ..usual }).unwrap();
            assert_mentions(&exhaust(&mut tasks), &["524288 KiB", "ulimit -v"]);
            assert!(tasks.len() > 5, "no stack fitted");

            setrlimit(Resource::As, usual).unwrap();
            tasks.push(thread::Builder::new().stack_size(512 << 20).spawn(|| ()).unwrap());
            release(tasks);
        })));
    }
}
