//! Twig, a very small compiled language on Sapwood. It is here to be read and copied from.
//!
//! | File | Shows |
//! |---|---|
//! | `syntax.rs` | The language |
//! | `compile.rs` | What generated code owes the runtime: safepoints, depth checks, probes and names |
//! | `task.rs` | `main` as a task, and the built-in functions that wait |
//! | `heap.rs` | A collector that stops the world and finds roots in generated frames |

mod compile;
mod heap;
mod syntax;
mod task;

pub use compile::{Program, Safepoints};
pub use task::Finished;
