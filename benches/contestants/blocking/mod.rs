//! The workloads as ordinary blocking code, compiled once each for Sapwood, may and OS threads.
//!
//! The including crate supplies `thread`, `sync` and `net` at its root.

pub mod crowd;
pub mod echo;
mod messages;
mod tasks;
mod timing;

use bench_kit::{Params, Report, Workload};

use crate::thread;

/// Runs the workload. The caller is a task.
pub fn run(params: Params) -> Report {
    match params.workload {
        Workload::ParkWake => messages::park_wake(params),
        Workload::PingPong => messages::ping_pong(params),
        Workload::FanIn => messages::fan_in(params),
        Workload::Mutex => messages::mutex(params),
        Workload::Yield => tasks::yields(params),
        Workload::Spawn => tasks::spawn(params),
        Workload::Skynet => tasks::skynet(params),
        Workload::Compute => tasks::compute(params),
        Workload::ParkCompute => crowd::park_compute(params),
        Workload::Memory => crowd::memory(params),
        Workload::Crowd => crowd::waves(params),
        Workload::Echo => echo::both_ends(params),
        Workload::EchoServer => echo::server(params),
        Workload::Sleep => timing::sleep(params),
        Workload::Latency => timing::latency(params),
        _ => params.unsupported(),
    }
}

/// Spawns `count` tasks, each running the closure that `task` makes for its index.
fn spawn_all<T, F>(count: usize, task: impl FnMut(usize) -> F) -> Vec<thread::JoinHandle<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    (0..count).map(task).map(thread::spawn).collect()
}

fn join_all<T>(tasks: Vec<thread::JoinHandle<T>>) -> impl Iterator<Item = T> {
    tasks.into_iter().map(|task| task.join().unwrap())
}

/// Shares a value until the process ends, keeping reference counts out of the figures.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
