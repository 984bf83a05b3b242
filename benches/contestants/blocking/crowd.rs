//! Tasks that park until the main task wakes them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bench_kit::work::{self, LONG_JOB, WAVE, scattered_timeout};
use bench_kit::{Meter, Params, Report, footprint};

use super::{join_all, leak, spawn_all};
use crate::thread;

/// Lets the task that made it wait for a number of arrivals.
struct Countdown {
    left: AtomicUsize,
    waiter: thread::Thread,
}

impl Countdown {
    fn new(count: usize) -> &'static Countdown {
        leak(Countdown {
            left: AtomicUsize::new(count),
            waiter: thread::current(),
        })
    }

    fn arrive(&self) {
        if self.left.fetch_sub(1, AcqRel) == 1 {
            self.waiter.unpark();
        }
    }

    fn wait(&self) {
        while self.left.load(Acquire) != 0 {
            thread::park();
        }
    }
}

pub fn park_compute(params: Params) -> Report {
    let count = params.tasks();
    let expected = work::compute(LONG_JOB);
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let (started, go) = (Countdown::new(count), leak(AtomicBool::new(false)));
        let task = move || {
            started.arrive();
            while !go.load(Acquire) {
                thread::park();
            }
            work::compute(LONG_JOB)
        };
        let tasks = spawn_all(count, |_| task);
        started.wait();
        go.store(true, Release);
        tasks.iter().for_each(|task| task.thread().unpark());
        join_all(tasks).for_each(|result| assert_eq!(result, expected));
    }
    meter.finish().with_checksum(expected)
}

/// Returns once the new tasks have started. They stay parked for good.
pub fn park_tasks(params: &Params) {
    let (count, allocates) = (params.tasks(), params.allocates);
    let started = Countdown::new(count);
    for _ in 0..count {
        thread::spawn(move || {
            // So that the allocator makes what it keeps for a thread.
            drop(std::hint::black_box(allocates.then(|| vec![0_u8; 100])));
            started.arrive();
            loop {
                thread::park();
            }
        });
    }
    started.wait();
}

pub fn memory(params: Params) -> Report {
    let before = footprint();
    park_tasks(&params);
    Report::default().with("bytes", (footprint() - before) / params.tasks() as f64)
}

pub fn start(params: Params) -> Report {
    let mut meter = Meter::start(&params);
    park_tasks(&params);
    meter.count(params.tasks());
    meter.finish()
}

pub fn burst(params: Params) -> Report {
    let (count, before) = (params.tasks(), footprint());
    let (started, go) = (Countdown::new(count), leak(AtomicBool::new(false)));
    let tasks = spawn_all(count, |_| {
        move || {
            started.arrive();
            while !go.load(Acquire) {
                thread::park();
            }
        }
    });
    started.wait();
    let peak = footprint() - before;
    go.store(true, Release);
    tasks.iter().for_each(|task| task.thread().unpark());
    join_all(tasks).for_each(drop);
    thread::sleep(std::time::Duration::from_secs(6));
    Report::default()
        .with("share", (footprint() - before) / peak)
        .with("bytes", peak / count as f64)
}

pub fn waves(params: Params) -> Report {
    let (count, timers) = (params.tasks(), params.timers);
    let done = Countdown::new(count);
    let called: &[_] = Vec::from_iter((0..count).map(|_| AtomicBool::new(false))).leak();
    let tasks = spawn_all(count, |index| {
        move || {
            for turn in 0.. {
                done.arrive();
                while !called[index].swap(false, Acquire) {
                    if timers {
                        thread::park_timeout(scattered_timeout(index, turn));
                    } else {
                        thread::park();
                    }
                }
            }
        }
    });
    done.wait();

    let wave = WAVE.min(count);
    let mut order = (0..count).cycle();
    let mut meter = Meter::start(&params);
    while meter.batch(wave) {
        done.left.store(wave, Release);
        for index in order.by_ref().take(wave) {
            called[index].store(true, Release);
            tasks[index].thread().unpark();
        }
        done.wait();
    }
    meter.finish()
}
