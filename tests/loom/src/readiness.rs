//! An event and a close against a clear.

#[path = "../../../runtime/src/reactor/readiness.rs"]
#[allow(dead_code)]
mod production;

use crate::prim::{AtomicBool, Ordering::Relaxed};
use loom::thread;
use production::{Interest, Word};
use std::sync::Arc;

#[test]
fn a_stale_clear_loses_no_edge() {
    loom::model(|| {
        let shared = Arc::new((Word::new(), AtomicBool::new(false)));
        let theirs = shared.clone();
        let poller = thread::spawn(move || {
            theirs.1.store(true, Relaxed);
            theirs.0.event(true, false, true);
        });
        let (word, data) = &*shared;
        let seen = word.observe();
        if !data.load(Relaxed) {
            word.clear(seen, Interest::Read);
        }
        poller.join().unwrap();
        assert!(word.observe().is_ready(Interest::Read));
    });
}

#[test]
fn a_close_is_seen_or_shows_as_a_change() {
    loom::model(|| {
        let word = Arc::new(Word::new());
        let theirs = word.clone();
        let closer = thread::spawn(move || theirs.close());
        let seen = word.observe();
        word.clear(seen, Interest::Read);
        assert!(closer.join().unwrap());
        assert!(seen.is_closed() || word.changed_since(seen));
        assert!(word.observe().is_closed());
    });
}
