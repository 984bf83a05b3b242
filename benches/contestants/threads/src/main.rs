//! The workloads with one OS thread a task.

#[path = "../../blocking/mod.rs"]
mod blocking;
#[path = "../../blocking/system.rs"]
mod system;

use std::thread::spawn as spawn_beside;
use std::{fs, net, sync, thread};

use bench_kit::Params;

fn main() {
    // In a task, as for the others. A process with one thread would skip the locks of libc and the kernel.
    let params = Params::init();
    let task = thread::spawn(move || system::run(params));
    task.join().unwrap().exit();
}

/// A thread has nobody to tell that it may block.
fn native<R>(call: impl FnOnce() -> R) -> R {
    call()
}
