//! The deadlock check. Each program runs in a forked child, since the harness's threads would keep
//! the check from ever reporting.

#![allow(unsafe_code)]

use crate::overflow::forbid_core_dumps;
use crate::{LONG, SHORT, assert_mentions};
use sapwood::future::{Sleep, block_on};
use sapwood::sync::{Arc, Mutex, mpsc};
use sapwood::thread::{self, Thread};
use sapwood::{Runtime, vm};
use sapwood_tests::{Config, assert_passed, each_config, isolated, isolated_with, tcp_pair};
use std::cell::Cell;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

/// Long enough for the check to look several times.
const WHILE: Duration = Duration::from_millis(700);

/// Starts `program` in a fork. The result waits for that to abort, and gives its standard error.
fn start(program: impl FnOnce()) -> impl FnOnce() -> String {
    let (mut reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the other threads are idle, and the child leaves by `_exit`.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(40);
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            forbid_core_dumps();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(program));
            libc::_exit(1);
        }
        child
    };
    move || {
        let (mut report, mut status) = (String::new(), 0);
        reader.read_to_string(&mut report).unwrap();
        // SAFETY: it writes one number.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(libc::WTERMSIG(status), libc::SIGABRT, "{report}");
        report
    }
}

fn checked(config: Config) -> Runtime {
    config.builder().report_deadlock(true).build().unwrap()
}

/// Has a task wait until `helper`, which is given the means, wakes it.
fn woken_by(runtime: &Runtime, helper: impl FnOnce(mpsc::Sender<()>)) {
    let (sender, receiver) = mpsc::channel();
    let task = runtime.handle().spawn(move || receiver.recv().unwrap());
    helper(sender);
    task.join().unwrap();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits with a deadline while a hook has waited without one.
struct WaitingHook(Arc<Mutex<()>>);

impl vm::Hooks for WaitingHook {
    fn suspend(&self, _: *mut ()) {
        drop(self.0.lock());
    }
}

type Program = fn(Config, &Runtime);

/// Programs in which everything but one thing waits for a while.
const PROGRAMS: &[(&str, Program)] = &[
    ("a deadline", |_, runtime| {
        runtime.run(|| thread::sleep(WHILE))
    }),
    ("the main thread's deadline", |_, runtime| {
        woken_by(runtime, |sender| {
            thread::sleep(WHILE);
            sender.send(()).unwrap();
        });
    }),
    ("a thread that Sapwood has never seen", |_, runtime| {
        let task = runtime.handle().spawn(|| thread::try_sleep(Duration::MAX));
        let sleeper = task.thread().clone();
        std::thread::spawn(move || (std::thread::sleep(WHILE), sleeper.cancel()));
        task.join().unwrap().unwrap_err();
    }),
    ("a thread that has waited before", |_, runtime| {
        let handle = runtime.handle().clone();
        woken_by(runtime, |sender| {
            std::thread::spawn(move || {
                handle.spawn(|| thread::sleep(SHORT)).join().unwrap();
                std::thread::sleep(WHILE);
                sender.send(()).unwrap();
            });
        });
    }),
    ("a pinned task on a spare", |_, runtime| {
        let all_started = Arc::new(std::sync::Barrier::new(runtime.handle().workers() + 1));
        let has_spares = runtime.handle().workers() > 1;
        for _ in (0..=runtime.handle().workers()).filter(|_| has_spares) {
            let all_started = all_started.clone();
            let stay = move || (all_started.wait(), thread::park());
            thread::Builder::new()
                .pinned()
                .spawn_on(runtime.handle(), stay)
                .unwrap();
        }
    }),
    (
        "a destructor of an ended task's thread-local",
        |_, runtime| {
            struct Sends(mpsc::Sender<()>);
            impl Drop for Sends {
                fn drop(&mut self) {
                    self.0.send(()).unwrap();
                }
            }
            thread_local!(static LEFT: Cell<Option<Sends>> = const { Cell::new(None) });
            if runtime.handle().has_own_thread_locals() {
                // Its size keeps the waiting task off its stack.
                let leaver = thread::Builder::new().stack_size(300 << 10);
                let leave =
                    |sender| leaver.spawn_on(runtime.handle(), || LEFT.set(Some(Sends(sender))));
                woken_by(runtime, |sender| drop(leave(sender)));
            }
        },
    ),
    ("another runtime", |config, runtime| {
        let other = config.runtime();
        woken_by(runtime, |sender| {
            other
                .handle()
                .spawn(move || (thread::sleep(WHILE), sender.send(())));
        });
    }),
    ("a job", |_, runtime| {
        runtime.run(|| sapwood::blocking(|| std::thread::sleep(WHILE)))
    }),
    ("a thread-local of a pool's thread", |_, runtime| {
        thread_local!(static KEPT: Cell<Option<mpsc::Sender<()>>> = const { Cell::new(None) });
        let (sender, receiver) = mpsc::channel();
        sapwood::blocking(move || KEPT.set(Some(sender)));
        runtime.run(move || receiver.recv().unwrap_err());
    }),
    ("a blocked worker", |_, runtime| {
        woken_by(runtime, |sender| {
            runtime
                .handle()
                .spawn(move || (std::thread::sleep(WHILE), sender.send(())));
        });
    }),
    ("a child process", |_, runtime| {
        let sleep = || sapwood::process::Command::new("sleep").arg("0.7").status();
        assert!(runtime.run(sleep).unwrap().success());
    }),
    ("a signal", |_, runtime| {
        let mut signals = sapwood::signal::Signals::new([libc::SIGUSR1]).unwrap();
        let mut shell = Command::new("sh");
        let mut shell = shell
            .args(["-c", "sleep 0.7; kill -USR1 $PPID"])
            .spawn()
            .unwrap();
        runtime.run(|| signals.recv()).unwrap();
        shell.wait().unwrap();
    }),
    ("a future's timer", |_, runtime| {
        runtime.run(|| block_on(Sleep::until(WHILE)))
    }),
    ("a timer that another executor waits for", |_, runtime| {
        runtime.run(|| {
            let waker = Waker::from(Arc::new(Unpark(thread::current())));
            let mut sleep = pin!(Sleep::until(WHILE));
            while sleep
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
            {
                thread::park();
            }
        });
    }),
    ("the host of a local runtime", |config, _| {
        let local = config.builder().build_local().unwrap();
        let waiter = local.run(|| thread::spawn(thread::park));
        std::thread::sleep(WHILE);
        waiter.thread().unpark();
        local.run(|| waiter.join().unwrap());
    }),
    ("a collector", |_, runtime| {
        let handle = runtime.handle();
        runtime.run(|| {
            handle
                .stop_the_world(LONG, |_| thread::sleep(WHILE))
                .unwrap()
        });
    }),
    ("a deadline around a hook's wait", |config, _| {
        let lock = Arc::new(Mutex::new(()));
        let other = config
            .builder()
            .hooks(WaitingHook(lock.clone()))
            .build()
            .unwrap();
        let held = lock.lock().unwrap();
        let task = other.handle().spawn(|| thread::sleep(WHILE));
        sapwood_tests::until_parked(task.thread());
        drop(held);
        task.join().unwrap();
    }),
];

/// Leaves behind a timer and a watched socket, for which nobody waits any more.
fn wait_for_ever() {
    let (mut near, mut far) = tcp_pair();
    let reader = thread::current();
    let writer = thread::spawn(move || {
        sapwood_tests::until_parked(&reader);
        far.write_all(b"x").map(|()| far)
    });
    near.set_read_timeout(Some(LONG)).unwrap();
    near.read_exact(&mut [0]).unwrap();
    let _far = writer.join();
    let lock = Mutex::new(());
    let _held = lock.lock();
    thread::scope(|scope| {
        let waiter = thread::Builder::new().site("a.twig:5");
        waiter.spawn_scoped(scope, || drop(lock.lock())).unwrap();
        let _twice = lock.lock();
    });
}

each_config! {
    fn a_program_is_reported_only_once_it_cannot_go_on(config) {
        assert_passed(isolated(|| {
            // The children inherit the debug information that this reads, which takes most of their time.
            drop(backtrace::Backtrace::new());
            let started = PROGRAMS.iter().map(|(name, program)| {
                let report = start(|| {
                    let runtime = checked(config);
                    program(config, &runtime);
                    eprintln!("went on");
                    runtime.run(wait_for_ever);
                });
                (name, report)
            });
            let started: Vec<_> = started.collect();
            let reports: Vec<_> = started.into_iter().map(|(name, report)| (name, report())).collect();
            let early = reports.iter().filter(|(_, report)| !report.starts_with("went on\n"));
            let early: Vec<_> = early.map(|(name, _)| name).collect();
            assert!(early.is_empty(), "reported despite {early:?}");
            for (_, report) in reports {
                assert_mentions(&report, &["deadlock", "held by task", "a.twig:5", "a plain thread, parked on join"]);
            }
        }));
    }
}

#[test]
fn the_variable_turns_the_check_on_for_the_default_runtime_and_a_local_one() {
    let run_locally = || sapwood::LocalRuntime::new().unwrap().run(wait_for_ever);
    assert_passed(isolated_with(&[("SAPWOOD_GREEN_DEADLOCK", "1")], || {
        let default = start(|| thread::spawn(wait_for_ever).join().unwrap());
        for report in [start(run_locally)(), default()] {
            assert_mentions(&report, &["deadlock", "wait_for_ever"]);
        }
    }));
}
