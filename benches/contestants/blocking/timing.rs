//! How promptly a task runs once it is due.

use std::time::Instant;

use bench_kit::work::{self, NAP, SLICE};
use bench_kit::{Meter, Params, Relay, RelayLog, Report};

use super::spawn_all;
use crate::thread;

pub fn sleep(params: Params) -> Report {
    let mut lateness = Vec::new();
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let start = Instant::now();
        thread::sleep(NAP);
        let late = start.elapsed().checked_sub(NAP).expect("woke early");
        lateness.push(late.as_nanos() as f64);
    }
    meter.finish().with_percentiles("late", &mut lateness)
}

pub fn latency(params: Params) -> Report {
    let relay = Relay::leak();
    let second = thread::current();
    let first = thread::spawn(move || {
        loop {
            thread::park();
            if relay.pass() {
                second.unpark();
            }
        }
    });
    let mut meter = Meter::start(&params);
    let window = meter.window;
    let busy = move || {
        while window.is_open() {
            work::compute(SLICE);
            thread::yield_now();
        }
    };
    if params.busy {
        spawn_all(2 * params.cores(), |_| busy);
    }
    let first = first.thread().clone();
    relay.start(move || first.unpark());
    let mut log = RelayLog::default();
    while meter.batch(1) {
        while !relay.finish(&mut log) {
            thread::park();
        }
    }
    log.add_to(meter.finish())
}
