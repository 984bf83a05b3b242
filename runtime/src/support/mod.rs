//! Small tools that most layers use, and that know nothing of tasks.

pub mod fault;
pub(crate) mod panics;
pub(crate) mod per_thread;
pub(crate) mod prim;
pub(crate) mod process_local;
pub(crate) mod short_lock;
