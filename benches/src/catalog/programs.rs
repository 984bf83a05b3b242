//! Whole programs, with the machine to themselves and without.

use crate::contestant::Contestant;
use crate::contestant::Contestant::{Go, Sapwood, Small, Threads, Tokio};
use crate::experiment::Target::Times;
use crate::experiment::Unit::Nanos;
use crate::experiment::{Experiment, Row, Squeeze};

const CONTESTANTS: &[Contestant] = &[Sapwood, Small, Go, Tokio, Threads];

pub fn programs() -> Vec<Experiment> {
    let program = |name: &str, command: &str, row| {
        let experiment = Experiment::new(format!("programs/{name}"), command);
        experiment.among(CONTESTANTS).most_rounds(5).row(row)
    };
    let timed =
        |label: &str, default, small| Row::time(label).targets(Times(default), Times(small));
    let spread = |label: &str| Row::time(label).against(&[Threads]).target(Times(1.1));
    let call = |label: &str| Row::new(label, "call_p50_ns", Nanos).beside("CPU", "cpu_ns", Nanos);
    vec![
        program("ring", "ring", timed("Ring of 503, time a hop", 1.0, 1.0)),
        program("subtask", "subtask", timed("Subtask", 1.0, 1.0)),
        program(
            "subtask-parked",
            "subtask --parked",
            timed("Subtask that has parked", 1.0, 1.0),
        ),
        program(
            "helpers",
            "helpers",
            timed("Helpers, time a call", 1.05, 1.05),
        ),
        program("skew", "skew", timed("Skew", 1.1, 1.1)),
        program(
            "ring-cold",
            "ring --cold",
            timed("The ring from its start, for 200 ms", 1.0, 1.0),
        ),
        program(
            "actors",
            "actors",
            timed("Two tokens among 200 actors, time a message", 1.1, 1.1),
        ),
        program("pipeline", "pipeline", spread("Pipeline, time an item")),
        program("pool", "pool", spread("Pool, time a job")),
        program(
            "quiet-call",
            "quiet-call",
            call("Quiet call").target(Times(1.0)),
        ),
        program(
            "quiet-call-beside",
            "quiet-call --beside",
            call("Quiet call, with `beside`").target(Times(1.0)),
        ),
        program(
            "ping-pong-beside",
            "ping-pong --beside",
            timed("Ping-pong, with `beside`", 0.5, 0.5),
        ),
    ]
}

pub fn squeezed() -> Vec<Experiment> {
    let mut experiments = Vec::new();
    for (name, squeeze, setting) in [
        ("busy-core", Squeeze::BusyCore, "beside a busy process"),
        ("busy-cores", Squeeze::BusyCores, "every core busy"),
        ("one-core", Squeeze::OneCore, "on one core"),
    ] {
        for (workload, label) in [
            ("ring", "Ring"),
            ("subtask", "Subtask"),
            ("actors", "Actors"),
            ("spawn", "Spawn and join"),
            ("fan-in", "Four producers"),
            ("ping-pong", "Ping-pong"),
            ("echo", "TCP echo, 1 connection"),
        ] {
            let experiment = Experiment::new(format!("squeezed/{name}-{workload}"), workload)
                .squeeze(squeeze)
                .among(CONTESTANTS)
                .most_rounds(3)
                .row(Row::time(format!("{label}, {setting}")).target(Times(1.25)));
            experiments.push(experiment);
        }
    }
    experiments
}
