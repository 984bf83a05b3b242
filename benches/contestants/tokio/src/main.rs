//! The workloads on tokio's multi-threaded runtime or, with `--local`, its single-threaded one.

mod calls;
mod crowd;
mod messages;
mod net;
mod pools;
mod requests;
mod stages;
mod tasks;
mod timing;

use bench_kit::{Params, Report, Workload};
use tokio::runtime::Builder;
use tokio::task::JoinHandle;

fn main() {
    let params = Params::init();
    let mut builder = Builder::new_current_thread();
    if !params.local {
        builder = Builder::new_multi_thread();
        builder.worker_threads(params.cores());
    }
    let runtime = builder.enable_all().build().unwrap();
    // The future given to `block_on` runs outside the workers, where every wake crosses threads.
    let main = runtime.spawn(run(params));
    runtime.block_on(main).unwrap().exit();
}

async fn run(params: Params) -> Report {
    match params.workload {
        Workload::ParkWake => messages::park_wake(params).await,
        Workload::PingPong => messages::ping_pong(params).await,
        Workload::FanIn => messages::fan_in(params).await,
        Workload::Mutex => messages::mutex(params).await,
        Workload::Yield => tasks::yields(params).await,
        Workload::Spawn => tasks::spawn(params).await,
        Workload::Skynet => tasks::skynet(params).await,
        Workload::Compute => tasks::compute(params).await,
        Workload::ParkCompute => crowd::park_compute(params).await,
        Workload::Memory => crowd::memory(params).await,
        Workload::Crowd => crowd::waves(params).await,
        Workload::Echo => net::echo(params).await,
        Workload::EchoServer => net::echo_server(params).await,
        Workload::EchoClient => net::echo_client(params).await,
        Workload::HttpServer => net::http_server(params).await,
        Workload::Sleep => timing::sleep(params).await,
        Workload::Latency => timing::latency(params).await,
        Workload::Actors => stages::actors(params).await,
        Workload::Ring => stages::ring(params).await,
        Workload::Pipeline => stages::pipeline(params).await,
        Workload::Subtask => calls::subtask(params).await,
        Workload::Helpers => calls::helpers(params).await,
        Workload::QuietCall => calls::quiet_call(params).await,
        Workload::Skew => pools::skew(params).await,
        Workload::Pool => pools::pool(params).await,
        Workload::Backlog => requests::backlog(params).await,
        Workload::Tails => requests::tails(params).await,
        Workload::YieldOnce => tasks::yield_once(params).await,
        _ => params.unsupported(),
    }
}

/// Spawns `count` tasks, each running the future that `task` makes for its index.
fn spawn_all<F>(count: usize, task: impl FnMut(usize) -> F) -> Vec<JoinHandle<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    (0..count).map(task).map(tokio::spawn).collect()
}

async fn join_each<T>(tasks: impl IntoIterator<Item = JoinHandle<T>>, mut each: impl FnMut(T)) {
    for task in tasks {
        each(task.await.unwrap());
    }
}

/// Shares a value until the process ends, keeping reference counts out of the figures.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
