//! Workers whose task is blocked in the kernel, and the spares that stand in for them.

use crate::{Flag, LONG, SHORT, assert_mentions, release};
use sapwood::thread::{self, JoinHandle};
use sapwood::{Backend, Runtime, RuntimeBuilder, vm};
use sapwood_tests::{
    Config, assert_passed, each_config, isolated, isolated_with, leak, tcp_pair, until,
    until_parked, watch,
};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, RwLock, RwLockWriteGuard, mpsc};

fn with_spares(config: Config) -> RuntimeBuilder {
    config.builder().max_spare_workers(64)
}

fn spares(runtime: &Runtime) -> u64 {
    runtime.handle().stats().spare_workers
}

/// Tasks that block in a lock of std's, and then run `then`.
struct Blocked<T> {
    lock: RwLockWriteGuard<'static, ()>,
    entered: &'static AtomicUsize,
    tasks: Vec<JoinHandle<T>>,
}

impl<T: Send + 'static> Blocked<T> {
    fn spawn(runtime: &Runtime, count: usize, then: fn() -> T) -> Self {
        let (lock, entered) = leak((RwLock::new(()), AtomicUsize::new(0)));
        let block = move || {
            entered.fetch_add(1, SeqCst);
            drop(lock.read());
            then()
        };
        Blocked {
            lock: lock.write().unwrap(),
            entered,
            tasks: (0..count).map(|_| runtime.handle().spawn(block)).collect(),
        }
    }

    /// Returns once all of them are in the lock, which for more than the workers takes spares.
    fn all(runtime: &Runtime, count: usize, then: fn() -> T) -> Self {
        let blocked = Blocked::spawn(runtime, count, then);
        until(|| blocked.entered.load(SeqCst) == count);
        blocked
    }

    fn unblock(self) -> Vec<JoinHandle<T>> {
        drop(self.lock);
        self.tasks
    }

    fn finish(self) -> Vec<T> {
        self.unblock()
            .into_iter()
            .map(|task| task.join().unwrap())
            .collect()
    }
}

each_config! {
    fn more_tasks_than_workers_meet_at_a_barrier_and_the_spares_retire(config) {
        let runtime = match config {
            Config::OneWorker => with_spares(config),
            _ => config.builder().workers(2),
        };
        let (runtime, barrier) = (runtime.build().unwrap(), Barrier::new(8));
        for declared in [false, true] {
            let meet = || if declared { vm::native(|| barrier.wait()) } else { barrier.wait() };
            runtime.run(|| thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(meet)))));
        }
        until(|| spares(&runtime) == 0);
        Blocked::all(&runtime, 5, || ()).finish();
    }

    fn sockets_and_timers_work_while_every_worker_is_blocked(config) {
        let runtime = with_spares(config).build().unwrap();
        let blocked = Blocked::all(&runtime, 6, || ());
        runtime.run(|| {
            let (mut near, far) = tcp_pair();
            let echo = thread::spawn(move || std::io::copy(&mut &far, &mut &far).unwrap());
            for _ in 0..20 {
                thread::sleep(SHORT / 100);
                near.write_all(b"x").unwrap();
                near.read_exact(&mut [0]).unwrap();
            }
            drop(near);
            assert_eq!(echo.join().unwrap(), 20);
        });
        blocked.finish();
    }

    fn a_task_outlasts_the_need_for_the_spare_that_started_it(config) {
        fn wait_and_look() -> bool {
            let thread = std::thread::current().id();
            thread::park();
            // Its timer fires, whichever thread it was set on.
            thread::sleep(SHORT);
            let beside = thread::Builder::new().beside(&thread::current());
            beside.spawn(|| ()).unwrap().join().unwrap();
            thread == std::thread::current().id()
        }
        let runtime = with_spares(config).build().unwrap();
        let lasting = Blocked::all(&runtime, 6, wait_and_look);
        let brief = Blocked::all(&runtime, 3, || ());
        let lasting = lasting.unblock();
        lasting.iter().for_each(|task| until_parked(task.thread()));
        let most = spares(&runtime);
        brief.finish();
        until(|| most == 0 || spares(&runtime) + 3 <= most);
        let stayed = release(lasting);
        assert!(config == Config::Migrating || !stayed.contains(&false));
        until(|| spares(&runtime) == 0);
    }

    fn a_stop_and_a_shutdown_reach_the_tasks_on_spares(config) {
        let (runtime, steps) = (with_spares(config).build().unwrap(), leak(AtomicUsize::new(0)));
        let (lock, entered) = leak((RwLock::new(()), AtomicUsize::new(0)));
        let held = lock.write().unwrap();
        for _ in 0..6 {
            runtime.handle().spawn(|| vm::native(|| (entered.fetch_add(1, SeqCst), drop(lock.read()))));
        }
        until(|| entered.load(SeqCst) == 6);
        runtime.handle().spawn(|| {
            while !sapwood::cancel::requested() {
                steps.fetch_add(1, SeqCst);
                vm::safepoint();
            }
        });
        until(|| steps.load(SeqCst) > 0);
        let stopped = runtime.handle().stop_the_world(LONG, |world| {
            let before = steps.load(SeqCst);
            std::thread::sleep(SHORT);
            (world.tasks().count(), steps.load(SeqCst) - before)
        });
        assert_eq!(stopped.unwrap(), (7, 0));
        drop(held);
        let handle = runtime.handle().clone();
        assert!(runtime.shutdown(LONG).is_clean());
        assert_eq!(handle.stats().spare_workers, 0);
    }
}

/// Asserts that exactly `running` of eight blocking tasks get a thread.
fn assert_limit(builder: RuntimeBuilder, running: usize) {
    let runtime = builder.backend(Backend::Green).build().unwrap();
    let blocked = Blocked::spawn(&runtime, 8, || ());
    until(|| blocked.entered.load(SeqCst) >= running);
    thread::sleep(3 * SHORT);
    assert_eq!(blocked.entered.load(SeqCst), running);
    assert_eq!(
        spares(&runtime) as usize + runtime.handle().workers(),
        running
    );
    blocked.finish();
}

#[test]
fn spares_have_a_limit_and_one_worker_stays_one() {
    watch(|| {
        assert_limit(Runtime::builder().workers(1), 1);
        assert_limit(Runtime::builder().workers(1).max_spare_workers(2), 3);
        assert_limit(Runtime::builder().workers(2).max_spare_workers(0), 2);
        let error = Runtime::builder()
            .max_spare_workers(5000)
            .build()
            .unwrap_err();
        assert_mentions(&error.to_string(), &["max_spare_workers", "4096"]);
    });
}

#[test]
fn the_environment_sets_the_limit_but_does_not_undo_one_worker() {
    let variables = [
        ("SAPWOOD_GREEN_WORKERS", "1"),
        ("SAPWOOD_GREEN_SPARES", "3"),
    ];
    assert_passed(isolated_with(&variables, || {
        assert_limit(Runtime::builder(), 4);
        assert_limit(Runtime::builder().workers(1), 1);
    }));
}

#[test]
fn a_spare_that_cannot_start_is_tried_again() {
    use sapwood_runtime::internal::fault::{Site, arm};
    assert_passed(isolated(|| {
        let builder = Runtime::builder().backend(Backend::Green).workers(2);
        let runtime = builder.build().unwrap();
        let fault = arm(Site::ThreadSpawn, libc::EAGAIN, 1, 0);
        let blocked = Blocked::spawn(&runtime, 4, || ());
        until(|| fault.hits() > 2);
        drop(fault);
        until(|| blocked.entered.load(SeqCst) == 4);
        blocked.finish();
    }));
}

#[test]
fn reports_tell_a_blocked_worker_from_a_computing_one() {
    watch(|| {
        let (reports, reported) = mpsc::channel();
        let builder = Runtime::builder().backend(Backend::Green).workers(2);
        let report = move |task: &vm::TaskInfo| _ = reports.send(task.clone());
        let runtime = builder.on_stall(5 * SHORT, report).build().unwrap();
        let stop = Flag::default();
        let theirs = stop.clone();
        let computer = runtime.handle().spawn(move || theirs.spin());
        let blocked = Blocked::all(&runtime, 2, || ());
        for task in reported.iter().take(3) {
            assert_eq!(
                task.blocks_worker(),
                task.id() != computer.thread().id(),
                "{task}"
            );
            assert!(task.worker().is_some_and(|worker| worker <= 2));
        }
        let parts = [
            "spare workers: 1",
            "blocked in the kernel on worker",
            "computing on worker",
        ];
        assert_mentions(&runtime.handle().dump(LONG).to_string(), &parts);
        stop.raise();
        blocked.finish();
    });
}
