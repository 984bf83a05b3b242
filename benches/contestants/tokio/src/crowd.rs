//! Tasks that wait until the main task wakes them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Release};

use bench_kit::work::{self, LONG_JOB, WAVE, scattered_timeout};
use bench_kit::{Meter, Params, Report, footprint};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::{join_each, leak, spawn_all};

/// Notifies `zero` at the last of a number of arrivals.
struct Countdown {
    left: AtomicUsize,
    zero: Notify,
}

impl Countdown {
    fn new(count: usize) -> &'static Countdown {
        leak(Countdown {
            left: AtomicUsize::new(count),
            zero: Notify::new(),
        })
    }

    fn arrive(&self) {
        if self.left.fetch_sub(1, AcqRel) == 1 {
            self.zero.notify_one();
        }
    }
}

fn bells(count: usize) -> &'static [Notify] {
    Vec::from_iter((0..count).map(|_| Notify::new())).leak()
}

pub async fn park_compute(params: Params) -> Report {
    let count = params.tasks();
    let expected = work::compute(LONG_JOB);
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let (started, bells) = (Countdown::new(count), bells(count));
        let tasks = spawn_all(count, |index| async move {
            started.arrive();
            bells[index].notified().await;
            work::compute(LONG_JOB)
        });
        started.zero.notified().await;
        bells.iter().for_each(Notify::notify_one);
        join_each(tasks, |result| assert_eq!(result, expected)).await;
    }
    meter.finish().with_checksum(expected)
}

pub async fn memory(params: Params) -> Report {
    let before = footprint();
    let (started, never) = (Countdown::new(params.tasks()), leak(Notify::new()));
    for _ in 0..params.tasks() {
        tokio::spawn(async move {
            started.arrive();
            never.notified().await;
        });
    }
    started.zero.notified().await;
    Report::default().with("bytes", (footprint() - before) / params.tasks() as f64)
}

pub async fn waves(params: Params) -> Report {
    let count = params.tasks();
    let (done, bells) = (Countdown::new(count), bells(count));
    // Two futures, so that a task without a timer does not carry the room for one.
    if params.timers {
        spawn_all(count, |index| async move {
            for turn in 0.. {
                done.arrive();
                let limit = scattered_timeout(index, turn);
                timeout(limit, bells[index].notified()).await.unwrap();
            }
        });
    } else {
        spawn_all(count, |index| async move {
            loop {
                done.arrive();
                bells[index].notified().await;
            }
        });
    }
    done.zero.notified().await;

    let wave = WAVE.min(count);
    let mut order = bells.iter().cycle();
    let mut meter = Meter::start(&params);
    while meter.batch(wave) {
        done.left.store(wave, Release);
        order.by_ref().take(wave).for_each(Notify::notify_one);
        done.zero.notified().await;
    }
    meter.finish()
}
