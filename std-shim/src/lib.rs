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

pub mod fs;
pub mod io;
#[cfg(feature = "metrics")]
pub mod metrics;
pub mod net;
pub mod os;
pub mod process;
pub mod reactor;
mod read_ahead;
mod sys;
pub mod time;
#[cfg(feature = "web")]
pub mod web;

pub use sapwood_netio::{serve, signal};
pub use sapwood_runtime::{
    Backend, BlockingJob, BlockingPool, Deadline, Handle, Runtime, RuntimeBuilder, ShutdownReport,
    Stats, WaitError, blocking, blocking_within, cancel, channel, deadline, future, sync,
    task_local, thread, vm,
};

/// [`task_local!`] under std's name, so that a port changes only its imports.
///
pub use sapwood_runtime::task_local as thread_local;
