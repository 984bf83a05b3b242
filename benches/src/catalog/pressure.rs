//! What a steady load costs: in waiting, and in CPU time.

use super::{HTTP, ROOMY};
use crate::contestant::Contestant::{Go, Sapwood, Small, Tokio};
use crate::experiment::Target::{AtMost, Times};
use crate::experiment::Unit::{Count, Nanos, Ratio};
use crate::experiment::{Experiment, Method, Protocol, Row};

/// Sapwood's default time slice of 10 ms, and half as much again for the sleep and for noticing
/// that the slice is over.
const ABOUT_A_SLICE_NS: f64 = 15e6;

/// - **Backlog.** On one worker, a task keeps 1,000 tasks of 20 µs in flight, spawning one whenever one ends. The wait
///   runs from a task's spawn to its start. In arrival order it would be the time that 1,000 tasks take in that run.
/// - **Sleep beside loops.** Twenty tasks compute without waiting, and call `vm::safepoint()` every 100 steps; Go
///   preempts its loops with a signal. Below 100 sleeps, p99 is their maximum.
/// - **Latency.** Requests are due at even intervals, at 80% of what the cores could compute, as calibrated at the start
///   of each run. Each is a new task of 20 µs, but one in each hundred, at a pseudo-random place, takes 2 ms. An accepting
///   task wakes every millisecond, the shortest period that every runtime's timers keep, and spawns those that are due.
///   Latency runs from when a request was due until it ends, so it includes up to a millisecond before the spawn.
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

/// One thread of the driver sends evenly spaced requests over 64 connections in turn, with at most one in flight on
/// each. Full load is the rate that it reaches against tokio's server without sleeping, on the same cores, measured
/// first in each experiment. The CPU time is the server's, and the rate under it is the one that was served.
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
                .row(row.target(Times(1.15)));
            experiments.push(experiment);
        }
    }
    experiments
}
