//! A runtime on the calling thread.

use crate::{LONG, SHORT, assert_mentions, stderr, use_stack};
use sapwood::sync::RawMutex;
use sapwood::{
    LocalRuntime, Runtime, WaitError, blocking, blocking_scoped, cancel, channel, deadline, thread,
    vm,
};
use sapwood_tests::{each_config, isolated, leak, scenario, tcp_pair, until, until_parked, watch};
use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

pub(crate) fn local() -> LocalRuntime {
    Runtime::builder()
        .stack_size(1 << 20)
        .build_local()
        .unwrap()
}

pub(crate) fn panic_message<T>(f: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(f))
        .err()
        .expect("it returned");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.unwrap_or_else(|| *payload.downcast().unwrap())
}

#[test]
fn every_task_runs_on_the_hosts_thread_and_shares_its_data() {
    watch(|| {
        let (host, log) = (
            std::thread::current().id(),
            Rc::new(RefCell::new(Vec::new())),
        );
        let returned = local().run(|| {
            let here = || (thread::sleep(SHORT / 20), std::thread::current().id()).1;
            assert_eq!(thread::spawn(here).join().unwrap(), host);
            assert_eq!(blocking(move || thread::spawn(here).join().unwrap()), host);
            let tasks = [3, 1, 2].map(|number| {
                let log = log.clone();
                thread::spawn_local(move || {
                    thread::yield_now();
                    log.borrow_mut().push(number);
                    log
                })
            });
            tasks.map(|task| task.join().unwrap())
        });
        log.borrow_mut().sort_unstable();
        assert_eq!(*returned[0].borrow(), [1, 2, 3]);
    });
}

#[test]
fn tasks_last_from_one_run_to_the_next_and_end_with_the_runtime() {
    watch(|| {
        let (runtime, ended) = (local(), Rc::new(Cell::new(None)));
        let theirs = ended.clone();
        let task = runtime.run(|| {
            thread::spawn_local(move || theirs.set(Some(thread::try_sleep(LONG))));
            thread::spawn_local(|| (thread::park(), 7).1)
        });
        task.thread().unpark();
        assert_eq!(runtime.run(|| task.join().unwrap()), 7);
        assert_eq!(ended.get(), None);
        assert!(runtime.shutdown(LONG).is_clean());
        assert_eq!(ended.get(), Some(Err(WaitError::Cancelled)));
    });
}

#[test]
fn a_task_that_outlasts_the_shutdown_is_reported() {
    watch(|| {
        let runtime = local();
        let stubborn = runtime.run(|| thread::spawn_local(thread::park));
        let (handle, report) = (runtime.handle().clone(), runtime.shutdown(SHORT));
        assert_eq!(report.unfinished()[0].id(), stubborn.thread().id());
        assert!(thread::Builder::new().spawn_on(&handle, || ()).is_err());
    });
}

#[test]
fn deadlines_preemption_stops_and_dumps_work() {
    watch(|| {
        local().run(|| {
            let slept = deadline::within(SHORT, || thread::try_sleep(LONG));
            assert_eq!(slept, Err(WaitError::TimedOut));
            let runaway = thread::spawn_local(|| {
                while !cancel::requested() {
                    vm::safepoint();
                }
            });
            let sleeper = thread::spawn_local(|| thread::try_sleep(LONG));
            until_parked(sleeper.thread());
            let handle = sapwood::Handle::current();
            assert_mentions(
                &handle.dump(LONG).to_string(),
                &["parked on sleep", "1 with this stack"],
            );
            let count = move || handle.stop_the_world(LONG, |world| world.tasks().count());
            assert_eq!(blocking(count).unwrap(), 3);
            runaway.cancel();
            runaway.join().unwrap();
        });
    });
}

#[test]
fn what_cannot_work_is_refused() {
    watch(|| {
        let (runtime, other) = (local(), local());
        assert_mentions(
            &panic_message(|| thread::spawn_local(|| ())),
            &["LocalRuntime"],
        );
        assert_mentions(&runtime.turn(SHORT).unwrap_err().to_string(), &["enter"]);
        let unfinished = runtime.run(|| {
            for inner in [&runtime, &other] {
                assert_mentions(
                    &panic_message(|| inner.run(|| ())),
                    &["the caller is a task"],
                );
                assert_mentions(
                    &panic_message(|| inner.enter(|| ())),
                    &["the caller is a task"],
                );
            }
            assert!(runtime.turn(SHORT).is_err());
            assert!(blocking(|| thread::Builder::new()
                .spawn_local(|| ())
                .is_err()));
            thread::spawn_local(|| thread::try_sleep(LONG))
        });
        assert_mentions(&panic_message(|| unfinished.join()), &["never return"]);
        let open_scope = || thread::scope(|scope| drop(scope.spawn(|| ())));
        assert_mentions(
            &panic_message(|| runtime.enter(open_scope)),
            &["host", "scope"],
        );
        runtime.run(open_scope);
        assert_eq!(
            panic_message(|| runtime.run(|| panic!("passed on"))),
            "passed on"
        );
    });
}

#[test]
fn a_run_ends_although_tasks_lend_again_and_again() {
    watch(|| {
        let runtime = local();
        let loans = Rc::new(Cell::new(0));
        runtime.run(|| {
            for _ in 0..3 {
                let loans = loans.clone();
                thread::spawn_local(move || {
                    while !cancel::requested() {
                        blocking_scoped(|| std::thread::sleep(SHORT / 10));
                        loans.update(|loans| loans + 1);
                    }
                });
            }
            until(|| loans.get() > 3);
        });
        let before = loans.get();
        runtime.run(|| until(|| loans.get() > before + 3));
        assert!(runtime.shutdown(LONG).is_clean());
    });
}

#[test]
fn an_overflow_names_the_task() {
    if let Some(child) = isolated(|| local().run(|| use_stack(4 << 20))) {
        assert_mentions(&stderr(&child), &["stack overflow in task"]);
    }
}

scenario! {
    fn an_ordinary_task_can_neither_spawn_locally_nor_host_a_runtime() {
        let error = thread::Builder::new().spawn_local(|| ()).unwrap_err();
        assert_mentions(&error.to_string(), &["LocalRuntime"]);
        assert_mentions(&LocalRuntime::new().unwrap_err().to_string(), &["the caller is a task"]);
    }
}

each_config! {
    fn its_tasks_talk_to_other_runtimes(config) {
        let ((ping, pings), (pong, pongs)) = (channel::bounded(0), channel::bounded(0));
        let other = config.runtime();
        other.handle().spawn(move || pings.iter().try_for_each(|number: u32| pong.send(number + 1)));
        let call = |number| (ping.send(number).unwrap(), pongs.recv().unwrap()).1;
        assert_eq!(local().run(|| (0..200).fold(0, |number, _| call(number))), 200);
    }

    fn a_paused_runtime_holds_up_nobody_who_shares_a_socket_or_a_lock(config) {
        let (runtime, other) = (local(), config.runtime());
        let ((near, far), lock) = (leak(tcp_pair()), leak(RawMutex::new()));
        let read = move || (&*near).read_exact(&mut [0]).unwrap();
        let pass = || (lock.lock(), lock.unlock().unwrap()).1;
        lock.lock();
        let outsiders = runtime.run(|| {
            for wait in [thread::spawn(read), thread::spawn(pass)] {
                until_parked(wait.thread());
            }
            let outsiders = [other.handle().spawn(read), other.handle().spawn(pass)];
            outsiders.iter().for_each(|task| until_parked(task.thread()));
            lock.unlock().unwrap();
            outsiders
        });
        (&*far).write_all(b"xy").unwrap();
        until(|| outsiders.iter().all(|task| task.is_finished()));
    }
}
