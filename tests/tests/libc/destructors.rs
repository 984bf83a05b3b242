//! The destructors of a task's thread-locals and keys run once its stack is no longer wanted.

use crate::{LONG, SHORT, in_tasks};
use sapwood::sync::Barrier;
use sapwood::{Backend, Runtime, thread};
use sapwood_tests::{Config, leak, until, watch};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct Last(Box<dyn Fn()>);

impl Drop for Last {
    fn drop(&mut self) {
        self.0();
    }
}

thread_local!(static LAST: Cell<Option<Last>> = const { Cell::new(None) });

fn green() -> Runtime {
    Config::SeveralWorkers
        .builder()
        .backend(Backend::Green)
        .build()
        .unwrap()
}

/// Runs `count` tasks at once. Each leaves a thread-local and a key, whose destructors count.
fn leave_values(runtime: &Runtime, count: usize) -> &'static AtomicUsize {
    unsafe extern "C" fn destroy(destroyed: *mut libc::c_void) {
        // SAFETY: the key's value is a leaked counter.
        unsafe { (*destroyed.cast::<AtomicUsize>()).fetch_add(1, SeqCst) };
    }
    let (destroyed, all_started, mut key) = (leak(AtomicUsize::new(0)), Barrier::new(count), 0);
    // SAFETY: it writes one key.
    let error = unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
    assert_eq!(error, 0);
    runtime.run(|| {
        in_tasks(count, |_| {
            // A destructor may wait, as on any thread.
            let destroy = || {
                (
                    thread::sleep(SHORT / 100),
                    _ = destroyed.fetch_add(1, SeqCst),
                )
                    .1
            };
            LAST.set(Some(Last(Box::new(destroy))));
            // SAFETY: the key exists, and the value is what its destructor takes.
            unsafe { libc::pthread_setspecific(key, ptr::from_ref(destroyed).cast()) };
            all_started.wait();
        })
    });
    destroyed
}

#[test]
fn all_have_run_when_a_shutdown_returns() {
    watch(|| {
        let runtime = green();
        let destroyed = leave_values(&runtime, 100);
        assert!(runtime.shutdown(LONG).is_clean());
        assert_eq!(destroyed.load(SeqCst), 200);
    });
}

#[test]
fn they_run_once_a_burst_is_over_although_one_never_ends() {
    watch(|| {
        let runtime = green();
        let hang = || LAST.set(Some(Last(Box::new(|| std::thread::sleep(LONG)))));
        let odd_size = thread::Builder::new().stack_size(300 << 10);
        odd_size
            .spawn_on(runtime.handle(), hang)
            .unwrap()
            .join()
            .unwrap();
        let destroyed = leave_values(&runtime, 100);
        until(|| destroyed.load(SeqCst) == 200);
        // The stacks get new descriptors.
        let is_fresh = runtime.run(|| in_tasks(100, |_| LAST.take().is_none()));
        assert_eq!(is_fresh, [true; 100]);
    });
}

#[test]
fn they_run_as_the_main_thread_exits() {
    sapwood_tests::assert_passed(sapwood_tests::isolated(|| {
        // The child's one thread is its main thread.
        let (_, wait) = crate::fork(|| {
            // SAFETY: it has no preconditions.
            let leave = || LAST.set(Some(Last(Box::new(|| unsafe { libc::_exit(7) }))));
            thread::spawn(leave).join().unwrap();
            // On OS threads, it runs at once.
            thread::sleep(if sapwood::Handle::current().backend() == Backend::Green {
                std::time::Duration::ZERO
            } else {
                LONG
            });
            std::process::exit(0)
        });
        assert_eq!(libc::WEXITSTATUS(wait()), 7);
    }));
}

#[test]
fn they_run_as_the_main_thread_exits_although_the_worker_has_been_busy_since() {
    sapwood_tests::assert_passed(sapwood_tests::isolated(|| {
        let (_, wait) = crate::fork(|| {
            let builder = Config::OneWorker.builder().backend(Backend::Green);
            let (runtime, has_joined) = (builder.build().unwrap(), leak(AtomicUsize::new(0)));
            let busy = move || {
                // SAFETY: it has no preconditions.
                let leave = || LAST.set(Some(Last(Box::new(|| unsafe { libc::_exit(7) }))));
                thread::spawn(leave).join().unwrap();
                has_joined.store(1, SeqCst);
                std::thread::sleep(LONG);
            };
            runtime.handle().spawn(busy);
            until(|| has_joined.load(SeqCst) == 1);
            std::process::exit(0)
        });
        assert_eq!(libc::WEXITSTATUS(wait()), 7);
    }));
}

#[test]
fn they_run_as_the_main_thread_exits_in_the_middle_of_a_trim() {
    const TASKS: usize = 24;
    static BEGUN: AtomicUsize = AtomicUsize::new(0);
    fn destroy() {
        if BEGUN.fetch_add(1, SeqCst) + 1 == TASKS {
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(7) };
        }
        // Only a few run at once, so the rest are still waiting at the exit.
        std::thread::sleep(SHORT * 2);
    }
    sapwood_tests::assert_passed(sapwood_tests::isolated(|| {
        let (_, wait) = crate::fork(|| {
            let builder = Config::OneWorker.builder().backend(Backend::Green);
            let (runtime, all_started) = (builder.build().unwrap(), Barrier::new(TASKS));
            let leave = |_| (LAST.set(Some(Last(Box::new(destroy)))), all_started.wait());
            runtime.run(|| in_tasks(TASKS, leave));
            until(|| BEGUN.load(SeqCst) > 0);
            std::process::exit(0)
        });
        assert_eq!(libc::WEXITSTATUS(wait()), 7);
    }));
}
