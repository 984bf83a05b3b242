//! What a steady load costs: in waiting, and in CPU time.

use super::{HTTP, ROOMY};
use crate::contestant::Contestant::{Go, Sapwood, Small, Tokio};
use crate::experiment::Target::{AtMost, Times};
use crate::experiment::Unit::{Count, Nanos, Ratio};
use crate::experiment::{Experiment, Method, Protocol, Row};

/// Sapwood's default time slice of 10 ms, and half as much again for the sleep and for noticing
/// that the slice is over.
const ABOUT_A_SLICE_NS: f64 = 15e6;

pub fn fairness() -> Vec<Experiment> {
    let wait = Row::new("Backlog, p99 wait to start", "wait_p99_ns", Nanos);
    let order = Row::new(
        "The same, over the wait in arrival order",
        "over_fifo",
        Ratio,
    );
    let sleep = Row::new("A 1 ms sleep beside 20 loops, p50", "sleep_p50_ns", Nanos);
    let longest = Row::new("A 1 ms sleep beside 20 loops, p99", "sleep_p99_ns", Nanos);
    let median = Row::new("Latency at 80% of capacity, p50", "latency_p50_ns", Nanos);
    let tail = Row::new("Latency at 80% of capacity, p99", "latency_p99_ns", Nanos);
    vec![
        Experiment::new("fairness/backlog", "backlog --workers 1")
            .among(ROOMY)
            .millis(500)
            .most_rounds(3)
            .row(wait.beside("p50", "wait_p50_ns", Nanos))
            .row(order.target(AtMost(3.0))),
        Experiment::new("fairness/sleep-beside-loops", "sleep-beside-loops")
            .among(&[Sapwood, Small, Go])
            .millis(1_000)
            .most_rounds(3)
            .row(sleep.target(AtMost(ABOUT_A_SLICE_NS)))
            .row(longest.beside("sleeps", "operations", Count)),
        Experiment::new("fairness/tails", "tails")
            .among(ROOMY)
            .millis(1_000)
            .most_rounds(5)
            .row(median.beside("a second", "rate", Count))
            .row(tail.against(&[Go]).target(Times(1.1))),
    ]
}

pub fn load() -> Vec<Experiment> {
    let echo: &[_] = &[Sapwood, Small, Tokio];
    let mut experiments = Vec::new();
    for (name, label, protocol, contestants) in [
        ("echo", "Echo", Protocol::Echo, echo),
        ("http", "HTTP", Protocol::Http, HTTP),
    ] {
        for percent in [10, 50, 90] {
            let label = format!("{label} at {percent}% of full load, CPU a request");
            let row = Row::new(label, "cpu_ns", Nanos).beside("a second", "rate", Count);
            let command = format!("{name}-server");
            let experiment = Experiment::new(format!("load/{name}-{percent}"), command)
                .method(Method::Load(protocol, f64::from(percent) / 100.0))
                .among(contestants)
                .millis(300)
                .most_rounds(5)
                .row(row.target(Times(1.15)));
            experiments.push(experiment);
        }
    }
    experiments
}
