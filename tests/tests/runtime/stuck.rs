//! Nothing waits for ever behind a worker that blocks or computes, or else that is said.

use crate::{Flag, LONG, SHORT, assert_mentions, stderr};
use sapwood::net::{TcpListener, TcpStream};
use sapwood::thread::{self, Builder};
use sapwood::{Backend, Runtime, channel, vm};
use sapwood_tests::{
    Config, assert_passed, isolated, isolated_with, scenario, tcp_pair, until, watch,
};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, OnceLock, RwLock, mpsc};
use std::time::{Duration, Instant};

/// Runs `test` under default settings, but with few workers.
fn by_default(test: impl FnOnce() + Send + 'static) {
    watch(|| Runtime::builder().workers(2).build().unwrap().run(test));
}

fn in_tasks(count: usize, body: impl Fn() + Sync) {
    thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(&body))));
}

#[test]
fn stds_locks_may_be_held_across_a_wait() {
    by_default(|| {
        let (total, lazy) = (Mutex::new(0), LazyLock::new(|| (thread::sleep(SHORT), 1).1));
        in_tasks(24, || {
            let step = *lazy;
            let mut total = total.lock().unwrap();
            thread::sleep(SHORT / 10);
            *total += step;
        });
        assert_eq!(total.into_inner().unwrap(), 24);
    });
}

#[test]
fn a_thousand_tasks_block_on_answers_from_tasks_behind_them() {
    by_default(|| {
        let (asked, (questions, inbox)) = (
            AtomicUsize::new(0),
            channel::unbounded::<mpsc::Sender<u8>>(),
        );
        thread::scope(|scope| {
            scope.spawn(|| {
                until(|| asked.load(SeqCst) == 1000);
                inbox
                    .iter()
                    .take(1000)
                    .for_each(|asker| asker.send(1).unwrap());
            });
            in_tasks(1000, || {
                let (asker, answer) = mpsc::channel();
                questions.send(asker).unwrap();
                asked.fetch_add(1, SeqCst);
                assert_eq!(answer.recv(), Ok(1));
            });
        });
    });
}

#[test]
fn tasks_that_spin_do_not_starve_the_one_that_they_wait_for() {
    by_default(|| {
        let (value, spinning) = (OnceLock::new(), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| (until(|| spinning.load(SeqCst) == 10), value.set(7)));
            in_tasks(10, || {
                spinning.fetch_add(1, SeqCst);
                while value.get().is_none() {
                    std::thread::yield_now();
                }
            });
        });
    });
}

#[test]
fn a_batch_of_long_computations_does_not_become_a_crowd_of_threads() {
    watch(|| {
        let runtime = Runtime::builder()
            .backend(Backend::Green)
            .workers(2)
            .build()
            .unwrap();
        let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        runtime.run(|| {
            in_tasks(60, || {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                let start = Instant::now();
                while start.elapsed() < 5 * SHORT {
                    std::thread::yield_now();
                }
                running.fetch_sub(1, SeqCst);
            });
        });
        assert!(most.into_inner() <= 10);
        until(|| runtime.handle().stats().spare_workers == 0);
    });
}

#[test]
fn a_server_goes_on_accepting_while_its_handlers_block() {
    by_default(|| {
        let (listener, gate) = (TcpListener::bind("127.0.0.1:0").unwrap(), RwLock::new(()));
        thread::scope(|scope| {
            let _closed = gate.write();
            scope.spawn(|| {
                for mut stream in listener.incoming().take(12).map(Result::unwrap) {
                    let gate = &gate;
                    scope.spawn(move || (stream.write_all(b"x"), drop(gate.read())));
                }
            });
            for _ in 0..12 {
                let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                client.read_exact(&mut [0]).unwrap();
            }
        });
    });
}

#[test]
fn a_spare_needs_no_free_descriptor() {
    assert_passed(isolated(|| {
        let runtime = Runtime::builder()
            .backend(Backend::Green)
            .workers(2)
            .build()
            .unwrap();
        let (mut near, mut far) = runtime.run(tcp_pair);
        let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current = Some(0);
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let (gate, blocked) = (RwLock::new(()), AtomicUsize::new(0));
        runtime.run(|| {
            thread::scope(|scope| {
                let _closed = gate.write();
                (0..5).for_each(|_| {
                    drop(scope.spawn(|| (blocked.fetch_add(1, SeqCst), drop(gate.read()))))
                });
                until(|| blocked.load(SeqCst) == 5);
                scope.spawn(|| (thread::sleep(SHORT), far.write_all(b"x").unwrap()));
                near.read_exact(&mut [0]).unwrap();
            });
        });
        until(|| runtime.handle().stats().spare_workers == 0);
    }));
}

scenario! {
    fn a_loop_of_calls_that_cannot_wait_still_lets_others_run() {
        let (sender, receiver) = sapwood::sync::mpsc::channel();
        let receiver = thread::spawn(move || receiver.recv());
        while sender.send(()).is_ok() {}
        receiver.join().unwrap().unwrap();

        let value = sapwood::sync::OnceLock::new();
        thread::scope(|scope| {
            scope.spawn(|| value.set(7));
            while value.get().is_none() {}
        });

        let child = thread::spawn(|| ());
        while !child.is_finished() {}
    }
}

/// Has a task hold its worker for long enough to be looked at several times, while another waits.
fn hold_up_a_pinned_task() {
    let builder = Runtime::builder().backend(Backend::Green).workers(2);
    let told = Flag::default();
    let theirs = told.clone();
    let builder = match &*std::env::var("REPORT").unwrap() {
        "off" => builder.report_stalls(false),
        "host" => builder.on_stall(SHORT, move |_: &vm::TaskInfo| theirs.raise()),
        "one worker" => builder.workers(1),
        _ => builder,
    };
    let runtime = builder.build().unwrap();
    let started = Flag::default();
    let theirs = started.clone();
    let hog = Builder::new().name("hog".into()).site("a.twig:3").worker(0);
    let hog = hog.spawn_on(runtime.handle(), move || {
        (theirs.raise(), std::thread::sleep(LONG))
    });
    started.spin();
    let victim = if runtime.handle().workers() == 1 {
        Builder::new()
    } else {
        Builder::new().worker(0)
    };
    let victim = victim.spawn_on(runtime.handle(), || ()).unwrap();
    assert!(victim.wait_within(Duration::from_secs(8)).is_err() && hog.is_ok());
    assert_eq!(told.is_raised(), std::env::var("REPORT").unwrap() == "host");
}

#[test]
fn a_task_that_keeps_others_waiting_is_named_once() {
    let cases = [
        ("on", Some("pinned")),
        ("one worker", Some("no worker is free")),
        ("off", None),
        ("host", None),
    ];
    let name = std::thread::current().name().unwrap().to_owned();
    std::thread::scope(|scope| {
        for (report, reason) in cases.into_iter().take(if std::env::var("REPORT").is_ok() {
            1
        } else {
            4
        }) {
            let check = move || {
                let Some(child) = isolated_with(&[("REPORT", report)], hold_up_a_pinned_task)
                else {
                    return;
                };
                assert!(child.status.success(), "{child:?}");
                let said = stderr(&child);
                assert_eq!(
                    said.lines().count(),
                    reason.iter().count(),
                    "{report}: {said}"
                );
                if let Some(reason) = reason {
                    assert_mentions(
                        &said,
                        &["\"hog\"", "a.twig:3", "blocked in the kernel", reason],
                    );
                }
            };
            std::thread::Builder::new()
                .name(name.clone())
                .spawn_scoped(scope, check)
                .unwrap();
        }
    });
}

#[test]
fn sharing_tasks_that_have_not_started_get_a_spare_too() {
    watch(|| {
        let (runtime, all_started) = (Config::Shared.runtime(), std::sync::Barrier::new(12));
        runtime.run(|| in_tasks(12, || _ = all_started.wait()));
    });
}
