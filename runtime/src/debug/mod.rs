//! Finding out why a program hangs: dumps, the deadlock check, and what a debugger needs.

mod deadlock;
mod dump;
mod runtimes;
mod traces;

pub(crate) use deadlock::start_deadlock_check;
pub use dump::{Dump, DumpGroup};
pub(crate) use runtimes::{register, running};
