//! libc's calls inside `intercept`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a call of libc on the test's own buffers"
)]

mod calls;
mod conformance;
mod limits;
