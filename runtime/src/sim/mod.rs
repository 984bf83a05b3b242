//! Runs a concurrent program from a seed, on one thread and in virtual time.
//!
//! The seed decides who runs next at each lock, channel, socket and safepoint, so a race that shows
//! once shows every time. The clock jumps when every task waits, and sockets live in memory.
//!
//! ```should_panic
//! # use sapwood_runtime as sapwood;
//! use sapwood::sync::Mutex;
//! use sapwood::{sim, thread};
//!
//! // Panics with the first seed under which an update is lost.
//! sim::check(0..1000, || {
//!     let count = Mutex::new(0);
//!     thread::scope(|scope| {
//!         for _ in 0..2 {
//!             scope.spawn(|| {
//!                 let seen = *count.lock().unwrap();
//!                 *count.lock().unwrap() = seen + 1;
//!             });
//!         }
//!     });
//!     assert_eq!(count.into_inner().unwrap(), 2);
//! });
//! ```
//!
//! It needs the feature `sim`, and Linux. `docs/simulation.md` in the repository says what is
//! simulated and what is not.

mod builder;
mod run;

pub use builder::{Builder, check, run};
pub(crate) use run::run_on;
