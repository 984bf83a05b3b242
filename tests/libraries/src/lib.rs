//! Each test runs many tasks that wait inside a library, with no adapter, and compares what they
//! give with what std's threads give.
#![cfg(test)]

mod clients;
mod pool;
mod python;
mod rayon;
mod tokio;
mod tracing;
#[cfg(feature = "slow")]
mod wasmtime;

use std::fmt::Debug;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(20);

/// Sapwood's sleep, which parks a task and blocks a thread.
fn pause() {
    sapwood::thread::sleep(PAUSE);
}

/// Calls `work` with each number below `count`, first on std's threads and then in tasks under default
/// settings. Returns the results, which must be the same.
fn as_on_threads<T: Send + PartialEq + Debug>(
    count: usize,
    work: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let work = &work;
    let on_threads: Vec<T> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || work(index)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let runtime = sapwood::Runtime::builder().build().unwrap();
    assert_eq!(runtime.handle().backend(), sapwood::Backend::Green);
    let in_tasks: Vec<T> = runtime.run(|| {
        sapwood::thread::scope(|scope| {
            let tasks: Vec<_> = (0..count)
                .map(|index| scope.spawn(move || work(index)))
                .collect();
            tasks.into_iter().map(|task| task.join().unwrap()).collect()
        })
    });
    assert_eq!(in_tasks, on_threads);
    // This runs the destructors of what the library has left in the tasks' thread-locals.
    assert!(runtime.shutdown(Duration::from_secs(60)).is_clean());
    in_tasks
}
