//! `std::time`, unchanged: nothing in it waits.
//!
//! ```
//! use sapwood::time::{Duration, Instant};
//!
//! let start = Instant::now();
//! sapwood::thread::sleep(Duration::from_millis(1));
//! assert!(start.elapsed() >= Duration::from_millis(1));
//! ```

pub use std::time::*;
