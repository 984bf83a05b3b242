//! How promptly a task runs once it is due.

use std::time::Instant;

use bench_kit::work::{self, NAP, SLICE};
use bench_kit::{Meter, Params, Relay, RelayLog, Report};
use tokio::sync::Notify;

use crate::{leak, spawn_all};

pub async fn sleep(params: Params) -> Report {
    let mut lateness = Vec::new();
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let start = Instant::now();
        tokio::time::sleep(NAP).await;
        let late = start.elapsed().checked_sub(NAP).expect("woke early");
        lateness.push(late.as_nanos() as f64);
    }
    meter.finish().with_percentiles("late", &mut lateness)
}

pub async fn latency(params: Params) -> Report {
    let relay = Relay::leak();
    let (first, second) = leak((Notify::new(), Notify::new()));
    tokio::spawn(async move {
        loop {
            first.notified().await;
            assert!(relay.pass());
            second.notify_one();
        }
    });
    let mut meter = Meter::start(&params);
    let window = meter.window;
    if params.busy {
        spawn_all(2 * params.cores(), |_| async move {
            while window.is_open() {
                work::compute(SLICE);
                tokio::task::yield_now().await;
            }
        });
    }
    relay.start(|| first.notify_one());
    let mut log = RelayLog::default();
    while meter.batch(1) {
        second.notified().await;
        assert!(relay.finish(&mut log));
    }
    log.add_to(meter.finish())
}
