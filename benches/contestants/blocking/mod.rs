//! The workloads as ordinary blocking code, compiled once each for Sapwood, may and OS threads.
//!
//! The including crate supplies `thread`, `sync`, `net` and `spawn_beside` at its root.

mod calls;
pub mod crowd;
pub mod echo;
mod messages;
mod pools;
mod requests;
mod stages;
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
        Workload::Start => crowd::start(params),
        Workload::Burst => crowd::burst(params),
        Workload::Actors => stages::actors(params),
        Workload::Crowd => crowd::waves(params),
        Workload::Echo => echo::both_ends(params),
        Workload::EchoServer => echo::server(params),
        Workload::Sleep => timing::sleep(params),
        Workload::Latency => timing::latency(params),
        Workload::Ring => stages::ring(params),
        Workload::Pipeline => stages::pipeline(params),
        Workload::Subtask => calls::subtask(params),
        Workload::Helpers => calls::helpers(params),
        Workload::QuietCall => calls::quiet_call(params),
        Workload::Skew => pools::skew(params),
        Workload::Pool => pools::pool(params),
        Workload::Backlog => requests::backlog(params),
        Workload::Tails => requests::tails(params),
        Workload::YieldOnce => tasks::yield_once(params),
        _ => params.unsupported(),
    }
}

/// Spawns from one call site, as a VM does, so that the site tells a runtime nothing of the task.
#[inline(never)]
pub fn start<T, F>(task: F) -> thread::JoinHandle<T>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    thread::spawn(task)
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
