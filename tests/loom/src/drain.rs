//! The slot count and the drain count.

#[path = "../../../netio/src/serve/counts.rs"]
#[allow(dead_code)]
mod counts;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use counts::{Admission, Ledger, Slots};
use loom::sync::Notify;
use loom::thread;

struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Not loom's own, whose waker fails `will_wake` against its clones when loom is optimised. That
/// would keep the models off the path that takes no lock.
fn block_on(future: impl Future<Output = ()>) {
    let bell = Arc::new(Bell(Notify::new()));
    let (waker, mut future) = (Waker::from(bell.clone()), pin!(future));
    assert!(waker.will_wake(&waker.clone()));
    while future
        .as_mut()
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
    {
        bell.0.wait();
    }
}

#[test]
fn a_settled_drain_has_every_slot_back() {
    loom::model(|| {
        let (ledger, slots) = (Ledger::new(), Slots::new(1));
        let admission = Admission::new(slots.take().unwrap(), ledger.enter());
        thread::spawn(move || drop(admission));
        block_on(ledger.settled());
        assert_eq!(slots.free(), 1);
    });
}

#[test]
fn nothing_is_handed_off_after_a_requested_drain_has_settled() {
    loom::model(|| {
        let ledger = Ledger::new();
        let shared = Arc::clone(&ledger);
        let accept_loop = thread::spawn(move || {
            let _accepting = shared.start_loop()?;
            Some(shared.enter())
        });
        ledger.request();
        let settled = ledger.outstanding() == 0;
        let handed_off = accept_loop.join().unwrap().is_some();
        assert!(!(settled && handed_off));
    });
}

#[test]
fn whoever_hears_of_the_request_counts_the_running_loops() {
    loom::model(|| {
        let ledger = Ledger::new();
        let _accepting = ledger.start_loop().unwrap();
        let shared = Arc::clone(&ledger);
        thread::spawn(move || shared.request());
        block_on(ledger.announcement());
        assert!(ledger.requested());
        assert_eq!(ledger.outstanding(), 1);
    });
}

#[test]
fn a_loop_that_loses_the_slot_to_another_hears_of_its_return() {
    loom::model(|| {
        let slots = Slots::new(1);
        let (slot, shared) = (slots.take(), Arc::clone(&slots));
        let mut vacancy = pin!(slots.vacancy());
        assert!(
            vacancy
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        thread::spawn(move || {
            drop(slot);
            drop(shared.take());
        });
        block_on(vacancy);
    });
}
