//! What the Rust contestants share, so that they differ only in the runtime that they call.
//!
//! A contestant is a program run as `BIN WORKLOAD [--tasks N ...]`. It checks its own result,
//! prints one `name value` line a figure, and exits non-zero if anything is wrong.

mod arrivals;
mod meter;
mod params;
mod relay;
mod report;
pub mod work;
mod workload;

pub use arrivals::{Arrivals, Request};
pub use meter::{Meter, Pause, Window, cpu_time, footprint, limit_processes};
pub use params::Params;
pub use relay::{Relay, RelayLog};
pub use report::{Report, percentile};
pub use workload::Workload;
