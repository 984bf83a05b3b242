//! Everything that differs between operating systems and processors.
//!
//! `unix` holds what POSIX covers. An OS file adds guard markers and a thread's stack bounds, a
//! processor file adds [`Registers`], and `poller` waits for descriptors. `glibc` gives tasks
//! thread-locals of their own.
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
pub(crate) mod asan;
pub(crate) mod caller;
mod cxx;
mod fault_handler;
#[cfg_attr(
    not(all(target_env = "gnu", not(target_feature = "crt-static"))),
    path = "not_glibc.rs"
)]
mod glibc;
pub(crate) mod interpose;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;
mod poller;
mod thread;
pub(crate) mod thread_state;
mod unix;
pub(crate) mod unwind;
mod weak;

pub(crate) use arch::{Registers, prefetch};
pub(crate) use cxx::{CxxRuntimes, Exceptions};
pub(crate) use fault_handler::{HandlerPointer, SignalStack, catch_faults};
pub(crate) use glibc::{
    Descriptor, DescriptorRef, Glibc, LentThread, Retiring, abandon_kernel_mutexes,
    are_calls_defined, before_thread_locals_end, least_stack, on_kernel_thread,
    without_loader_lock,
};
pub(crate) use interpose::{SimulatedCalls, simulate_calls, with_real_calls};
pub(crate) use os::{
    ThreadProbe, has_guard_markers, is_main_thread, object_at, release_free_heap, thread_count,
    thread_has_children, thread_stack,
};
pub(crate) use poller::{Events, Limit, Poller, explain_watch_error};
pub(crate) use thread::{Joinable, ThreadStack, start_thread};
pub(crate) use unix::{
    Mapping, abort, at_exit, at_thread_exit, blocked_signals, descriptor_limit, discard,
    exit_at_once, exit_without_destructors, in_forked_children, is_ready, keep_loaded, nap,
    page_size, protected_guards, raise_descriptor_limit, write_stderr,
};
#[cfg(feature = "intercept")]
pub(crate) use {glibc::find_in_libc, glibc::is_hollow, interpose::simulated_sleep};

/// The caller's stack pointer. The address of a local would not do: a sanitizer may move those.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let mut registers = Registers::default();
    registers.capture();
    registers.stack_pointer
}
