//! The hooks for a language VM.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bench_kit::work::{self, STRIDE};
use bench_kit::{Meter, Params, Report, percentile};
use sapwood::sync::mpsc;
use sapwood::{Handle, thread, vm};

use crate::blocking::crowd::park_tasks;
use crate::blocking::{leak, start};

const CALLS: usize = 100_000;
/// Steps of computing between two stops.
const GAP: usize = 100_000;

#[inline(never)]
fn nanos_a_call(call: impl Fn()) -> f64 {
    let start = Instant::now();
    for index in 0..CALLS {
        call();
        black_box(index);
    }
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

pub fn safepoint(params: Params) -> Report {
    let (mut empty, mut polling) = (Vec::new(), Vec::new());
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        empty.push(nanos_a_call(|| ()));
        polling.push(nanos_a_call(|| {
            vm::safepoint();
        }));
    }
    let (empty, polling) = (percentile(&mut empty, 0.5), percentile(&mut polling, 0.5));
    Report::default()
        .with("empty_loop_ns", empty)
        .with("net_ns", polling - empty)
}

/// A count of strides, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Progress(AtomicU64);

/// Starts a task that never parks. The caller keeps its own worker meanwhile, so another takes it.
fn occupy_a_worker() -> &'static Progress {
    let progress = leak(Progress::default());
    thread::spawn(move || {
        for strides in 1.. {
            work::compute(STRIDE);
            progress.0.store(strides, Relaxed);
            vm::safepoint();
        }
    });
    while progress.0.load(Relaxed) == 0 {
        spin_loop();
    }
    progress
}

pub fn stop_the_world(params: Params) -> Report {
    park_tasks(&params);
    let handle = Handle::current();
    let busy: Vec<_> = (1..params.cores()).map(|_| occupy_a_worker()).collect();
    let strides = || Vec::from_iter(busy.iter().map(|progress| progress.0.load(Relaxed)));

    let mut latencies = Vec::new();
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let start = Instant::now();
        let stop = handle.stop_the_world(Duration::from_secs(10), |_| {
            latencies.push(start.elapsed().as_nanos() as f64);
            let stopped_at = strides();
            work::compute(10 * STRIDE);
            assert_eq!(strides(), stopped_at, "a task ran in a stopped world");
            stopped_at
        });
        let stopped_at = stop.unwrap();
        // Stopping a task that has yet to resume would cost nothing.
        while strides()
            .iter()
            .zip(&stopped_at)
            .any(|(now, then)| now == then)
        {
            vm::safepoint();
        }
        work::compute(GAP);
    }
    meter.finish().with_percentiles("stop", &mut latencies)
}

pub fn sleep_beside_loops(params: Params) -> Report {
    let expected = work::compute(STRIDE);
    let (announce, started) = mpsc::channel();
    for _ in 0..params.tasks() {
        let announce = announce.clone();
        start(move || {
            announce.send(()).unwrap();
            loop {
                assert_eq!(work::compute(STRIDE), expected);
                vm::safepoint();
            }
        });
    }
    (0..params.tasks()).for_each(|_| started.recv().unwrap());

    let mut sleeps = Vec::new();
    let mut meter = Meter::start(&params);
    while meter.batch(1) {
        let start = Instant::now();
        thread::sleep(params.gap());
        let slept = start.elapsed();
        assert!(slept >= params.gap(), "woke early");
        sleeps.push(slept.as_nanos() as f64);
    }
    let report = meter.finish().with_checksum(expected);
    report.with_percentiles("sleep", &mut sleeps)
}
