//! An unchanged program under `SAPWOOD_SIM_SEED`.

use crate::{HOUR, assert_mentions, failure};
use sapwood::{LocalRuntime, Runtime, channel, sim, thread};
use sapwood_tests::{assert_passed, isolated_with, tcp_pair};
use std::collections::HashSet;
use std::io::Write;
use std::time::Instant;

fn under_seed(test: impl FnOnce()) {
    assert_passed(isolated_with(
        &[("SAPWOOD_SIM_SEED", " 7 "), ("SAPWOOD_GREEN", "0")],
        test,
    ));
}

#[test]
fn the_variable_decides_a_programs_output() {
    let program = || {
        let (sender, receiver) = channel::unbounded();
        let runtime = Runtime::builder().workers(4).build().unwrap();
        let counts = runtime.run(|| {
            thread::scope(|scope| {
                (0..9).for_each(|n| {
                    drop(scope.spawn({
                        let sender = &sender;
                        move || sender.send(n)
                    }))
                })
            });
            let (mut near, mut far) = tcp_pair();
            near.write_all(&[0; 2000]).unwrap();
            [0; 20].map(|_| std::io::Read::read(&mut far, &mut [0; 99]).ok())
        });
        eprintln!("{:?} {counts:?}", Vec::from_iter(receiver.try_iter()));
    };
    let mut outputs = Vec::new();
    for (seed, faults) in [("1", ""), ("1", "none"), ("2", ""), ("1", "Splits, delays")] {
        match isolated_with(
            &[("SAPWOOD_SIM_SEED", seed), ("SAPWOOD_SIM_FAULTS", faults)],
            program,
        ) {
            Some(child) => outputs.push(child.stderr),
            None => return,
        }
    }
    assert_eq!(outputs[0], outputs[1]);
    assert_eq!(HashSet::<Vec<u8>>::from_iter(outputs).len(), 3);
}

#[test]
fn tasks_and_the_clock_last_from_one_run_to_the_next() {
    under_seed(|| {
        let (runtime, (sender, receiver)) =
            (Runtime::builder().build().unwrap(), channel::bounded(1));
        let (start, task) = runtime.run(|| {
            let started = (
                Instant::now(),
                thread::spawn(move || receiver.recv().unwrap()),
            );
            runtime.run(|| thread::sleep(HOUR));
            runtime.handle().spawn(|| thread::sleep(HOUR));
            started
        });
        sender.send(7).unwrap();
        assert_eq!(
            runtime.run(|| (task.join().unwrap(), start.elapsed())),
            (7, HOUR)
        );
        assert_eq!(failure(|| runtime.run(|| panic!("passed on"))), "passed on");
        assert!(runtime.shutdown(2 * HOUR).is_clean());
    });
}

#[test]
fn a_failure_ends_the_process_before_anything_sees_what_the_closure_borrowed() {
    struct Borrowed;
    impl Drop for Borrowed {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let child = isolated_with(&[("SAPWOOD_SIM_SEED", "7")], || {
        let (runtime, borrowed) = (Runtime::builder().build().unwrap(), Borrowed);
        runtime.run(|| (thread::park(), &borrowed).0);
    });
    let child = child.unwrap();
    assert_eq!(child.status.code(), Some(101));
    assert_mentions(
        String::from_utf8_lossy(&child.stderr),
        &["seed 7", "deadlock"],
    );
}

#[test]
fn work_that_does_not_start_in_run_is_refused() {
    under_seed(|| {
        let runtime = Runtime::builder().build().unwrap();
        assert_mentions(
            thread::Builder::new()
                .spawn_on(runtime.handle(), || ())
                .unwrap_err(),
            &["Runtime::run"],
        );
        assert_mentions(
            thread::Builder::new().spawn(|| ()).unwrap_err(),
            &["SAPWOOD_SIM_SEED", "Runtime::run"],
        );
        assert_mentions(
            LocalRuntime::new().unwrap_err(),
            &["SAPWOOD_SIM_SEED", "LocalRuntime"],
        );
    });
}

#[test]
fn check_replays_only_the_seed_that_is_set() {
    under_seed(|| assert_mentions(failure(|| sim::check(0..5, || panic!())), &["seed 7"]));
}

#[test]
fn a_bad_value_is_an_error_that_names_its_variable() {
    for (name, value) in [
        ("SAPWOOD_SIM_SEED", "-1"),
        ("SAPWOOD_SIM_FAULTS", "floods"),
        ("SAPWOOD_SIM_STEPS", "0"),
    ] {
        let build = || eprintln!("{}", Runtime::builder().build().unwrap_err());
        let Some(child) = isolated_with(&[("SAPWOOD_SIM_SEED", "1"), (name, value)], build) else {
            return;
        };
        assert_mentions(String::from_utf8_lossy(&child.stderr), &[name, value]);
    }
}
