//! Each task has its own panics, and may wait in the middle of one.

use crate::{Flag, SHORT};
use sapwood::sync::Mutex;
use sapwood::{channel, thread, vm};
use sapwood_tests::{assert_passed, each_config, isolated, scenario, until_parked};
use std::panic::{resume_unwind, set_hook, take_hook};
use std::time::Instant;

each_config! {
    fn a_panic_hook_may_write_a_crash_log(config) {
        assert_passed(isolated(|| {
            let directory = tempfile::tempdir().unwrap();
            let logs = directory.path().to_owned();
            set_hook(Box::new(move |_| {
                thread::sleep(SHORT);
                sapwood::fs::write(logs.join(thread::current().id().as_u64().to_string()), "crash").unwrap();
            }));
            config.run(|| {
                let tasks: Vec<_> = (0..12).map(|_| thread::spawn(|| panic!())).collect();
                assert!(tasks.into_iter().all(|task| task.join().is_err()));
            });
            drop(take_hook());
            assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 12);
        }));
    }

    fn a_panic_hook_may_be_made_to_yield(config) {
        assert_passed(isolated(|| {
            let (reports, reported) = channel::unbounded();
            set_hook(Box::new(move |_| {
                let own = Mutex::new(());
                (0..3000).for_each(|_| drop(own.lock()));
                let start = Instant::now();
                while start.elapsed() < SHORT {
                    vm::safepoint();
                }
                reports.send(()).unwrap();
            }));
            let runtime = config.builder().time_slice(SHORT / 20).build().unwrap();
            let panicked = runtime.run(|| {
                let tasks: Vec<_> = (0..12).map(|_| thread::spawn(|| panic!())).collect();
                tasks.into_iter().filter_map(|task| task.join().err()).count()
            });
            drop(take_hook());
            assert_eq!((panicked, reported.len()), (12, 12));
        }));
    }
}

scenario! {
    fn a_lock_is_poisoned_exactly_when_its_own_holder_panics() {
        /// Flushes, as a buffered file does, and notes whether its task is unwinding.
        struct Waits<'a>(&'a mut [bool; 2]);
        impl Drop for Waits<'_> {
            fn drop(&mut self) {
                self.0[0] = thread::panicking();
                thread::sleep(SHORT / 4);
                self.0[1] = thread::panicking();
            }
        }
        let mut tasks: Vec<_> = (0..100).map(|_| (Mutex::new(()), [false; 2])).collect();
        thread::scope(|scope| {
            for (index, (lock, seen)) in tasks.iter_mut().enumerate() {
                let work = move || {
                    let (_held, _waits) = (lock.lock(), Waits(seen));
                    thread::yield_now();
                    if index % 2 == 0 {
                        resume_unwind(Box::new("on purpose"));
                    }
                };
                scope.spawn(|| {
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
                    thread::sleep(SHORT / 20);
                    assert!(!thread::panicking());
                });
            }
        });
        for (index, (lock, seen)) in tasks.into_iter().enumerate() {
            assert_eq!((lock.is_poisoned(), seen), (index % 2 == 0, [index % 2 == 0; 2]));
        }
    }

    fn a_busy_task_still_gives_way_beside_one_that_is_parked_while_it_unwinds() {
        struct Parks(Flag);
        impl Drop for Parks {
            fn drop(&mut self) {
                thread::park();
                self.0.raise();
            }
        }
        let busy_loops: [fn(); 2] = [vm::safepoint, || drop(Mutex::new(()).lock())];
        for step in busy_loops {
            let resumed = Flag::default();
            let parks = Parks(resumed.clone());
            let unwinder = thread::spawn(move || {
                let _parks = parks;
                resume_unwind(Box::new("on purpose"))
            });
            until_parked(unwinder.thread());
            unwinder.thread().unpark();
            while !resumed.is_raised() {
                step();
            }
            assert!(unwinder.join().is_err());
        }
    }
}
