//! What a language VM needs from its scheduler: preemption, stopping the world, scanning stacks,
//! per-task state and task dumps. All of it works on both backends.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::{Handle, Runtime, cancel, thread, vm};
//! use std::time::Duration;
//!
//! Runtime::builder().build()?.run(|| {
//!     let interpreter = thread::spawn(|| {
//!         while !cancel::requested() {
//!             vm::safepoint();
//!         }
//!     });
//!     let tasks = Handle::current().stop_the_world(Duration::from_secs(30), |world| world.tasks().count());
//!     assert_eq!(tasks.unwrap(), 2);
//!     interpreter.cancel();
//!     interpreter.join().unwrap();
//! });
//! # std::io::Result::Ok(())
//! ```

mod attach;
mod dump;
mod preempt;
mod slots;
mod stacks;
mod state;
mod stop;

pub use crate::debug::{Dump, DumpGroup};
pub use crate::symbols::generated::{CodeName, name_code};
pub use crate::task::{TaskInfo, TaskState};
pub use crate::world::Hooks;
pub use attach::Attached;
pub use preempt::{native, safepoint, safepoint_flag, safepoint_pending, without_preemption};
pub use slots::{root, set_root, set_slot, slot};
pub use stacks::{declare_stack, stack_bounds, stack_remaining, with_stack};
pub use stop::{StopError, StoppedTask, World};
