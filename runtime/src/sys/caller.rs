//! What the functions of libc that we define need to know of the task that calls them.
#![cfg_attr(
    not(all(target_env = "gnu", not(target_feature = "crt-static"))),
    expect(dead_code)
)]

use std::ops::Range;
use std::sync::OnceLock;

/// The guard of a stack, and the part above it.
pub(crate) type GuardAndUsable = (Range<usize>, Range<usize>);

/// The task layer's answers. Each is about the calling task, and does nothing on a plain thread.
pub(crate) struct Tasks {
    pub(crate) stack: fn() -> Option<GuardAndUsable>,
    pub(crate) set_holds_kernel_mutex: fn(bool),
}

static TASKS: OnceLock<Tasks> = OnceLock::new();

pub(crate) fn set_answers(tasks: Tasks) {
    let _ = TASKS.set(tasks);
}

pub(super) fn stack() -> Option<GuardAndUsable> {
    (TASKS.get()?.stack)()
}

pub(super) fn set_holds_kernel_mutex(holds: bool) {
    if let Some(tasks) = TASKS.get() {
        (tasks.set_holds_kernel_mutex)(holds);
    }
}
