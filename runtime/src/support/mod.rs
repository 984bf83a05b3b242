//! Small tools that know nothing of tasks. Sapwood's other crates reach some through `internal`.

pub(crate) mod defer;
pub(crate) mod dormant;
pub mod fault;
pub(crate) mod os_thread;
pub(crate) mod per_thread;
pub(crate) mod prim;
pub(crate) mod process_local;
pub(crate) mod segmented;
pub(crate) mod short_lock;
pub mod simulation;
pub(crate) mod spin;
pub(crate) mod thread_pool;
