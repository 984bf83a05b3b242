//! The clock work of the latency workload: a plain thread wakes a first task, which wakes a second.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, gettid};

use crate::Report;

/// Long enough for idle workers to stop spinning.
const GAP: Duration = Duration::from_micros(100);

const THREAD: u8 = 0;
const FIRST: u8 = 1;
const SECOND: u8 = 2;

pub struct Relay {
    origin: Instant,
    holder: AtomicU8,
    left_thread: AtomicU64,
    left_first: AtomicU64,
}

impl Relay {
    pub fn leak() -> &'static Relay {
        Box::leak(Box::new(Relay {
            origin: Instant::now(),
            holder: AtomicU8::new(THREAD),
            left_thread: AtomicU64::new(0),
            left_first: AtomicU64::new(0),
        }))
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// Starts the plain thread, which begins a lap whenever it finds the last one over.
    pub fn start(&'static self, wake_first: impl Fn() + Send + 'static) {
        thread::spawn(move || {
            // A thread started from one of may's pinned workers would inherit its one core.
            sched_setaffinity(gettid(), &sched_getaffinity(Pid::this()).unwrap()).unwrap();
            loop {
                let over = self.holder.load(Acquire) == THREAD;
                thread::sleep(GAP);
                if over {
                    self.left_thread.store(self.now(), Relaxed);
                    self.holder.store(FIRST, Release);
                    wake_first();
                }
            }
        });
    }

    /// Called by the first task when it wakes. True if it must now wake the second.
    pub fn pass(&self) -> bool {
        let held = self.holder.load(Acquire) == FIRST;
        if held {
            self.left_first.store(self.now(), Relaxed);
            self.holder.store(SECOND, Release);
        }
        held
    }

    /// Called by the second task when it wakes. True if that ended a lap.
    pub fn finish(&self, log: &mut RelayLog) -> bool {
        let held = self.holder.load(Acquire) == SECOND;
        if held {
            let now = self.now();
            let first = self.left_first.load(Relaxed);
            log.from_task.push((now - first) as f64);
            log.from_thread
                .push((first - self.left_thread.load(Relaxed)) as f64);
            self.holder.store(THREAD, Release);
        }
        held
    }
}

#[derive(Default)]
pub struct RelayLog {
    from_thread: Vec<f64>,
    from_task: Vec<f64>,
}

impl RelayLog {
    pub fn add_to(mut self, report: Report) -> Report {
        report
            .with_percentiles("thread", &mut self.from_thread)
            .with_percentiles("task", &mut self.from_task)
    }
}
