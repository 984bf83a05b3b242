//! Task-locals.

use crate::{OnDrop, SHORT};
use sapwood::sync::mpsc::channel;
use sapwood::{task_local, thread};
use sapwood_tests::{isolated_with, scenario};
use std::cell::{Cell, RefCell};
use std::panic::catch_unwind;

type Destructor = RefCell<Option<OnDrop<Box<dyn FnMut()>>>>;

task_local! {
    /// Attributes and visibility are accepted.
    pub(crate) static NUMBER: Cell<usize> = const { Cell::new(0) };
    static SLOW: RefCell<Vec<usize>> = {
        thread::sleep(SHORT);
        RefCell::new(vec![NUMBER.get()])
    };
    static UNMAKEABLE: Cell<u8> = panic!("no first value");
    static OLDER: Destructor = RefCell::default();
    static NEWER: Destructor = RefCell::default()
}

fn at_exit(key: &'static thread::LocalKey<Destructor>, f: impl FnMut() + 'static) {
    key.set(Some(OnDrop(Box::new(f))));
}

scenario! {
    fn each_task_keeps_its_own_across_parks() {
        let spawn = |n| {
            thread::spawn(move || {
                assert_eq!(NUMBER.replace(n), 0);
                SLOW.with_borrow_mut(|numbers| {
                    thread::yield_now();
                    numbers.push(NUMBER.take());
                });
                assert_eq!(SLOW.take(), [n, n]);
            })
        };
        let tasks: Vec<_> = (1..=32).map(spawn).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    }

    fn set_skips_an_initialiser_that_panics() {
        catch_unwind(|| UNMAKEABLE.get()).unwrap_err();
        UNMAKEABLE.set(1);
        UNMAKEABLE.set(UNMAKEABLE.get() + 1);
        assert_eq!(UNMAKEABLE.get(), 2);
    }

    fn destructors_run_newest_first_before_the_join_and_may_park() {
        let (log, seen) = channel();
        let task = thread::spawn(move || {
            for (name, key) in [("older", &OLDER), ("newer", &NEWER)] {
                let log = log.clone();
                at_exit(key, move || {
                    thread::sleep(SHORT);
                    let alive = [&OLDER, &NEWER].map(|key| key.try_with(|_| ()).is_ok());
                    log.send((name, alive)).unwrap();
                });
            }
        });
        task.join().unwrap();
        assert_eq!(Vec::from_iter(seen.try_iter()), [("newer", [true, false]), ("older", [false, false])]);
    }

    fn a_local_made_by_a_destructor_that_panics_is_dropped_too() {
        let (log, seen) = channel();
        let task = thread::spawn(move || {
            at_exit(&OLDER, move || {
                let log = log.clone();
                at_exit(&NEWER, move || log.send(()).unwrap());
                panic!("in a destructor");
            });
        });
        task.join().unwrap();
        assert_eq!(seen.try_recv(), Ok(()));
    }
}

#[test]
fn a_plain_thread_drops_its_locals_when_it_ends() {
    let (log, seen) = channel();
    let plain = std::thread::spawn(move || {
        NUMBER.set(5);
        at_exit(&OLDER, move || log.send(NUMBER.get()).unwrap());
    });
    plain.join().unwrap();
    assert_eq!(seen.try_recv(), Ok(5));
}

#[test]
fn exit_drops_a_plain_threads_locals_unless_one_is_borrowed() {
    fn exit() {
        at_exit(&OLDER, || eprintln!("dropped"));
        if std::env::var("BORROWED").unwrap() == "true" {
            OLDER.with(|_| std::process::exit(0));
        }
        std::process::exit(0);
    }
    for borrowed in [false, true] {
        let child = isolated_with(&[("BORROWED", &borrowed.to_string())], exit).unwrap();
        let dropped = String::from_utf8_lossy(&child.stderr).contains("dropped");
        assert!(child.status.success() && dropped != borrowed, "{child:?}");
    }
}
