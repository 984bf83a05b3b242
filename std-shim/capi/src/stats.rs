//! A runtime's counters.

use std::mem::MaybeUninit;

use crate::handle::Handle;
use crate::pointer::required;
use crate::runtime::resolve;
use crate::status::{Status, guard};

/// Key of `sapwood_runtime_counter`: tasks spawned.
pub const SAPWOOD_COUNTER_SPAWNS: u32 = 1;
/// Key of `sapwood_runtime_counter`: times that a task gave way to wait.
pub const SAPWOOD_COUNTER_PARKS: u32 = 2;
/// Key of `sapwood_runtime_counter`: wakes on the waker's own worker.
pub const SAPWOOD_COUNTER_LOCAL_WAKES: u32 = 3;
/// Key of `sapwood_runtime_counter`: wakes that crossed to another thread.
pub const SAPWOOD_COUNTER_REMOTE_WAKES: u32 = 4;
/// Key of `sapwood_runtime_counter`: times that a worker took another's tasks.
pub const SAPWOOD_COUNTER_STEALS: u32 = 5;
/// Key of `sapwood_runtime_counter`: times that a started task changed workers.
pub const SAPWOOD_COUNTER_MIGRATIONS: u32 = 6;
/// Key of `sapwood_runtime_counter`: times that a worker asked its poller for events.
pub const SAPWOOD_COUNTER_POLLS: u32 = 7;
/// Key of `sapwood_runtime_counter`: safepoints at which a task gave way.
pub const SAPWOOD_COUNTER_PREEMPTIONS: u32 = 8;
/// Key of `sapwood_runtime_counter`: tasks that have not ended.
pub const SAPWOOD_COUNTER_LIVE_TASKS: u32 = 9;
/// Key of `sapwood_runtime_counter`: stacks that are mapped and unused.
pub const SAPWOOD_COUNTER_POOLED_STACKS: u32 = 10;
/// Key of `sapwood_runtime_counter`: spare workers that have a thread.
pub const SAPWOOD_COUNTER_SPARE_WORKERS: u32 = 11;

/// Reads the counter `key`, a `SAPWOOD_COUNTER_` constant, of `runtime` (0 for the caller's). A key
/// that this library does not know is `SAPWOOD_INVALID`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_runtime_counter(
    runtime: Handle,
    key: u32,
    out: Option<&mut MaybeUninit<u64>>,
) -> Status {
    guard(|| {
        let stats = resolve(runtime)?.stats();
        required(out, "out")?.write(match key {
            SAPWOOD_COUNTER_SPAWNS => stats.spawns,
            SAPWOOD_COUNTER_PARKS => stats.parks,
            SAPWOOD_COUNTER_LOCAL_WAKES => stats.local_wakes,
            SAPWOOD_COUNTER_REMOTE_WAKES => stats.remote_wakes,
            SAPWOOD_COUNTER_STEALS => stats.steals,
            SAPWOOD_COUNTER_MIGRATIONS => stats.migrations,
            SAPWOOD_COUNTER_POLLS => stats.polls,
            SAPWOOD_COUNTER_PREEMPTIONS => stats.preemptions,
            SAPWOOD_COUNTER_LIVE_TASKS => stats.live_tasks,
            SAPWOOD_COUNTER_POOLED_STACKS => stats.pooled_stacks,
            SAPWOOD_COUNTER_SPARE_WORKERS => stats.spare_workers,
            _ => return Err(Status::Invalid.because(format!("{key} is not a counter"))),
        });
        Ok(())
    })
}
