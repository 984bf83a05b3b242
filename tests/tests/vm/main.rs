//! The hooks for a language VM: preemption, stopping the world, scanning, hooks and dumps.

mod collector;
mod dump;
#[cfg(target_os = "linux")]
mod exceptions;
mod generated;
mod hooks;
mod interpreter_lock;
mod preemption;
mod stacks;
mod threads;
mod world;

use sapwood::thread::{self, JoinHandle};
use sapwood::{cancel, vm};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// A limit that only a hang reaches.
const LONG: Duration = Duration::from_secs(30);
/// A limit that is meant to run out, or a stretch in which nothing may happen.
const SHORT: Duration = Duration::from_millis(20);

/// A count that tasks share, and that can be awaited without giving way.
#[derive(Clone, Default)]
struct Count(Arc<AtomicU64>);

impl Count {
    fn bump(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    /// Keeps the OS thread, and reaches no safepoint, until the count is `count`.
    fn hold_until(&self, count: u64) {
        while self.get() < count {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Panics if the count moves in the next moment.
    #[track_caller]
    fn assert_still(&self) {
        let before = self.get();
        std::thread::sleep(SHORT);
        assert_eq!(self.get(), before, "something ran");
    }
}

/// A task that gives way only at safepoints, and counts them until it is cancelled.
fn interpreter(steps: &Count) -> JoinHandle<()> {
    let steps = steps.clone();
    thread::spawn(move || {
        while !cancel::requested() {
            steps.bump();
            vm::safepoint();
        }
    })
}

fn end(task: JoinHandle<()>) {
    task.cancel();
    task.join().unwrap();
}

fn named(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned())
}

fn sleep_until_cancelled() {
    assert_eq!(
        thread::try_sleep(Duration::MAX),
        Err(sapwood::WaitError::Cancelled)
    );
}
