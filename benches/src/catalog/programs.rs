//! Whole programs, with the machine to themselves and without.

use crate::contestant::Contestant;
use crate::contestant::Contestant::{Go, Sapwood, Small, Threads, Tokio};
use crate::experiment::Target::Times;
use crate::experiment::Unit::Nanos;
use crate::experiment::{Experiment, Row, Squeeze};

const CONTESTANTS: &[Contestant] = &[Sapwood, Small, Go, Tokio, Threads];

/// Except in ping-pong and with `beside`, Sapwood's tasks are all spawned from one call site, as a VM's are. "20 µs" is
/// 11,000 steps of computing.
///
/// - **Ring.** One token goes round 503 tasks that one parent started, over channels. "From its start" includes making
///   their stacks.
/// - **Subtask.** A task starts another that reads a channel, sends it a number and joins it. In the second row it
///   sends only once the subtask has said that it has started.
/// - **Helpers.** 32 clients each start a helper, and call it over two channels after every 20 µs of work, 250 times.
/// - **Skew.** Eight connections, one after another, each start a busy task and then a quiet one, or three. All park.
///   The time runs from waking the busy tasks until each has computed 5,000,000 steps.
/// - **Actors.** Each of 200 tasks takes a token from its channel, computes for 1 µs, and sends it on.
/// - **Pipeline.** A producer and a consumer each compute for 20 µs an item, with a channel of 64 slots between them.
/// - **Pool.** One parent starts 300 tasks that stay parked, then eight workers that park on a channel each. It hands
///   the workers jobs of 500,000 steps in turn, 64 at a time.
/// - **Quiet call.** On an idle runtime, a task sleeps 500 µs and calls its helper. The figure is the median call, and
///   the CPU time includes the sleep's. Go and tokio round that sleep up to about a millisecond.
/// - **With `beside`,** Sapwood is asked to start the helper on its caller's worker. The peers run unchanged.
pub fn programs() -> Vec<Experiment> {
    let program = |name: &str, command: &str, row| {
        let experiment = Experiment::new(format!("programs/{name}"), command);
        experiment.among(CONTESTANTS).row(row)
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

/// Other sections' workloads, with less than the whole machine. The busy process is one thread that computes on whichever
/// core the kernel gives it, and "every core busy" has one such process a core. "On one core" starts the contestant
/// under an affinity mask of one core, from which each runtime takes its default worker count.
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
                .row(Row::time(format!("{label}, {setting}")).target(Times(1.25)));
            experiments.push(experiment);
        }
    }
    experiments
}
