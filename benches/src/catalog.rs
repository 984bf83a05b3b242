//! Every experiment and its targets, one function a section.

mod blocked;
mod pressure;
mod programs;

use crate::contestant::Contestant::{Go, May, Sapwood, Small, Threads, Tokio};
use crate::contestant::{ALL, Contestant, SAPWOOD};
use crate::experiment::Target::{AtMost, Reported, Times};
use crate::experiment::Unit::{Bytes, Count, Nanos, Ratio};
use crate::experiment::{Experiment, Method, Row};
use crate::table::grouped;

const MILLION: usize = 1_000_000;
/// Those that are not stopped by the kernel's limit on mappings.
const ROOMY: &[Contestant] = &[Sapwood, Small, Go, Tokio];
const HTTP: &[Contestant] = &[Sapwood, Tokio];

pub fn all() -> Vec<Experiment> {
    let sections = [
        main(),
        stacks(),
        programs::programs(),
        pressure::fairness(),
        blocked::blocked(),
        cpu(),
        pressure::load(),
        programs::squeezed(),
        latency(),
        growth(),
        workers(),
        local(),
        simulation(),
        features(),
    ];
    sections.into_iter().flatten().collect()
}

/// - **Skynet and memory.** may and OS threads need kernel mappings for each stack and run out of them, so they
///   run at the smaller size that their cells show. So does the default mode, whose million would take 13 GB.
/// - **Four producers** share a channel of 1,024 slots. may has no bounded channel, so its producers never wait.
/// - **The mutex** on tokio is std's, as tokio advises for a lock that is not held across an `await`.
/// - **Echo** sends 64 bytes over loopback, with both ends in one process and a timeout on every read.
/// - **Bytes** are the growth of resident memory plus page tables; the kernel stacks of OS threads are not
///   counted. Go's stacks move as they grow, and tokio's tasks have none.
/// - **HTTP** is the `serve` example against hyper on tokio: `GET /ping` from one wrk thread over 64
///   connections, on the same cores as the server. The CPU time is the server's.
fn main() -> Vec<Experiment> {
    let timed = |workload: &str, label: &str, default, small| {
        Experiment::new(format!("main/{workload}"), workload)
            .row(Row::time(label).targets(Times(default), Times(small)))
    };
    let lateness = Row::new("Lateness of a 200 µs sleep", "late_p50_ns", Nanos);
    let bytes = Row::new("Bytes a parked task, of 1,000,000", "bytes", Bytes);
    vec![
        timed("park-wake", "Park/wake round trip, two tasks", 0.65, 0.5),
        timed("ping-pong", "Channel ping-pong", 0.65, 0.5),
        timed("yield", "Yield, 64 tasks", 1.0, 0.8),
        timed("spawn", "Spawn and join, batches of 64", 0.75, 0.6),
        timed("skynet", "Skynet, 1,000,000 leaves, time a leaf", 0.2, 0.15)
            .tasks(MILLION)
            .fewer(&[(May, 10_000), (Threads, 1_000)]),
        timed("fan-in", "Four producers, one consumer", 1.0, 1.0),
        timed("mutex", "One mutex, eight tasks", 1.0, 1.0),
        timed("compute", "64 compute tasks, time a task", 1.05, 1.05),
        timed(
            "park-compute",
            "One task a core parks, then computes",
            1.1,
            1.1,
        ),
        Experiment::new("main/echo-one", "echo")
            .row(Row::time("TCP echo, 1 connection").target(Times(1.0))),
        Experiment::new("main/echo-hundred", "echo --tasks 100")
            .row(Row::time("TCP echo, 100 connections").target(Times(1.0))),
        Experiment::new("main/sleep", "sleep")
            .row(lateness.beside("CPU", "cpu_ns", Nanos).target(Times(1.0))),
        Experiment::new("main/memory", "memory")
            .tasks(MILLION)
            .fewer(&[(Sapwood, 100_000), (May, 30_000), (Threads, 15_000)])
            .most_rounds(1)
            .row(bytes.targets(AtMost(15_000.0), AtMost(5_400.0))),
        Experiment::new("main/serve", "http-server")
            .method(Method::Wrk)
            .among(HTTP)
            .row(Row::time("HTTP under wrk, time a request").target(Times(1.05))),
    ]
}

/// What it costs to give each stack a thread descriptor.
fn stacks() -> Vec<Experiment> {
    let start = Row::time("Starting 5,000 tasks that stay, time a task").target(Times(0.75));
    let left = Row::new(
        "Memory left 6 s after a burst of 20,000, over its peak",
        "share",
        Ratio,
    );
    let limited = Row::new(
        "Bytes a task, of 100,000 under a limit of 100 processes",
        "bytes",
        Bytes,
    );
    vec![
        Experiment::new("stacks/start", "start")
            .among(&[Sapwood, Small, Threads])
            .row(start),
        Experiment::new("stacks/burst", "burst")
            .among(SAPWOOD)
            .most_rounds(1)
            .row(left.target(AtMost(0.1))),
        Experiment::new("stacks/limited", "memory --max-processes 100")
            .among(SAPWOOD)
            .tasks(100_000)
            .most_rounds(1)
            .row(limited.target(AtMost(15_000.0))),
    ]
}

/// The paced requests come over one keep-alive connection. The idle process is an echo server with one task in
/// `accept` and one in a read with a timeout, watched from outside.
fn cpu() -> Vec<Experiment> {
    let paced = Row::new(
        "HTTP at 1,000 requests a second, CPU a request",
        "cpu_ns",
        Nanos,
    );
    vec![
        Experiment::new("cpu/serve-paced", "http-server")
            .method(Method::Paced)
            .among(HTTP)
            .millis(600)
            .row(paced.target(Times(1.5))),
        Experiment::new("cpu/idle", "echo-server")
            .method(Method::Idle)
            .millis(300)
            .most_rounds(3)
            .row(Row::new("Idle, CPU a second", "cpu_ns", Nanos).target(AtMost(0.0)))
            .row(Row::new(
                "Idle, context switches a second",
                "switches",
                Count,
            )),
    ]
}

/// A plain thread sleeps 100 µs and wakes a task, which wakes a second task and parks. Each hop is timed from
/// just before the wake until the woken task runs. "Busy" adds two tasks a core that yield after every 10,000
/// steps of computing. "Wakes" is the number of samples in a round: below 1,000, p99.9 is their maximum, and a
/// count of 1 means that the wake was starved until the compute tasks ended. Go's plain thread is a goroutine
/// locked to a thread. The idle tails of every hop that wakes a sleeping thread, those of OS threads included, vary
/// tenfold between rounds on this virtual machine.
fn latency() -> Vec<Experiment> {
    let experiment = |load: &str, command| {
        let mut experiment = Experiment::new(format!("latency/{load}"), command).millis(500);
        for waker in ["task", "thread"] {
            for rank in ["p50", "p99", "p99.9"] {
                let figure = format!("{waker}_{}_ns", rank.replace('.', ""));
                let row = Row::new(format!("From a {waker}, {load}, {rank}"), figure, Nanos);
                let row = match (waker, load, rank) {
                    ("thread", "busy", "p50") => row.against(&[Tokio]).target(Times(1.0)),
                    _ => row,
                };
                experiment = experiment.row(match rank {
                    "p50" => row.beside("CPU", "cpu_ns", Nanos),
                    "p99" => row,
                    _ => row.beside("wakes", "operations", Count),
                });
            }
        }
        experiment
    };
    vec![
        experiment("idle", "latency"),
        experiment("busy", "latency --busy"),
    ]
}

/// One task wakes the others in turn, a thousand at a time, and each parks again. With timers, every park has a
/// new timeout of 100 to 165 s, so a wake also cancels one timer and sets another. may and OS threads cannot hold
/// the larger crowds, and the default mode would need 13 GB for the largest. For connections, the same tokio client loads each contestant's echo server from a second
/// process, and the CPU time is the server's.
fn growth() -> Vec<Experiment> {
    let mut experiments = Vec::new();
    for (kind, command) in [("tasks", "crowd"), ("timers", "crowd --timers")] {
        for (size, count, contestants, rounds) in [
            ("1k", 1_000, ALL, u32::MAX),
            ("100k", 100_000, ROOMY, 3),
            ("1m", MILLION, &[Small, Go, Tokio], 1),
        ] {
            let label = format!("A wake among {} {kind}", grouped(count as f64));
            let experiment = Experiment::new(format!("growth/{kind}-{size}"), command);
            let experiment = experiment.tasks(count).among(contestants);
            let row = Row::time(label).target(match (kind, size) {
                ("tasks", "100k") => Times(1.0),
                _ => Reported,
            });
            experiments.push(experiment.most_rounds(rounds).row(row));
        }
    }
    for (size, count, rounds) in [("100", 100, u32::MAX), ("10k", 10_000, 2)] {
        let label = format!("An echo among {} connections", grouped(count as f64));
        let experiment = Experiment::new(format!("growth/connections-{size}"), "echo-client");
        let experiment = experiment.method(Method::Client).tasks(count).millis(300);
        experiments.push(experiment.most_rounds(rounds).row(Row::time(label)));
    }
    experiments
}

/// With more workers than cores, these rows show only whether a runtime collapses. They say nothing of how it
/// scales on a larger machine. Nor are NUMA, aarch64, macOS or a real network measured. In the last three rows, a task
/// starts 1,000 tasks that each yield once, and joins them.
fn workers() -> Vec<Experiment> {
    let mut experiments = Vec::new();
    for (name, command, label) in [
        ("park-wake", "park-wake", "Park/wake"),
        ("spawn", "spawn", "Spawn and join"),
        ("echo", "echo --tasks 100", "Echo, 100 connections"),
    ] {
        for count in [1, 2, 8, 32] {
            let command = format!("{command} --workers {count}");
            let experiment = Experiment::new(format!("workers/{name}-{count:02}"), command)
                .among(&[Sapwood, Small, Go, Tokio, May])
                .most_rounds(3)
                .row(Row::time(format!("{label}, workers: {count}")));
            experiments.push(experiment);
        }
    }
    for count in [8, 64, 640] {
        let label = format!("CPU a task that yields once, workers: {count}");
        let command = format!("yield-once --workers {count}");
        let experiment = Experiment::new(format!("workers/yield-once-{count:03}"), command)
            .among(ROOMY)
            .most_rounds(3)
            .row(Row::new(label, "cpu_ns", Nanos).beside("wall", "wall_ns", Nanos));
        experiments.push(experiment);
    }
    experiments
}

/// A `LocalRuntime` against tokio's single-threaded runtime.
///
/// `LocalRuntime` against tokio's `current_thread` runtime, with the workloads of the main table.
fn local() -> Vec<Experiment> {
    let rows = [
        ("park-wake", "Park/wake round trip"),
        ("ping-pong", "Channel ping-pong"),
        ("spawn", "Spawn and join, batches of 64"),
    ];
    let experiment = |(workload, label)| {
        Experiment::new(format!("local/{workload}"), format!("{workload} --local"))
            .among(&[Sapwood, Tokio])
            .row(Row::time(label).target(Times(0.7)))
    };
    rows.map(experiment).into()
}

/// Each process alternates between the simulation and what it is compared with, and reports the median ratio. A batch of
/// round trips is one run of 10,000, with a new seed. The test starts three tasks that each take a mutex once.
fn simulation() -> Vec<Experiment> {
    let rows = [
        (
            "ping-pong",
            "A round trip",
            "The same, over a local runtime's",
            10.0,
        ),
        (
            "seed",
            "One seed of a test with three tasks",
            "The same, over starting and joining a thread",
            5.0,
        ),
    ];
    let experiment = |(workload, label, other, most): (_, &str, &str, _)| {
        let ratio = Row::new(other, "ratio", Ratio);
        Experiment::new(format!("simulation/{workload}"), format!("sim-{workload}"))
            .among(&[Sapwood])
            .row(Row::time(label))
            .row(ratio.beside("CPU", "cpu_ratio", Ratio).target(AtMost(most)))
    };
    rows.map(experiment).into()
}

/// What Sapwood's own features cost. Each is a workload of contestants/sapwood alone.
///
/// - **Read timeout.** One echo connection alternates between blocks of round trips with and without timeouts.
///   The figure is the median ratio of neighbouring blocks.
/// - **Safepoint.** A loop that calls `vm::safepoint()`, less the same loop without it.
/// - **Stopping the world.** The time from a task's call of `stop_the_world` until its closure runs. Every other
///   worker is computing, with a safepoint every 100 steps, and has resumed before the next stop.
fn features() -> Vec<Experiment> {
    let ours = |name: &str, command: &str| {
        Experiment::new(format!("features/{name}"), command).among(SAPWOOD)
    };
    let timeout = Row::new("A read with a timeout, over one without", "ratio", Ratio);
    let c_abi = Row::new("Park and wake through the C ABI, over Rust", "ratio", Ratio);
    let safepoint = Row::new("An idle safepoint", "net_ns", Nanos);
    let safepoint = safepoint.beside("empty loop", "empty_loop_ns", Nanos);
    let mut experiments = vec![
        ours("read-timeout", "read-timeout")
            .millis(400)
            .row(timeout.target(AtMost(1.03))),
        ours("c-abi", "c-abi").row(c_abi.target(AtMost(1.3))),
        ours("safepoint", "safepoint").row(safepoint.target(AtMost(1.0))),
    ];
    for (size, parked) in [("0", 0), ("1k", 1_000), ("100k", 100_000)] {
        let label = format!("Stopping the world, {} parked", grouped(parked as f64));
        let row = Row::new(label, "stop_p50_ns", Nanos).beside("p99", "stop_p99_ns", Nanos);
        let experiment = ours(&format!("stop-{size}"), "stop-the-world").tasks(parked);
        experiments.push(experiment.row(row.target(AtMost(100_000.0))));
    }
    experiments
}
