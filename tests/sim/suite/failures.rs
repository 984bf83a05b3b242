//! Runs that cannot go on, and what cannot be simulated.

use crate::{HOUR, assert_mentions, failure, simulation};
use rustix::process::{Resource, getrlimit, setrlimit};
use sapwood::reactor::{Interest, wait_ready};
use sapwood::sync::{Barrier, Mutex};
use sapwood::{LocalRuntime, Runtime, cancel, channel, net, sim, thread};
use sapwood_tests::{assert_passed, isolated, tcp_pair};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::mpsc;

#[inline(never)]
fn lock_both(first: &Mutex<()>, second: &Mutex<()>, both_hold: &Barrier) {
    let _held = first.lock();
    both_hold.wait();
    drop(second.lock());
}

#[test]
fn a_deadlock_fails_with_each_wait_and_backtrace() {
    let (left, right, both_hold) = (Mutex::new(()), Mutex::new(()), Barrier::new(2));
    let report = failure(|| {
        simulation().run(3, move || {
            thread::scope(|scope| {
                let named = thread::Builder::new().name("lefty".into());
                named
                    .spawn_scoped(scope, || lock_both(&left, &right, &both_hold))
                    .unwrap();
                lock_both(&right, &left, &both_hold);
            });
        });
    });
    assert_mentions(&report, &["seed 3", "deadlock", "\"lefty\"", "mutex 0x2"]);
    assert_eq!(
        report.matches(&format!("spawned at {}", file!())).count(),
        2,
        "{report}"
    );
    assert_eq!(report.matches("lock_both").count(), 2, "{report}");
}

#[test]
fn a_silent_peer_is_a_deadlock_although_a_timer_was_once_set() {
    let report = failure(|| {
        simulation().run(0, || {
            let (mut near, mut far) = tcp_pair();
            let writer = thread::spawn(move || (thread::sleep(HOUR), far.write_all(b"x"), far));
            sapwood::deadline::within(2 * HOUR, || near.read(&mut [0])).unwrap();
            (near.read(&mut [0]), writer)
        })
    });
    assert_mentions(report, &["deadlock", "a descriptor to read"]);
}

#[test]
fn an_endless_run_fails_at_the_limit() {
    let sleeps: [fn(); 2] = [|| thread::sleep(HOUR), || std::thread::sleep(HOUR)];
    for step in sleeps
        .into_iter()
        .chain([thread::yield_now, sapwood::vm::safepoint])
    {
        let report = failure(|| {
            simulation().max_steps(500).run(0, move || {
                loop {
                    step()
                }
            })
        });
        assert_mentions(report, &["limit of 500 steps", "task 1"]);
    }
}

#[test]
fn tasks_that_outlast_the_run_are_cancelled_and_cannot_keep_it_going() {
    let (sender, cancelled) = mpsc::channel();
    sim::run(0, move || {
        thread::spawn(move || sender.send(thread::try_sleep(HOUR).is_err() && cancel::requested()));
        thread::spawn(|| {
            loop {
                thread::yield_now()
            }
        });
        thread::spawn(thread::park);
    });
    assert_eq!(cancelled.try_recv(), Ok(true));
}

#[test]
fn what_cannot_be_simulated_is_refused_by_name() {
    let (other, (mut outside, _far)) = (Runtime::builder().build().unwrap(), tcp_pair());
    let (pipe, _writer) = io::pipe().unwrap();
    let other = other.handle().clone();
    simulation().run(0, move || {
        let refusals = [
            (
                sapwood::process::Command::new("true").status().err(),
                "child process",
            ),
            (net::UdpSocket::bind("127.0.0.1:0").err(), "UDP"),
            (
                sapwood::signal::Signals::new([libc::SIGUSR1]).err(),
                "signals",
            ),
            (sapwood::io::stdin().read(&mut [0]).err(), "standard input"),
            (outside.write(b"x").err(), "descriptor"),
            (wait_ready(&pipe, Interest::Read, HOUR).err(), "descriptor"),
            (Runtime::builder().build().err(), "another runtime"),
            (LocalRuntime::new().err(), "another runtime"),
            (
                thread::Builder::new().spawn_on(&other, || ()).err(),
                "another runtime",
            ),
        ];
        for (error, name) in refusals {
            assert_mentions(error.as_ref().expect(name), &["simulation", name]);
            assert_eq!(error.unwrap().kind(), ErrorKind::Unsupported);
        }
        assert!(thread::Builder::new().spawn_local(|| ()).is_err());
        assert_mentions(failure(|| sim::run(0, || ())), &["another simulation"]);
    });
}

#[test]
fn a_thread_a_real_socket_or_an_unwrapped_one_fails_the_run() {
    let report =
        failure(|| simulation().run(0, || std::thread::Builder::new().spawn(|| ()).is_ok()));
    assert_mentions(report, &["OS thread", "task 1"]);
    let real = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = real.local_addr().unwrap();
    let connect = move || std::net::TcpStream::connect(address).is_ok();
    assert_mentions(
        failure(|| simulation().run(0, connect)),
        &["a socket of std's", "task 1"],
    );
    real.set_nonblocking(true).unwrap();
    assert!(real.accept().is_err());
    let report = failure(|| simulation().run(0, || std::net::TcpStream::from(tcp_pair().0)));
    assert_mentions(report, &["bare descriptor"]);
    let unwrap_clone = || std::net::TcpStream::from(tcp_pair().0.try_clone().unwrap());
    assert_mentions(
        failure(|| simulation().run(0, unwrap_clone)),
        &["bare descriptor"],
    );
}

/// The report of a run in which an outside thread calls what `inside` gives it, while that waits.
fn with_outsider(
    inside: impl FnOnce(&dyn Fn(Box<dyn FnOnce() + Send>)) + Send + 'static,
) -> String {
    let ((ask, asked), (answer, answered)) =
        (mpsc::channel::<Box<dyn FnOnce() + Send>>(), mpsc::channel());
    let outsider = std::thread::Builder::new().name("stranger".into());
    outsider
        .spawn(move || (asked.recv().unwrap()(), answer.send(())))
        .unwrap();
    let call_outside =
        move || inside(&|call| (ask.send(call).unwrap(), answered.recv().unwrap()).1);
    failure(|| simulation().run(0, call_outside))
}

#[test]
fn an_outside_thread_is_reported_whether_or_not_it_wakes_a_task() {
    let report = with_outsider(|outside| {
        let sleeper = thread::spawn(thread::park).thread().clone();
        thread::sleep(HOUR);
        outside(Box::new(move || sleeper.unpark()));
    });
    assert_mentions(report, &["outside thread", "stranger", "task 2"]);
    let report = with_outsider(|outside| {
        let (sender, receiver) = channel::unbounded();
        outside(Box::new(move || sender.send(()).unwrap()));
        receiver.recv().unwrap();
    });
    assert_mentions(report, &["outside thread", "channel"]);
}

#[test]
fn a_channel_may_carry_input_in_and_results_out() {
    let (sender, receiver) = channel::unbounded();
    sender.send(0).unwrap();
    let inside = receiver.clone();
    sim::check(0..5, move || {
        sender.send(inside.recv().unwrap() + 1).unwrap()
    });
    assert_eq!(receiver.recv(), Ok(5));
}

#[test]
fn a_lock_of_stds_that_blocks_the_thread_is_reported() {
    let contend = || {
        let lock = std::sync::Mutex::new(());
        let _held = lock.lock();
        thread::scope(|scope| drop(scope.spawn(|| drop(lock.lock()))));
    };
    assert_mentions(
        failure(|| sim::run(0, contend)),
        &["blocked", "task 2", "lock of std's"],
    );
}

#[test]
fn tasks_that_outlast_many_runs_do_not_use_up_the_descriptors() {
    assert_passed(isolated(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        sim::check(0..20, || {
            let pair = tcp_pair();
            thread::spawn(move || (thread::sleep(HOUR), drop(pair)));
        });
        assert_eq!(descriptors(), before);

        let mut limit = getrlimit(Resource::Nofile);
        limit.current = Some(32);
        setrlimit(Resource::Nofile, limit).unwrap();
        sim::check(0..50, || {
            let pair = tcp_pair();
            thread::spawn(move || (thread::park(), drop(pair)));
        });
    }));
}

#[test]
fn a_run_that_the_watchdog_has_failed_stops() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static GATE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    let (closed, (running, ended)) = (GATE.lock(), std::sync::mpsc::channel::<()>());
    /// It goes with the simulation's thread.
    struct Ends(#[expect(dead_code)] std::sync::mpsc::Sender<()>);
    thread_local!(static ENDS: std::cell::Cell<Option<Ends>> = const { std::cell::Cell::new(None) });
    let shared = sapwood::sim::Builder::new().runtime(|| sapwood_tests::Config::Shared.builder());
    let report = failure(|| {
        shared.run(0, || {
            ENDS.set(Some(Ends(running)));
            drop(GATE.lock());
            for _ in 0..100 {
                sapwood::thread::yield_now();
                STEPS.fetch_add(1, SeqCst);
            }
        })
    });
    assert_mentions(report, &["real time"]);
    drop(closed);
    assert!(ended.recv().is_err());
    assert_eq!(STEPS.load(SeqCst), 0);
}
