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
        assert!(runtime.shutdown(crate::LONG).is_clean());
    }));
}
