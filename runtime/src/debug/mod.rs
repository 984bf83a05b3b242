//! Finding out why a program hangs: dumps, stall reports, the deadlock check, and what a debugger needs.

mod deadlock;
mod dump;
mod printing;
mod runtimes;
mod stalls;
mod traces;
mod walk;

pub(crate) use deadlock::start_deadlock_check;
pub use dump::{Dump, DumpGroup};
pub(crate) use runtimes::{register, running};
pub(crate) use stalls::{print_stalls, tell_host_of_stalls};
