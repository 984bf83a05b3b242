//! Thread-locals of its own for each task, on glibc.
//!
//! Compiled code finds every thread-local through one register, the *thread pointer*. It points to
//! glibc's *descriptor* of the thread, which also holds the thread's keys and its id. Give each stack
//! a descriptor and load the register at each resume, and a task is a thread as far as any library
//! can tell. An address that the compiler has cached stays right when the task moves to another
//! worker, which is what makes moving safe.
//!
//! glibc makes each descriptor, for a real thread on our memory. That thread then leaves without
//! telling glibc, and the descriptor is *hollow*: complete and listed, but with no kernel thread.
//! To *retire* it, a new kernel thread picks up where the first left off, and ends as any thread does.
//!
//! ```text
//!   top of the memory   +---------------------------+
//!                       | Header                    |  ours
//!                       | descriptor, thread-locals |  glibc's; the thread pointer points here
//!                       | frames of the thread      |  kept for its retirement
//!   the stack's base    +---------------------------+
//!                       | frames of a task          |
//! ```
//!
//! | File | Covers |
//! |---|---|
//! | [`descriptor`] | Making a hollow descriptor, running under it, and retiring it |
//! | [`check`] | What we must know of glibc, and the test that comes before any of it is trusted |
//! | [`calls`], [`mutex`] | The calls of libc that need the kernel's idea of the thread |
//! | [`setxid`] | `setuid` and its kin, which signal every thread |
//! | [`thread_end`] | The destructors of thread-locals |
//! | [`next`] | How a function that we define reaches libc's |
//!
//! Two shorter ways do not work. A descriptor forged from private symbols is in none of glibc's
//! lists, so `fork` crashes and libraries that are loaded later see zeros. Copying thread-locals in
//! and out of the worker's is unsound once one is lent to another task.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod calls;
mod check;
mod descriptor;
mod mutex;
mod next;
mod setxid;
mod thread_end;

pub(crate) use check::{Glibc, least_stack};
pub(crate) use descriptor::{Descriptor, DescriptorRef, LentThread, Retiring, on_kernel_thread};
pub(crate) use mutex::abandon_kernel_mutexes;
pub(crate) use next::are_calls_defined;
pub(crate) use thread_end::{before_thread_locals_end, without_loader_lock};
#[cfg(feature = "intercept")]
pub(crate) use {descriptor::is_hollow, next::find_in_libc};
