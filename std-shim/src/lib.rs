//! Green threads for ordinary blocking code, where every wait has a deadline.
//!
//! The modules that share a name with one of std's have its API: change the imports, and a
//! threaded program runs on green tasks. `SAPWOOD_GREEN=0` puts it back on OS threads.
//!
//! ```
//! use sapwood::{channel, thread};
//!
//! let (sender, receiver) = channel::bounded(16);
//! for number in 1..=100 {
//!     let sender = sender.clone();
//!     thread::spawn(move || sender.send(number));
//! }
//! drop(sender);
//! assert_eq!(receiver.iter().sum::<u32>(), 5050);
//! ```
//!
//! | To | See |
//! |---|---|
//! | Port threaded code | [`thread`], [`sync`], [`net`], [`io`], [`fs`], [`process`], [`os`], [`time`] |
//! | Bound a wait, or stop a task | [`deadline`], [`cancel`] |
//! | Wait for the first of several things | [`channel::select`] |
//! | Call code that is not Sapwood's | [`blocking`], [`reactor`], [`future`] |
//! | Accept, cap and drain connections | [`serve`], [`signal`] |
//! | Choose workers, stacks and the backend | [`Runtime`] |
//! | Run tasks that are not `Send`, or inside another event loop | [`LocalRuntime`] |
//! | Replay a race from a seed, in virtual time | `sim`, with the feature of that name |
//! | Preempt, stop and scan a VM's tasks | [`vm`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `web` | The module `web`: HTTP/1.1 and HTTP/2 servers, on hyper and h2 |
//! | `tls` | `web`, with `listen_tls` and `Tls`, on rustls |
//! | `metrics` | `web`, and the module `metrics`: a Prometheus registry and its server |
//! | `full` | `web`, `tls` and `metrics` |
//! | `intercept` | The function `intercept`, inside which other libraries' waits park and obey deadlines |
//! | `sim` | The module `sim`, and `SAPWOOD_SIM_SEED`: runs that replay from a seed, in virtual time |
//! | `portable-poller` | Nothing. Linux then waits through the `polling` crate alone, as macOS does |
//!
//! # Exceptions to safety
//!
//! Another library's coroutine that is suspended inside a Sapwood call must not outlive its task.
//!
//! By default each task has its own thread-locals. Tasks share them in a [`LocalRuntime`], in a
//! runtime with hooks, and where green tasks are asked for without glibc. There it is unsound to park
//! inside a library that keeps a pointer to the stack in one, as `scoped-tls` does. So is calling
//! into Sapwood from a [`std::thread_local!`]'s destructor while a task is in std's or C's `exit`:
//! use [`process::exit`]. So is leaving a task of a [`LocalRuntime`] or a simulation behind for good
//! while it uses such a thread-local, and running that task from a thread-local's destructor.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod fs;
pub mod io;
#[cfg(feature = "metrics")]
pub mod metrics;
pub mod net;
pub mod os;
pub mod process;
pub mod reactor;
mod sys;
pub mod time;
#[cfg(feature = "web")]
pub mod web;

pub use sapwood_netio::{serve, signal};
#[cfg(feature = "intercept")]
pub use sapwood_runtime::intercept;
#[cfg(feature = "sim")]
pub use sapwood_runtime::sim;
pub use sapwood_runtime::{
    Backend, BlockingJob, BlockingPool, Deadline, Handle, LocalRuntime, Runtime, RuntimeBuilder,
    ShutdownReport, Stats, WaitError, blocking, blocking_scoped, blocking_within, cancel, channel,
    deadline, future, sync, task_local, thread, vm,
};

/// [`task_local!`] under std's name, so that a port changes only its imports.
///
pub use sapwood_runtime::task_local as thread_local;
