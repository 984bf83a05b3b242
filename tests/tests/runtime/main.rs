//! The scheduler, stacks, timers and the life of a runtime.

mod borrowing;
#[cfg(target_os = "linux")]
mod deadlock;
mod descriptors;
mod exiting;
mod fairness;
mod fork;
mod homes;
mod inherited;
mod local;
mod local_end;
mod local_host;
mod memory;
mod order;
mod overflow;
mod ownership;
mod panics;
mod placement;
mod settings;
mod shutdown;
mod soundness;
mod spares;
mod stacks;
mod stuck;
mod tasks;
mod timers;

use sapwood::thread::{self, JoinHandle};
use sapwood::{Backend, Handle};
use sapwood_tests::until_parked;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// A limit that is meant to expire.
const SHORT: Duration = Duration::from_millis(20);
/// A limit that is not.
const LONG: Duration = Duration::from_secs(600);

fn is_green() -> bool {
    Handle::current().backend() == Backend::Green
}

/// A flag that tasks share.
#[derive(Clone, Default)]
struct Flag(Arc<AtomicBool>);

impl Flag {
    fn raise(&self) {
        self.0.store(true, SeqCst);
    }

    fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Waits without ever giving the worker back.
    fn spin(&self) {
        while !self.is_raised() {
            std::thread::yield_now();
        }
    }
}

/// Spawns `count` tasks that run `then` once they are unparked, and waits until all have parked.
fn parked<T: Send + 'static>(
    count: usize,
    then: impl Fn() -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let spawn = |_| {
        let then = then.clone();
        thread::spawn(move || {
            thread::park();
            then()
        })
    };
    let tasks: Vec<_> = (0..count).map(spawn).collect();
    tasks.iter().for_each(|task| until_parked(task.thread()));
    tasks
}

/// Unparks the tasks and returns their results.
fn release<T>(tasks: Vec<JoinHandle<T>>) -> Vec<T> {
    tasks.iter().for_each(|task| task.thread().unpark());
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}

/// Uses about `bytes` of stack.
fn use_stack(bytes: usize) {
    fn descend(floor: usize) {
        let frame = [0_u8; 512];
        if std::hint::black_box(&frame).as_ptr().addr() > floor {
            descend(floor);
        }
        std::hint::black_box(&frame);
    }
    descend((&raw const bytes).addr().saturating_sub(bytes));
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}

fn stderr(child: &std::process::Output) -> String {
    String::from_utf8_lossy(&child.stderr).into_owned()
}
