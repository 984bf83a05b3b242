//! What a local runtime's tasks hold, lend and wait for when their host goes its own way.

use crate::local::{local, panic_message};
use crate::{Flag, LONG, SHORT, assert_mentions, stderr};
use sapwood::sync::{Condvar, Mutex, RwLock, Semaphore};
use sapwood::{LocalRuntime, blocking, blocking_scoped, channel, thread, vm};
use sapwood_tests::{isolated, leak, tcp_pair, until, until_parked, watch};
use std::io::{BufWriter, Read, Write};
use std::panic::resume_unwind;

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Leaves a task of `runtime` parked in `wait`.
fn leave_in(runtime: &LocalRuntime, wait: impl FnOnce() + 'static) {
    runtime.run(|| until_parked(thread::spawn_local(wait).thread()));
}

#[test]
fn a_run_returns_while_a_job_borrows_and_the_thread_outlasts_that() {
    thread_local!(static LENT: Box<Flag> = Box::default());
    type Action = OnDrop<Box<dyn FnMut()>>;
    thread_local!(static LATER: std::cell::Cell<Option<Action>> = None.into());
    sapwood_tests::assert_passed(isolated(|| {
        let (run_returned, job_ended) = (Flag::default(), Flag::default());
        let host = std::thread::spawn(move || {
            let (runtime, may_end, ended) = (local(), run_returned.clone(), job_ended.clone());
            let job = move |lent: &Flag| {
                (
                    may_end.spin(),
                    std::thread::sleep(10 * SHORT),
                    lent.raise(),
                    ended.raise(),
                )
            };
            leave_in(&runtime, move || {
                _ = LENT.with(|lent| blocking_scoped(|| job(lent)))
            });
            // The first thread-local to be destroyed.
            LATER.set(Some(OnDrop(Box::new(move || {
                assert!(job_ended.is_raised())
            }))));
            // Neither a child process nor being attached may change that.
            crate::fork::in_a_fork(|| {
                std::mem::forget(LATER.take());
                std::process::exit(0)
            });
            run_returned.raise();
            runtime.shutdown(SHORT / 20);
            std::mem::forget(sapwood::Handle::current().attach().unwrap());
        });
        host.join().unwrap();
    }));
}

#[test]
fn a_drop_lets_a_task_finish_its_sleep_or_its_job() {
    let waits: [fn(); 2] = [
        || thread::sleep(15 * SHORT),
        || blocking(|| std::thread::sleep(15 * SHORT)),
    ];
    for wait in waits {
        watch(move || {
            let (runtime, (near, mut far)) = (local(), tcp_pair());
            leave_in(&runtime, move || {
                let mut log = BufWriter::new(near);
                log.write_all(b"record").unwrap();
                wait();
                sapwood::cancel::shield(|| drop(log));
            });
            drop(runtime);
            let mut written = String::new();
            far.read_to_string(&mut written).unwrap();
            assert_eq!(written, "record");
        });
    }
}

#[test]
fn a_drop_names_a_task_that_it_must_leave_even_as_the_host_unwinds() {
    let child = isolated(|| {
        let unwound = std::panic::catch_unwind(|| {
            let runtime = local();
            let spin = || loop {
                assert!(!std::thread::panicking());
                vm::safepoint();
            };
            runtime.run(|| {
                drop(
                    thread::Builder::new()
                        .name("endless".into())
                        .spawn_local(spin),
                )
            });
            resume_unwind(Box::new(()))
        });
        assert!(unwound.is_err() && !std::thread::panicking());
    });
    if let Some(child) = child {
        assert!(child.status.success(), "{child:?}");
        assert_mentions(&stderr(&child), &["never run again", "\"endless\""]);
    }
}

#[test]
fn a_runtime_in_a_thread_local_ends_its_tasks_while_their_thread_locals_live() {
    thread_local!(static RUNTIME: LocalRuntime = local());
    thread_local!(static USED: String = "alive".into());
    watch(|| {
        let (mut near, mut far) = tcp_pair();
        let answer = move |used: &String| {
            thread::try_sleep(LONG).unwrap_err();
            assert!(USED.try_with(|_| ()).is_ok());
            sapwood::cancel::shield(|| near.write_all(used.as_bytes())).unwrap();
        };
        let host = || RUNTIME.with(|runtime| leave_in(runtime, || USED.with(answer)));
        std::thread::spawn(host).join().unwrap();
        let mut written = String::new();
        far.read_to_string(&mut written).unwrap();
        assert_eq!(written, "alive");
    });
}

#[test]
fn a_waiter_that_never_runs_again_is_passed_over() {
    watch(|| {
        let (mutex, rwlock, permits) = leak((Mutex::new(()), RwLock::new(()), Semaphore::new(1)));
        let (condvar, state) = leak((Condvar::new(), Mutex::new(())));
        let (sender, receiver) = leak(channel::unbounded());
        let waits: [&(dyn Fn() + Sync); 5] = [
            leak(|| drop(mutex.lock())),
            leak(|| drop(rwlock.write())),
            leak(|| drop(permits.acquire())),
            leak(|| drop(condvar.wait(state.lock().unwrap()))),
            leak(|| receiver.recv().unwrap()),
        ];
        let held = (mutex.lock(), rwlock.write(), permits.acquire());
        let runtime = local();
        waits
            .iter()
            .chain(&waits)
            .for_each(|&wait| leave_in(&runtime, wait));
        assert_eq!(runtime.shutdown(SHORT).unfinished().len(), 10);
        let others = waits.map(thread::spawn);
        until(|| others.iter().all(|task| task.thread().is_parked()));
        drop(held);
        condvar.notify_one();
        sender.send(()).unwrap();
        others.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn a_scope_around_a_run_gets_its_children_run() {
    watch(|| {
        let (runtime, mut sum) = (local(), 0);
        thread::scope(|scope| {
            runtime.run(|| drop(scope.spawn(|| (thread::sleep(SHORT), sum += 7))))
        });
        assert_eq!(sum, 7);
    });
}

#[test]
fn a_host_that_locks_what_its_parked_task_holds_is_told_why_it_cannot() {
    watch(|| {
        let (runtime, lock) = (local(), leak(Mutex::new(())));
        leave_in(&runtime, || drop((lock.lock(), thread::try_sleep(LONG))));
        assert_mentions(
            &panic_message(|| lock.lock()),
            &["never return", "local_end.rs"],
        );
        drop(runtime);
        drop(lock.lock().unwrap());
    });
}

#[test]
fn a_host_and_its_tasks_each_have_their_own_panics() {
    watch(|| {
        let (runtime, lock) = (local(), leak(std::sync::Mutex::new(())));
        let mut held = Some(lock.lock().unwrap());
        leave_in(&runtime, || {
            let _waits =
                OnDrop(|| assert!(thread::try_sleep(LONG).is_err() && std::thread::panicking()));
            resume_unwind(Box::new(()))
        });
        held.take();
        assert!(!std::thread::panicking() && !lock.is_poisoned());
        assert!(!runtime.run(std::thread::panicking));
        assert!(runtime.shutdown(LONG).is_clean() && !std::thread::panicking());
    });
}

#[test]
fn a_task_on_its_own_thread_runs_while_the_host_does_not() {
    watch(|| {
        let runtime = local();
        let own = || thread::Builder::new().own_thread();
        let task = runtime.run(|| {
            assert_mentions(
                &own().spawn_local(|| ()).unwrap_err().to_string(),
                &["spawn_local"],
            );
            own().spawn(|| (thread::sleep(SHORT), 7).1).unwrap()
        });
        assert_eq!(task.join().unwrap(), 7);
    });
}
