//! A scope outlasts everything that borrows from it.

use crate::{OnDrop, SHORT};
use sapwood::{deadline, thread};
use sapwood_tests::{scenario, until};
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

fn count_late(count: &AtomicUsize) {
    thread::sleep(SHORT);
    count.fetch_add(1, SeqCst);
}

/// Each task spawns the next and ends at once.
fn relay<'scope>(scope: &'scope thread::Scope<'scope, '_>, left: u32, count: &'scope AtomicUsize) {
    match left {
        0 => count_late(count),
        _ => drop(scope.spawn(move || relay(scope, left - 1, count))),
    }
}

scenario! {
    fn it_waits_despite_cancellation_a_deadline_and_a_panic() {
        let count = AtomicUsize::new(0);
        thread::current().cancel();
        let opened = catch_unwind(|| {
            deadline::within(Duration::ZERO, || {
                thread::scope(|scope| {
                    scope.spawn(|| count_late(&count));
                    panic!("the owner's")
                })
            })
        });
        assert_eq!(count.load(SeqCst), 1);
        assert_eq!(opened.unwrap_err().downcast_ref(), Some(&"the owner's"));
    }

    fn it_waits_for_children_of_children() {
        let count = AtomicUsize::new(0);
        thread::scope(|scope| (0..4).for_each(|_| relay(scope, 50, &count)));
        assert_eq!(count.into_inner(), 4);
    }

    fn it_waits_for_a_forgotten_handle_and_an_unclaimed_result() {
        let count = AtomicUsize::new(0);
        thread::scope(|scope| {
            sapwood_tests::leak(scope.spawn(|| count_late(&count)));
            scope.spawn(|| OnDrop(|| count_late(&count)));
        });
        assert_eq!(count.into_inner(), 2);
    }

    fn only_a_panic_that_nobody_joined_reaches_the_owner() {
        thread::scope(|scope| scope.spawn(|| panic!("joined")).join().unwrap_err());
        for ends_first in [false, true] {
            let opened = catch_unwind(|| {
                thread::scope(|scope| {
                    let child = scope.spawn(|| panic!("unjoined"));
                    until(|| !ends_first || child.is_finished());
                })
            });
            assert_eq!(opened.unwrap_err().downcast_ref(), Some(&"a scoped thread panicked"));
        }
    }

    fn a_failed_spawn_drops_its_closure_at_once() {
        let count = AtomicUsize::new(0);
        thread::scope(|scope| {
            let captured = OnDrop(|| count_late(&count));
            let builder = thread::Builder::new().stack_size(usize::MAX);
            builder.spawn_scoped(scope, || drop(captured)).unwrap_err();
            assert_eq!(count.load(SeqCst), 1);
        });
    }
}
