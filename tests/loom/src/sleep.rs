//! A worker's sleep against a submit. A flag stands for a queue's length, which is relaxed too.

#[path = "../../../runtime/src/scheduler/sleep.rs"]
#[allow(dead_code)]
pub(crate) mod production;

use crate::prim::{AtomicBool, Ordering::*};
use loom::thread;
use production::{Sleep, SleepFlag};
use std::sync::Arc;

/// Queues work on another thread, which says whether it then woke somebody.
fn submit<T: 'static>(
    shared: &Arc<(T, AtomicBool)>,
    announce: fn(&T) -> bool,
) -> thread::JoinHandle<bool> {
    let shared = shared.clone();
    thread::spawn(move || {
        shared.1.store(true, Relaxed);
        announce(&shared.0)
    })
}

#[test]
fn the_last_searcher_sees_the_work_or_is_woken() {
    loom::model(|| {
        let shared = Arc::new((Sleep::default(), AtomicBool::new(false)));
        shared.0.search_began();
        let submitter = submit(&shared, |sleep| sleep.work_queued().is_some());
        shared.0.search_failed(0);
        let saw_work = shared.1.load(Relaxed);
        assert!(submitter.join().unwrap() || saw_work);
    });
}

#[test]
fn a_searcher_that_finds_other_work_does_not_strand_a_submit() {
    loom::model(|| {
        let shared = Arc::new((Sleep::default(), AtomicBool::new(false)));
        shared.0.search_began();
        shared.0.search_failed(1);
        shared.0.search_began();
        let submitter = submit(&shared, |sleep| sleep.work_queued().is_some());
        let passed_on = shared.0.search_succeeded() && shared.1.load(Relaxed);
        assert!(submitter.join().unwrap() || passed_on);
    });
}

#[test]
fn a_worker_sees_its_mail_or_is_woken() {
    loom::model(|| {
        let shared = Arc::new((SleepFlag::default(), AtomicBool::new(false)));
        let submitter = submit(&shared, SleepFlag::work_queued);
        shared.0.prepare_to_sleep();
        let saw_mail = shared.1.load(Relaxed);
        assert!(submitter.join().unwrap() || saw_mail);
    });
}
