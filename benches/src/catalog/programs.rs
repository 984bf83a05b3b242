//! Whole programs, with the machine to themselves and without.

use crate::contestant::Contestant;
use crate::contestant::Contestant::{Go, Migrating, Pinned, Threads, Tokio};
use crate::experiment::Target::{Reported, Times};
use crate::experiment::Unit::Nanos;
use crate::experiment::{Experiment, Row, Squeeze};

const CONTESTANTS: &[Contestant] = &[Pinned, Migrating, Go, Tokio, Threads];

pub fn programs() -> Vec<Experiment> {
    let program = |name: &str, command: &str, row| {
        let experiment = Experiment::new(format!("programs/{name}"), command);
        experiment.among(CONTESTANTS).most_rounds(5).row(row)
    };
    let timed =
        |label: &str, pinned, migrating| Row::time(label).targets(Times(pinned), Times(migrating));
    let spread = |label: &str| Row::time(label).against(&[Threads]).target(Times(1.1));
    let call = |label: &str| Row::new(label, "call_p50_ns", Nanos).beside("CPU", "cpu_ns", Nanos);
    let no_worse = call("The same, against OS threads").against(&[Threads]);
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
            timed("Helpers, time a call", 1.1, 1.05),
        ),
        program("skew", "skew", timed("Skew", 1.25, 1.1)),
        program(
            "skew-flat",
            "skew --flat",
            timed("Skew, one parent", 1.25, 1.1),
        ),
        program(
            "skew-four",
            "skew --period 4",
            timed("Skew, one task in four busy", 1.25, 1.1),
        ),
        program("pipeline", "pipeline", spread("Pipeline, time an item")),
        program("pool", "pool", spread("Pool, time a job")),
        program(
            "quiet-call",
            "quiet-call",
            call("Quiet call").targets(Reported, Times(1.0)),
        )
        .row(no_worse.targets(Times(1.0), Reported)),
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
        ("one-core", Squeeze::OneCore, "on one core"),
    ] {
        for (workload, label) in [
            ("ring", "Ring"),
            ("subtask", "Subtask"),
            ("helpers", "Helpers"),
            ("skew", "Skew"),
            ("pipeline", "Pipeline"),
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
    let row = Row::time("TCP echo, 1 connection, every core busy").target(Times(1.25));
    let echo = Experiment::new("squeezed/busy-cores-echo", "echo").squeeze(Squeeze::BusyCores);
    experiments.push(echo.among(CONTESTANTS).most_rounds(3).row(row));
    experiments
}
