#![allow(unsafe_code)]

use crate::{Count, LONG, SHORT, end, interpreter, named};
use sapwood::{Backend, Handle, vm};
use sapwood_tests::{Config, scenario, until, watch};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

fn flag_is_raised() -> bool {
    // SAFETY: the address is fetched and read with no switch between.
    unsafe { AtomicU32::from_ptr(vm::safepoint_flag().cast_mut()) }.load(Relaxed) != 0
}

fn any_is_pending() -> bool {
    // SAFETY: this is the symbol's type.
    unsafe extern "C" {
        safe static sapwood_safepoint_pending: AtomicU32;
    }
    assert_eq!(vm::safepoint_pending(), sapwood_safepoint_pending.as_ptr());
    sapwood_safepoint_pending.load(Relaxed) != 0
}

scenario! {
    fn endless_loops_share_the_workers() {
        let counts: [Count; 6] = Default::default();
        let tasks = counts.each_ref().map(interpreter);
        until(|| counts.iter().all(|steps| steps.get() > 0));
        tasks.into_iter().for_each(end);
        let handle = Handle::current();
        assert!(handle.backend() == Backend::Threads || handle.stats().preemptions > 0);
    }

    fn a_flag_keeps_its_address_and_is_raised_for_its_own_task_only() {
        // SAFETY: it is used only by this task.
        let flag = unsafe { AtomicU32::from_ptr(vm::safepoint_flag().cast_mut()) };
        for _ in 0..20 {
            sapwood::thread::sleep(SHORT / 100);
            assert_eq!(vm::safepoint_flag(), flag.as_ptr());
            let handle = Handle::current();
            let collector = std::thread::spawn(move || handle.stop_the_world(LONG, |_| ()));
            while !collector.is_finished() {
                if flag.load(Relaxed) != 0 {
                    vm::safepoint();
                }
            }
            collector.join().unwrap().unwrap();
        }
        // A task of another runtime that never gives way is asked to for ever.
        let (release, released) = std::sync::mpsc::channel::<()>();
        let other = sapwood::Runtime::builder().workers(1).build().unwrap();
        let stuck = other.handle().spawn(move || while released.try_recv().is_err() {});
        until(|| any_is_pending() || other.handle().backend() == Backend::Threads);
        until(|| (vm::safepoint(), flag.load(Relaxed) == 0).1);
        release.send(()).unwrap();
        stuck.join().unwrap();
    }

    fn code_that_tests_a_word_inline_can_be_stopped() {
        for is_raised in [flag_is_raised, any_is_pending] {
            let handle = Handle::current();
            let collector = std::thread::spawn(move || handle.stop_the_world(LONG, |_| ()));
            while !collector.is_finished() {
                if is_raised() {
                    vm::safepoint();
                }
            }
            collector.join().unwrap().unwrap();
        }
    }
}

#[test]
fn a_section_puts_preemption_off_until_it_ends() {
    watch(|| {
        Config::OneWorker.run(|| {
            if Handle::current().backend() == Backend::Threads {
                return;
            }
            let steps = Count::default();
            let other = vm::without_preemption(|| {
                let other = interpreter(&steps);
                while !flag_is_raised() {
                    std::thread::sleep(SHORT / 20);
                }
                vm::without_preemption(vm::safepoint);
                vm::safepoint();
                assert_eq!(steps.get(), 0);
                other
            });
            while steps.get() == 0 {
                vm::safepoint();
            }
            end(other);
        });
    });
}

#[test]
fn a_thread_of_no_runtime_is_never_asked_to_give_way() {
    vm::safepoint();
    assert!(!flag_is_raised());
}

#[test]
fn a_worker_stuck_on_a_std_mutex_is_reported_by_task() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    watch(|| {
        let (report, reports) = std::sync::mpsc::channel();
        let on_stall = move |task: &vm::TaskInfo| drop(report.send(task.clone()));
        let runtime = Config::OneWorker
            .builder()
            .on_stall(SHORT, on_stall)
            .build()
            .unwrap();
        if runtime.handle().backend() == Backend::Threads {
            return;
        }
        let held = LOCK.lock().unwrap();
        let stuck = named("stuck")
            .spawn_on(runtime.handle(), || drop(LOCK.lock()))
            .unwrap();
        let task = reports.recv().unwrap();
        assert_eq!(
            (task.id(), task.name()),
            (stuck.thread().id(), Some("stuck"))
        );
        drop(held);
        stuck.join().unwrap();
    });
}

#[test]
fn a_hog_raises_the_flag_of_its_own_worker_alone() {
    watch(|| {
        let slice = std::time::Duration::from_secs(1);
        let builder = Config::Shared.builder().backend(Backend::Green);
        let runtime = builder.workers(2).time_slice(slice).build().unwrap();
        let phase = Count::default();
        let own = phase.clone();
        let hog = runtime.handle().spawn(move || {
            while !flag_is_raised() {
                std::thread::sleep(SHORT);
            }
            own.bump();
            own.hold_until(2);
        });
        phase.hold_until(1);
        let raised_elsewhere = runtime.run(|| {
            vm::safepoint();
            flag_is_raised()
        });
        let slow_paths = runtime.handle().stats().preemptions;
        phase.bump();
        hog.join().unwrap();
        assert_eq!((raised_elsewhere, slow_paths), (false, 0));
    });
}
