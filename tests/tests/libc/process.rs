//! Calls that concern every thread of the process, or make another process.

use crate::{fork, in_tasks, wander};
use sapwood::sync::Barrier;
use sapwood::{Backend, Runtime, thread};
use sapwood_tests::{assert_passed, each_config, isolated, leak};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Changes nothing, but has glibc signal every thread.
fn set_own_gid() {
    // SAFETY: it has no preconditions.
    assert_eq!(unsafe { libc::setgid(libc::getgid()) }, 0);
}

each_config! {
    fn setgid_returns_while_tasks_run_start_and_end(config) {
        assert_passed(isolated(|| {
            let (runtime, stop) = (config.runtime(), leak(AtomicBool::new(false)));
            // Each runtime makes descriptors and retires them.
            let churn = std::thread::spawn(move || {
                while !stop.load(SeqCst) {
                    let all_started = Barrier::new(40);
                    config.runtime().run(|| in_tasks(40, |_| all_started.wait()));
                }
            });
            runtime.run(|| in_tasks(4, |_| (0..25).for_each(|_| (set_own_gid(), wander()).1)));
            let hog = runtime.handle().spawn(|| while !stop.load(SeqCst) {});
            (0..100).for_each(|_| set_own_gid());
            stop.store(true, SeqCst);
            hog.join().unwrap();
            churn.join().unwrap();
        }));
    }

    fn a_task_forks_and_the_child_makes_threads(config) {
        thread_local!(static OWN: Cell<u32> = const { Cell::new(0) });
        assert_passed(isolated(|| {
            config.run(move || {
                in_tasks(8, |_| wander());
                OWN.set(7);
                let (_, wait) = fork(|| {
                    // More than glibc keeps stacks for, so that it unmaps those of the parent's threads.
                    let all_started = std::sync::Barrier::new(48);
                    std::thread::scope(|scope| (0..48).for_each(|_| drop(scope.spawn(|| all_started.wait()))));
                    thread::sleep(crate::SHORT);
                    set_own_gid();
                    config.run(|| drop(in_tasks(8, |_| wander())));
                    assert_eq!(OWN.get(), 7);
                });
                assert_eq!(wait(), 0);
            });
        }));
    }

    fn a_task_starts_a_program_through_std(config) {
        let echo = || std::process::Command::new("echo").arg("hello").output().unwrap().stdout;
        config.run(move || assert_eq!(in_tasks(4, |_| (wander(), echo()).1), [b"hello\n"; 4]));
    }
}

#[test]
fn thousands_of_tasks_run_under_a_limit_of_forty_threads() {
    // SAFETY: it has no preconditions.
    if unsafe { libc::getuid() } != 0 {
        return eprintln!("skipped: only root can become a user who has no other process");
    }
    assert_passed(isolated(|| {
        let limit = libc::rlimit {
            rlim_cur: 40,
            rlim_max: 40,
        };
        // SAFETY: neither call touches memory but the limit.
        unsafe {
            assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &limit), 0);
            assert_eq!(libc::setuid(40_000 + std::process::id() % 20_000), 0);
        }
        let runtime = Runtime::builder()
            .backend(Backend::Green)
            .workers(2)
            .build()
            .unwrap();
        let all_started = Barrier::new(3000);
        assert_eq!(
            runtime.run(|| in_tasks(3000, |_| all_started.wait())).len(),
            3000
        );
        // Spares, and then the pool, use up the limit while tasks still need descriptors.
        for block in [
            || std::thread::sleep(5 * crate::SHORT),
            || sapwood::blocking(|| std::thread::sleep(crate::SHORT)),
        ] {
            let odd_size = || {
                thread::Builder::new().stack_size(if runtime.handle().stats().spawns > 3200 {
                    300 << 10
                } else {
                    400 << 10
                })
            };
            let tasks = Vec::from_iter(
                (0..200).map(|_| odd_size().spawn_on(runtime.handle(), block).unwrap()),
            );
            tasks.into_iter().for_each(|task| task.join().unwrap());
            sapwood_tests::until(|| runtime.handle().stats().spare_workers == 0);
        }
    }));
}

#[test]
fn setuid_from_a_task_leaves_every_thread_with_the_same_ids() {
    // SAFETY: it has no preconditions.
    if unsafe { libc::getuid() } != 0 {
        return eprintln!("skipped: only root can change its ids");
    }
    // SAFETY: each call writes at most the three numbers.
    let ids = || unsafe {
        let [mut real, mut effective, mut saved] = [0; 3];
        libc::getresuid(&mut real, &mut effective, &mut saved);
        [real, effective, saved]
    };
    assert_passed(isolated(|| {
        // SAFETY: likewise.
        unsafe { assert_eq!(libc::setresuid(41_000, 41_000, 0), 0) };
        // SAFETY: likewise.
        let in_task = sapwood_tests::Config::OneWorker.runtime().run(|| unsafe {
            assert_eq!(
                (libc::setuid(42_000), *libc::__errno_location()),
                (-1, libc::EPERM)
            );
            (libc::setuid(0), ids())
        });
        assert_eq!((in_task, ids()), ((0, [41_000, 0, 0]), [41_000, 0, 0]));
    }));
}

#[test]
fn a_task_may_wait_in_a_librarys_constructor() {
    const SOURCE: &str = "
        #include <stdlib.h>
        __attribute__((constructor)) static void start(void) {
            ((void (*)(void))strtoull(getenv(\"CALL\"), 0, 10))();
        }";
    static HOLDS_LOCK: AtomicBool = AtomicBool::new(false);
    extern "C" fn wait() {
        HOLDS_LOCK.store(true, SeqCst);
        thread::sleep(10 * crate::SHORT);
    }
    thread_local!(static NEEDS_LOCK: String = "registers a destructor".into());
    assert_passed(isolated(|| {
        // SAFETY: no other thread uses the environment yet.
        unsafe { std::env::set_var("CALL", (wait as *const () as usize).to_string()) };
        Runtime::builder().workers(2).build().unwrap().run(|| {
            in_tasks(9, |index| match index {
                0 => _ = crate::load_library(SOURCE),
                _ => {
                    (
                        sapwood_tests::until(|| HOLDS_LOCK.load(SeqCst)),
                        NEEDS_LOCK.with(|_| ()),
                    )
                        .1
                }
            })
        });
    }));
}
