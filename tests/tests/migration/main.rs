//! Migrating tasks move between threads and take their own state along.
//!
//! A thread-local address that is cached across a stack switch shows only when everything is
//! inlined, so run these with `--profile lto` too.

#![allow(unsafe_code)]

mod allocator;

use sapwood::thread;
use sapwood::{Backend, Handle, Runtime, RuntimeBuilder, cancel, deadline, task_local};
use sapwood_tests::{assert_passed, isolated_with, tcp_pair, until, until_parked, watch};
use socket2::SockRef;
use std::cell::Cell;
use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

const LONG: Duration = Duration::from_secs(600);

fn by_default() -> RuntimeBuilder {
    Runtime::builder().backend(Backend::Green).workers(4)
}

fn pinned() -> RuntimeBuilder {
    // SAFETY: these tests keep nothing in a thread-local.
    unsafe { by_default().share_thread_locals() }
}

fn migrating() -> RuntimeBuilder {
    // SAFETY: likewise.
    unsafe { by_default().migrate_started_tasks() }
}

/// Runs `test` in both modes in which tasks migrate.
fn run_migrating(test: fn()) {
    run(by_default(), test);
    run(migrating(), test);
}

fn run(builder: RuntimeBuilder, test: fn()) {
    watch(move || builder.build().unwrap().run(test));
}

fn os_thread() -> Option<usize> {
    thread::worker_index()
}

/// Runs `wait` until the caller comes out of it on another OS thread, and returns its last result.
/// Each time, another task calls `wake` once the caller has parked. If that task is on the caller's
/// worker it stays there, so that the caller has to be stolen.
#[inline(always)]
fn moved_by<T>(mut wait: impl FnMut() -> T, wake: impl Fn() + Sync) -> T {
    let (me, start) = (thread::current(), os_thread());
    loop {
        let resumed = AtomicBool::new(false);
        let (result, moved) = thread::scope(|scope| {
            scope.spawn(|| {
                until_parked(&me);
                wake();
                while os_thread() == start && !resumed.load(SeqCst) {
                    std::thread::sleep(Duration::from_micros(50));
                }
            });
            let result = (wait(), os_thread() != start);
            resumed.store(true, SeqCst);
            result
        });
        if moved {
            return result;
        }
    }
}

#[inline(always)]
fn change_thread() {
    let me = thread::current();
    moved_by(thread::park, || me.unpark());
}

/// Runs `test` in two tasks at once, which leaves a worker for each and for each one's waker.
fn in_two_tasks(test: fn(u32)) {
    let tasks = [1, 2].map(|number| thread::spawn(move || test(number)));
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn a_task_woken_by_one_that_then_computes_is_stolen() {
    run_migrating(|| {
        static RESUMED: AtomicBool = AtomicBool::new(false);
        for _ in 0..10 {
            let woken = thread::spawn(|| {
                thread::park();
                RESUMED.store(true, SeqCst);
            });
            until_parked(woken.thread());
            woken.thread().unpark();
            while !RESUMED.swap(false, SeqCst) {
                std::thread::yield_now();
            }
        }
    });
}

#[test]
fn moves_are_counted() {
    run_migrating(|| {
        let before = Handle::current().stats().migrations;
        (0..5).for_each(|_| change_thread());
        assert!(Handle::current().stats().migrations >= before + 5);
    });
}

#[test]
fn a_task_keeps_its_locals_and_its_identity() {
    task_local!(static MINE: Cell<u32> = Cell::new(0));
    run_migrating(|| {
        in_two_tasks(|number| {
            let id = thread::current().id();
            for round in 0..20 {
                MINE.with(|mine| mine.set(number * 100 + round));
                change_thread();
                assert_eq!(MINE.with(Cell::get), number * 100 + round);
                assert_eq!(thread::current().id(), id);
            }
        });
    });
}

#[test]
fn a_task_keeps_its_deadline_and_its_cancellation() {
    run_migrating(|| {
        in_two_tasks(|number| {
            if number == 1 {
                thread::current().cancel();
            }
            deadline::within(LONG * number, || {
                let limit = deadline::current();
                for _ in 0..20 {
                    change_thread();
                    assert_eq!(deadline::current(), limit);
                    assert_eq!(cancel::requested(), number == 1);
                }
            });
        });
    });
}

#[test]
fn a_task_sees_its_own_io_errors() {
    run_migrating(|| {
        in_two_tasks(|_| {
            for _ in 0..10 {
                // The read leaves `EAGAIN` on the thread where it parks, and fails on the next.
                let peer = Mutex::new(None);
                let read = || {
                    let (mut near, far) = tcp_pair();
                    SockRef::from(&far)
                        .set_linger(Some(Duration::ZERO))
                        .unwrap();
                    *peer.lock().unwrap() = Some(far);
                    near.read(&mut [0])
                };
                let reset = || until(|| peer.lock().unwrap().take().is_some());
                assert_eq!(
                    moved_by(read, reset).unwrap_err().raw_os_error(),
                    Some(libc::ECONNRESET)
                );
            }
        });
    });
}

#[test]
fn an_unwinding_task_takes_its_panic_along() {
    struct Waits;
    impl Drop for Waits {
        fn drop(&mut self) {
            while !moves_when_busy() {}
            assert!(thread::panicking());
        }
    }
    run_migrating(|| {
        let task = thread::spawn(|| {
            let _waits = Waits;
            panic!("unwinding");
        });
        task.join().unwrap_err();
        for worker in 0..4 {
            let asker = thread::Builder::new()
                .worker(worker)
                .spawn(thread::panicking);
            assert!(!asker.unwrap().join().unwrap());
        }
    });
}

/// Whether the caller changes thread while the tasks that wake it hold their workers for a while.
fn moves_when_busy() -> bool {
    let start = os_thread();
    (0..10).any(|_| {
        let me = thread::current();
        thread::spawn(move || {
            me.unpark();
            std::thread::sleep(Duration::from_millis(20));
        });
        thread::park();
        os_thread() != start
    })
}

#[test]
fn the_environment_can_turn_migration_off() {
    assert_passed(isolated_with(&[("SAPWOOD_GREEN_MIGRATE", "off")], || {
        run_migrating(|| assert!(!moves_when_busy()));
    }));
}

#[test]
fn the_environment_cannot_turn_migration_on() {
    assert_passed(isolated_with(&[("SAPWOOD_GREEN_MIGRATE", "on")], || {
        run(pinned(), || assert!(!moves_when_busy()));
    }));
}

#[test]
fn a_task_has_its_whole_stack_below_a_thread_local_that_is_aligned_to_many_pages() {
    #[repr(align(65536))]
    struct Aligned(Cell<u8>);
    thread_local!(static ALIGNED: Aligned = const { Aligned(Cell::new(0)) });
    run(by_default().stack_size(1 << 20), || {
        let all_started = sapwood::sync::Barrier::new(64);
        let check = || {
            let address = ALIGNED.with(|it| std::hint::black_box(it.0.as_ptr()).addr());
            all_started.wait();
            assert_eq!(address % align_of::<Aligned>(), 0);
            assert_eq!(sapwood::vm::stack_bounds().len(), 1 << 20);
        };
        thread::scope(|scope| (0..64).for_each(|_| _ = scope.spawn(check)));
    });
}
