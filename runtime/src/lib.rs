//! The core of Sapwood: stacks, tasks, the scheduler, timers, the reactor, locks, channels and VM
//! hooks. Programs depend on the `sapwood` crate, which re-exports all of it except the parts of
//! [`reactor`] that socket types are built from.
//!
//! The modules form layers, which `docs/architecture.md` in the repository explains.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! let task = sapwood::thread::spawn(|| 6 * 7);
//! assert_eq!(task.join().unwrap(), 42);
//! ```
// What only a simulation calls is checked in builds that have one.
#![cfg_attr(not(feature = "sim"), allow(dead_code, unused_imports))]

pub mod cancel;
pub mod channel;
pub mod deadline;
pub mod future;
#[doc(hidden)]
pub mod internal;
pub mod reactor;
#[cfg(feature = "sim")]
pub mod sim;
pub mod sync;
pub mod thread;
pub mod vm;

mod blocking;
mod clock;
#[cfg(doctest)]
mod compile_fail;
mod debug;
mod host;
#[cfg(feature = "intercept")]
mod intercept;
mod os_thread;
mod run;
mod runtime;
mod scheduler;
mod simulation;
mod stack;
mod support;
mod symbols;
mod sys;
mod task;
mod timer;
mod wait;
mod wait_queue;
mod world;

pub use blocking::{BlockingJob, BlockingPool, blocking, blocking_scoped, blocking_within};
pub use clock::Deadline;
#[cfg(feature = "intercept")]
pub use intercept::intercept;
pub use runtime::{Handle, LocalRuntime, Runtime, RuntimeBuilder, ShutdownReport, Stats};
pub use scheduler::Backend;
pub use wait::WaitError;
