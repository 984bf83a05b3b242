//! The workloads on Sapwood, through its public API.

#[path = "../../blocking/mod.rs"]
mod blocking;
mod c_abi;
mod read_timeout;
#[path = "../../blocking/system.rs"]
mod system;
mod vm;

use bench_kit::{Params, Workload};
use sapwood::vm::native;
use sapwood::{Backend, Runtime, fs, net, sync, thread};

#[allow(unsafe_code)]
fn main() {
    let params = Params::init();
    let mut builder = Runtime::builder().backend(Backend::Green);
    if let Some(workers) = params.workers {
        builder = builder.workers(workers);
    }
    if let Some(limit) = params.max_processes {
        bench_kit::limit_processes(limit);
    }
    if params.small {
        // SAFETY: no workload holds a thread-local, or anything tied to a thread, across a wait.
        builder = unsafe { builder.migrate_started_tasks() }.stack_size(256 << 10);
    }
    let run = move || match params.workload {
        Workload::ReadTimeout => read_timeout::compare(params),
        Workload::CAbi => c_abi::compare(params),
        Workload::Safepoint => vm::safepoint(params),
        Workload::StopTheWorld => vm::stop_the_world(params),
        Workload::SleepBesideLoops => vm::sleep_beside_loops(params),
        _ => system::run(params),
    };
    if params.local {
        builder.build_local().unwrap().run(run).exit();
    }
    builder.build().unwrap().run(run).exit();
}

/// Spawns the helper of a workload that is run with `--beside`.
fn spawn_beside(task: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    let builder = thread::Builder::new().beside(&thread::current());
    builder.spawn(task).unwrap()
}
