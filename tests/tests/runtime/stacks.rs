//! Stack sizes, running out of stacks and threads, and giving memory back.

use crate::{assert_mentions, is_green, parked, release, use_stack};
use sapwood::{Backend, Handle, Runtime, thread, vm};
use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::{may_block, on_worker_stack};
use sapwood_tests::{Config, assert_passed, each_config, isolated, scenario, until, until_parked};
use std::hint::black_box;
use std::io::ErrorKind;
use std::panic::{catch_unwind, resume_unwind};
use std::time::Duration;

scenario! {
    fn a_task_gets_the_stack_size_of_its_runtime() {
        thread::spawn(|| use_stack(900 << 10)).join().unwrap();
    }

    fn a_task_gets_the_stack_size_that_it_asks_for() {
        for (size, used) in [(8 << 20, 7 << 20), (100_001, 80_000), (0, 1024)] {
            let builder = thread::Builder::new().stack_size(size);
            builder.spawn(move || use_stack(used)).unwrap().join().unwrap();
        }
    }

    fn a_call_on_the_workers_stack_may_nest_wait_and_panic() {
        let visit = || {
            let (own, leaves) = (vm::stack_bounds(), is_green() && may_block());
            let is_on_own = || {
                let local = 0;
                own.contains(&black_box(&raw const local).addr())
            };
            for _ in 0..10 {
                let outer = on_worker_stack(|| {
                    let kept = black_box([7_u8; 1024]);
                    on_worker_stack(|| use_stack(16 << 10));
                    // If this let the other tasks run, they would come to the same place.
                    thread::yield_now();
                    thread::sleep(Duration::from_micros(50));
                    assert_eq!(black_box(&kept), &[7; 1024]);
                    is_on_own()
                });
                assert_eq!(outer, !leaves);
                thread::yield_now();
            }
            let panicked = catch_unwind(|| on_worker_stack(|| resume_unwind(Box::new(()))));
            assert!(panicked.is_err() && on_worker_stack(is_on_own) != leaves);
        };
        [(); 4].map(|()| thread::spawn(visit)).into_iter().for_each(|it| it.join().unwrap());
    }

    fn an_absurd_stack_size_is_refused() {
        let error = thread::Builder::new().stack_size(usize::MAX).spawn(|| ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_mentions(&error.to_string(), &["stack size", "1 GiB"]);
    }
}

each_config! {
    fn running_out_of_stacks_names_the_limit_and_spares_running_tasks(config) {
        fn test() {
            let running = parked(5, || 1);
            // No stack of this size is pooled.
            let spawn = || thread::Builder::new().stack_size(3 << 20).spawn(|| 2);
            // Once a larger one has been had, only the task finds that there is none.
            thread::Builder::new().stack_size(4 << 20).spawn(|| ()).unwrap().join().unwrap();
            let fault = fault::arm(Site::MapStack, libc::ENOMEM, 1, 0);
            if is_green() {
                let panic = spawn().unwrap().join().unwrap_err();
                assert_mentions(panic.downcast_ref::<String>().unwrap(), &["vm.max_map_count"]);
            }
            let error = spawn().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert_mentions(&error.to_string(), &["3072 KiB", "vm.max_map_count", "ulimit -v"]);
            assert_eq!(release(running), [1; 5]);

            drop(fault);
            assert_eq!(spawn().unwrap().join().unwrap(), 2);
            assert_eq!(Handle::current().stats().live_tasks, 1);
        }
        assert_passed(isolated(|| config.run(test)));
    }
}

#[test]
fn a_thread_that_cannot_start_is_an_error_from_spawn() {
    assert_passed(isolated(|| {
        Config::Threads.run(|| {
            let fault = fault::arm(Site::ThreadSpawn, libc::EAGAIN, 1, 0);
            let error = thread::Builder::new().spawn(|| ()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
            assert_eq!(Handle::current().stats().live_tasks, 1);
            drop(fault);
            assert_eq!(thread::spawn(|| 1).join().unwrap(), 1);
        });
    }));
}

#[test]
fn a_worker_that_cannot_start_is_an_error_from_build() {
    assert_passed(isolated(|| {
        let build = || {
            Runtime::builder()
                .backend(Backend::Green)
                .workers(8)
                .build()
        };
        for seed in 0..10 {
            let fault = fault::arm(Site::ThreadSpawn, libc::EAGAIN, 4, seed * 100);
            let failed = build().is_err();
            assert_eq!(failed, fault.hits() > 0);
        }
        assert_eq!(build().unwrap().run(|| 1), 1);
    }));
}

/// How many of the pages that hold `addresses` are in memory.
#[allow(unsafe_code)]
fn resident(addresses: &[usize]) -> usize {
    // SAFETY: no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let is_resident = |address: &&usize| {
        let mut state = 0;
        // SAFETY: the answer for one page is one byte. An unmapped page is an error.
        let mapped = unsafe { libc::mincore((*address / page * page) as _, page, &mut state) } == 0;
        mapped && state & 1 == 1
    };
    addresses.iter().filter(is_resident).count()
}

#[test]
fn the_stacks_of_finished_tasks_are_released() {
    fn stack_address() -> usize {
        let local = 0_u8;
        std::hint::black_box(&raw const local).addr()
    }
    fn crowd(config: Config, count: usize, stack_size: usize) -> (Runtime, Vec<usize>) {
        let runtime = config.runtime();
        let stacks = runtime.run(move || {
            let builder = || thread::Builder::new().stack_size(stack_size);
            let spawn = |_| builder().spawn(|| (thread::park(), stack_address()).1);
            let tasks: Vec<_> = (0..count).map(spawn).map(Result::unwrap).collect();
            tasks.iter().for_each(|task| until_parked(task.thread()));
            release(tasks)
        });
        assert!(runtime.handle().stats().pooled_stacks as usize >= count * 5 / 6);
        (runtime, stacks)
    }
    assert_passed(isolated(|| {
        // Workers cache stacks of their runtime's size, and those may keep every chunk mapped.
        let crowds = [
            Config::SeveralWorkers,
            Config::Shared,
            Config::Migrating,
            Config::Threads,
        ]
        .map(|config| (crowd(config, 600, 1 << 20), crowd(config, 120, 512 << 10)));
        for ((_runtime, stacks), (uncached, _)) in crowds {
            until(|| resident(&stacks) < 200);
            until(|| uncached.handle().stats().pooled_stacks < 10);
        }
    }));
}

each_config! {
    fn the_stacks_that_workers_keep_for_reuse_are_released(config) {
        fn deep_address() -> usize {
            use_stack(600 << 10);
            thread::park();
            let local = 0_u8;
            std::hint::black_box(&raw const local).addr() - (512 << 10)
        }
        assert_passed(isolated(|| {
            let runtime = config.runtime();
            let pages = runtime.run(|| {
                let tasks: Vec<_> = (0..20).map(|_| thread::spawn(deep_address)).collect();
                tasks.iter().for_each(|task| until_parked(task.thread()));
                release(tasks)
            });
            until(|| resident(&pages) == 0);
        }));
    }
}

scenario! {
    fn detached_tasks_leave_nothing_behind() {
        let token = std::sync::Arc::new(());
        for _ in 0..if is_green() { 20_000 } else { 200 } {
            let token = token.clone();
            thread::spawn(move || token);
        }
        until(|| std::sync::Arc::strong_count(&token) == 1);
        until(|| Handle::current().stats().live_tasks == 1);
        let pooled = Handle::current().stats().pooled_stacks;
        assert!(pooled < 1000, "{pooled} stacks for tasks that never parked");
    }
}

each_config! {
    #[cfg(target_os = "linux")]
    fn a_stack_that_cannot_be_had_is_an_error_of_the_spawn(config) {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        assert_passed(isolated(|| config.run(|| {
            let limit = Rlimit { current: Some(512 << 20), ..getrlimit(Resource::Data) };
            setrlimit(Resource::Data, limit).unwrap();
            let error = thread::Builder::new().stack_size(1 << 30).spawn(|| ()).unwrap_err();
            assert!(error.to_string().contains("ulimit -d"), "{error}");
            thread::spawn(|| ()).join().unwrap();
        })));
    }
}
